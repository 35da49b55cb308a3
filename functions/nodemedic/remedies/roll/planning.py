"""Decides which nodes a roll replaces. It does so once, at the start."""

from datetime import timedelta

from nodemedic.actions import protection
from nodemedic.actions.base import Again, Step
from nodemedic.actions.hold import hold, surplus
from nodemedic.actions.replace.new_node import wait_for_new_node
from nodemedic.model.base import Sample
from nodemedic.model.clock import now, seconds, since
from nodemedic.model.cloud import Instance
from nodemedic.model.endings import Conclusion
from nodemedic.model.gate import is_ignored
from nodemedic.model.nodes import Node, subject_of
from nodemedic.model.text import count
from nodemedic.pools import Pool
from nodemedic.remedies.roll.facts import (
    AwaitingLaunches,
    NothingToRoll,
    RollPlanned,
    RollRefused,
)
from nodemedic.remedies.roll.request import request_of
from nodemedic.world import Snapshot

# The incident's record lists them.
MOST_NODES = 1000


def is_spared(node: Node) -> bool:
    """A person may be keeping a quarantined node in order to examine it."""
    return bool(protection.of_node(node) or (node.quarantine and node.quarantine.by_hand))


def make_plan(pool: Pool, step: Step) -> RollPlanned | Again | Conclusion:
    world, only_outdated = step.world, request_of(step).outdated
    if why := pool.why_not_rolled(only_outdated=only_outdated):
        return RollRefused(group=pool.name, why=why)
    members, outdated = pool.in_service, pool.outdated()
    chosen = [one for one in members if one in outdated or not only_outdated]
    if len(chosen) > MOST_NODES:
        why = f"it has {count(len(chosen), 'node')} to replace, and a roll takes {MOST_NODES}"
        return RollRefused(group=pool.name, why=why)

    snapshot = Snapshot(world, [])
    if not step.rehearsing and (launching := _launching(pool, snapshot, step)):
        return Again(seconds(5), AwaitingLaunches(count=launching))
    nodes = {one: snapshot.node_of(one) for one in chosen}
    spared = {one.id for one in world.instances.among(chosen) if is_ignored(one.tags)}
    # An instance without a Node cannot be drained, and nobody knows what it is doing.
    spared |= {one for one, node in nodes.items() if node is None or is_spared(node)}
    if not (old := [one for one in chosen if one not in spared]):
        return NothingToRoll(
            group=pool.name, nodes=len(members), only_outdated=only_outdated, spared=len(spared)
        )
    return step.record(
        RollPlanned(
            group=pool.name,
            instance_ids=old,
            outdated=len(outdated.intersection(old)),
            surplus=[one for one in _surplus_of(pool, snapshot) if one not in spared],
            spared=Sample.of(node.name if (node := nodes[one]) else one for one in sorted(spared)),
        )
    )


def _launching(pool: Pool, snapshot: Snapshot, step: Step) -> int:
    """How many instances are still to join. They may have the old image, and belong in the plan."""
    limit, members = wait_for_new_node(step.world), set(pool.in_service)
    unjoined = [one for one in pool.instance_ids if not (one in members and snapshot.node_of(one))]
    if not unjoined or since(step.incident.opened_at) > limit:
        return 0
    new = (one.id for one in step.world.instances.among(unjoined) if _is_new(one, limit))
    # One whose Node is cordoned is on its way out.
    return sum(not (node and node.unschedulable) for node in map(snapshot.node_of, new))


def _is_new(instance: Instance, limit: timedelta) -> bool:
    return not instance.going_or_off and since(instance.started_at or now()) < limit


def _surplus_of(pool: Pool, snapshot: Snapshot) -> list[str]:
    record = hold.records(snapshot.world).get(pool.key)
    if pool.grows_for_pods or not record or record.holds or record.desired_before is None:
        return []
    found = map(snapshot.node_of, surplus.instances_of(record, pool, snapshot))
    return [subject_of(node) for node in found if node and node.ready and not node.unschedulable]
