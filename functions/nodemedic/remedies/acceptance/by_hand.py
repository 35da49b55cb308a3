"""The command `nodemedic test-node`."""

from collections.abc import Iterator
from typing import Literal

from nodemedic.actions.base import Step
from nodemedic.actions.cordon.cordon import NODE_GONE
from nodemedic.actions.load_test.action import LoadTest, command_for, leaves_soon, using_the_gpus
from nodemedic.actions.load_test.facts import LoadTested, NoVerdict
from nodemedic.actions.repair import quarantine
from nodemedic.kit.ladder import Ladder, Offer, Rung
from nodemedic.kit.remedy import Case, case_of_node
from nodemedic.model.endings import Conclusion
from nodemedic.model.errors import BadInput
from nodemedic.model.requests import Change, NodeName
from nodemedic.model.signals import Asked
from nodemedic.model.text import shell, some
from nodemedic.policy.health import Health
from nodemedic.remedies.acceptance.facts import FailsUnderLoad, PassedUnderLoad
from nodemedic.world import World


class LoadTestRequest(Change):
    """Run the load test on all the GPUs of a node that has no GPU work."""

    command: Literal["test-node"] = "test-node"
    node: NodeName


def admit(asked: Asked, world: World) -> list[Case]:
    assert isinstance(asked.request, LoadTestRequest)
    node = world.nodes.named(asked.request.node)
    case = case_of_node(asked, node, world)
    if world.policy.about(case.about).section(Health).test is None:
        raise BadInput(
            f"the policy has no health.test for {case.about.node}; see docs/load-test.md"
        )
    if not node.has_plugins_accelerators:
        raise BadInput(f"no device plugin offers a GPU on {node.name}")
    if jobs := [pod.key for pod in using_the_gpus(node.name, world) if not leaves_soon(pod)]:
        drain = shell("nodemedic", "drain", node.name)
        raise BadInput(f"the GPUs of {node.name} are in use by {some(jobs)}; first run: {drain}")
    return [case]


def test_it(step: Step) -> Iterator[Offer]:
    node, test = quarantine.node_of(step), step.world.policy.section(Health).test
    if node is None:
        yield NODE_GONE
    elif test and not step.incident.has(LoadTested):
        yield LoadTest.of(node, test, tells_health=True)


def verdict(step: Step) -> Conclusion:
    name = step.incident.about.node or ""
    # There is no result if a new version of the policy has removed the test meanwhile.
    test = step.incident.facts.last(LoadTested) or LoadTested(node=name, result="no_verdict")
    if test.result == "passed":
        return PassedUnderLoad(node=name)
    if test.result == "failed":
        return FailsUnderLoad(test=test, keeps_taint=False, command="nodemedic status")
    return NoVerdict(
        test=test, command=test.obstacle.command if test.obstacle else command_for(name)
    )


LADDER = Ladder(symptom=lambda step: step, rungs=[Rung(test_it)], out_of_rungs=verdict)
