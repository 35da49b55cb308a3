"""The remedy `uncordon`, which lifts a cordon when it lapses or when a person asks."""

from collections.abc import Iterator
from typing import Literal

from nodemedic.actions.base import Action, Outcome, Step
from nodemedic.actions.cordon import manual_uncordons
from nodemedic.actions.cordon.cordon import NODE_GONE, stays_cordoned
from nodemedic.actions.parts.each_node import OnEachNode
from nodemedic.kit.ladder import Ladder, Rung
from nodemedic.kit.remedy import Case, Remedy, case_of_node
from nodemedic.kit.selection import with_selection
from nodemedic.model.base import Text
from nodemedic.model.blocking import Intent
from nodemedic.model.clock import now
from nodemedic.model.cloud import NTH_TAG, Instance
from nodemedic.model.endings import Conclusion, NothingToDo
from nodemedic.model.incident import About
from nodemedic.model.load_tests import STARTUP_TAINT
from nodemedic.model.nodes import Node
from nodemedic.model.requests import Selecting
from nodemedic.model.signals import Asked, Detected, Launched, StateChange
from nodemedic.world import Snapshot, World

Lapse = Literal["running_again", "uncordoned", "restarted", "expired"]


class UncordonRequest(Selecting):
    """Put a node, or many, back in service."""

    command: Literal["uncordon"] = "uncordon"


class CordonLapsed(Detected):
    is_undo = True

    kind: Literal["cordon_lapsed"] = "cordon_lapsed"
    node: str
    cordoned_by: str


class CordonEnded(Conclusion):
    node: str
    # None when a person asked.
    lapse: Lapse | None
    # The node was cordoned before our cordon, and stays cordoned.
    stays: bool
    # The reason of a forced cordon that was lifted although it had not lapsed.
    doomed_by: Text | None
    # The reason of a quarantine that a person has ended.
    quarantined_for: Text | None = None


class QuarantinePutBack(Conclusion):
    node: str


class NotCordoned(Conclusion):
    node: str


class CordonStands(NothingToDo):
    """The cordon is needed again, or has already been lifted."""


class UncordonNode(Action):
    is_undo = final = True

    node: str

    def preview(self, step: Step) -> list[Intent]:
        return [Intent(verb="uncordon", target=self.node)]

    def advance(self, step: Step) -> Outcome:
        world, asked = step.world, step.incident.request is not None
        node = world.nodes.get(self.node)
        if node is None:
            return NODE_GONE
        cordon, lapse = node.cordon, lapse_of(node, _instance(node, world))
        if not (asked or lapse):
            return CordonStands()
        if node.was_uncordoned_by_shift and not asked:
            world.nodes.restore_after_shift(node)
            return CordonStands()
        is_persons = asked or node.was_uncordoned_by_hand
        if node.lifted_quarantine and not is_persons:
            world.nodes.restore_quarantine(node)
            return QuarantinePutBack(node=node.name)
        quarantine = cordon.quarantine_layer if cordon and is_persons else None
        ending = CordonEnded(
            node=node.name,
            lapse=None if asked else lapse,
            stays=not asked and stays_cordoned(node) is not None,
            doomed_by=cordon.reason if cordon and cordon.forced and not lapse else None,
            quarantined_for=quarantine.reason if quarantine else None,
        )
        if asked:
            # A node without our annotation may be quarantined all the same, if a tool stripped it.
            if quarantine or cordon is None:
                manual_uncordons.record(node, world)
            if quarantine or _is_kept_out_by_its_test(node):
                world.nodes.lift_taint(node, STARTUP_TAINT)
            world.nodes.uncordon(node, None)
        elif quarantine:
            manual_uncordons.accept(node, world)
        elif cordon:
            world.nodes.uncordon(node, cordon.incident)
        message = f"{step.say(ending)} (incident {step.incident.id})"
        world.events.record("Node", node.name, node.uid, "NodemedicUncordon", message)
        return ending


class UncordonEach(OnEachNode):
    is_undo = True
    left_out_as = "not cordoned, or sick and so to be uncordoned only by name"

    @classmethod
    def applies_to(cls, node: Node) -> bool:
        placed = node.quarantine
        is_sick = placed and (placed.faults or placed.rules or not placed.by_hand)
        return _is_out_of_service(node) and not (is_sick or _is_kept_out_by_its_test(node))


def _is_out_of_service(node: Node) -> bool:
    return bool(node.unschedulable or node.cordon or _is_kept_out_by_its_test(node))


def _is_kept_out_by_its_test(node: Node) -> bool:
    """A new node that has failed its load test keeps its start-up taint."""
    return node.awaits_load_test and node.load_test is not None


def lapse_of(node: Node, instance: Instance | None) -> Lapse | None:
    """Why our cordon on this node is no longer needed. None if it still is."""
    cordon = node.cordon
    if cordon is None or (instance and instance.going_or_off):
        return None
    if cordon.set_taint:
        return "running_again" if instance and instance.state == "running" else None
    if not node.unschedulable:
        return "uncordoned"
    rebooted = node.ready and node.boot_id != cordon.boot_id
    if cordon.boot_id is not None and (
        rebooted or (instance and instance.started_after(cordon.since))
    ):
        return "restarted"
    return "expired" if now() >= cordon.until else None


def _instance(node: Node, world: World) -> Instance | None:
    return world.instances.get(node.instance_id) if node.instance_id else None


def detect(snapshot: Snapshot) -> Iterator[CordonLapsed]:
    at_work = {incident.id for incident in snapshot.incidents if incident.state == "running"}
    for node in snapshot.nodes.values():
        cordon = node.cordon
        # A running incident looks after its own cordon, and EC2 is asked only where it matters.
        if not cordon or cordon.incident in at_work:
            continue
        suspect = cordon.set_taint or lapse_of(node, None)
        with snapshot.unknown.about("node", node.name):
            if suspect and lapse_of(node, _instance(node, snapshot.world)):
                yield CordonLapsed(at=snapshot.at, node=node.name, cordoned_by=cordon.incident)


def admit(signal: Asked | CordonLapsed | StateChange | Launched, world: World) -> list[Case]:
    if isinstance(signal, Asked):
        assert isinstance(signal.request, UncordonRequest)
        return [case_of_node(signal, world.nodes.named(signal.request.node or ""), world)]
    if isinstance(signal, CordonLapsed):
        node = world.nodes.get(signal.node)
        instance = _instance(node, world) if node else None
    elif _may_be_back(signal):
        instance = world.instances.get(signal.instance_id)
        ours = world.owns(instance) or NTH_TAG in instance.tags
        # A machine on its first start has no cordon. For the others, guess the node's name, since
        # listing all nodes is too expensive. The sweep finds a node with an unusual name.
        is_back = ours and not instance.is_on_first_start
        node = world.nodes.guess(instance.id, instance.dns_name) if is_back else None
    else:
        return []
    if node is None or not lapse_of(node, instance):
        return []
    group = instance.group_name if instance else None
    about = About(node=node.name, instance_id=node.instance_id, group=group)
    return [Case(node.instance_id or node.name, signal, about)]


def _may_be_back(signal: StateChange | Launched) -> bool:
    return signal.origin != "EC2" if isinstance(signal, Launched) else signal.state == "running"


def node_is_cordoned(step: Step) -> Node | Conclusion:
    node = step.world.nodes.get(step.incident.about.node or "")
    if node is None:
        return NODE_GONE
    if step.incident.request:
        return node if _is_out_of_service(node) else NotCordoned(node=node.name)
    return node if node.cordon else CordonStands()


def uncordon(node: Node) -> Iterator[Action]:
    yield UncordonNode(id="uncordon", node=node.name)


_UNCORDON_ONE = Remedy(
    name="uncordon",
    takes=(UncordonRequest, CordonLapsed, StateChange, Launched),
    admit=admit,
    ladder=Ladder(symptom=node_is_cordoned, rungs=[Rung(uncordon)]),
    detect=detect,
    cause_is_gone=lambda incident, snapshot: (
        not ((node := snapshot.nodes.get(incident.about.node or "")) and node.unschedulable)
    ),
    is_quiet=lambda incident: isinstance(incident.verdict, CordonStands),
)
UNCORDON = with_selection(_UNCORDON_ONE, UncordonEach)
