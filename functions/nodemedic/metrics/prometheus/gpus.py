"""GPU use from dcgm-exporter. A device is a GPU, or one of its MIG slices."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial

from nodemedic.metrics.prometheus import xids
from nodemedic.metrics.prometheus.labels import NODE_LABELS, POD_LABELS, Labels, pod_in
from nodemedic.metrics.prometheus.server import Sample, Server, fresh
from nodemedic.metrics.questions import Figures, GpuHistory, Gpus, GpuUse, Histories, ShownXid
from nodemedic.model.metrics import Point
from nodemedic.model.nodes import Node
from nodemedic.model.pods import Pod
from nodemedic.model.units import MIB
from nodemedic.runtime.background import side_by_side

UTILISATION, ENGINE_ACTIVE = "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_PROF_GR_ENGINE_ACTIVE"
MEMORY_USED = "DCGM_FI_DEV_FB_USED"
# Two replicas of a series differ in none of these.
_DEVICE_LABELS = ",".join((*NODE_LABELS, "gpu", "GPU_I_ID"))
_WITH_ITS_POD = ",".join((_DEVICE_LABELS, *POD_LABELS))
# DCGM writes a huge number where it has no value.
_MOST_MIB = 2**24


class PrometheusGpus(Gpus):
    needs = "dcgm-exporter's series in Prometheus; `nodemedic doctor` says what is missing"
    measures_slices = True

    def __init__(self, server: Server) -> None:
        self._server = server

    def use(self, nodes: Sequence[Node], pods: Sequence[Pod]) -> GpuUse:
        used, free, reserved = map(
            self._now, (MEMORY_USED, "DCGM_FI_DEV_FB_FREE", "DCGM_FI_DEV_FB_RESERVED")
        )
        queries = (
            self._mean_utilisation(),
            f"max by ({_WITH_ITS_POD}) ({used} < {_MOST_MIB}) * {MIB}",
            # Older exporters leave out the memory that the driver keeps for itself.
            f"max by ({_DEVICE_LABELS}) (({used} + {free} + {reserved} or {used} + {free})"
            f" < {_MOST_MIB}) * {MIB}",
            f"max by ({_DEVICE_LABELS}) ({self._mean('DCGM_FI_DEV_MEM_COPY_UTIL')} <= 100)",
        )
        answers = side_by_side([partial(self._server.instant, query) for query in queries])
        owners = _Owners(self._server, nodes, pods)
        busy, memory, total, copy = map(owners.figures, answers)
        return GpuUse(
            utilisation=busy[0],
            memory_total=total[0],
            memory_used=memory[0],
            memory_copy=copy[0],
            pod_utilisation=busy[1],
            pod_memory_used=memory[1],
        )

    def of_pods(self, nodes: Sequence[Node], pods: Sequence[Pod]) -> Figures:
        samples = self._server.instant(self._mean_utilisation())
        return _Owners(self._server, nodes, pods).figures(samples)[1]

    def history(
        self, nodes: Sequence[Node], pods: Sequence[Pod], start: datetime, period: int
    ) -> GpuHistory:
        server, owners = self._server, _Owners(self._server, nodes, pods)
        query = f"max by ({_WITH_ITS_POD}) ({self._busy('max_over_time', period)})"
        highest: dict[tuple[str, str], dict[datetime, float]] = {}
        for labels, points in server.over_time(query, start, period):
            # A GPU gets a new series whenever it passes from one pod to another.
            for key in owners.keys(labels):
                by_time = highest.setdefault(key, {})
                for at, value in points:
                    by_time[at] = max(value, by_time.get(at, 0))
        present = f"max by ({_WITH_ITS_POD}) ({self._busy('', 0, is_current=True)})"
        reporting = {key for one in server.instant(present) for key in owners.keys(one.labels)}
        history = GpuHistory({}, {})
        for (subject, device), by_time in highest.items():
            into: Histories = history.of_pods if "/" in subject else history.of_nodes
            known = sorted(by_time.items()) if (subject, device) in reporting else []
            into.setdefault(subject, {})[device] = [Point(*one) for one in known]
        return history

    def xids(self, nodes: Sequence[Node], within: timedelta) -> Mapping[str, list[ShownXid]]:
        return xids.shown(self._server, nodes, within, witness=MEMORY_USED)

    def _mean_utilisation(self) -> str:
        return f"max by ({_WITH_ITS_POD}) ({self._busy('avg_over_time', 300, is_current=True)})"

    def _now(self, metric: str) -> str:
        selector = self._server.select(metric)
        return f"({selector} and {fresh(selector)})"

    def _mean(self, metric: str) -> str:
        selector = self._server.select(metric)
        return f"(avg_over_time({selector}[5m]) and {fresh(selector)})"

    def _busy(self, over_time: str, seconds: int, *, is_current: bool = False) -> str:
        """In percent. Under MIG only the profiling metric has a value, for each slice."""

        def of(metric: str, matcher: str, factor: int) -> str:
            selector = self._server.select(metric, matcher)
            value = f"{over_time}({selector}[{seconds}s])" if over_time else selector
            share = f"{value} * {factor} <= 100"
            return f"({share} and {fresh(selector)})" if is_current else f"({share})"

        whole, slices = 'GPU_I_ID=""', 'GPU_I_ID!=""'
        return f"{of(UTILISATION, whole, 1)} or {of(ENGINE_ACTIVE, slices, 100)}"


class _Owners:
    """The node and the pod that a device's series is about."""

    def __init__(self, server: Server, nodes: Sequence[Node], pods: Sequence[Pod]) -> None:
        self._finder = server.finder(nodes)
        self._node_of = {pod.key: pod.node for pod in pods}

    def keys(self, labels: Labels) -> Iterator[tuple[str, str]]:
        """The node's name and then the pod's key, each with the device."""
        node, pod = self._finder.node_in(labels), pod_in(labels)
        if node is None:
            return
        device = f"nvidia{labels.get('gpu', '')}"
        if piece := labels.get("GPU_I_ID"):
            device += f"/{piece}"
        elif node.uses_mig and not _has_whole_gpus(node):
            # Some versions also report the GPU that holds the slices, always as unused.
            return
        yield node.name, device
        if pod and self._node_of.get(pod) == node.name:
            yield pod, device

    def figures(self, samples: Iterable[Sample]) -> tuple[Figures, Figures]:
        """Of the nodes, and of the pods."""
        of_nodes: Figures = {}
        of_pods: Figures = {}
        for labels, value in samples:
            for subject, device in self.keys(labels) if value is not None else ():
                devices = (of_pods if "/" in subject else of_nodes).setdefault(subject, {})
                devices[device] = max(value or 0, devices.get(device, 0))
        for devices in of_nodes.values():
            for cut_up in {device.partition("/")[0] for device in devices if "/" in device}:
                devices.pop(cut_up, None)
        return of_nodes, of_pods


def _has_whole_gpus(node: Node) -> bool:
    """With the `mixed` strategy, some of a node's GPUs may be left uncut."""
    is_mixed = any(name.startswith("nvidia.com/mig-") for name in node.allocatable)
    return is_mixed and bool(node.allocatable.get("nvidia.com/gpu"))
