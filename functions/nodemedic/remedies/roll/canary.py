"""The canary is the roll's first new node. No old node is touched before it has proved well."""

import itertools

from nodemedic.actions.base import AT_ONCE, Action, Again, Outcome, Result, Step, Targets
from nodemedic.actions.drain import losses, many
from nodemedic.actions.load_test.action import LoadTest
from nodemedic.actions.parts import cordons
from nodemedic.actions.repair import accelerators
from nodemedic.actions.replace import by_placeholder, terminations
from nodemedic.actions.replace.new_node import wait_for_new_node
from nodemedic.model.blocking import Intent
from nodemedic.model.clock import span
from nodemedic.model.endings import Conclusion
from nodemedic.model.facts import AnyFact, Fact
from nodemedic.model.losses import FLAGS, Loss
from nodemedic.model.nodes import Node
from nodemedic.model.text import some
from nodemedic.remedies.roll import batches, limits, new_nodes
from nodemedic.remedies.roll.facts import (
    CanaryFailed,
    CanaryLaunched,
    CanaryNotReady,
    RollRefused,
)
from nodemedic.remedies.roll.new_nodes import GettingNewNodes
from nodemedic.remedies.roll.request import command_for, expiry_of, reason_of, request_of
from nodemedic.remedies.roll.survey import GROUP_GONE, Rolling


class GetCanary(GettingNewNodes):
    """As the roll's first action, it also stands for the whole roll in a refusal or a dry run."""

    PHASES = ("counting_members", "adding_nodes")
    final = True
    paused_with = ("replace",)

    instance_id: str | None = None
    # Why it has failed.
    cause: AnyFact | None = None

    def refusal(self, step: Step) -> Conclusion | None:
        if (rolling := Rolling.of(step)) is None:
            return GROUP_GONE
        if step.incident.has(CanaryLaunched):
            return None
        pods, waits = rolling.pods_on(rolling.old_nodes), request_of(step).wait_for_jobs
        # A job that is waited for may finish, and then needs neither an eviction nor room.
        staying = [pod for pod in pods if not (waits and batches.may_finish(pod))]
        units = batches.units_of(rolling.old_nodes, staying)
        largest = max(units, key=lambda one: len(one.nodes), default=None)
        if obstacle := limits.obstacle_to(largest, rolling):
            why, command = step.say(obstacle.cause), obstacle.command
            return RollRefused(group=rolling.pool.name, why=why, command=command)
        return many.refusal(staying, self.by_hand(step), step)

    def losses(self, step: Step) -> list[Loss]:
        """The losses that need a flag. Each batch asks for the approval of any other."""
        if self.began_at or (rolling := Rolling.of(step)) is None:
            return []
        nodes, world = rolling.old_nodes, step.world
        found = many.losses(nodes, rolling.pods_on(nodes), world)
        return [
            one for one in (*found, *losses.of_terminating_all(nodes, world)) if one.kind in FLAGS
        ]

    def targets(self, step: Step) -> Targets:
        if self.reached("adding_nodes") or (rolling := Rolling.of(step)) is None:
            return Targets()
        # It takes no node out of service itself, but should not be bought outside a window.
        pool = rolling.pool
        return Targets(out_of_service=True, marks=pool.marks, launches_in=lambda: pool)

    def preview(self, step: Step) -> list[Intent]:
        if (rolling := Rolling.of(step)) is None:
            return []
        nodes, most = rolling.old_nodes, limits.batch_size(rolling)
        how = f"batches of up to {most}"
        units = batches.units_of(nodes, rolling.pods)
        if jobs := some(job for one in units if len(one.nodes) > most for job in one.shared_jobs):
            how += f", but the nodes of {jobs} together after an approval"
        if waits := request_of(step).wait_for_jobs:
            how += f", once their jobs have finished or {span(waits)} has passed"
        return [Intent(verb="roll", target=rolling.pool.name, amount=len(nodes), detail=how)]

    def by_hand(self, step: Step) -> str | None:
        return command_for(step, outdated=request_of(step).outdated)

    def advance(self, step: Step) -> Outcome:
        if (rolling := Rolling.of(step)) is None:
            return GROUP_GONE
        if not self.reached("adding_nodes"):
            self.count_members(rolling)
            return AT_ONCE
        # A launch that was under way may still have had the old image.
        unfit = rolling.pool.outdated() - {self.instance_id}
        newcomers = [n for n in self.newcomers(rolling) if n not in unfit and rolling.is_staying(n)]
        ask = self._ask_by_placeholder if rolling.pool.grows_for_pods else self._ask_by_min_size
        self.instance_id, failure = ask(newcomers, rolling)
        node = rolling.snapshot.node_of(self.instance_id) if self.instance_id else None
        if self.instance_id:
            is_new = self.instance_id in newcomers
            step.record(CanaryLaunched(instance_id=self.instance_id, is_new=is_new))
        if node:
            # A pending pod must not land on it before its test.
            cordons.place([node], reason_of(step), expiry_of(step), step, keeps_node=True)
        lack = _lack_of(node, rolling)
        if node and lack is None:
            if rolling.pool.grows_for_pods:
                # The placeholder has the GPUs that the test needs. The cordon keeps the node.
                new_nodes.withdraw_placeholders(step)
            return Result.DONE
        self.cause = (node and new_nodes.fault_of(node)) or failure
        if self.cause is None and self.is_late(step):
            self.cause = lack
        return Result.FAILED if self.cause else Again.closely(self.entered["adding_nodes"])

    def name(self, step: Step) -> str:
        """The pool replaces a lost canary by itself, so all canaries share one hold."""
        return f"{step.incident.id} canary"

    def count_members(self, rolling: Rolling) -> None:
        first = rolling.step.incident.actions_of(GetCanary)[0]
        if not first.reached("adding_nodes"):
            return super().count_members(rolling)
        self.size_before = first.size_before
        return self.enter("adding_nodes")

    def _ask_by_min_size(
        self, newcomers: list[str], rolling: Rolling
    ) -> tuple[str | None, Fact | None]:
        if unused := rolling.unused_new_node:
            return unused, None
        self.hold_more(1, rolling)
        if newcomers:
            return self.instance_id if self.instance_id in newcomers else newcomers[0], None
        return None, self.launch_failure(rolling)

    def _ask_by_placeholder(
        self, newcomers: list[str], rolling: Rolling
    ) -> tuple[str | None, Fact | None]:
        step, snapshot = rolling.step, rolling.snapshot
        joined = [node for node in map(snapshot.node_of, newcomers) if node]
        # A worker may have died after the cordon, and then only that tells which node it chose.
        for node in joined:
            if node.cordon and node.cordon.incident == step.incident.id:
                return node.instance_id, None
        # A placeholder that finds room on a node that was there stays, and the next one asks again.
        for number in itertools.count():
            _, placeholder = by_placeholder.arrived(self.purpose(number, step), snapshot)
            landed_on = snapshot.nodes.get(placeholder.node or "") if placeholder else None
            if landed_on is None:
                break
            if landed_on.instance_id in newcomers:
                return landed_on.instance_id, None
        if placeholder is None and (old := rolling.old_nodes):
            largest = max(old, key=lambda one: one.offered_accelerators)
            wanted = by_placeholder.whole_node_like(largest, rolling.pool, snapshot)
            until = new_nodes.placeholder_expiry(step)
            step.world.placeholders.ask_for_node(self.purpose(number, step), wanted, until)
        # A node that is still starting has no placeholder yet, and one that is broken never will.
        starting = [node for node in joined if _is_unopened(node)]
        failed = next((one for one in starting if new_nodes.fault_of(one)), None)
        if broken := failed or (starting[0] if starting and self.is_late(step) else None):
            return broken.instance_id, None
        is_stuck = placeholder and placeholder.unschedulable_since and not starting
        return None, self.launch_failure(rolling, placeholder) if is_stuck else None


def _is_unopened(node: Node) -> bool:
    return node.is_initializing or node.awaits_load_test


def _lack_of(node: Node | None, rolling: Rolling) -> CanaryNotReady | None:
    world = rolling.step.world
    waited = wait_for_new_node(world)
    if node is None or not node.ready:
        return CanaryNotReady(lacks="ready" if node else "node", waited=waited)
    if node.offered_accelerators < accelerators.expected(node, world):
        return CanaryNotReady(lacks="gpus", waited=waited)
    if not rolling.snapshot.is_open_for_pods(node, with_accelerators=False):
        return CanaryNotReady(lacks="start", waited=waited)
    return None


class LoadTestCanary(LoadTest):
    def targets(self, step: Step) -> Targets:
        """The guards would end the whole roll if AWS took the canary away. It needs another one."""
        targets = super().targets(step)
        return Targets() if any(node.is_leaving for node in targets.nodes) else targets


class EndCanary(Action):
    """Takes back a canary that has failed, so that the pool is as it was before the roll."""

    final = True
    paused_with = ("replace",)

    instance_id: str
    cause: AnyFact

    def losses(self, step: Step) -> list[Loss]:
        node = step.world.node_of(step.world.instances.get(self.instance_id))
        return losses.of_terminating(node, step.world) if node else []

    def preview(self, step: Step) -> list[Intent]:
        return [Intent(verb="terminate", target=self.instance_id)]

    def advance(self, step: Step) -> Outcome:
        rolling = Rolling.of(step)
        if rolling and rolling.pool.grows_for_pods:
            # Karpenter would launch another node for it.
            new_nodes.withdraw_placeholders(step)
        elif rolling and not rolling.pool.may_end_at_min:
            new_nodes.release_holds(step)
            rolling = Rolling.of(step)
        if rolling and rolling.is_in_service(self.instance_id):
            terminations.terminate(self.instance_id, None, rolling.pool, step)
        return CanaryFailed(cause=self.cause, terminated=self.instance_id)
