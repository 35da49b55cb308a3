"""The gate that each of an incident's writes passes: it checks the pause switch and the lease."""

from collections.abc import Callable

from nodemedic.model.gate import Write


class IncidentGate:
    """Made anew for each step."""

    def __init__(
        self, check_pause: Callable[[], None], check_lease: Callable[[], None], *, forced: bool
    ) -> None:
        self._check_pause, self._check_lease, self._forced = check_pause, check_lease, forced

    def allows(self, kind: Write = Write.CHANGE) -> bool:
        if kind is Write.EXTRA or (kind is Write.CHANGE and not self._forced):
            self._check_pause()
        self._check_lease()
        return True
