"""Publishes each incident's start, proposals and ending to EventBridge, at least once.

What is owed is worked out from the incident's facts, less the ids in `Incident.published`. So a
worker that dies leaves its events to the next one. An event that EventBridge does not take promptly
is stored in the table instead, and the sweep sends it. An outage of EventBridge therefore keeps no
incident open, and loses no event.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from datetime import timedelta
from functools import partial
from itertools import islice

from nodemedic.aws import messaging
from nodemedic.aws.table import Records
from nodemedic.model.base import fingerprint
from nodemedic.model.blocking import Proposed
from nodemedic.model.endings import Resolved
from nodemedic.model.errors import ServiceError
from nodemedic.model.incident import Incident
from nodemedic.model.published import SOURCE, IncidentEvent, Milestone
from nodemedic.runtime.background import in_background
from nodemedic.runtime.settings import Settings
from nodemedic.runtime.telemetry import logger
from nodemedic.world import Services

Describe = Callable[[Incident, str, Milestone, Proposed | None, Settings], IncidentEvent]
# In seconds, how long EventBridge has to take an event before that is left to the sweep.
TIMEOUT = 2
_UNSENT_KEPT = timedelta(days=14)
# The most that one call of PutEvents takes, and the most that one sweep sends.
_BATCH, _MOST_RESENT = 10, 500


def unsent(services: Services) -> Records[IncidentEvent]:
    """The events that wait for the sweep, by their ids."""
    return services.records("unsent-event", IncidentEvent, lambda _: _UNSENT_KEPT)


class EventBus:
    """EventBridge, together with the table's record of what it has not taken yet."""

    def __init__(self, services: Services, describe: Describe) -> None:
        self._services, self._describe = services, describe
        self._unsent = unsent(services)

    def owed(self, incident: Incident, but: Sequence[str] = ()) -> list[IncidentEvent]:
        return [
            self._describe(incident, event_id, milestone, proposed, self._services.settings)
            for event_id, milestone, proposed in _milestones(incident)
            if event_id not in incident.published and event_id not in but
        ]

    def put(self, events: Sequence[IncidentEvent]) -> list[IncidentEvent]:
        """Returns the events that EventBridge has taken. It stops at the first call that fails."""
        taken: list[IncidentEvent] = []
        for first in range(0, len(events), _BATCH):
            batch = events[first : first + _BATCH]
            entries = [(one.detail_type, one.model_dump_json()) for one in batch]
            try:
                errors = messaging.put_events(self._services.aws, SOURCE, entries)
            except ServiceError as error:
                logger.warning("EventBridge will be tried again", extra={"error": str(error)})
                break
            taken += [one for one, error in zip(batch, errors, strict=True) if not error]
            for refusal in set(filter(None, errors)):
                logger.warning("EventBridge will be tried again", extra={"error": refusal})
        return taken

    def keep(self, events: Sequence[IncidentEvent]) -> None:
        self._unsent.put_all(self._unsent.item(one.event_id, one) for one in events)

    def resend(self) -> None:
        """The sweep calls this."""
        waiting = sorted(islice(self._unsent.all(), _MOST_RESENT), key=lambda one: one.at)
        self._unsent.delete_all(one.event_id for one in self.put(waiting))


class Publishing:
    """One worker's events on their way. They are sent in threads, beside its other work."""

    def __init__(self, bus: EventBus) -> None:
        self._bus = bus
        self._sending: list[tuple[list[IncidentEvent], Future[list[IncidentEvent]]]] = []

    def begin(self, incident: Incident, before: Callable[[], object] = lambda: None) -> None:
        """Start to send what the incident owes. `before` is called first if that has a proposal."""
        self.note_taken(incident)
        begun = [one.event_id for events, _ in self._sending for one in events]
        if events := self._bus.owed(incident, but=begun):
            if any(one.proposal for one in events):
                before()
            self._sending.append((events, in_background(partial(self._bus.put, events))))

    def note_taken(self, incident: Incident, timeout: float = 0) -> None:
        """Note in the incident what EventBridge has taken within `timeout` seconds."""
        sends = [sending for _, sending in self._sending]
        if timeout:
            wait(sends, timeout=timeout)
        done = (one.result() for one in sends if one.done() and not one.exception())
        incident.note_published(one.event_id for taken in done for one in taken)

    def finish(self, incident: Incident, timeout: float = TIMEOUT) -> None:
        """Leave to the sweep what EventBridge has not taken in time. Raises if the table fails."""
        self.note_taken(incident, timeout)
        begun = (one for events, _ in self._sending for one in events)
        left = [one for one in begun if one.event_id not in incident.published]
        self._bus.keep(left)
        incident.note_published(one.event_id for one in left)
        self._sending = []


def _milestones(incident: Incident) -> Iterator[tuple[str, Milestone, Proposed | None]]:
    """Each event that the incident has come to, with its id."""
    # A drill and a command's dry run change nothing, so they must set off no automation either.
    # A record without a key is only the history's note of a command such as `pause`.
    if incident.is_dry_run or not incident.key or incident.is_hidden_part:
        return
    yield f"{incident.id}-started", "started", None
    proposals = incident.facts.of(Proposed)
    for proposed in proposals:
        yield f"{incident.id}-proposed-{proposed.id}", "proposed", proposed
    if not incident.is_open:
        # An incident ends again if it is reopened, resolved or closed. That is a new event only if
        # one of these facts is new.
        facts = [*incident.conclusions, *incident.facts.of(Resolved), *proposals]
        told = fingerprint(" ".join(sorted(fact.id for fact in facts)))
        yield f"{incident.id}-ended-{told}", "ended", None
