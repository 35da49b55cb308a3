"""Conclusions: the facts that say how an incident ends.

An incident can have several, from different rounds or workers. The one with the highest rank
decides its state, so merging two copies can never hide a call for a person.
"""

from datetime import datetime, timedelta
from typing import ClassVar, Literal, get_args

from nodemedic.model.base import Text
from nodemedic.model.blocking import HeldBy, Plan
from nodemedic.model.facts import FACTS, AnyFact, Fact, UnknownFact
from nodemedic.model.loading import load_everything
from nodemedic.model.losses import Losses
from nodemedic.model.nodes import Cordon

Severity = Literal["critical", "warning"]
# From low to high.
Ending = Literal["superseded", "notified", "done", "needs_person"]
RANK: dict[str, int] = {ending: rank for rank, ending in enumerate(get_args(Ending))}


class Conclusion(Fact):
    keeps = (1, 3)
    # It only says that there was nothing to do. That gets no Slack message, and is not recorded if
    # the incident already has a conclusion.
    minor: ClassVar[bool] = False
    # Its incident was opened only in case it would be needed, so lists and counts leave that out.
    is_unlisted: ClassVar[bool] = False
    # A person has stopped the work by other means than `close`, such as an uncordon.
    is_overruling: ClassVar[bool] = False
    # The harm is already done, so only a person's `close` resolves it.
    irreversible: ClassVar[bool] = False
    # Its cause is separate from the incident's own work, so that work's success does not resolve
    # it.
    outlasts_success: ClassVar[bool] = False
    # It calls a person only because a guard blocks the work, and is resolved once the work starts.
    ends_with_its_hold: ClassVar[bool] = False
    # For this long after its page, incidents with the same `shared_cause` send none of their own.
    page_covers: ClassVar[timedelta] = timedelta(minutes=30)
    # For the page: how severe it is, and what happens while nobody acts.
    severity: ClassVar[Severity] = "warning"
    impact: ClassVar[str] = "it stays as it is until somebody acts"

    state: Ending = "done"
    # What a person might run next.
    command: str | None = None
    # The heading in docs/runbook.md that says what to do.
    runbook: str | None = None

    @property
    def shelf(self) -> str:
        # Each state has its own shelf, so dropping facts for lack of room never lowers an ending.
        return f"{self.kind} {self.state}"

    @property
    def shared_cause(self) -> str | None:
        """Incidents that name the same cause share one page."""
        return None

    @property
    def pods_missed(self) -> int | None:
        """How many pods were not told to stop in time. None if that is unknown."""
        return 0

    @property
    def guard(self) -> str | None:
        """The guard that still blocked the work when the incident ended."""
        return None

    @property
    def may_be_retried(self) -> bool:
        """False if running the same command again is certain to end the same way."""
        return True

    @property
    def meaning(self) -> type["Conclusion"]:
        """Its class or, if another release stored it, this release's equivalent class."""
        return type(self)


def conclusion_with_runbook(runbook: str | None) -> type[Conclusion] | None:
    """Find the class for a stored conclusion of which we understand only the runbook heading."""
    load_everything()
    kinds = (one for one in FACTS.members.values() if issubclass(one, Conclusion))
    same = (one for one in kinds if one.model_fields["runbook"].default == runbook)
    return next(same, None) if runbook else None


class UnknownConclusion(UnknownFact, Conclusion):
    @property
    def meaning(self) -> type[Conclusion]:
        return conclusion_with_runbook(self.runbook) or type(self)


class NeedsPerson(Conclusion):
    state: Ending = "needs_person"


class Notified(Conclusion):
    state: Ending = "notified"


class NothingToDo(Conclusion):
    minor = True


class NoRungLeft(NeedsPerson):
    """The symptom stays, and the ladder has nothing more to try."""

    severity = "critical"
    impact = "nodemedic has given up on this, and may fail elsewhere too"

    runbook: str | None = "step-failed"


class SubjectGone(Conclusion):
    """The object that the incident was about has been deleted."""

    leaves_cordon = False

    what: str


class Superseded(Conclusion):
    """Forced work or a person has taken over what this incident was changing."""

    leaves_cordon = False

    state: Ending = "superseded"
    by: Literal["forced_work", "expiry", "uncordon", "end_of_hold"]
    subject: Text
    detail: Text = ""


class WholeStopped(Conclusion):
    """The incident that this one is a part of has been closed, or has ended."""

    state: Ending = "superseded"
    incident: str


class Displaced(Exception):
    """Raised when other work has taken over the subject. The incident ends `superseded`."""

    def __init__(self, conclusion: Superseded, forced_at: datetime | None = None) -> None:
        self.conclusion = conclusion
        # When the forced work began, if forced work is what took over.
        self.forced_at = forced_at

    @classmethod
    def by_forced_work(cls, node: str, cordon: Cordon) -> "Displaced":
        return cls(Superseded(by="forced_work", subject=node, detail=cordon.reason), cordon.since)


class Stopped(Exception):
    """Raised anywhere in a step to end the incident. Unfinished actions are then undone."""

    def __init__(self, conclusion: Conclusion) -> None:
        self.conclusion = conclusion


class LossRefused(NeedsPerson):
    """A command lacks the flag that accepts one of its losses."""

    severity = "warning"
    impact = "the node keeps its data and its services, and its trouble too"

    runbook: str | None = "loss-refused"
    losses: Losses

    @property
    def may_be_retried(self) -> bool:
        return False


class StepFailed(NeedsPerson):
    severity = "critical"
    impact = "nodemedic has given up on this, and may fail elsewhere too"

    runbook: str | None = "step-failed"
    command: str | None = "nodemedic doctor"
    error: Text
    # True for a bug. `error` is then only the exception's type.
    unexpected: bool = False
    while_undoing: bool = False


class BegunByNewerRelease(NeedsPerson):
    """After a rollback, this release cannot read the incident's request or unfinished action.

    No next step is safe without them, so the work stops.
    """

    severity = "warning"
    impact = "the work has stopped, and part of it may not be undone"

    runbook: str | None = "newer-release"
    command: str | None = "nodemedic status"


class LeftHeld(Notified):
    """A guard blocks the work permanently, or has blocked it for too long."""

    hold: HeldBy
    waited: timedelta | None = None

    @property
    def guard(self) -> str | None:
        return self.hold.guard


class ProposalExpired(Notified):
    plan: Plan
    until: datetime


class Rehearsed(Notified):
    """A dry run, or a remedy in `notify` mode: what would have been done."""

    dry_run: bool
    plans: list[Plan] = []
    # What a real run would wait for, and what would stop it.
    wait: AnyFact | None = None
    obstacle: AnyFact | None = None


class Closed(Conclusion):
    """A person has ended it. This is the only conclusion that lowers an ending."""

    by: Text
    reason: Text = ""


class Resolved(Fact):
    """The problem that needed a person has gone away."""
