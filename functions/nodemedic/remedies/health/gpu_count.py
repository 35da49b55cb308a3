"""Whether a node offers all the GPUs that it should."""

from collections.abc import Iterator

from nodemedic.model.cluster import GPU, INSTANCE_TYPE, is_gpu
from nodemedic.model.faults import DEVICE_PLUGIN, GPU_LOST, GPU_UNHEALTHY, Fault, is_monitor
from nodemedic.model.nodes import Node
from nodemedic.remedies.health.policy import Health
from nodemedic.world import Snapshot, World


def expected(node: Node, world: World) -> float:
    """How many accelerators the node offers when all of them work."""
    return node.offered_accelerators + node.withheld_accelerators + _unlisted(node, world)


def faults(node: Node, snapshot: Snapshot) -> Iterator[Fault]:
    if not node.ready:
        return
    offered, whole = node.offered_accelerators, expected(node, snapshot.world)
    if offered >= whole:
        return
    # The kubelet offers no GPU while the plugin is down, which is the `monitors` remedy's case.
    plugin_runs = bool(offered) or _plugin_runs(node, snapshot)
    if plugin_runs is False:
        return
    # The plugin withholds a GPU because it has seen it fail, and would forget that in a restart.
    # A GPU that it does not list at all may be the plugin's own mistake.
    is_withheld = node.withheld_accelerators > 0
    yield Fault(
        name=GPU_UNHEALTHY if is_withheld else GPU_LOST,
        source="device_plugin",
        verdict="reboot",
        of_gpu=True,
        monitor="" if is_withheld else DEVICE_PLUGIN,
        is_blind_spot=plugin_runs is None,
        detail=f"the node offers {offered:g} of {whole:g}",
    )


def _unlisted(node: Node, world: World) -> float:
    """By its instance type. A node whose plugin has never run lacks even the resource's name."""
    if GPU not in node.capacity or INSTANCE_TYPE not in node.labels or node.uses_mig:
        return 0
    is_sold_otherwise = node.offered_accelerators > node.allocatable.get(GPU, 0)
    if is_sold_otherwise or world.policy.section(Health).ignores(GPU_LOST):
        return 0
    kind, listed = world.instances.type(node.labels[INSTANCE_TYPE]), node.capacity[GPU]
    # Time-slicing offers each GPU several times. Its label may be ahead of the plugin.
    label = node.labels.get(f"{GPU}.replicas", "")
    replicas = int(label) if label.isascii() and label.isdigit() else 1
    return max(kind.gpus * (replicas or 1) - listed, 0) if kind and listed != kind.gpus else 0


def _plugin_runs(node: Node, snapshot: Snapshot) -> bool | None:
    """None where the cluster has no such DaemonSet. Some images run the plugin outside any pod."""
    kind = DEVICE_PLUGIN if any(map(is_gpu, node.capacity)) else "neuron-device-plugin"
    plugins = [one for one in snapshot.daemonsets if is_monitor(one.name, kind)]
    pods = (pod for plugin in plugins for pod in snapshot.world.pods.of(plugin, node.name))
    return any(pod.ready for pod in pods) if plugins else None
