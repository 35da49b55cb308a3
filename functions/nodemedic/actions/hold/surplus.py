"""The nodes that holds have added and nothing uses. The end of a hold never lowers desired."""

from nodemedic.actions.hold.record import Holds
from nodemedic.pools import Pool
from nodemedic.world import Snapshot


def size_of(record: Holds, pool: Pool) -> int:
    """By how much the pool is larger than before its first hold."""
    own_min = pool.min if record.original_min is None else record.original_min
    return pool.desired - max(record.desired_before or 0, own_min)


def instances_of(record: Holds, pool: Pool, snapshot: Snapshot) -> list[str]:
    """As many of the pool's empty instances as make up that size."""

    def is_empty(instance_id: str) -> bool:
        node = snapshot.node_of(instance_id)
        return not (node and any(pod.is_work for pod in snapshot.world.pods.on_node(node.name)))

    extra = size_of(record, pool)
    empty = list(filter(is_empty, pool.in_service if extra > 0 else ()))
    return [one for n, one in enumerate(empty, 1) if pool.size_of(empty[:n]) <= extra]
