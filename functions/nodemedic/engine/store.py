"""Incidents in the table: the latest of each subject, and a history of those that ended."""

import itertools
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from nodemedic.aws.table import Row
from nodemedic.engine import merging
from nodemedic.model.clock import now, seconds
from nodemedic.model.errors import LeaseLost
from nodemedic.model.incident import Incident, LeaseTerm
from nodemedic.remedy import Remedy
from nodemedic.world import Services

LEASE = seconds(10)
_KEEP_LATEST = timedelta(days=2)
_KEEP_HISTORY = timedelta(days=90)


def _keep_latest(incident: Incident) -> timedelta | None:
    if incident.is_open:
        return None
    # The sweep reads all of these every minute, so only those that silence a repeat stay long.
    return _KEEP_LATEST if incident.left_as_is else timedelta(hours=2)


def leased(incident: Incident) -> bool:
    return incident.lease is not None and incident.lease.until > now()


def due(incident: Incident) -> bool:
    """It waits for a worker: its time has come, or its worker has died."""
    if not incident.is_open or leased(incident):
        return False
    return incident.lease is not None or (incident.due_at or now()) <= now() + seconds(1)


class Store:
    def __init__(self, services: Services) -> None:
        self._latest = services.records("incident", Incident, _keep_latest)
        self._history = services.records("history", Incident, lambda _: _KEEP_HISTORY)

    def open(self, new: Incident, remedy: Remedy[Any], owner: str | None) -> Row[Incident]:
        """Merge `new` into its subject's record, and give `owner` the lease if it is free."""

        def change(latest: Incident | None) -> Incident | None:
            abandoned = (
                latest is not None and latest.is_open and latest.lease and not leased(latest)
            )
            incident = merging.merged(latest, new.model_copy(deep=True), remedy)
            # A repeat is no news, but it is a chance to take over from a dead worker.
            return _lease(incident or (latest if abandoned else None), owner)

        return self._latest.update(new.key, change, guess=Row())

    def acquire(
        self, key: str, owner: str, carried: Incident | None, remedy: Remedy[Any]
    ) -> Row[Incident]:
        """Lease an open incident. `carried` is a worker's copy, which the table may have missed."""

        def change(latest: Incident | None) -> Incident | None:
            incident = None
            if carried and (carried.unsaved or latest is None or latest.id != carried.id):
                copy = carried.model_copy(deep=True, update={"lease": None})
                incident = merging.merged(latest, copy, remedy)
            return _lease(incident or (latest if latest and latest.is_open else None), owner)

        return self._latest.update(key, change)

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
            copy = incident.model_copy(deep=True, update={"unsaved": False})
            news = merging.take_news(copy, latest) or latest.close_request != copy.close_request
            copy.close_request = latest.close_request
            if release and not news:
                copy.lease = None
                copy.close_request = copy.close_request if copy.is_open else None
                return copy
            copy.state = copy.state if copy.is_open else "running"
            copy.closed_at, copy.due_at = None, now()
            copy.lease = LeaseTerm(owner=owner, until=now() + LEASE)
            return copy

        return self._latest.update(incident.key, change, guess=known)

    def amend(
        self, key: str, change: Callable[[Incident | None], Incident | None]
    ) -> Incident | None:
        return self._latest.update(key, change).value

    def archive(self, incident: Incident) -> None:
        self._history.put(incident.id, incident.model_copy(update={"lease": None}))

    def get(self, key: str) -> Incident | None:
        return self._latest.get(key)

    def latest(self) -> list[Incident]:
        return list(self._latest.all())

    def recent(self, limit: int) -> list[Incident]:
        """Newest first: every open incident, and those that ended last."""
        found = {
            i.id: i for i in itertools.islice(self._history.all(last_first=True, page=limit), limit)
        }
        found |= {i.id: i for i in self._latest.all() if not i.placeholder}
        ordered = sorted(found.values(), key=lambda i: (i.is_open, i.opened_at), reverse=True)
        return ordered[: max(limit, sum(i.is_open for i in ordered))]

    def find(self, incident_id: str) -> Incident | None:
        current = (i for i in self._latest.all() if i.id == incident_id and not i.placeholder)
        return next(current, None) or self._history.get(incident_id)


def _lease(incident: Incident | None, owner: str | None) -> Incident | None:
    if incident and owner and incident.is_open and not leased(incident):
        incident.lease = LeaseTerm(owner=owner, until=now() + LEASE)
    return incident
