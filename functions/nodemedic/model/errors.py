"""Errors, typed by what the caller should do next."""


class MedicError(Exception):
    """Its text is one line, written for the on-call."""


class ServiceError(MedicError):
    """AWS, Kubernetes or Slack did not do what was asked."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code


class TemporaryError(ServiceError):
    """Trying again may help."""


class PermanentError(ServiceError):
    """Trying again will not help until somebody changes something."""


class BadInput(MedicError):
    """An event, policy or request that cannot be understood or met."""


class Held(MedicError):
    """A guard defers this write."""

    def __init__(self, guard: str, why: str, *, for_good: bool = False) -> None:
        self.lead = f"held by {guard}"
        super().__init__(f"{self.lead}: {why}")
        self.guard = guard
        self.for_good = for_good


class Displaced(MedicError):
    """Forced work or a person has taken over what this incident was changing."""


class LeaseLost(MedicError):
    """Another worker runs this incident now."""
