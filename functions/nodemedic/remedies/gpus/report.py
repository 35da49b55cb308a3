"""`nodemedic gpus`: what is allocated, and what is used. Unknown use is None, never 0."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from statistics import fmean
from typing import Any, Literal

from pydantic import Field

from nodemedic.model.clock import minutes, now
from nodemedic.model.cluster import Pod
from nodemedic.model.errors import BadInput, ServiceError
from nodemedic.model.metrics import AGENT, Series
from nodemedic.model.requests import Name, Paged
from nodemedic.model.units import GIB
from nodemedic.remedies.gpus import survey
from nodemedic.remedies.gpus.allocation import GpuNode, unasked_access
from nodemedic.remedies.gpus.answer import GpuReport
from nodemedic.remedies.gpus.policy import Gpus
from nodemedic.world import World

# By subject, then by device; "" stands for the mean over its devices.
Figures = dict[str, dict[str, float]]
_WINDOW = minutes(10)


class GpusRequest(Paged):
    """Show GPUs allocated against GPUs used."""

    command: Literal["gpus"] = "gpus"
    node: Name | None = Field(None, description="One node, per device.")


def report(request: GpusRequest, world: World, _: object) -> GpuReport:
    node_name = request.node
    nodes = survey.gpu_nodes(
        [world.nodes.named(node_name)] if node_name else world.nodes.all(), world
    )
    if node_name and not nodes:
        raise BadInput(f"{node_name} has no GPU")
    try:
        use, problem = _use(nodes, world) if nodes else {}, None
    except ServiceError as error:
        use, problem = {}, str(error)
    nodes = [
        replace(n, measured_memory=_total(use.get("total", {}).get(n.node.name), n.count))
        for n in nodes
    ]
    rows = [_node_row(node, use, world) for node in nodes]
    pods = [row for node in nodes for pod in node.pods if (row := _pod_row(pod, node, use, world))]
    total = sum(row["gpus"] for row in rows)
    # Weighed by memory where every node's is known, and otherwise by GPUs.
    weight = "memory_gib" if all(row["memory_gib"] for row in rows) else "gpus"
    return GpuReport.model_validate(
        _rounded(
            {
                "gpu_nodes": len(rows),
                "total_gpus": total,
                "allocated_gpus": sum(row["allocated_gpus"] for row in rows),
                "memory_gib": sum(row["memory_gib"] for row in rows)
                if weight == "memory_gib"
                else None,
                "memory_allocated": _mean(rows, "memory_allocated", weight),
                "memory_used": _mean(rows, "memory_used", weight),
                "utilisation": _mean(rows, "utilisation", "gpus"),
                "memory_copy_utilisation": _mean(rows, "memory_copy_utilisation", "gpus"),
                "nodes_measured": sum(row["utilisation"] is not None for row in rows),
                "metrics_error": problem,
                "nodes": rows,
                "pods": pods,
            }
        )
    )


def _use(nodes: list[GpuNode], world: World) -> dict[str, Figures]:
    def figures(series: Mapping[survey.Key, Series], metric: str | None = None) -> Figures:
        read = survey.read(series, now() - _WINDOW, 60, "Average", world, metric)
        return survey.by_subject(
            {key: fmean(point.value for point in points[-5:]) for key, points in read.items()}
        )

    of_nodes, of_pods = (
        survey.node_series(nodes, world),
        survey.coarsest(survey.pod_series(nodes, world)),
    )
    return {
        "node": figures(of_nodes),
        "total": figures(of_nodes, "node_gpu_memory_total"),
        "used": figures(of_nodes, "node_gpu_memory_used"),
        "used_percent": figures(survey.coarsest(of_nodes), "node_gpu_memory_utilization"),
        "copy": figures(_copy_series(nodes, world)),
        "pod": figures(of_pods),
        "pod_used": figures(of_pods, "pod_gpu_memory_used"),
    }


def _copy_series(nodes: list[GpuNode], world: World) -> dict[survey.Key, Series]:
    """Memory-copy utilisation comes only from the CloudWatch agent's nvidia_smi metrics."""
    names = {
        key: n.node.name
        for n in nodes
        for key in (n.node.instance_id, n.node.name.partition(".")[0])
    }
    found = {}
    for series in world.metrics.find(AGENT, "nvidia_smi_utilization_memory", {"index": None}):
        machine = (
            series.dimensions.get("InstanceId")
            or series.dimensions.get("host", "").partition(".")[0]
        )
        if machine in names:
            found[names[machine], series.dimensions["index"]] = series
    return found


def _average(devices: dict[str, float] | None) -> float | None:
    return devices.get("", fmean(devices.values())) if devices else None


def _total(devices: dict[str, float] | None, count: float) -> float | None:
    """A series without a device averages over the devices."""
    each = [value for device, value in (devices or {}).items() if device]
    return sum(each) if each else devices[""] * count if devices else None


def _node_row(node: GpuNode, use: dict[str, Figures], world: World) -> dict[str, Any]:
    name, allocated, memory = node.node.name, node.allocated, node.memory
    of = {what: figures.get(name, {}) for what, figures in use.items()}
    if node.node.uses_mig:
        # Under MIG the utilisation is absent or always 0.
        of["node"] = {}
    used = _total(of.get("used"), node.count)
    busy_from = world.policy.section(Gpus).idle_below
    devices = {device: value for device, value in of.get("node", {}).items() if device}
    busy = sum(value >= busy_from for value in (devices or of.get("node", {})).values())
    return {
        "node": name,
        "type": node.kind.name if node.kind else None,
        "gpus": node.count,
        "mig": node.node.uses_mig,
        "allocated_gpus": allocated.gpus,
        "memory_gib": memory and memory / GIB,
        "memory_allocated": 100 * allocated.memory,
        "memory_used": 100 * used / memory
        if used is not None and memory
        else _average(of.get("used_percent")),
        "utilisation": _average(of.get("node")),
        "memory_copy_utilisation": _average(of.get("copy")),
        # Shares may be spread over devices, so each pod may account for a whole one.
        "busy_unallocated": max(
            0, busy - sum(math.ceil(node.share(pod).gpus) for pod in node.pods)
        ),
        "devices": [
            {
                "device": device,
                "utilisation": value,
                "memory_used_gib": _gib(of["used"].get(device)),
                "memory_gib": _gib(of["total"].get(device)),
            }
            for device, value in sorted(devices.items())
        ],
    }


def _pod_row(
    pod: Pod, node: GpuNode, use: dict[str, Figures], world: World
) -> dict[str, Any] | None:
    share, access = (
        node.share(pod),
        unasked_access(pod, world.policy.section(Gpus).system_daemonsets),
    )
    if not share.gpus and not access:
        return None
    return {
        "pod": pod.key,
        "node": node.node.name,
        "allocated_gpus": share.gpus,
        "memory_allocated_gib": node.memory and share.memory * node.memory / GIB,
        "memory_used_gib": _gib(
            _total(use.get("pod_used", {}).get(pod.key), max(1, math.ceil(share.gpus)))
        ),
        "utilisation": None if node.node.uses_mig else _average(use.get("pod", {}).get(pod.key)),
        "unasked_access": access,
    }


def _gib(size: float | None) -> float | None:
    return None if size is None else size / GIB


def _mean(rows: Iterable[dict[str, Any]], figure: str, weight: str) -> float | None:
    known = [row for row in rows if row[figure] is not None and row[weight]]
    return fmean([row[figure] for row in known], [row[weight] for row in known]) if known else None


def _rounded(value: Any) -> Any:
    if isinstance(value, float):
        return int(value) if value.is_integer() else round(value, 2)
    if isinstance(value, dict):
        return {key: _rounded(inner) for key, inner in value.items()}
    return [_rounded(inner) for inner in value] if isinstance(value, list) else value
