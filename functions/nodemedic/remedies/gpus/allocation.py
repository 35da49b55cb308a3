"""How much of a node's GPUs each pod holds, however they are shared. Pure."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from nodemedic.model.cloud import InstanceType
from nodemedic.model.cluster import GPU, Node, Pod, is_gpu
from nodemedic.model.units import GIB, MIB

SHARED = "nvidia.com/gpu.shared"
MEMORY_SHARE = "aliyun.com/gpu-mem"
COMPUTE_SHARE = "aliyun.com/gpu-core.percentage"
_MIG = re.compile(r"(?:nvidia\.com/mig-|MIG-)(\d+)g\.(\d+)gb")
_SYSTEM = (
    "nvidia",
    "dcgm",
    "gpu-feature-discovery",
    "gpu-operator",
    "gpushare",
    "device-plugin",
    "aws-node",
    "kube-proxy",
    "csi-",
    "-csi",
    "cloudwatch-agent",
    "fluent",
    "node-exporter",
    "calico",
    "cilium",
    "eks-pod-identity",
    "eks-node-monitoring",
    "node-problem-detector",
    "istio-cni",
    "efa",
)


class Share(NamedTuple):
    """In whole GPUs, and as a fraction of the node's GPU memory."""

    gpus: float = 0
    memory: float = 0


@dataclass(frozen=True)
class GpuNode:
    node: Node
    kind: InstanceType | None
    pods: list[Pod]
    # As a metric or label measured it; what the node advertises is rounded down.
    measured_memory: float | None = None

    def _label(self, name: str) -> float:
        value = self.node.labels.get(name, "")
        return float(value) if value.isascii() and value.isdigit() else 0

    def _offers(self, resource: str) -> float:
        return self.node.allocatable.get(resource, 0)

    @property
    def _single_mig(self) -> re.Match[str] | None:
        """With the `single` strategy, slices are advertised as whole GPUs."""
        return _MIG.search(self.node.labels.get("nvidia.com/gpu.product", ""))

    @property
    def _slices_per_gpu(self) -> int:
        return 4 if "A30" in self.node.labels.get("nvidia.com/gpu.product", "") else 7

    @property
    def count(self) -> float:
        """Physical GPUs."""
        slices = sum(
            int(m[1]) * self._offers(name)
            for name in self.node.allocatable
            if (m := _MIG.match(name))
        )
        whole = (self._offers(GPU) + self._offers(SHARED)) / (
            self._label("nvidia.com/gpu.replicas") or 1
        )
        if single := self._single_mig:
            slices, whole = slices + int(single[1]) * whole, 0
        labelled = 0 if single else self._label("nvidia.com/gpu.count")
        return (
            labelled
            or self._offers("aliyun.com/gpu-count")
            or self._label("aliyun.accelerator/nvidia_count")
            or (self.kind.gpus if self.kind else 0)
            or whole + -(-slices // self._slices_per_gpu)
            or self._offers(COMPUTE_SHARE) / 100
            or float(self._offers(MEMORY_SHARE) > 0)
        )

    @property
    def memory(self) -> float | None:
        """Bytes, of all its GPUs together."""
        each = 0 if self._single_mig else self._label("nvidia.com/gpu.memory")
        aliyun = self.node.labels.get("aliyun.accelerator/nvidia_mem", "").removesuffix("MiB")
        each = each or (float(aliyun) if aliyun.isascii() and aliyun.isdigit() else 0)
        return (
            self.measured_memory
            or each * MIB * self.count
            or self._offers(MEMORY_SHARE) * GIB
            or (self.kind.gpu_memory if self.kind else 0)
            or None
        )

    def share(self, pod: Pod) -> Share:
        demand = {
            name: amount for name, amount in pod.spec.demand.items() if is_gpu(name) and amount
        }
        gpus = memory = 0.0
        for name, amount in demand.items():
            if mig := _MIG.match(name) or (name == GPU and self._single_mig):
                part = amount * int(mig[1]) / self._slices_per_gpu
                gpus += part
                memory += (
                    min(amount * int(mig[2]) * GIB / self.memory, 1)
                    if self.memory
                    else part / self.count
                )
            elif name in (GPU, SHARED):
                part = amount / self._replicas(name)
                gpus, memory = gpus + part, memory + part / self.count
        # Of what the node advertises: 10 of 31 is 10.2 of a real 31.7 GiB.
        by_memory = demand.get(MEMORY_SHARE, 0) / (self._offers(MEMORY_SHARE) or float("inf"))
        # A pod that takes both holds the larger part of the device, not their sum.
        gpus += max(by_memory * self.count, demand.get(COMPUTE_SHARE, 0) / 100)
        return Share(gpus, memory + by_memory)

    def _replicas(self, resource: str) -> float:
        """How many of this resource one GPU is sold as."""
        if resource == GPU and self._offers(SHARED):
            return 1
        return self._label("nvidia.com/gpu.replicas") or max(self._offers(resource) / self.count, 1)

    @property
    def allocated(self) -> Share:
        shares = [self.share(pod) for pod in self.pods]
        return Share(sum(share.gpus for share in shares), sum(share.memory for share in shares))


def unasked_access(pod: Pod, more_system: Iterable[str]) -> str | None:
    """How a pod can reach GPUs that it has no limit for."""
    name = pod.owner.name if pod.owner else pod.name
    if pod.belongs_to_node and (
        any(part in name for part in _SYSTEM) or {name, pod.workload} & set(more_system)
    ):
        return None
    asked = any(is_gpu(resource) and amount for resource, amount in pod.spec.demand.items())
    for container in (c for c in pod.spec.containers if not c.runs_first and not asked):
        if container.visible_devices not in (None, "", "void", "none"):
            return f"NVIDIA_VISIBLE_DEVICES={container.visible_devices}"
        if container.privileged:
            return "privileged"
    return None
