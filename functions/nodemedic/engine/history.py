"""Stores incidents that have ended, with an index for searching them.

An incident's id begins with the time of its first signal, so the table keeps incidents in that
order. The index has a small row for each remedy, state, node and namespace of an incident. Rows are
not removed when an incident changes, so each hit is checked against the incident itself.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from nodemedic.aws.table import Item, Records
from nodemedic.model.base import Stored
from nodemedic.model.clock import now, since
from nodemedic.model.incident import Incident
from nodemedic.world import Services
from nodemedic.world.ended_feed import EndedIncident, ended_feed

KEEP = timedelta(days=90)
# How long after an incident's end the sweep checks whether its cause has gone.
WATCH_CALLS_FOR = timedelta(days=14)
_UNRESOLVED = "unresolved"
_INDEXED_PER_SWEEP = 200
# These sort before and after every incident id.
_FIRST, _LAST = "0", "~"


class Filter(NamedTuple):
    since: datetime | None = None
    node: str | None = None
    namespace: str | None = None
    remedy: str | None = None
    state: str | None = None
    until: datetime | None = None

    @property
    def labels(self) -> list[str]:
        """The index labels to match, with the most selective first."""
        node = self.node and self.node.partition(".")[0]
        named = {"node": node, "namespace": self.namespace, "remedy": self.remedy}
        labels = [f"{name} {value}" for name, value in named.items() if value]
        if self.state:
            # Most incidents end `done`, so that state is not selective. Every other state is.
            labels.insert(
                len(labels) if self.state == "done" else bool(node), f"state {self.state}"
            )
        return labels

    @property
    def first_id(self) -> str:
        return f"{self.since:%y%m%d-%H%M%S}" if self.since else _FIRST

    @property
    def end_id(self) -> str:
        """It sorts before every id of that second."""
        return f"{self.until:%y%m%d-%H%M%S}" if self.until else _LAST

    def matches(self, incident: Incident) -> bool:
        is_in_period = self.first_id <= incident.id < self.end_id
        return is_in_period and set(self.labels) <= labels_of(incident)


def labels_of(incident: Incident) -> set[str]:
    about = incident.about
    nodes = filter(None, (about.node and about.node.partition(".")[0], about.instance_id))
    return {
        f"remedy {incident.remedy}",
        # A rule's incident is also listed under `rules`.
        *([f"remedy {incident.key.partition('/')[0]}"] if incident.key else []),
        f"state {incident.state}",
        *(f"node {node}" for node in nodes),
        *(f"namespace {namespace}" for namespace in incident.namespaces),
    }


class Pointer(Stored):
    """A row of the index."""

    id: str
    # The incident's labels, except namespaces, so a search can skip it without reading it.
    labels: list[str] = []


class Backlog(Stored):
    """How far the sweep has got in indexing the incidents that were stored without an index."""

    indexed_through: str = _FIRST


class History:
    def __init__(
        self, services: Services, upgrade: Callable[[Any], Any], ended_feeds: Iterable[str]
    ) -> None:
        self._services = services
        self._feeds = [ended_feed(name, services) for name in ended_feeds]
        self._ended = services.records("history", Incident, lambda _: KEEP, upgrade=upgrade)
        self._backlog = services.records("backlog", Backlog)

    def get(self, incident_id: str) -> Incident | None:
        return self._ended.get(incident_id)

    def archive(self, incident: Incident) -> None:
        item = self._ended.item(incident.id, incident.model_copy(update={"lease": None}))
        items = [item, *self._pointers(incident)]
        # Only at its first ending, so that a feed's subscriber gets each incident once.
        if incident.key and not (
            incident.counted_as or incident.is_dry_run or incident.is_unlisted
        ):
            items += [feed.item(incident.id, EndedIncident(id=incident.id)) for feed in self._feeds]
        self._ended.put_all(items)

    def search(self, wanted: Filter, before: str | None, page: int) -> Iterator[Incident]:
        """Yield the matching incidents, newest first. Pages are read only as they are needed."""
        low, high = wanted.first_id, min(before or _LAST, wanted.end_id)
        indexed = self._indexed_through() if wanted.labels else _FIRST
        unindexed = (max(low, indexed + " "), high)
        found = self._ended.all(last_first=True, page=page, between=unindexed)
        if wanted.labels:
            found = itertools.chain(found, self._by_index(wanted, low, min(high, indexed), page))
        return (one for one in found if one.id != before and wanted.matches(one))

    def unresolved(self, most: int) -> Iterator[Incident]:
        """Incidents that the sweep should revisit after their end.

        These have a call for a person or an outage that may resolve itself, or an unsent
        notification. If there are more than `most`, each minute gets a different slice of them.
        """
        index = self._index(_UNRESOLVED)
        pointers = list(index.all(last_first=True, page=1000))
        slices = math.ceil(len(pointers) / most) or 1
        for pointer in pointers[int(now().timestamp() // 60) % slices :: slices]:
            incident = self.get(pointer.id)
            if incident and _is_watched(incident):
                yield incident
            else:
                index.delete(pointer.id)

    def index_backlog(self) -> None:
        """Index one batch of old incidents. A search scans those that are not indexed yet."""
        indexed = self._indexed_through()
        if indexed == _LAST:
            return
        rest = self._ended.all(page=_INDEXED_PER_SWEEP, between=(indexed + " ", _LAST))
        batch = list(itertools.islice(rest, _INDEXED_PER_SWEEP))
        self._ended.put_all(item for incident in batch for item in self._pointers(incident))
        through = batch[-1].id if len(batch) == _INDEXED_PER_SWEEP else _LAST
        self._backlog.put("history", Backlog(indexed_through=through))

    def _indexed_through(self) -> str:
        return (self._backlog.get("history") or Backlog()).indexed_through

    def _by_index(self, wanted: Filter, low: str, high: str, page: int) -> Iterator[Incident]:
        needed = {label for label in wanted.labels if not label.startswith("namespace ")}
        for pointer in self._index(wanted.labels[0]).all(
            last_first=True, page=page, between=(low, high)
        ):
            if needed <= set(pointer.labels) and (incident := self.get(pointer.id)):
                yield incident

    def _pointers(self, incident: Incident) -> list[Item]:
        labels = labels_of(incident)
        brief = sorted(label for label in labels if not label.startswith("namespace "))
        names = [*labels, _UNRESOLVED] if _is_watched(incident) else labels
        pointer = Pointer(id=incident.id, labels=brief)
        return [self._index(name).item(incident.id, pointer) for name in names]

    def _index(self, label: str) -> Records[Pointer]:
        keep = WATCH_CALLS_FOR if label == _UNRESOLVED else KEEP
        return self._services.records(f"index {label}", Pointer, lambda _: keep)


def _is_watched(incident: Incident) -> bool:
    calls = incident.calls_for_person
    recent = since(incident.closed_at or incident.opened_at) < WATCH_CALLS_FOR
    may_resolve = bool(calls) and not any(call.irreversible for call in calls)
    return recent and (may_resolve or incident.notice_owed or bool(incident.open_outages))
