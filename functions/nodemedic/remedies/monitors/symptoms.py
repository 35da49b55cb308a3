"""What shows that a Ready monitor pod does its job."""

from collections.abc import Sequence
from datetime import datetime

from nodemedic.model.cluster import INSTANCE_TYPE, Node
from nodemedic.model.metrics import CONTAINER_INSIGHTS, Series
from nodemedic.world import World

METRICS = {"gpu_metrics": "node_gpu_utilization", "node_metrics": "node_filesystem_utilization"}
NO_GPU = "Ready, but its node advertises no GPU"
SILENT = "Ready, but its node's metrics have stopped"


def has_gpus(node: Node, world: World) -> bool:
    if node.advertises_gpus:
        return True
    kind = (
        world.instances.type(node.labels[INSTANCE_TYPE]) if INSTANCE_TYPE in node.labels else None
    )
    return bool(kind and kind.gpus)


def last_heard(
    duty: str, nodes: Sequence[Node], start: datetime, world: World
) -> dict[str, datetime]:
    """When each node's metric last had data; a node without any since `start` is left out."""
    known = [node for node in nodes if node.instance_id]
    series = [
        Series(
            namespace=CONTAINER_INSIGHTS,
            name=METRICS[duty],
            dimensions={
                "ClusterName": world.settings.cluster,
                "InstanceId": node.instance_id or "",
                "NodeName": node.name,
            },
        )
        for node in known
    ]
    read = zip(known, world.metrics.read(series, start), strict=True)
    return {node.name: points[-1].at for node, points in read if points}
