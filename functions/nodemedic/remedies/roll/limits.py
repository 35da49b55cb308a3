"""How many nodes a batch may have, by the guards and by the pool's max size."""

from nodemedic.kit.selection import MOST_NODES
from nodemedic.model.zones import SHIFT_TAINT
from nodemedic.remedies.roll.batches import Unit
from nodemedic.remedies.roll.facts import CanaryLaunched, JobTooLarge, NoRoomForBatch, RollStopped
from nodemedic.remedies.roll.survey import Rolling


def batch_size(rolling: Rolling) -> int:
    """At least one. If `guards.max_nodes` has no room even for that, the guard makes it wait."""
    nodes, old = rolling.snapshot.nodes.values(), {node.name for node in rolling.old_nodes}
    out_of_service = sum(
        node.unschedulable and not (node.cordon and node.cordon.is_capped_apart)
        for node in nodes
        if not (node.name in old or node.name in rolling.replaced or node.has_taint(SHIFT_TAINT))
    )
    by_guard = rolling.step.world.policy.guards.node_cap(len(nodes)) - out_of_service
    by_size = rolling.headroom + rolling.spare_for(rolling.old_nodes)
    return max(min(by_guard, by_size, MOST_NODES), 1)


def obstacle_to(unit: Unit | None, rolling: Rolling) -> RollStopped | None:
    """Why this unit's new nodes cannot come before it is drained."""
    pool, nodes = rolling.pool, len(unit.nodes) if unit else 1
    job = next(iter(unit.shared_jobs), "") if unit else ""
    if nodes > MOST_NODES:
        return RollStopped(cause=JobTooLarge(job=job, nodes=nodes, most=MOST_NODES))
    # A pool that grows for pods needs no new node for an empty one, once it has had its canary.
    needs_none = pool.grows_for_pods and unit and not unit.pods and rolling.has_canary
    needs_canary = not (rolling.step.incident.has(CanaryLaunched) or rolling.unused_new_node)
    more = max(nodes - rolling.spare_for(unit.nodes if unit else ()), needs_canary)
    if needs_none or more <= rolling.headroom:
        return None
    ceiling = pool.ceiling(pool.desired + more * (pool.node_weight or 1))
    why = ceiling.why or f"its max size is {pool.max}"
    return RollStopped(
        cause=NoRoomForBatch(needed=nodes, job=job, why=why), command=ceiling.command
    )
