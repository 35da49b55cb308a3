"""The view of `gpus`. The idlest nodes and pods come first, since Slack cuts a long list short."""

from collections.abc import Collection, Iterable, Iterator
from typing import TypeVar

from nodemedic.kit.fleet import Column, InFleet
from nodemedic.model.text import count, some
from nodemedic.present.blocks import Bar, Blocks, Chart, Gauge, Heading, Paragraph, Table
from nodemedic.present.nodes import short_node_name
from nodemedic.remedies.gpus.answer import GpuReport, NodeRow, PodRow
from nodemedic.remedies.gpus.report import GpusRequest
from nodemedic.views.owners import is_in

Row = TypeVar("Row", NodeRow, PodRow)


def view(report: GpuReport, asked: GpusRequest) -> Blocks:
    if not report.nodes:
        yield from map(Paragraph, _left_out(report) or ["No node of this cluster has a GPU."])
        return
    allocated = f"{report.allocated_gpus:g} of {count(report.total_gpus, 'GPU')} allocated"
    yield Heading(f"{count(report.gpu_nodes, 'GPU node')}, {allocated}")
    yield _cluster(report)
    if report.pods:
        yield Heading("Utilisation by pod")
        yield Chart("", [_pod(one, _where(one)) for one in _idlest_first(report.pods)], full=100)
    yield Paragraph()
    headings = ("Node", "GPUs", "Mem allocated", "Mem used", "Utilisation")
    yield Table(headings, [*map(_node, _idlest_first(report.nodes))])
    if asked.node:
        yield from (Paragraph(), _devices(report.nodes[0]))
    if warnings := [Paragraph(f"! {line}", "warning") for line in _warnings(report)]:
        yield from (Paragraph(), *warnings)


def for_team(report: GpuReport, namespaces: Collection[str]) -> Blocks:
    """Only the team's own pods, and nothing about a node or the cluster."""
    if pods := [pod for pod in report.pods if is_in(pod.pod, namespaces)]:
        yield Chart("Utilisation by pod", [*map(_pod, _idlest_first(pods))], full=100)
    else:
        yield Paragraph(f"No pod in {some(namespaces)} has a GPU.")


def _idlest_first(rows: Iterable[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: (row.utilisation is None, row.utilisation or 0))


def _gib(used: float | None, total: float | None) -> str:
    return "/".join("?" if size is None else f"{size:.1f}" for size in (used, total))


def _cluster(report: GpuReport) -> Chart:
    total = report.total_gpus
    figures = {
        "GPUs allocated": 100 * report.allocated_gpus / total if total else None,
        "Memory allocated": report.memory_allocated,
        "Memory used": report.memory_used,
        "Utilisation": report.utilisation,
    }
    if report.memory_copy_utilisation is not None:
        figures["Memory copy"] = report.memory_copy_utilisation
    bars = [
        Bar(name, percent, "unknown" if percent is None else f"{round(percent, 2):g}%")
        for name, percent in figures.items()
    ]
    return Chart("", bars, full=100)


def _pod(pod: PodRow, more: str = "") -> Bar:
    use = pod.utilisation
    return Bar(pod.pod, use, str(Gauge(use)), count(pod.allocated_gpus, "GPU") + more)


def _where(pod: PodRow) -> str:
    memory = _gib(pod.memory_used_gib, pod.memory_allocated_gib)
    return f", {memory} GiB used, on {short_node_name(pod.node)}"


def _node(node: NodeRow) -> list[str | Gauge]:
    gauges = map(Gauge, (node.memory_allocated, node.memory_used, node.utilisation))
    return [short_node_name(node.node), f"{node.allocated_gpus:g}/{node.gpus:g}", *gauges]


def _devices(node: NodeRow) -> Table:
    rows = [
        (one.device, _gib(one.memory_used_gib, one.memory_gib), Gauge(one.utilisation))
        for one in node.devices
    ]
    unmeasured = ("no metrics per device", "", Gauge(None))
    return Table(("Device", "GiB used", "Utilisation"), rows or [unmeasured])


def _left_out(report: GpuReport) -> list[str]:
    return [f"The {one.kind} {one.name} is left out: {one.why}" for one in report.left_out]


def _warnings(report: GpuReport) -> Iterator[str]:
    for pod in report.pods:
        if pod.unasked_access:
            yield f"{pod.pod} can reach GPUs without a limit ({pod.unasked_access})"
    for node in report.nodes:
        if node.busy_unallocated:
            busy = f"{count(node.busy_unallocated, 'GPU')} busy but unallocated"
            yield f"{short_node_name(node.node)}: {busy} (a host process or an image?)"
    if sliced := 0 if report.measures_slices else sum(node.mig for node in report.nodes):
        yield f"Use is unknown on {count(sliced, 'node')} whose GPUs are cut into MIG slices"
    if report.metrics_error:
        yield f"Use is unknown: {report.metrics_error}"
    elif unmeasured := report.gpu_nodes - report.nodes_measured - sliced:
        yield f"Use is unknown on {count(unmeasured, 'node')}: it needs {report.metrics_need}"
    yield from _left_out(report)


def _measured_gpus(report: GpuReport) -> float:
    return sum(node.gpus for node in report.nodes if node.utilisation is not None)


IN_FLEET = InFleet(
    [
        Column("gpu_nodes", "GPU nodes", lambda one: one.gpu_nodes),
        Column("total_gpus", "GPUs", lambda one: one.total_gpus),
        Column("allocated_gpus", "Allocated", lambda one: one.allocated_gpus),
        Column("measured_gpus", "Measured", _measured_gpus),
        Column(
            "utilisation",
            "Utilisation",
            lambda one: one.utilisation,
            "{:.0f}%".format,
            weight=_measured_gpus,
        ),
    ],
    lambda report: (Paragraph(line, "warning") for line in _warnings(report)),
)
