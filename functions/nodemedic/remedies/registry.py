"""The registry of all remedies. A new package needs one line in `PACKAGES`.

Only the packages' manifests are imported here. A remedy's code is imported when it is first looked
up, so a cold process that gets a spot warning loads no remedy but `evacuate`.
"""

from collections.abc import Iterator, Mapping
from importlib import import_module

from nodemedic.kit.manifest import Listing
from nodemedic.kit.remedy import Remedy
from nodemedic.model.loading import IMPORT_LOCK
from nodemedic.model.requests import Change
from nodemedic.model.signals import Asked, Signal

# This order is also the order of the policy's sections, the commands and the sweep's detectors.
PACKAGES = (
    "evacuate",
    "drain",
    "uncordon",
    "surge",
    "placeholders",
    "training",
    "health",
    "acceptance",
    "roll",
    "zone",
    "disk",
    "monitors",
    "memory",
    "rules",
    "capacity",
    "gpus",
    "reclaim",
    "report",
    "findings",
)


class Registry(Mapping[str, Remedy]):
    def __init__(self, packages: tuple[str, ...]) -> None:
        self.listings: dict[str, Listing] = {}
        self._modules: dict[str, str] = {}
        self._loaded: dict[str, Remedy] = {}
        for package in (f"{__package__}.{name}" for name in packages):
            for listing in import_module(package).MANIFEST:
                self.listings[listing.name] = listing
                self._modules[listing.name] = f"{package}.remedy"

    def __getitem__(self, name: str) -> Remedy:
        if name not in self._loaded:
            module = self._modules[name]
            with IMPORT_LOCK:
                remedy: Remedy = getattr(import_module(module), name.upper().replace("-", "_"))
            if (listing := _listing_of(remedy)) != self.listings[name]:
                raise TypeError(f"the MANIFEST beside {module} must have {listing}")
            self._loaded[name] = remedy
        return self._loaded[name]

    def __contains__(self, name: object) -> bool:
        return name in self.listings

    def __iter__(self) -> Iterator[str]:
        return iter(self.listings)

    def __len__(self) -> int:
        return len(self.listings)

    def is_ready_for(self, signal: Signal) -> bool:
        """Whether every remedy that takes the signal has been imported."""
        return self._loaded.keys() >= set(self.names_taking(signal))

    @property
    def ended_feeds(self) -> list[str]:
        """The feeds of ended incidents that the manifests subscribe to."""
        return [one.ended_feed for one in self.listings.values() if one.ended_feed]

    def names_taking(self, signal: Signal) -> list[str]:
        """The remedies that take this signal. It reads only the manifests, and imports no code."""
        listings = self.listings.values()
        if isinstance(signal, Asked):
            return [one.name for one in listings if signal.request.command in one.commands]
        # A remedy that takes a signal takes its subclasses too.
        kinds = {_kind_of(base) for base in type(signal).__mro__ if issubclass(base, Signal)}
        return [one.name for one in listings if kinds.intersection(one.signals)]


def _kind_of(signal: type[Signal]) -> str:
    return str(signal.model_fields["kind"].default)


def _listing_of(remedy: Remedy) -> Listing:
    requests = (one for one in remedy.takes if issubclass(one, Change))
    return Listing(
        remedy.name,
        signals=tuple(_kind_of(one) for one in remedy.takes if issubclass(one, Signal)),
        commands=tuple(one.model_fields["command"].default for one in requests),
        section=remedy.section,
        ended_feed=remedy.ended_feed,
    )


REMEDIES = Registry(PACKAGES)
