"""The messages on nodemedic's own queues and its pager topic."""

from datetime import datetime
from typing import Literal, NamedTuple

from pydantic import Field

from nodemedic.model.base import Stored
from nodemedic.model.endings import Severity
from nodemedic.model.engine_facts import Entry
from nodemedic.model.incident import About, Incident, State
from nodemedic.model.signals import AnySignal


class FollowUp(Stored):
    """Either a signal to accept, or the key of an incident to resume."""

    schema_version: Literal[2] = 2
    signal: AnySignal | None = None
    key: str | None = None
    # Set on a watchdog message: the owner of the lease that it watches.
    watches: str | None = None
    # The lease owners of the previous workers. A worker that left while the table was down could
    # not release its lease, so its successor may ignore it.
    succeeds: list[str] = []
    # Forced work that has nothing urgent left to do.
    can_wait: bool = False
    # Forced work carries its incident, so that it can continue while the table is unreachable.
    incident: Incident | None = None

    @property
    def unfinished(self) -> Incident | None:
        """The incident that it carries, unless that has reached its conclusion."""
        carried = self.incident
        return carried if carried and carried.decided_on != carried.signals_fingerprint else None

    @property
    def is_urgent(self) -> bool:
        if self.signal:
            return self.signal.is_urgent
        return self.unfinished is not None and not self.can_wait


class PagerMessage(NamedTuple):
    subject: str
    text: str
    # The same in a page and in its all-clear.
    key: str
    status: Literal["firing", "resolved"]
    severity: Severity


def button_id(label: str) -> str:
    """The id of a button that was stored or posted with only its label."""
    return label.lower()


class Button(Stored):
    label: str
    id: str = Field(default_factory=lambda fields: button_id(fields.get("label", "")))
    # The state of the incident in which it was offered, so that a stale click is recognised.
    state: str
    # The confirmation that Slack shows before it sends the click.
    question: str | None = None
    # The message in the team's channel has it too.
    for_team: bool = False


class Heading(About):
    """What a reader needs at a glance."""

    title: str
    details: list[str] = []


class Notice(Stored):
    """A notification: the incident in words, as Slack should show it at the time `as_of`."""

    schema_version: Literal[1] = 1
    as_of: datetime
    id: str
    remedy: str
    subject: str
    state: State
    reason: str
    command: str | None = None
    runbook: str | None = None
    about: Heading
    timeline: list[Entry] = []
    opened_at: datetime
    closed_at: datetime | None = None
    resolved_at: datetime | None = None
    held_by: str | None = None
    # A person closed it, which does not mean that its work was done.
    dismissed: bool = False
    # An outage that nodemedic caused. It is shown first.
    outage: str | None = None
    requested_by: str | None = None
    requested_because: str | None = None
    # It is the immediate refusal of a request, so nobody else is alerted.
    is_answer: bool = False
    buttons: list[Button] = []
    # A larger incident has the on-call's message, so this notification is only for the teams.
    is_for_teams_only: bool = False
    # By namespace, the message for its team's channel.
    for_owners: dict[str, str] = {}
