"""Reads the GPU nodes and their pods."""

from collections.abc import Iterable

from nodemedic.model.allocation import GpuNode
from nodemedic.model.cluster import INSTANCE_TYPE
from nodemedic.model.nodes import Node
from nodemedic.world.access import World

_LISTED_ONE_BY_ONE = 10


def gpu_nodes(nodes: Iterable[Node], world: World) -> list[GpuNode]:
    found = {}
    for node in nodes:
        kind = (
            world.instances.type(node.labels[INSTANCE_TYPE])
            if INSTANCE_TYPE in node.labels
            else None
        )
        if node.advertises_gpus or (kind and kind.gpus):
            found[node.name] = GpuNode(node, kind, [])
    few = len(found) <= _LISTED_ONE_BY_ONE
    pods = (
        (pod for name in found for pod in world.pods.on_node(name))
        if few
        else world.pods.unfinished()
    )
    for pod in pods:
        if pod.node in found and not pod.finished:
            found[pod.node].pods.append(pod)
    return sorted(found.values(), key=lambda gpu_node: gpu_node.node.name)
