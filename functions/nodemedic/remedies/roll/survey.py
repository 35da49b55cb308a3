"""The roll's symptom: which of its old nodes are left, as the pool and the cluster show."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from nodemedic import pools
from nodemedic.actions.base import Again, Step
from nodemedic.actions.replace import terminations
from nodemedic.model.clock import now, since
from nodemedic.model.endings import Conclusion, SubjectGone
from nodemedic.model.nodes import Node, subject_of
from nodemedic.model.pods import Pod
from nodemedic.pools import Pool
from nodemedic.remedies.roll.facts import (
    BatchReplaced,
    CanaryLaunched,
    CanaryPassed,
    OldNodesCordoned,
    RollPlanned,
    RollStopped,
    RollTookTooLong,
)
from nodemedic.remedies.roll.planning import is_spared, make_plan
from nodemedic.remedies.roll.request import LONGEST_ROLL, command_for
from nodemedic.world import Snapshot

GROUP_GONE = SubjectGone(what="group")


@dataclass(frozen=True)
class Rolling:
    """One read of a roll's pool. Whatever else is needed is read on first use."""

    step: Step
    plan: RollPlanned
    pool: Pool

    @classmethod
    def of(cls, step: Step) -> "Rolling | None":
        """For an action of the roll. None if the pool has gone."""
        plan, pool = step.incident.facts.last(RollPlanned), _pool_of(step)
        return cls(step, plan, pool) if plan and pool else None

    @cached_property
    def snapshot(self) -> Snapshot:
        return Snapshot(self.step.world, [])

    @cached_property
    def pods(self) -> list[Pod]:
        """All the cluster's unfinished pods, since a service may have replicas in other pools."""
        return list(self.step.world.pods.unfinished())

    def pods_on(self, nodes: list[Node]) -> list[Pod]:
        names = {node.name for node in nodes}
        return [pod for pod in self.pods if pod.node in names]

    @cached_property
    def left(self) -> list[str]:
        """The old instances that the pool still has."""
        return [one for one in self.plan.instance_ids if self.is_in_service(one)]

    def is_in_service(self, instance_id: str) -> bool:
        return self.pool.standing_of(instance_id) == "in_service"

    def is_staying(self, instance_id: str) -> bool:
        node = self.snapshot.node_of(instance_id)
        return self.is_in_service(instance_id) and not (node and node.is_leaving)

    @cached_property
    def old_nodes(self) -> list[Node]:
        """Those that are still to be replaced. A node that a person has uncordoned is not."""
        cordoned = self.step.incident.facts.last(OldNodesCordoned)
        were_cordoned = set(cordoned.instance_ids if cordoned else ())

        def was_let_back(node: Node) -> bool:
            is_open = not (node.unschedulable or node.was_uncordoned_by_shift)
            return is_open and node.instance_id in were_cordoned

        nodes = filter(None, map(self.snapshot.node_of, self.left))
        return [node for node in nodes if not (is_spared(node) or was_let_back(node))]

    @cached_property
    def replaced(self) -> set[str]:
        """The names of the cordoned nodes that a roll or a replacement has terminated."""
        return {
            node.name
            for node in self.snapshot.nodes.values()
            if node.unschedulable
            and not self.is_in_service(subject_of(node))
            and terminations.terminated_by(subject_of(node), now(), self.step.world)
        }

    @property
    def has_canary(self) -> bool:
        return self.step.incident.has(CanaryPassed)

    @property
    def extra(self) -> int:
        """By how many nodes the pool is larger than it is to be at the end of the roll."""
        facts = self.step.incident.facts
        if batch := facts.last(BatchReplaced):
            return batch.spare
        canary = facts.last(CanaryLaunched)
        added = {*self.plan.surplus, *([canary.instance_id] if canary else [])}
        return sum(map(self.is_in_service, added))

    @cached_property
    def empty_new_nodes(self) -> list[Node]:
        """Those that could take an old node's pods now."""
        old = {*self.plan.instance_ids, *self.pool.outdated()}
        new = filter(
            None, (self.snapshot.node_of(one) for one in self.pool.in_service if one not in old)
        )
        return [node for node in new if self._is_empty(node) and self.is_open(node)]

    def spare_for(self, old: Iterable[Node]) -> int:
        """How many of these need no launch. An extra node that has got work is not spare."""
        if not self.extra:
            return 0
        return min(self.extra, len(self.empty_new_nodes) + sum(map(self._is_empty, old)))

    def is_open(self, node: Node) -> bool:
        """Whether a new node takes pods, also those that need the old nodes' GPUs."""
        has_gpus = any(one.advertises_accelerators for one in self.old_nodes)
        is_started = self.snapshot.is_open_for_pods(node, with_accelerators=has_gpus)
        return is_started and not (node.unschedulable or node.is_leaving)

    def _is_empty(self, node: Node) -> bool:
        return node.name not in self._busy_nodes

    @cached_property
    def _busy_nodes(self) -> set[str | None]:
        return {pod.node for pod in self.pods if pod.is_work and not pod.stops_at}

    @property
    def unused_new_node(self) -> str | None:
        """The id of a surplus instance that is not outdated, and so can be the canary."""
        new_ones = (one for one in self.plan.surplus if one not in self.plan.instance_ids)
        return next((one for one in new_ones if self.is_staying(one)), None)

    @property
    def headroom(self) -> int:
        """How many more nodes the pool's max allows."""
        return max(self.pool.max - self.pool.desired, 0) // (self.pool.node_weight or 1)


def command_to_go_on(step: Step) -> str:
    """Where the old nodes are the outdated ones, a second roll can leave the new ones alone."""
    plan = step.incident.facts.last(RollPlanned)
    are_outdated = plan and plan.outdated == len(plan.instance_ids)
    return command_for(step, outdated=bool(are_outdated))


def what_is_left(step: Step) -> Rolling | Again | Conclusion:
    if (pool := _pool_of(step)) is None:
        return GROUP_GONE
    plan = step.incident.facts.last(RollPlanned) or make_plan(pool, step)
    if not isinstance(plan, RollPlanned):
        return plan
    if since(step.incident.opened_at) > LONGEST_ROLL:
        cause = RollTookTooLong(limit=LONGEST_ROLL)
        return RollStopped(cause=cause, command=command_to_go_on(step))
    return Rolling(step, plan, pool)


def _pool_of(step: Step) -> Pool | None:
    return pools.get(step.incident.subject, step.world)
