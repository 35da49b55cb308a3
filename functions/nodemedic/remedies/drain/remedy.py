"""The remedies `drain` and `replace`, which a person requests for one node."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import Literal

from pydantic import Field

from nodemedic.actions.base import Action, Outcome, Step, Targets
from nodemedic.actions.cordon.cordon import NODE_GONE
from nodemedic.actions.drain import losses, many
from nodemedic.actions.drain.action import Drain, no_work_is_left, options_of, read_ahead
from nodemedic.actions.drain.options import Terms
from nodemedic.actions.parts import cordons
from nodemedic.actions.parts.each_node import OnEachNode
from nodemedic.actions.replace.action import ReplaceNode
from nodemedic.kit.ladder import Ladder, Rung
from nodemedic.kit.remedy import Case, Remedy, case_of_node
from nodemedic.kit.selection import with_selection
from nodemedic.model.clock import now, span
from nodemedic.model.endings import Conclusion
from nodemedic.model.losses import Loss
from nodemedic.model.nodes import Node
from nodemedic.model.pods import Pod
from nodemedic.model.requests import Emptying, NodeName, Selecting, Terminating
from nodemedic.model.signals import Asked
from nodemedic.model.text import shell
from nodemedic.model.units import Period
from nodemedic.runtime.background import UNTIL_ANSWERED, Call
from nodemedic.world import World

CORDON_LASTS = timedelta(hours=24)
_LIST_VOLUMES = Call[list[Loss]]("the node's local volumes")


class DrainRequest(Emptying, Selecting):
    """Cordon a node, or many, and evict the pods within their budgets."""

    command: Literal["drain"] = "drain"
    lasts: Period = Field(
        CORDON_LASTS, alias="for", description="How long the cordon lasts; 24h by default."
    )


class ReplaceRequest(Terminating):
    """Start a new node, drain this one, and terminate it."""

    click_warning = ReplaceNode.click_warning

    command: Literal["replace"] = "replace"
    node: NodeName


class Drained(Conclusion):
    cordoned_until: datetime


class DrainNode(Drain):
    # The node has a local volume, which would be lost if an autoscaler removed the empty node.
    keeps_node: bool = False

    def terms(self, step: Step) -> Terms:
        terms = self.chosen_terms((self.began_at or now()) + _lasts(step), step)
        return replace(terms, keeps_node=self.keeps_node)

    def advance(self, step: Step) -> Outcome:
        node, calls = self.read_node(step), step.world.calls
        if node is None:
            return NODE_GONE
        if not self.reached("cordoned"):
            volumes = calls.result(*_volumes_call(node, step.world), timeout=UNTIL_ANSWERED)
            self.keeps_node = bool(volumes)
        terms = self.terms(step)
        if outcome := self.drain(node, terms, step):
            return outcome
        # The volume of a pod that landed just before the cordon may have been bound since.
        if not self.keeps_node and losses.of_terminating(node, step.world):
            self.keeps_node = True
            step.world.nodes.keep(node, step.incident.id)
        uncordon = shell("nodemedic", "uncordon", node.name)
        return Drained(cordoned_until=terms.cordon_until, command=uncordon)

    def by_hand(self, step: Step) -> str | None:
        lasts = [] if _lasts(step) == CORDON_LASTS else ["--for", span(_lasts(step))]
        return shell("nodemedic", "drain", self.node, *options_of(step), *lasts)


class DrainEach(OnEachNode):
    paused_with = ("drain",)

    def refusal(self, step: Step) -> Conclusion | None:
        """Half a job is worse than none, so no node is drained if one of them cannot be."""
        return many.refusal(self._pods(step), self.by_hand(step), step)

    def targets(self, step: Step) -> Targets:
        nodes = self.read_nodes(step)
        return Targets(nodes, out_of_service=True) if nodes else Targets()

    def losses(self, step: Step) -> list[Loss]:
        return many.losses(self.read_nodes(step), self._pods(step), step.world)

    def prepare(self, step: Step) -> None:
        """Otherwise a pod from the first node could land on the second, and be evicted again."""
        cordons.place(self.read_nodes(step), _reason(step), now() + _lasts(step), step)

    def _pods(self, step: Step) -> list[Pod]:
        names = set(self.nodes)
        return [pod for pod in step.world.pods.unfinished() if pod.node in names]


def lift_first_cordons(step: Step) -> None:
    """A node that has been drained keeps the cordon of its own part."""
    if any(one.began_at for one in step.incident.actions_of(DrainEach)):
        cordons.lift(list(step.world.nodes.all()), step)


def _volumes_call(node: Node, world: World) -> tuple[Call[list[Loss]], Callable[[], list[Loss]]]:
    return _LIST_VOLUMES.about(node.name), partial(losses.of_terminating, node, world)


def _lasts(step: Step) -> timedelta:
    request = step.incident.request
    return request.lasts if isinstance(request, DrainRequest) else CORDON_LASTS


def admit(asked: Asked, world: World) -> list[Case]:
    assert isinstance(asked.request, DrainRequest | ReplaceRequest)
    node = world.nodes.named(asked.request.node or "")
    read_ahead(node, world)
    if isinstance(asked.request, DrainRequest):
        world.calls.start(*_volumes_call(node, world))
    return [case_of_node(asked, node, world)]


def somebody_asked(step: Step) -> Step:
    """The request is the whole symptom."""
    return step


def drain_node(step: Step) -> Iterator[Action]:
    yield DrainNode(id="drain", node=step.incident.about.node or "", reason=_reason(step))


def replace_node(step: Step) -> Iterator[Action]:
    about = step.incident.about
    yield ReplaceNode(
        id="replace",
        node=about.node or "",
        instance_id=about.instance_id or "",
        reason=_reason(step),
    )


def _reason(step: Step) -> str:
    request = step.incident.request
    assert request
    return request.reason or f"manual {request.command}"


_DRAIN_ONE = Remedy(
    name="drain",
    takes=(DrainRequest,),
    admit=admit,
    ladder=Ladder(symptom=somebody_asked, rungs=[Rung(drain_node)]),
    cause_is_gone=no_work_is_left,
    finish=lift_first_cordons,
)
DRAIN = with_selection(_DRAIN_ONE, DrainEach)
REPLACE = Remedy(
    name="replace",
    takes=(ReplaceRequest,),
    admit=admit,
    ladder=Ladder(symptom=somebody_asked, rungs=[Rung(replace_node)]),
    cause_is_gone=lambda incident, snapshot: incident.about.node not in snapshot.nodes,
)
