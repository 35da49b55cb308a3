"""The base class of actions, which make every change to the cluster and the account.

An action is a stored value and not a running thread. The engine calls `advance` for one step, and
stores the action before it starts and after each step. A field that is set in one step is therefore
safely in the table before the next step acts on it, and any worker can take that next step.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import Enum, auto
from typing import TYPE_CHECKING, ClassVar, Generic, NamedTuple, ParamSpec, TypeVar

from nodemedic.model.action import StoredAction
from nodemedic.model.blocking import Intent
from nodemedic.model.clock import now, seconds, since
from nodemedic.model.endings import Conclusion
from nodemedic.model.facts import Fact
from nodemedic.model.incident import Incident
from nodemedic.model.losses import Loss
from nodemedic.model.nodes import Node
from nodemedic.model.signals import Signal
from nodemedic.world import World

if TYPE_CHECKING:
    from nodemedic.pools import Pool

F = TypeVar("F", bound=Fact)
P = ParamSpec("P")
_SECOND = seconds(1)
_MINUTE = seconds(60)


@dataclass(frozen=True)
class Step:
    """The context that the engine gives a ladder or an action for one step."""

    incident: Incident
    world: World
    # Puts a fact into words, for an annotation or an Event that people will read.
    say: Callable[[Fact], str]
    # Queues a signal for the remedy that takes it, which opens an incident of its own.
    send: Callable[[Signal], None]
    scope: str = ""
    # False while forced work continues without a lease, because the table does not answer.
    has_lease: bool = True
    # A dry run, or a remedy that may only report.
    rehearsing: bool = False
    # Checks the running action's losses now, together with any that are passed in, and raises
    # unless a person has accepted them all. The gate also calls it for `Write.DESTROY`.
    check_losses: Callable[[Sequence[Loss]], None] = lambda _: None

    # Reads other incidents, given each one's id by its key. Unknown ones are left out.
    look_up: Callable[[Mapping[str, str]], list[Incident]] = lambda _: []

    def record(self, fact: F) -> F:
        return self.incident.facts.add(fact, self.scope)

    def conclude(self, conclusion: Conclusion) -> None:
        """Record a conclusion while the incident continues. `needs_person` pages at once."""
        if self.rehearsing and conclusion.state == "needs_person":
            # Nobody is paged for a remedy that was told only to report.
            conclusion = conclusion.model_copy(update={"state": "notified"})
        self.incident.conclude(conclusion)


@dataclass(frozen=True)
class Again:
    """Take another step after a delay. Without a `why`, the action's phase is the reason shown."""

    after: timedelta
    why: Fact | None = None
    # The wait is expected, so Slack is notified only if it lasts long.
    is_routine: bool = False
    # Forced work has nothing urgent left to do, so its follow-up queues with chosen work.
    can_wait: bool = False
    # When a rung offers this wait, a running action is suspended for it instead of being undone.
    is_interlude: bool = False

    @classmethod
    def polling(
        cls,
        began: datetime,
        why: Fact | None = None,
        until: datetime | None = None,
        *,
        least: timedelta = _SECOND,
        most: timedelta = _MINUTE,
    ) -> "Again":
        """Poll with a backoff that grows with the time since `began`, but never past `until`."""
        after = min(max(since(began) / 5, least), most)
        if until and until > now():
            after = min(after, until - now())
        return cls(after, why)

    @classmethod
    def closely(cls, began: datetime, why: Fact | None = None, most: int = 10) -> "Again":
        """Adds a twentieth at most to a long wait. The delay is in whole seconds, as SQS's are."""
        return cls(_SECOND * min(max(since(began) // (20 * _SECOND), 1), most), why)


AT_ONCE = Again(timedelta(0))


class Result(Enum):
    """The action is over, and the ladder continues."""

    DONE = auto()
    FAILED = auto()


# A conclusion ends the action and the incident together.
Outcome = Again | Result | Conclusion


@dataclass(frozen=True)
class Stage(Generic[P]):
    """One named part of an action's work, for `Action.run_stages`."""

    # Returns None to go on to the next stage, or else the outcome of this step of the engine.
    run: Callable[P, Outcome | None]
    # The stage is skipped once the action has entered this phase. Without one it runs in every
    # step, which suits whatever must stay true, such as the cordon during a drain.
    until: str | None = None


class Share(NamedTuple):
    """An action's part of a capped resource. All incidents together may take at most `room`."""

    # The policy key that sets the cap.
    pool: str
    amount: int
    room: int
    # For a resource that stays taken after its claim is released, as a cordoned node does: when
    # `room` was measured, and the incidents whose amounts that measurement already includes.
    counted_at: datetime | None = None
    counted: Collection[str] = ()


@dataclass(frozen=True)
class Targets:
    """What an action disturbs. The engine checks and claims all of it in one write."""

    nodes: Sequence[Node] = ()
    out_of_service: bool = False
    # By object name, the annotations or tags in which to check for `nodemedic/ignore`.
    marks: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    share: Share | None = None
    # Only `share` caps the action. It claims no node, and does not count toward `max_per_hour`.
    is_capped_apart: bool = False
    # The names of nodes that have been replaced and terminated. They stay cordoned for minutes,
    # but no longer count toward `max_nodes`.
    replaced: Collection[str] = ()
    # Reads the pool that is about to get more nodes. It is called only while a zone is in trouble.
    launches_in: "Callable[[], Pool | None] | None" = None


class Action(StoredAction):
    """Every method must be safe to run twice, since a worker can die at any point. None sleeps."""

    # The node is going away regardless, so the action waits for no guard, approval or lease.
    forced: ClassVar[bool] = False
    # The action reverts a change of nodemedic's, so no guard or mode stops it.
    is_undo: ClassVar[bool] = False
    # The action only finds something out, so it needs no approval. Modes and guards still apply.
    only_reads: ClassVar[bool] = False
    # The action concludes its incident, so a preview shows no later rung.
    final: ClassVar[bool] = False
    # As in `Targets`.
    is_capped_apart: ClassVar[bool] = False
    # `max_per_hour` counts each of these names apart, so that saving money never delays a repair.
    counted_among: ClassVar[str] = ""
    # `pause --remedy NAME` with any of these names blocks it, whichever remedy has offered it.
    paused_with: ClassVar[tuple[str, ...]] = ()
    # It would go on by itself while a guard blocks it, so the engine then stops and undoes it.
    stops_when_blocked: ClassVar[bool] = False
    # Slack shows this warning before a click approves or retries the action. It may use {node}.
    click_warning: ClassVar[str] = ""

    @property
    def may_give_way(self) -> bool:
        """Whether a ladder with `interrupts` may stop the running action at this point."""
        return True

    @property
    def repair(self) -> Intent | None:
        """Names an action that mends something, so that it is stopped if it does not last.

        The name is the same on every node. Work that is never to be stopped has none.
        """
        return None

    @property
    def successor(self) -> str | None:
        """For a repair that replaces its node: the new one, or "" if that is unknown."""
        return None

    def refusal(self, step: Step) -> Conclusion | None:
        """A reason not to begin at all. The engine asks before anything is claimed or changed."""
        return None

    def targets(self, step: Step) -> Targets:
        """The engine asks before the action starts, and again before each step."""
        return Targets()

    def losses(self, step: Step) -> list[Loss]:
        """What the action would destroy, from fresh reads. An unreadable object counts too."""
        return []

    def preview(self, step: Step) -> list[Intent]:
        """Every change that the action would make. Writes made here are only dry runs."""
        raise NotImplementedError

    def advance(self, step: Step) -> Outcome:
        """Read the current state, make the next change, and return."""
        raise NotImplementedError

    def run_stages(
        self, stages: Iterable[Stage[P]], *args: P.args, **kwargs: P.kwargs
    ) -> Outcome | None:
        """Call the stages in order until one returns an outcome. None means that all are done.

        Every step starts again at the top, and only stored phases decide what is skipped, so any
        worker can resume the action. A stage whose changes to the action must be stored before
        the next stage acts on them returns `AT_ONCE`.
        """
        for stage in stages:
            assert stage.until is None or stage.until in self.PHASES, stage.until
            if stage.until and self.reached(stage.until):
                continue
            if outcome := stage.run(*args, **kwargs):
                return outcome
        return None

    def undo(self, step: Step) -> None:
        """After a failure or a stop, revert the changes that nobody else has touched since."""

    def by_hand(self, step: Step) -> str | None:
        """The command with which a person would do the same."""
        return None

    def retry_request(self) -> dict[str, str] | None:
        """The manual request that makes the same attempt, for the Retry button."""
        return None
