"""The incident: one record per subject and remedy, made of facts and actions.

Its state and its ending are not stored. They are computed from the facts, so two copies of an
incident cannot disagree about them once their facts are merged.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Literal, Self, TypeVar

from nodemedic.model.action import AnyAction, StoredAction, UnknownAction
from nodemedic.model.base import Stored, fingerprint
from nodemedic.model.blocking import Approved, HeldBy, Proposed, Resumed
from nodemedic.model.clock import now
from nodemedic.model.endings import RANK, Closed, Conclusion, Ending, Resolved
from nodemedic.model.engine_facts import (
    CloseRequested,
    Heard,
    PageCleared,
    Paged,
    Reopened,
    ReportedElsewhere,
)
from nodemedic.model.facts import MOST_OMITTED, AnyFact, Fact, Facts, UnknownFact
from nodemedic.model.outages import OutageLasts, ServiceBack, ServiceDown
from nodemedic.model.requests import Change
from nodemedic.model.signals import Asked, Signal, Whole

State = Literal["running", "held"] | Ending
# Only this many finished actions are kept. The facts of older ones stay.
MOST_ACTIONS = 30
# Forgetting that an event was published only makes it repeat.
_MOST_PUBLISHED = 40
# For this long after a request, the person who made it is assumed to be reading the answer.
_STILL_READING = timedelta(minutes=1)

S = TypeVar("S", bound=Signal)
A = TypeVar("A", bound=StoredAction)


class About(Stored):
    """What the incident concerns."""

    node: str | None = None
    instance_id: str | None = None
    group: str | None = None
    workloads: list[str] = []
    # Incidents with the same digest share one Slack message.
    digest: str | None = None


class LeaseTerm(Stored):
    owner: str
    until: datetime


class Incident(Stored):
    schema_version: Literal[2] = 2
    id: str
    key: str
    remedy: str
    subject: str
    about: About
    facts: Facts = Facts()
    actions: list[AnyAction] = []
    # Fingerprints of the finished actions that were dropped, so that `tried` still knows them.
    forgotten: list[str] = []
    # The hash of the remedy's own policy section. Empty if it is not known.
    policy_hash: str = ""
    opened_at: datetime
    closed_at: datetime | None = None

    # The rest is the bookkeeping of whichever worker holds the lease.
    lease: LeaseTerm | None = None
    due_at: datetime | None = None
    # What it is waiting for, unless the running action's phase already says so.
    waiting: AnyFact | None = None
    failing_since: datetime | None = None
    # The `signals_fingerprint` at which this round reached its conclusion.
    decided_on: str | None = None
    # The mode keys of the rungs that the policy has allowed at any of the incident's steps.
    rungs_allowed: list[str] = []
    # A summary of the last notification, and whether a change made after the end is still unsent.
    shown: str = ""
    notice_owed: bool = False
    # The outcome that the metric `Incidents` has counted, since an incident can end several times.
    counted_as: str = ""
    # The ids of its latest events that EventBridge has taken, or that the sweep will send.
    published: list[str] = []

    def snapshot(self) -> Self:
        """An independent copy. Facts are immutable, so they are shared."""
        parts = {
            "facts": self.facts.model_copy(),
            "about": self.about.model_copy(deep=True),
            "actions": [action.model_copy(deep=True) for action in self.actions],
        }
        return self.model_copy(update=parts)

    def absorb(self, other: "Incident") -> bool:
        """Merge in another copy. True if it had facts that this one lacked."""
        by_key = {action.key: action for action in self.actions}
        for action in other.actions:
            if action.key not in by_key or action.is_ahead_of(by_key[action.key]):
                by_key[action.key] = action.model_copy(deep=True)
        ordered = sorted(by_key.values(), key=lambda one: (one.entered["proposed"], one.key))
        dropped = [one for one in ordered if one.is_over and not one.undo_due][:-MOST_ACTIONS]
        self.actions = [action for action in ordered if action not in dropped]
        tried = {_attempt(one.round, one.id) for one in dropped if one.was_tried}
        self.forgotten = sorted({*self.forgotten, *other.forgotten, *tried})[:MOST_OMITTED]
        self.rungs_allowed = sorted({*self.rungs_allowed, *other.rungs_allowed})
        known = {name: value for name, value in self.about if value}
        self.about = other.about.model_copy(update=known)
        self.note_published(other.published)
        return self.facts.unite(other.facts.kept, other.facts.omitted)

    def note_published(self, event_ids: Iterable[str]) -> None:
        self.published = list(dict.fromkeys([*self.published, *event_ids]))[-_MOST_PUBLISHED:]

    # Signals

    def signals_of(self, kind: type[S]) -> list[S]:
        signals = (heard.signal for heard in self.facts.of(Heard))
        return sorted((one for one in signals if isinstance(one, kind)), key=lambda one: one.at)

    @property
    def signals_fingerprint(self) -> str:
        """Changes whenever a signal arrives that should start a new round."""
        return fingerprint("".join(sorted(h.id for h in self.facts.of(Heard) if not h.passive)))

    @property
    def request(self) -> Change | None:
        asked = self.signals_of(Asked)
        return asked[-1].request if asked else None

    @property
    def part_of(self) -> Whole | None:
        """Set if it does one node's share of a larger incident, such as a roll."""
        return next((one.part_of for one in self.signals_of(Asked)), None)

    @property
    def is_unattended(self) -> bool:
        """Whether it may disturb a node at a moment that no person has chosen."""
        if whole := self.part_of:
            return whole.is_unattended
        return self.request is None or self.request.is_unattended

    @property
    def drill(self) -> bool:
        return any(heard.signal.drill_id for heard in self.facts.of(Heard))

    @property
    def is_dry_run(self) -> bool:
        """A drill, or a command with --dry-run."""
        return self.drill or bool(self.request and self.request.dry_run)

    @property
    def forced(self) -> bool:
        return any(heard.forced for heard in self.facts.of(Heard))

    @property
    def placeholder(self) -> bool:
        """Whether it only records passive signals, so that an older signal is seen to be stale."""
        return all(heard.passive for heard in self.facts.of(Heard))

    # Actions

    @property
    def round(self) -> str:
        """The id of the current pass over the ladder. It is empty for the first."""
        reopened = self.facts.last(Reopened)
        return reopened.id if reopened else ""

    def actions_of(self, kind: type[A]) -> list[A]:
        return [action for action in self.actions if isinstance(action, kind)]

    def unfinished(self, kind: type[A]) -> A | None:
        return next((one for one in reversed(self.actions_of(kind)) if not one.is_over), None)

    def tried(self, action_id: str) -> bool:
        """Whether that action has run or been refused in this round."""
        this_round = self.round
        return _attempt(this_round, action_id) in self.forgotten or any(
            (one.id, one.round) == (action_id, this_round) and one.was_tried for one in self.actions
        )

    @property
    def needs_a_newer_release(self) -> bool:
        """Whether this release cannot read its unfinished action, its request, or all signals."""
        unread = [one.document.get("signal") for one in self.facts.of(UnknownFact)]
        signals = [signal for signal in unread if isinstance(signal, dict)]
        return (
            self.unfinished(UnknownAction) is not None
            or any("request" in signal for signal in signals)
            or (bool(signals) and not self.has(Heard))
        )

    # Guards and approvals

    @property
    def hold(self) -> HeldBy | None:
        """What blocks it now. None once a person has answered, even before a worker has run."""
        hold = self.waiting
        if not isinstance(hold, HeldBy) or self.close_request or not self.is_open:
            return None
        return None if any(one.hold == hold.id for one in self.facts.of(Approved)) else hold

    @property
    def held_by(self) -> str | None:
        if not self.is_open and (verdict := self.verdict):
            return verdict.guard
        return self.hold.guard if self.hold else None

    def approved_proposals(self, action_key: str) -> list[Proposed]:
        answered = {approval.hold for approval in self.facts.of(Approved, action_key)}
        return [one for one in self.facts.of(Proposed, action_key) if one.id in answered]

    def approved_guards(self, action_key: str) -> set[str]:
        """The guards that the action's approvers were shown. Their approval covers no others."""
        named = (one.plan.hold for one in self.approved_proposals(action_key))
        approvals = self.facts.of(Approved, action_key)
        inherited = self.part_of.approved_guards if self.part_of else []
        return {*inherited, *(one.guard for one in (*approvals, *named) if one)}

    def time_held(self, after: datetime) -> timedelta:
        changes = [f for f in self.facts.kept if isinstance(f, HeldBy | Resumed) and f.at >= after]
        ends = [*(change.at for change in changes[1:]), now()]
        held = (end - t.at for t, end in zip(changes, ends, strict=False) if isinstance(t, HeldBy))
        return sum(held, timedelta(0))

    @property
    def close_request(self) -> CloseRequested | None:
        """A pending request to close. Later forced work voids it, as its author could not know."""
        for fact in reversed(self.facts.kept):
            if isinstance(fact, CloseRequested):
                return fact
            if isinstance(fact, Reopened) or (isinstance(fact, Heard) and fact.forced):
                break
        return None

    # Outages

    def end_of(self, outage: ServiceDown) -> ServiceBack | None:
        return self.facts.last(ServiceBack, outage.id)

    @property
    def open_outages(self) -> list[ServiceDown]:
        return [one for one in self.facts.of(ServiceDown) if not self.end_of(one)]

    # The ending

    @property
    def conclusions(self) -> list[Conclusion]:
        """The conclusions that count: a person's last `close` and all later ones."""
        closed = self.facts.last(Closed)
        return [one for one in self.facts.of(Conclusion) if not closed or one.at >= closed.at]

    @property
    def verdict(self) -> Conclusion | None:
        """The conclusion that decides the ending."""

        def weight(one: Conclusion) -> tuple[object, ...]:
            return RANK[one.state], not one.minor, one.at

        return max(self.conclusions, key=weight, default=None)

    @property
    def epoch(self) -> str:
        """Changes at each close or resolution, so that a problem which returns is paged again."""
        changes = [fact.id for fact in self.facts.kept if isinstance(fact, Closed | Resolved)]
        return changes[-1] if changes else ""

    def conclude(self, conclusion: Conclusion) -> None:
        if not (conclusion.minor and self.verdict):
            self.facts.add(conclusion, self.epoch)

    @property
    def calls_for_person(self) -> list[Conclusion]:
        """The conclusions that need a person and have not been resolved."""
        resolved = self.facts.last(Resolved)
        return [
            one
            for one in self.conclusions
            if one.state == "needs_person" and not (resolved and resolved.at > one.at)
        ]

    def resolve(self) -> bool:
        """Record that the cause has gone. False if there is no call, or it cannot be resolved."""
        calls = self.calls_for_person
        if not calls or any(call.irreversible for call in calls):
            return False
        if self.open_outages and any(isinstance(call, OutageLasts) for call in calls):
            return False
        self.facts.add(Resolved(), self.epoch)
        return True

    @property
    def resolved_at(self) -> datetime | None:
        resolved, verdict = self.facts.last(Resolved), self.verdict
        stands = verdict and verdict.state == "needs_person" and not self.calls_for_person
        return resolved.at if resolved and stands else None

    @property
    def page_due(self) -> Conclusion | None:
        """The first unresolved call for a person that has not been paged yet."""
        paged = {page.runbook for page in self.facts.of(Paged, self.epoch)}
        due = (one for one in self.calls_for_person if not self.is_answer(one))
        return next((one for one in due if (one.runbook or "") not in paged), None)

    def is_answer(self, call: Conclusion) -> bool:
        """Whether the call is an immediate refusal of a request, and so needs no page."""
        asked = self.signals_of(Asked)
        has_waited = self.has(HeldBy) or any(action.began_at for action in self.actions)
        is_prompt = bool(asked) and call.at - asked[-1].at < _STILL_READING
        return is_prompt and not (has_waited or self.forced)

    @property
    def all_clears_due(self) -> list[Paged]:
        """The pages whose cause is resolved, and that have had no all-clear yet."""
        standing = {
            call.runbook or ""
            for call in self.calls_for_person
            if self.open_outages or not isinstance(call, OutageLasts)
        }
        return [
            page
            for page in self.facts.of(Paged)
            if page.key and page.runbook not in standing and not self.facts.of(PageCleared, page.id)
        ]

    @property
    def is_open(self) -> bool:
        return self.closed_at is None

    @property
    def state(self) -> State:
        if self.is_open:
            return "held" if self.hold else "running"
        return self.verdict.state if self.verdict else "done"

    @property
    def is_unlisted(self) -> bool:
        """Lists and counts leave it out: another incident reports its work, or it had none."""
        if self.state == "done" and self.verdict:
            return self.is_hidden_part or self.verdict.is_unlisted or self.has(ReportedElsewhere)
        return self.is_hidden_part

    @property
    def is_hidden_part(self) -> bool:
        """A part comes into view only to ask something of a person, such as a new approval."""
        calls = (one.state == "needs_person" for one in self.facts.of(Conclusion))
        return self.part_of is not None and not (self.has(Proposed) or any(calls))

    @property
    def left_as_is(self) -> bool:
        """Whether it has ended while its problem may still be there."""
        unfixed = self.state == "notified" or self.calls_for_person
        return not self.is_open and bool(unfixed or self.has(Closed))

    @property
    def namespaces(self) -> set[str]:
        named = {workload.partition("/")[0] for workload in self.about.workloads}
        return named.union(*(fact.namespaces for fact in self.facts.kept)) - {""}

    def has(self, *kinds: type[Fact]) -> bool:
        return any(isinstance(fact, kinds) for fact in self.facts.kept)


def _attempt(round_id: str, action_id: str) -> str:
    return fingerprint(f"{round_id} {action_id}", 8)
