"""What shows that a monitor pod does its job."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from nodemedic.actions.restart_pod import Ailment, ailment
from nodemedic.aws import insights
from nodemedic.model.agents import has_faulty_gpu
from nodemedic.model.cluster import INSTANCE_TYPE, Node, Pod, Workload, one_node_in
from nodemedic.model.faults import DEVICE_PLUGIN, EKS_AGENT, is_monitor
from nodemedic.model.incident import Incident
from nodemedic.remedies.monitors.admit import MonitorBroken
from nodemedic.remedies.monitors.policy import Monitors
from nodemedic.world import World

METRICS = {"gpu_metrics": insights.GPU_METRIC, "node_metrics": insights.DISK_METRIC}
NO_GPU = Ailment(kind="no_gpu")
SILENT = Ailment(kind="silent")


def has_gpus(node: Node, world: World) -> bool:
    if node.advertises_gpus:
        return True
    kind = (
        world.instances.type(node.labels[INSTANCE_TYPE]) if INSTANCE_TYPE in node.labels else None
    )
    return bool(kind and kind.gpus)


def would_hide_a_fault(workload: Workload, pod: Pod | None, node: Node, world: World) -> bool:
    """A new device plugin offers a faulty GPU again, and a new agent forgets what it has seen."""
    is_plugin = world.policy.section(Monitors).duty_of(workload.key) == "gpus"
    is_plugin = is_plugin or is_monitor(workload.name, DEVICE_PLUGIN)
    is_ready = is_plugin and pod is not None and pod.ready
    return (is_plugin or EKS_AGENT in workload.name) and has_faulty_gpu(
        node, plugin_is_ready=is_ready
    )


def unscheduled(pods: Iterable[Pod]) -> dict[str, Pod]:
    """Of a DaemonSet's pods, those that their node has no room for, by that node."""
    waiting = (pod for pod in pods if pod.unschedulable_since and not pod.stops_at)
    return {node: pod for pod in waiting if (node := one_node_in(pod.spec.affinity))}


def last_heard(
    duty: str, nodes: Sequence[Node], start: datetime, world: World
) -> dict[str, datetime]:
    return insights.last_heard(world.metrics, world.settings.cluster, METRICS[duty], nodes, start)


def was(kind: str, incident: Incident) -> bool:
    return any(signal.ailment.kind == kind for signal in incident.signals_of(MonitorBroken))


def what_is_wrong(pod: Pod, node: Node, incident: Incident, world: World) -> Ailment | None:
    if what := ailment(pod):
        return what
    duty = world.policy.section(Monitors).duty_of(incident.about.workloads[0]) or "nothing"
    if duty == "gpus" and not node.advertises_gpus and has_gpus(node, world):
        return NO_GPU
    # Metrics are asked for only where they were missed: a cluster may have none at all.
    if was("silent", incident) and duty in METRICS:
        after = max(pod.created_at, incident.opened_at)
        return None if last_heard(duty, [node], after, world) else SILENT
    return None
