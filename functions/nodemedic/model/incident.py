"""The incident: one record per subject and remedy, and the audit trail of what was done."""

from datetime import datetime
from typing import Any, Literal, TypeVar

from nodemedic.model.base import Stored
from nodemedic.model.clock import now
from nodemedic.model.outcome import Ending
from nodemedic.model.requests import Change
from nodemedic.model.signals import AnySignal, Asked, Interruption, Signal
from nodemedic.model.text import clip

State = Literal["running", "held", "done", "notified", "superseded", "needs_person"]
OPEN = ("running", "held")
# DynamoDB items hold 400 KB.
_TIMELINE_ENTRIES = 100
# How the fate of a pod begins when a rehearsal finds it protected.
WOULD_BE_REFUSED = "would be refused for now"

S = TypeVar("S", bound=Signal)
R = TypeVar("R", bound=Change)


class Entry(Stored):
    at: datetime
    text: str


class PodFate(Stored):
    pod: str
    fate: str


class About(Stored):
    """What a reader needs at a glance."""

    title: str
    node: str | None = None
    instance_id: str | None = None
    group: str | None = None
    workloads: list[str] = []
    details: list[str] = []
    # Incidents with the same digest share one Slack message.
    digest: str | None = None


class LeaseTerm(Stored):
    owner: str
    until: datetime


class Incident(Stored):
    schema_version: Literal[1] = 1
    id: str
    key: str
    remedy: str
    subject: str
    state: State = "running"
    reason: str = ""
    command: str | None = None
    runbook: str | None = None
    held_by: str | None = None
    about: About
    pods: list[PodFate] = []
    timeline: list[Entry] = []
    signals: list[AnySignal] = []
    # The remedy's own state, in the remedy's own model.
    progress: dict[str, Any] = {}
    policy_hash: str = ""

    forced: bool = False
    # Not worth a Slack message. Once Slack has been told, it hears the rest all the same.
    quiet: bool = False
    told: bool = False
    told_of: str = ""
    paged: str | None = None
    # Holds signals only so that older ones, arriving later, are known to be old.
    placeholder: bool = False
    dismissed: bool = False
    # It has passed the hourly cap and the cooldown, and these nodes' marks have been checked.
    admitted: bool = False
    claims: list[str] = []
    # This copy holds work that the table may not know of.
    unsaved: bool = False
    # How often such work has been added to the record, so that the lease's holder notices.
    handed_in: int = 0

    opened_at: datetime
    closed_at: datetime | None = None
    due_at: datetime | None = None
    held_since: datetime | None = None
    failing_since: datetime | None = None
    # Decided, but not closed until the remedy has cleaned up and Slack's queue has the news.
    ending: Ending | None = None
    close_request: str | None = None
    lease: LeaseTerm | None = None

    @property
    def is_open(self) -> bool:
        return self.state in OPEN

    @property
    def left_as_is(self) -> bool:
        """It has ended, and its trouble may still be there."""
        return self.dismissed or self.state in ("notified", "needs_person")

    @property
    def request(self) -> Change | None:
        asked = self.signals_of(Asked)
        return asked[-1].request if asked else None

    @property
    def drill(self) -> bool:
        return any(warning.drill for warning in self.signals_of(Interruption))

    def signals_of(self, kind: type[S]) -> list[S]:
        return sorted((s for s in self.signals if isinstance(s, kind)), key=lambda s: s.at)

    def request_of(self, kind: type[R]) -> R:
        return [a.request for a in self.signals_of(Asked) if isinstance(a.request, kind)][-1]

    def note(self, text: str) -> None:
        """Add to the timeline. A step may run twice, so a repeat is left out."""
        text = clip(text, 1000)
        if all(entry.text != text for entry in self.timeline):
            self.timeline.append(Entry(at=now(), text=text))
        if len(self.timeline) > _TIMELINE_ENTRIES:
            # How it began is worth more than the middle.
            del self.timeline[10]

    def add_to_ending(self, text: str) -> None:
        """For what only the clean-up finds out. It may run twice, too."""
        if self.ending and text not in self.ending.reason:
            self.ending.reason += f"; {text}"

    def public(self) -> dict[str, Any]:
        """The incident as `--json` and the manual function give it."""
        fields = {"id", "remedy", "subject", "state", "reason", "timeline", "pods"}
        fields |= {"command", "runbook", "held_by", "opened_at", "closed_at"}
        request = self.request
        return {
            **self.model_dump(mode="json", include=fields),
            **self.about.model_dump(mode="json", exclude={"digest"}),
            "requested_by": request.requested_by if request else None,
            "requested_because": request.reason if request else None,
        }
