"""Replaces a node: get a new one, drain the old one, and end exactly the old instance.

The new node is Ready before any pod is evicted, so the pods have somewhere to go. The stages that
get it are in new_node.py. Afterwards the pool has as many nodes as it had before.
"""

from dataclasses import replace
from datetime import datetime
from functools import partial

from nodemedic import pools
from nodemedic.actions.base import AT_ONCE, Again, Outcome, Stage, Step, Targets
from nodemedic.actions.cordon import cordon
from nodemedic.actions.drain import losses
from nodemedic.actions.drain.action import DRAIN_PHASES, options_of
from nodemedic.actions.drain.options import Terms
from nodemedic.actions.replace import (
    by_placeholder,
    obstacles,
    terminations,
)
from nodemedic.actions.replace.facts import (
    NotTerminated,
    Replaced,
    SurplusStays,
)
from nodemedic.actions.replace.new_node import (
    GettingNewNode,
    Replacing,
    wait_for_new_node,
)
from nodemedic.model.blocking import Intent, Proposed
from nodemedic.model.clock import minutes, now, seconds, since
from nodemedic.model.endings import Conclusion
from nodemedic.model.losses import Loss
from nodemedic.model.nodes import Node
from nodemedic.model.text import shell
from nodemedic.pools import Pool
from nodemedic.world import Snapshot


def replace_command(node: Node) -> str:
    return shell("nodemedic", "replace", node.name)


class ReplaceNode(GettingNewNode):
    click_warning = "This terminates {node}, with all data on its disks."

    # `terminating` is stored before the call that terminates, so that a later step does not mistake
    # the termination and its lifecycle hook for somebody else's doing.
    PHASES = (
        "counting_members",
        "adding_node",
        "awaiting_placeholder",
        *DRAIN_PHASES,
        "terminating",
        "terminated",
        "awaiting_late_node",
    )
    paused_with = ("replace", "drain")

    instance_id: str
    terminated_at: datetime | None = None
    # Karpenter has begun to remove the node by itself, and the placeholder has been withdrawn.
    has_made_way: bool = False

    @property
    def repair(self) -> Intent:
        return Intent(verb="replace", target="")

    @property
    def successor(self) -> str:
        return self.new_node or ""

    def terms(self, step: Step) -> Terms:
        # The cordon outlasts the waits for the new node, the drain and the group's other holds.
        waits = 2 * wait_for_new_node(step.world) + self._timeout(step) + minutes(5)
        began_at = self.asked_again_at or self.began_at or now()
        # Keep autoscalers off the empty node: they would remove it without checking for losses.
        return replace(self.chosen_terms(began_at + waits, step), keeps_node=True)

    def refusal(self, step: Step) -> Conclusion | None:
        node = step.world.nodes.get(self.node)
        if node is None:
            return cordon.NODE_GONE
        return super().refusal(step) or obstacles.obstacle(node, step.world)

    def targets(self, step: Step) -> Targets:
        # Our own termination fires the hook, whose forced cordon does not displace this action.
        if self.reached("terminating"):
            return Targets()
        targets = super().targets(step)
        # The guard would block the step that takes the placeholder out of Karpenter's way.
        is_leaving = any(node.is_being_deleted for node in targets.nodes)
        if is_leaving and self._is_in_the_way:
            return Targets()
        if self.reached("adding_node") or not targets.nodes:
            return targets
        return replace(targets, launches_in=partial(pools.of_node, targets.nodes[0], step.world))

    @property
    def _is_in_the_way(self) -> bool:
        return self.uses_placeholder and not (self.has_made_way or self.reached("terminating"))

    def losses(self, step: Step) -> list[Loss]:
        node, world = self.read_node(step), step.world
        if node is None:
            # Deleting the Node object leaves the instance, and the volumes that were found on it.
            shown = (one.plan.losses for one in step.incident.facts.of(Proposed, self.key))
            return [loss for one in shown for loss in one.named if loss.kind == "local_volume"]
        found = [*super().losses(step), *losses.of_terminating(node, world)]
        # Later on, it may be the new node itself that has filled the pool.
        no_room = None if self.reached("adding_node") else obstacles.loss_of_room(node, world)
        return [*found, no_room] if no_room else found

    def preview(self, step: Step) -> list[Intent]:
        surges = [intent for intent in super().preview(step) if intent.verb == "surge"]
        node, snapshot = step.world.nodes.get(self.node), Snapshot(step.world, [])
        pool = pools.of_node(node, step.world) if node else None
        if node is None or pool is None:
            return []
        if not obstacles.may_come_first(node, pool, snapshot):
            return [*surges, Intent(verb="drain_first", target=self.node, detail=self.instance_id)]
        if pool.grows_for_pods:
            wanted = by_placeholder.wanted_for(node, pool, snapshot, elsewhere=self.goes_elsewhere)
            step.world.placeholders.ask_for_node(self._purpose(step), wanted, now())
        return [
            Intent(verb="add_node", target=pool.name, at_present=pool.desired),
            *surges,
            Intent(verb="drain_and_terminate", target=self.node, detail=self.instance_id),
        ]

    def by_hand(self, step: Step) -> str | None:
        return shell("nodemedic", "replace", self.node, *options_of(step))

    def advance(self, step: Step) -> Outcome:
        stages = [
            Stage(self._choose_the_way, until="adding_node"),
            Stage(self._make_way),
            Stage(self._end_if_instance_has_left),
            Stage(self._await_new_node, until="cordoning"),
            Stage(self._await_another_if_lost, until="terminating"),
            Stage(self._drain_old_node, until="terminating"),
            Stage(self._terminate),
        ]
        this = Replacing(step.world.nodes.get(self.node), self.asg, step)
        # The action ends only when a later step finds that the instance has left its pool.
        return self.run_stages(stages, this) or Again(seconds(1))

    def undo(self, step: Step) -> None:
        if not self.asg:
            return
        try:
            self._withdraw_request(step)
        finally:
            # A hold that cannot be released is no reason to leave the node cordoned.
            self._put_back_in_service(step)
        self.put_workloads_back(step)

    def _put_back_in_service(self, step: Step) -> None:
        may_be_ending = self.reached("terminating")
        if not may_be_ending:
            cordon.lift(self.node, step)
        pool = pools.get(self.asg, step.world)
        if pool is None or pool.standing_of(self.instance_id) != "in_service":
            return
        if may_be_ending:
            cordon.lift(self.node, step)
        count_before = self.count_before or len(self.members_before)
        if pool.desired > count_before * (pool.node_weight or 1) and not pool.removes_empty_nodes:
            step.record(
                SurplusStays(
                    group=pool.name,
                    desired=pool.desired,
                    new_node=self.new_node,
                    has_desired_size=not pool.grows_for_pods,
                )
            )

    def conclusion(self) -> Replaced:
        terminated = self.reached("terminating")
        return Replaced(instance_id=self.instance_id, new_node=self.new_node, terminated=terminated)

    def _make_way(self, this: Replacing) -> Outcome | None:
        """Karpenter launches for a deleted node's pods itself, and would buy a second node."""
        if not (this.node and this.node.is_being_deleted and self._is_in_the_way):
            return None
        self._withdraw_request(this.step)
        self.has_made_way = True
        return AT_ONCE

    def _end_if_instance_has_left(self, this: Replacing) -> Outcome | None:
        pool = this.pool_if_any
        standing = pool.standing_of(self.instance_id) if pool else "gone"
        if standing == "in_service":
            return None
        if pool and standing == "leaving":
            return self._await_termination(pool, this)
        self.undo(this.step)
        is_short = pool and self.no_room and not self.new_node and self.reached("terminating")
        return (self._await_late_node(this) if is_short else None) or self.conclusion()

    def _await_termination(self, pool: Pool, this: Replacing) -> Outcome:
        began_at = pool.leaving_since(self.instance_id) or now()
        if since(began_at) <= this.node_wait:
            return Again.closely(began_at)
        command = shell("kubectl", "describe", "node", self.node)
        return NotTerminated(instance_id=self.instance_id, waited=this.node_wait, command=command)

    def _drain_old_node(self, this: Replacing) -> Outcome:
        step = this.step
        if this.node and (outcome := self.drain(this.node, self.terms(step), step)):
            return outcome
        if not (self.uses_placeholder or this.pool.may_end_at_min):
            self._withdraw_request(step)
        self.enter("terminating")
        return AT_ONCE

    def _terminate(self, this: Replacing) -> Outcome | None:
        node, pool, step = this.node, this.pool, this.step
        if self.terminated_at and since(self.terminated_at) < minutes(1):
            return None
        # A termination cannot be undone, and a pod may have arrived meanwhile, so drain once more.
        is_being_evacuated = node and node.cordon and node.cordon.forced
        if (
            node
            and not is_being_evacuated
            and (outcome := self.drain(node, self.terms(step), step))
        ):
            return outcome
        self.enter("terminating")
        waiting_since = self.entered["terminating"]
        if not pool.can_shrink and since(waiting_since) < this.node_wait:
            return Again.polling(waiting_since)
        terminations.terminate(self.instance_id, node, pool, step)
        self.terminated_at = now()
        self.enter("terminated")
        if pool.may_end_at_min and not self.uses_placeholder:
            # Only now, or a static pool would choose by itself which of its nodes to remove.
            self._withdraw_request(step)
        return None

    def retry_request(self) -> dict[str, str] | None:
        return {"command": "replace", "node": self.node}
