"""Gets a new node by a hold on its pool's min size, for a pool that does not grow for pods.

The hold expires by itself, and keeps an autoscaler from removing the node meanwhile.
"""

import math
from collections.abc import Collection
from datetime import datetime, timedelta

from nodemedic.actions.base import Step
from nodemedic.actions.hold import hold
from nodemedic.actions.hold.record import Hold
from nodemedic.aws.table import Records
from nodemedic.model.base import Stored
from nodemedic.model.nodes import Node
from nodemedic.pools import Pool
from nodemedic.world import Snapshot, World


class Members(Stored):
    """A pool's instances before a replacement. A large pool would not fit in the incident."""

    schema_version: int = 1
    instance_ids: list[str]


def records(world: World) -> Records[Members]:
    return world.records("members", Members, lambda _: timedelta(days=30), may_be_large=True)


def ask(old: str, pool: Pool, until: datetime, step: Step) -> int:
    """Hold the pool at one node more than it had. Returns that size."""
    wanted = Hold(
        id=step.incident.id,
        min=pool.desired + (pool.node_weight or 1),
        owner=f"incident {step.incident.id}",
        reason=f"replacing {old}",
        until=until,
    )
    held = hold.place(step.world, pool, wanted, more=1)
    assert held
    step.record(hold.Holding(group=pool.name, min=held.min, for_new_node=True))
    return held.min


def arrived(
    old: Node | None, pool: Pool, size: int, before: Collection[str], snapshot: Snapshot
) -> Node | None:
    """The newest node, once the pool has all the nodes of this size open for pods."""
    world = snapshot.world
    # An unhealthy node may have stopped advertising its GPUs.
    gpus = old is not None and (old.advertises_accelerators or _had_accelerators(old))
    newcomers = (one for one in pool.instance_ids if one not in before)
    nodes = filter(None, (world.node_of(world.instances.get(one)) for one in newcomers))
    ready = [
        node
        for node in nodes
        if not node.unschedulable and snapshot.is_open_for_pods(node, with_accelerators=gpus)
    ]
    awaited = math.ceil(min(size, pool.max) / (pool.node_weight or 1)) - len(before)
    return ready[-1] if len(ready) >= max(1, awaited) else None


def _had_accelerators(node: Node) -> bool:
    """Also true if that is unknown, because the node's ResourceSlices could not be read."""
    by_dra = node.dra.devices or node.dra.may_be_read_soon
    return bool(by_dra or (node.quarantine and node.quarantine.accelerators))
