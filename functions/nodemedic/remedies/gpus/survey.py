"""Reads the GPU nodes, their pods, and their use. Metrics are read in batches."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import TypeVar

from nodemedic.model.cluster import INSTANCE_TYPE, Node
from nodemedic.model.metrics import CONTAINER_INSIGHTS, Point, Series
from nodemedic.remedies.gpus.allocation import GpuNode
from nodemedic.world import World

K = TypeVar("K")
# A node's or pod's name, and one of its devices or "" for all of them.
Key = tuple[str, str]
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


def node_series(nodes: list[GpuNode], world: World) -> dict[Key, Series]:
    machines = {(n.node.name, n.node.instance_id) for n in nodes}
    having = {"ClusterName": world.settings.cluster, "NodeName": None}
    return {
        (d["NodeName"], d.get("GpuDevice", "")): series
        for series in world.metrics.find(CONTAINER_INSIGHTS, "node_gpu_utilization", having)
        # A name comes back on another machine when an address is reused.
        if ((d := series.dimensions)["NodeName"], d.get("InstanceId")) in machines
    }


def pod_series(nodes: list[GpuNode], world: World) -> dict[Key, Series]:
    """Only FullPodName names a real pod, and what PodName holds has to be looked up."""
    pods = {pod.key for node in nodes for pod in node.pods}
    having = {"ClusterName": world.settings.cluster, "FullPodName": None}
    return {
        (key, series.dimensions.get("GpuDevice", "")): series
        for series in world.metrics.find(CONTAINER_INSIGHTS, "pod_gpu_utilization", having)
        if (key := f"{series.dimensions.get('Namespace')}/{series.dimensions['FullPodName']}")
        in pods
    }


def coarsest(series: Mapping[Key, Series]) -> dict[Key, Series]:
    """One series for all of a subject's devices where there is one; otherwise one for each."""
    return {key: one for key, one in series.items() if not key[1] or (key[0], "") not in series}


def read(
    series: Mapping[K, Series],
    start: datetime,
    period: int,
    stat: str,
    world: World,
    metric: str | None = None,
) -> dict[K, list[Point]]:
    """`metric` reads another metric with the same dimensions, which saves listing it."""
    wanted = [
        one.model_copy(update={"stat": stat, "name": metric or one.name}) for one in series.values()
    ]
    points = world.metrics.read(wanted, start, period)
    return {key: found for key, found in zip(series, points, strict=True) if found}


def by_subject(values: Mapping[Key, K]) -> dict[str, dict[str, K]]:
    grouped: dict[str, dict[str, K]] = {}
    for (subject, device), value in values.items():
        grouped.setdefault(subject, {})[device] = value
    return grouped
