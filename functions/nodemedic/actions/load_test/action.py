"""Runs the load test on one node, and notes the result on the Node.

The annotation outlasts the incident. `health` reads a failure there as a fault, and a pass as a
part of its proof. The action itself never concludes, so each ladder decides what follows.
"""

from datetime import datetime
from typing import Self

from nodemedic.actions.base import Again, Outcome, Result, Step, Targets
from nodemedic.actions.load_test.facts import FailedUnderLoad, LoadTested
from nodemedic.actions.run_pod.action import RunPod
from nodemedic.actions.task.facts import TaskEnded, TaskNotRun, TaskObstacle
from nodemedic.cluster.api import Json
from nodemedic.cluster.task_pods import requesting
from nodemedic.model.blocking import Intent
from nodemedic.model.clock import now, seconds, since
from nodemedic.model.cluster import is_accelerator, is_gpu
from nodemedic.model.load_tests import LastLoadTest, result_of
from nodemedic.model.nodes import Node, subject_of
from nodemedic.model.pods import Pod
from nodemedic.model.tasks import TASKS_NAMESPACE
from nodemedic.model.text import shell, some
from nodemedic.policy.health import Health, LoadTestPod
from nodemedic.world import World


def command_for(node: str) -> str:
    return shell("nodemedic", "test-node", node)


def is_owed_after_reboot(node: Node, policy: Health) -> bool:
    """Whether the node's quarantine may not end before it has passed the test."""
    placed, last = node.quarantine, node.load_test
    is_rebooted = placed is not None and placed.has_seen_a_reboot(node.boot_id)
    has_passed = last is not None and last.result == "passed"
    return bool(policy.test and is_rebooted and node.has_plugins_accelerators and not has_passed)


class LoadTest(RunPod):
    click_warning = "This runs the load test on all the GPUs of {node}."
    only_reads = is_capped_apart = True

    # False where the ladder that offers the test deals with a failure itself.
    tells_health: bool = False
    boot_id: str

    @classmethod
    def of(cls, node: Node, test: LoadTestPod, *, tells_health: bool = False) -> Self:
        return cls(
            id=f"test {node.name} {node.boot_id}",
            node=node.name,
            boot_id=node.boot_id,
            template=test.template,
            timeout=test.timeout,
            command=command_for(node.name),
            tells_health=tells_health,
        )

    @property
    def repair(self) -> Intent | None:
        return None

    @property
    def timeout_counts_from(self) -> datetime:
        """One limit covers the image's pull and the run, since a new node's jobs wait for both."""
        return self.entered["awaiting_start"]

    def refusal(self, step: Step) -> TaskNotRun | None:
        """Only a dry run ends here. A real one goes on, to note that it has no verdict."""
        return super().refusal(step) if step.rehearsing else None

    def targets(self, step: Step) -> Targets:
        targets = super().targets(step)
        return Targets(targets.nodes, is_capped_apart=True) if targets.nodes else targets

    def pod(self, step: Step) -> Json | TaskNotRun:
        node, template = step.world.nodes.get(self.node), super().pod(step)
        if isinstance(template, TaskNotRun):
            return template
        if node is None or not node.has_plugins_accelerators:
            return self._obstacle("no_gpus", shell("kubectl", "describe", "node", self.node))
        # The pod bypasses the scheduler, so the kubelet would reject it for lack of GPUs.
        if users := using_the_gpus(self.node, step.world):
            drain = shell("nodemedic", "drain", self.node)
            return self._obstacle("gpus_in_use", drain, some(pod.key for pod in users))
        return requesting(template, _devices_of(node))

    def advance(self, step: Step) -> Outcome:
        outcome = self._wait_for_stopping_pods(step) or super().advance(step)
        if isinstance(outcome, Again):
            return outcome
        test = step.record(self._result(outcome, step))
        if node := step.world.nodes.get(self.node):
            self._note_on(node, test, step)
        return Result.DONE if test.result == "passed" else Result.FAILED

    def _wait_for_stopping_pods(self, step: Step) -> Again | None:
        began = self.entered["starting"]
        if self.reached("awaiting_start") or since(began) > self.timeout:
            return None
        users = using_the_gpus(self.node, step.world)
        are_stopping = users and all(map(leaves_soon, users))
        return Again.polling(began, most=seconds(10)) if are_stopping else None

    def _result(self, outcome: Outcome, step: Step) -> LoadTested:
        if (ended := step.incident.facts.last(TaskEnded, self.key)) is None:
            obstacle = outcome if isinstance(outcome, TaskNotRun) else None
            return LoadTested(node=self.node, result="no_verdict", obstacle=obstacle)
        return LoadTested(
            node=self.node,
            result=result_of(ended.exit_code),
            exit_code=ended.exit_code,
            message=ended.message,
            timeout=self.timeout if ended.exit_code is None else None,
        )

    def _note_on(self, node: Node, test: LoadTested, step: Step) -> None:
        # A test that could not run must not erase what an earlier one has found.
        has_verdict = node.load_test and node.load_test.result != "no_verdict"
        if test.result == "no_verdict" and has_verdict:
            return
        found = test.model_dump(include={"result", "exit_code", "message"})
        step.world.nodes.note_load_test(node, LastLoadTest(boot_id=self.boot_id, at=now(), **found))
        if test.result == "failed" and self.tells_health:
            about = {"node": node.name, "subject": subject_of(node), "boot_id": self.boot_id}
            step.send(FailedUnderLoad.model_validate({"at": now(), **about}))

    def _obstacle(self, cause: TaskObstacle, command: str, detail: str = "") -> TaskNotRun:
        return TaskNotRun(
            task_kind="pod", task=self.template, cause=cause, command=command, detail=detail
        )


def using_the_gpus(node: str, world: World) -> list[Pod]:
    running = (pod for pod in world.pods.on_node(node) if not pod.finished)
    return [p for p in running if any(is_accelerator(k) and n for k, n in p.spec.demand.items())]


def leaves_soon(pod: Pod) -> bool:
    """Whether it is stopping, or is another load test."""
    return pod.stops_at is not None or pod.namespace == TASKS_NAMESPACE


def _devices_of(node: Node) -> dict[str, int]:
    """All of its GPUs. Neuron offers each device under several names, of which a pod takes one."""
    offered = {k: int(n) for k, n in node.allocatable.items() if is_accelerator(k) and n}
    gpus = {name: count for name, count in offered.items() if is_gpu(name)}
    return gpus or dict(sorted(offered.items())[:1])
