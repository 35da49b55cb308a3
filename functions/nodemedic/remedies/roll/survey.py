"""The roll's symptom: which of its old nodes are left, as the pool and the cluster show."""

from dataclasses import dataclass
from functools import cached_property

from nodemedic import pools
from nodemedic.actions import protection
from nodemedic.actions.base import Step
from nodemedic.actions.hold import hold, surplus
from nodemedic.actions.replace import terminations
from nodemedic.model.base import Sample
from nodemedic.model.clock import now, since
from nodemedic.model.endings import Conclusion, SubjectGone
from nodemedic.model.gate import is_ignored
from nodemedic.model.nodes import Node, subject_of
from nodemedic.model.pods import Pod
from nodemedic.model.text import count, shell
from nodemedic.pools import Pool
from nodemedic.remedies.roll.facts import (
    BatchReplaced,
    CanaryLaunched,
    CanaryPassed,
    NothingToRoll,
    OldNodesCordoned,
    RollPlanned,
    RollRefused,
    RollStopped,
    RollTookTooLong,
)
from nodemedic.remedies.roll.request import LONGEST_ROLL, request_of
from nodemedic.world import Snapshot, World

# The incident's record lists them.
MOST_NODES = 1000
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
        return self.is_in_service(instance_id) and not (node and is_leaving(node))

    @cached_property
    def old_nodes(self) -> list[Node]:
        """Those that are still to be replaced. A node that a person has uncordoned is not."""
        cordoned = self.step.incident.facts.last(OldNodesCordoned)
        were_cordoned = set(cordoned.instance_ids if cordoned else ())

        def was_let_back(node: Node) -> bool:
            is_open = not (node.unschedulable or node.was_uncordoned_by_shift)
            return is_open and node.instance_id in were_cordoned

        nodes = filter(None, map(self.snapshot.node_of, self.left))
        return [node for node in nodes if not (_is_spared(node) or was_let_back(node))]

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
    def spare(self) -> int:
        """How many new nodes are there already for the next batch. At first that is the canary."""
        facts = self.step.incident.facts
        if batch := facts.last(BatchReplaced):
            return batch.spare
        canary = facts.last(CanaryLaunched)
        extra = {*self.plan.surplus, *([canary.instance_id] if canary else [])}
        return sum(map(self.is_in_service, extra))

    @property
    def unused_new_node(self) -> str | None:
        """The id of a surplus instance that is not outdated, and so can be the canary."""
        new_ones = (one for one in self.plan.surplus if one not in self.plan.instance_ids)
        return next((one for one in new_ones if self.is_staying(one)), None)

    @property
    def headroom(self) -> int:
        """How many more nodes the pool's max allows."""
        return max(self.pool.max - self.pool.desired, 0) // (self.pool.node_weight or 1)


def is_leaving(node: Node) -> bool:
    """AWS or an autoscaler is taking it away, so it needs no drain of the roll's."""
    return node.is_being_evacuated or node.disrupted_by is not None


def command_to_go_on(step: Step) -> str:
    """Where the old nodes are the outdated ones, a second roll can leave the new ones alone."""
    plan = step.incident.facts.last(RollPlanned)
    are_outdated = plan and plan.outdated == len(plan.instance_ids)
    return shell("nodemedic", "roll", request_of(step).group, *["--outdated"] * bool(are_outdated))


def what_is_left(step: Step) -> Rolling | Conclusion:
    if (pool := _pool_of(step)) is None:
        return GROUP_GONE
    plan = step.incident.facts.last(RollPlanned) or _plan(pool, step)
    if isinstance(plan, Conclusion):
        return plan
    if since(step.incident.opened_at) > LONGEST_ROLL:
        cause = RollTookTooLong(limit=LONGEST_ROLL)
        return RollStopped(cause=cause, command=command_to_go_on(step))
    return Rolling(step, plan, pool)


def _pool_of(step: Step) -> Pool | None:
    return pools.get(step.incident.subject, step.world)


def _is_spared(node: Node) -> bool:
    """A person may be keeping a quarantined node in order to examine it."""
    return bool(protection.of_node(node) or (node.quarantine and node.quarantine.by_hand))


def _surplus_of(pool: Pool, world: World) -> list[str]:
    record = hold.records(world).get(pool.key)
    if pool.grows_for_pods or not record or record.holds or record.desired_before is None:
        return []
    snapshot = Snapshot(world, [])
    found = map(snapshot.node_of, surplus.instances_of(record, pool, snapshot))
    return [subject_of(node) for node in found if node and node.ready and not node.unschedulable]


def _plan(pool: Pool, step: Step) -> RollPlanned | Conclusion:
    world, only_outdated = step.world, request_of(step).outdated
    if why := pool.why_not_rolled(only_outdated=only_outdated):
        return RollRefused(group=pool.name, why=why)
    members, outdated = pool.in_service, pool.outdated()
    chosen = [one for one in members if one in outdated or not only_outdated]
    if len(chosen) > MOST_NODES:
        why = f"it has {count(len(chosen), 'node')} to replace, and a roll takes {MOST_NODES}"
        return RollRefused(group=pool.name, why=why)
    nodes = {node.instance_id: node for node in world.nodes.all()}
    spared = {one.id for one in world.instances.among(chosen) if is_ignored(one.tags)}
    spared |= {one for one in chosen if one in nodes and _is_spared(nodes[one])}
    if not (old := [one for one in chosen if one not in spared]):
        return NothingToRoll(
            group=pool.name, nodes=len(members), only_outdated=only_outdated, spared=len(spared)
        )
    return step.record(
        RollPlanned(
            group=pool.name,
            instance_ids=old,
            outdated=len(outdated.intersection(old)),
            surplus=[one for one in _surplus_of(pool, world) if one not in spared],
            spared=Sample.of(nodes[one].name if one in nodes else one for one in sorted(spared)),
        )
    )
