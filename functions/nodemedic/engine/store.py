"""The latest incident of each subject, and its lease. Those that ended are also in history.py."""

from collections.abc import Callable, Collection
from datetime import timedelta
from typing import Any

from nodemedic.aws.table import Row
from nodemedic.engine import merging
from nodemedic.kit.remedy import Remedy
from nodemedic.model.clock import now, seconds
from nodemedic.model.errors import LeaseLost
from nodemedic.model.incident import Incident, LeaseTerm
from nodemedic.model.messages import FollowUp
from nodemedic.world import Services

LEASE = seconds(10)
# Who is to get a lease. It is asked just before each write, as the worker may have left by then.
Owner = Callable[[], str | None]


def _keep(incident: Incident) -> timedelta | None:
    if incident.is_open:
        return None
    # The sweep reads all of these every minute, so only those that silence a repeat stay long.
    return timedelta(days=2) if incident.left_as_is else timedelta(hours=2)


def leased(incident: Incident) -> bool:
    return incident.lease is not None and incident.lease.until > now()


def due(incident: Incident) -> bool:
    """It waits for a worker: its time has come, or its worker has died."""
    if not incident.is_open or leased(incident):
        return False
    return incident.lease is not None or (incident.due_at or now()) <= now() + seconds(1)


class Store:
    def __init__(self, services: Services, upgrade: Callable[[Any], Any]) -> None:
        self._latest = services.records("incident", Incident, _keep, upgrade=upgrade)

    def open(self, new: Incident, remedy: Remedy, owner: Owner) -> Row[Incident]:
        """Merge `new` into its subject's record, and give `owner` the lease if it is free."""

        def change(latest: Incident | None) -> Incident | None:
            abandoned = latest and latest.is_open and latest.lease and not leased(latest)
            incident = merging.merged(latest, _unleased(new), remedy)
            # A repeat is no news, but it is a chance to take over from a dead worker.
            return _lease(incident or (latest if abandoned else None), owner())

        return self._latest.update(new.key, change, guess=Row())

    def acquire(
        self, message: FollowUp, remedy: Remedy, known: Row[Incident] | None, owner: Owner
    ) -> Row[Incident]:
        """Lease an open incident, with whatever the message carries that the table has missed."""
        carried = message.incident

        def change(stored: Incident | None) -> Incident | None:
            latest = stored and stored.snapshot()
            if latest and latest.lease and latest.lease.owner in message.succeeds:
                latest.lease = None
            incident = merging.merged(latest, _unleased(carried), remedy) if carried else None
            return _lease(incident or (latest if latest and latest.is_open else None), owner())

        return self._latest.update(message.key or "", change, guess=known)

    def save(
        self, incident: Incident, owner: str, known: Row[Incident], *, release: bool
    ) -> Row[Incident]:
        """Write the lease holder's copy, keeping what others have added. Raises LeaseLost.

        The lease is kept, whatever `release` says, if something was added that the holder has
        not seen: it has to look again.
        """

        def change(latest: Incident | None) -> Incident:
            if latest is None or latest.lease is None or latest.lease.owner != owner:
                raise LeaseLost(incident.id)
            copy = incident.snapshot()
            news = adopt(copy, latest)
            if release and not news:
                copy.lease = None
            else:
                copy.closed_at, copy.due_at = None, now()
                copy.lease = LeaseTerm(owner=owner, until=now() + LEASE)
            return copy

        return self._latest.update(incident.key, change, guess=known)

    def amend(
        self, key: str, change: Callable[[Incident | None], Incident | None]
    ) -> Incident | None:
        """Without the lease. Only facts that are added here are sure to reach its holder."""
        return self._latest.update(key, change).value

    def get(self, key: str) -> Incident | None:
        return self._latest.get(key)

    def row(self, key: str) -> Row[Incident]:
        return self._latest.row(key)

    def rows(self, keys: Collection[str]) -> dict[str, Row[Incident]]:
        return self._latest.rows(keys)

    def latest(self) -> list[Incident]:
        return list(self._latest.all())

    def open_ones(self) -> list[Incident]:
        return [one for one in self._latest.all(only_unexpiring=True) if one.is_open]


def adopt(copy: Incident, stored: Incident) -> bool:
    """Make a worker's copy the stored incident, plus its own work. True if that was news to it."""
    renamed = copy.id != stored.id
    copy.id, copy.opened_at = stored.id, stored.opened_at
    return copy.absorb(stored) or renamed


def _unleased(incident: Incident) -> Incident:
    copy = incident.snapshot()
    copy.lease = None
    return copy


def _lease(incident: Incident | None, owner: str | None) -> Incident | None:
    if incident and owner and incident.is_open and not leased(incident):
        incident.lease = LeaseTerm(owner=owner, until=now() + LEASE)
    return incident
