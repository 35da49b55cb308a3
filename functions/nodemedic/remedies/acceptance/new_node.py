"""The remedy `acceptance`, which tests a node that has booted with the start-up taint.

Kubernetes sends nodemedic no event for a new Node. EC2 sends one for a new instance, so the
incident begins there, and polls until the node has joined and offers its GPUs. The sweep finds the
nodes that this misses.

The taint keeps every job away, so no mode, pause or error may leave it on an untested node. It
stays only after a failure, which `health` then repairs.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from nodemedic.actions.base import Action, Again, Outcome, Step
from nodemedic.actions.cordon.cordon import NODE_GONE
from nodemedic.actions.load_test.action import LoadTest, command_for
from nodemedic.actions.load_test.facts import LoadTested
from nodemedic.actions.repair import accelerators
from nodemedic.kit.ladder import Ladder, Offer, Rung
from nodemedic.kit.remedy import Case, case_of_node
from nodemedic.model.blocking import Intent
from nodemedic.model.clock import minutes, seconds, since
from nodemedic.model.endings import Closed, Conclusion
from nodemedic.model.facts import AnyFact
from nodemedic.model.incident import About, Incident
from nodemedic.model.load_tests import STARTUP_TAINT
from nodemedic.model.nodes import Node, subject_of
from nodemedic.model.signals import Detected, StateChange
from nodemedic.policy.health import Health
from nodemedic.remedies.acceptance.facts import (
    AwaitingGpus,
    AwaitingRegistration,
    FailsUnderLoad,
    LetInUntested,
    NeedsNoTest,
    PassedUnderLoad,
    TaintSeen,
)
from nodemedic.world import Snapshot, World

# The shortest wait that does not keep a Lambda invocation running.
_LOOK_EVERY = seconds(5)
_JOINS_WITHIN = minutes(20)


class NodeAwaitsTest(Detected):
    is_undo = True

    kind: Literal["node_awaits_test"] = "node_awaits_test"
    node: str
    boot_id: str


def detect(snapshot: Snapshot) -> Iterator[NodeAwaitsTest]:
    for node in snapshot.nodes.values():
        # `health` tests a quarantined node itself, after its reboot.
        is_sick = node.quarantine or (node.load_test and node.load_test.result == "failed")
        if node.awaits_load_test and not (is_sick or node.is_being_evacuated):
            yield NodeAwaitsTest(at=snapshot.at, node=node.name, boot_id=node.boot_id)


def admit(signal: NodeAwaitsTest | StateChange, world: World) -> list[Case]:
    if isinstance(signal, NodeAwaitsTest):
        node = world.nodes.get(signal.node)
        return [case_of_node(signal, node, world)] if node else []
    # Every instance of the account gets here, so the checks that cost no call come first.
    if signal.state != "running" or not any(one.test for one in world.policy.everywhere(Health)):
        return []
    instance = world.instance_in(signal)
    has_test = world.policy.within(instance.group_name).section(Health).test
    kind = world.instances.type(instance.type) if instance.type and has_test else None
    if not (world.owns(instance) and kind and kind.accelerators):
        return []
    return [Case(instance.id, signal, About(instance_id=instance.id, group=instance.group_name))]


@dataclass(frozen=True)
class NewNode:
    step: Step
    node: Node
    seen: TaintSeen

    @property
    def policy(self) -> Health:
        return self.step.world.policy.section(Health)

    @property
    def tested(self) -> LoadTested | None:
        """This round's result."""
        tests = [one for one in self.step.incident.actions_of(LoadTest) if one.is_over]
        is_ours = tests and tests[-1].round == self.step.incident.round
        return self.step.incident.facts.last(LoadTested, tests[-1].key) if is_ours else None


def node_is_untested(step: Step) -> NewNode | Again | Conclusion:
    incident, node = step.incident, _node_of(step)
    if not isinstance(node, Node):
        return node
    incident.about.node = node.name
    if not (node.awaits_load_test or incident.facts.of(TaintSeen, step.scope)):
        return NeedsNoTest()
    return NewNode(step, node, step.record(TaintSeen(node=node.name)))


def _node_of(step: Step) -> Node | Again | Conclusion:
    incident, world = step.incident, step.world
    if name := incident.about.node:
        node = world.nodes.get(name)
        return node if node and subject_of(node) == incident.subject else NeedsNoTest()
    instance = world.instances.get(incident.subject)
    # Listing all nodes at each poll would be too expensive. The sweep finds an unusual name.
    if node := world.nodes.guess(instance.id, instance.dns_name):
        return node
    if instance.going_or_off or since(incident.opened_at) > _JOINS_WITHIN:
        return NeedsNoTest()
    return Again(_LOOK_EVERY, step.record(AwaitingRegistration()), is_routine=True)


class LiftTaint(Action):
    is_undo = final = True

    node: str
    ending: AnyFact

    def preview(self, step: Step) -> list[Intent]:
        return [Intent(verb="lift_the_taint_of", target=self.node)]

    def advance(self, step: Step) -> Outcome:
        node = step.world.nodes.get(self.node)
        if node is None:
            return NODE_GONE
        step.world.nodes.lift_taint(node, STARTUP_TAINT)
        assert isinstance(self.ending, Conclusion)
        return self.ending


def go_by_the_verdict(new: NewNode) -> Iterator[Offer]:
    node, test = new.node, new.tested
    if test and test.result == "failed":
        # Where `health` acts, its own incident tells the on-call.
        state = "notified" if new.policy.mode in ("auto", "approve") else "needs_person"
        yield FailsUnderLoad(test=test, keeps_taint=True, state=state)
    elif node.has_passed_load_test:
        # A pass lifts the taint, but EKS may put a managed group's taints back.
        yield LiftTaint(id="lift", node=node.name, ending=PassedUnderLoad(node=node.name))
    elif not (node.awaits_load_test or test):
        yield NeedsNoTest()


def let_it_in_untested(new: NewNode) -> Iterator[Offer]:
    node = new.node
    if ending := _why_untested(new):
        if isinstance(ending, LetInUntested):
            # A broken template affects every new node, and they share one message.
            new.step.incident.about.digest = "untested nodes"
        yield LiftTaint(id="lift", node=node.name, ending=ending)


def _why_untested(new: NewNode) -> Conclusion | None:
    node, step, test = new.node, new.step, new.policy.test

    def because(why: str, **more: object) -> LetInUntested:
        command = command_for(node.name)
        return LetInUntested.model_validate(
            {"node": node.name, "why": why, "command": command, **more}
        )

    if new.tested:
        return because("no_verdict", test=new.tested)
    if not accelerators.expected(node, step.world):
        return NeedsNoTest()
    if test is None:
        return because("no_test", command="nodemedic doctor")
    if step.rehearsing or step.incident.has(Closed):
        return because("dry_run" if step.rehearsing else "closed")
    if node.dra.devices:
        return because("no_gpus", command=None)
    if since(new.seen.at) > test.timeout:
        return because("held" if _offers_its_gpus(new) else "not_offered", waited=test.timeout)
    return None


def _offers_its_gpus(new: NewNode) -> bool:
    whole = accelerators.expected(new.node, new.step.world)
    return new.node.ready and new.node.offered_accelerators >= whole


def test_it(new: NewNode) -> Iterator[Offer]:
    assert new.policy.test
    if _offers_its_gpus(new):
        yield LoadTest.of(new.node, new.policy.test, tells_health=True)
    yield Again(_LOOK_EVERY, AwaitingGpus(), is_routine=True)


def is_quiet(incident: Incident) -> bool:
    """A node that passes is no news."""
    return not incident.has(LetInUntested)


LADDER = Ladder(
    symptom=node_is_untested,
    rungs=[Rung(go_by_the_verdict), Rung(let_it_in_untested), Rung(test_it)],
)
