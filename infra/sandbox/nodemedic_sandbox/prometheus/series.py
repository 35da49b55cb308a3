"""What node-exporter, dcgm-exporter and kube-state-metrics print, for a simulated node."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from nodemedic_sandbox.account import Json
from nodemedic_sandbox.aws import instance_types
from nodemedic_sandbox.cluster.node_status import GPU

_USE = "sandbox.nodemedic/gpu-use"
_USUAL_USE = 90
_DISK_BYTES, _INODES = 100 * 2**30, 50_000_000
_RESERVED_MIB = 512


class Holder(NamedTuple):
    """A pod that has asked for GPUs."""

    namespace: str
    name: str
    container: str
    gpus: int
    # In percent.
    use: float

    @classmethod
    def read(cls, pod: Json) -> "Holder | None":
        meta = pod["metadata"]
        use = meta.get("annotations", {}).get(_USE, str(_USUAL_USE))
        for container in pod["spec"]["containers"]:
            if gpus := int(container.get("resources", {}).get("limits", {}).get(GPU, 0)):
                percent = min(int(use), 100) if use.isdecimal() else 0
                return cls(meta["namespace"], meta["name"], container["name"], gpus, percent)
        return None


def _line(name: str, labels: Mapping[str, str], value: float) -> str:
    pairs = (f"{key}={json.dumps(text, ensure_ascii=False)}" for key, text in labels.items())
    return f"{name}{{{','.join(pairs)}}} {value}\n"


def of_node_exporter(used: Mapping[str, float]) -> Iterator[str]:
    """`used` is in percent, by path."""
    mounts = [(f"/dev/nvme{n}n1", "xfs", path, one) for n, (path, one) in enumerate(used.items())]
    for device, fstype, path, percent in [*mounts, ("tmpfs", "tmpfs", "/run", 99)]:
        labels = {"device": device, "fstype": fstype, "mountpoint": path}
        left = round(_DISK_BYTES * (100 - percent) / 100)
        figures = {"size_bytes": _DISK_BYTES, "avail_bytes": left, "free_bytes": left}
        figures |= {"files": _INODES, "files_free": _INODES * 19 // 20, "readonly": 0}
        yield from (_line(f"node_filesystem_{key}", labels, one) for key, one in figures.items())


def of_dcgm_exporter(node: str, kind: str, holders: Iterable[Holder], xid: int) -> Iterator[str]:
    """`kind` is the instance type. The first GPU shows the Xid."""
    [model] = instance_types.describe(kind)["GpuInfo"]["Gpus"]
    memory = model["MemoryInfo"]["SizeInMiB"] - _RESERVED_MIB
    held = [holder for holder in holders for _ in range(holder.gpus)]
    for index in range(model["Count"] or 1):
        uuid = hashlib.sha256(f"{node} {index}".encode()).hexdigest()
        labels = {"gpu": str(index), "UUID": f"GPU-{uuid[:8]}-{uuid[8:12]}"}
        labels |= {"device": f"nvidia{index}", "modelName": f"NVIDIA {model['Name']}"}
        labels["Hostname"], use = node, 0.0
        if holder := next(iter(held[index:]), None):
            labels |= {"container": holder.container, "namespace": holder.namespace}
            labels["pod"], use = holder.name, holder.use
        taken, code = round(memory * use / 100 * 0.9), 0 if index else xid
        yield _line("DCGM_FI_DEV_GPU_UTIL", labels, use)
        yield _line("DCGM_FI_DEV_MEM_COPY_UTIL", labels, use // 3)
        yield _line("DCGM_FI_DEV_FB_USED", labels, taken)
        yield _line("DCGM_FI_DEV_FB_FREE", labels, memory - taken)
        yield _line("DCGM_FI_DEV_FB_RESERVED", labels, _RESERVED_MIB)
        yield _line("DCGM_FI_PROF_GR_ENGINE_ACTIVE", labels, use / 100)
        error = {"err_code": str(code), "err_msg": "Unknown Error" if code else "No Error"}
        yield _line("DCGM_FI_DEV_XID_ERRORS", labels | error, code)


def of_kube_state_metrics(node: Json, holders: Iterable[Holder]) -> Iterator[str]:
    """Only the series about GPUs."""
    of_gpus = {"node": node["metadata"]["name"], "resource": "nvidia_com_gpu", "unit": "integer"}
    if offered := node["status"].get("allocatable", {}).get(GPU):
        yield _line("kube_node_status_allocatable", of_gpus, int(offered))
    for one in holders:
        pod = {"namespace": one.namespace, "pod": one.name}
        asked = of_gpus | pod | {"container": one.container}
        yield _line("kube_pod_container_resource_requests", asked, one.gpus)
        yield _line("kube_pod_status_phase", pod | {"phase": "Running"}, 1)
