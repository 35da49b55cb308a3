import pytest

from nodemedic.cluster import reading
from nodemedic.model.allocation import GpuNode
from tests import manifests
from tests.manifests import GPU

META = {"uid": "1", "resourceVersion": "1", "creationTimestamp": "2026-03-10T14:00:00Z"}
A100 = {"nvidia.com/gpu.count": "1", "nvidia.com/gpu.memory": "40960"}
SLICED = {"nvidia.com/gpu.count": "2", "nvidia.com/gpu.replicas": "4"}
SINGLE_MIG = {"nvidia.com/gpu.product": "A100-SXM4-40GB-MIG-1g.5gb", "nvidia.com/gpu.count": "14"}
RTX_PRO = {"nvidia.com/gpu.product": "NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition-MIG-1g.24gb"}
MIG = "nvidia.com/mig-1g.5gb"
COMPUTE = "nvidia.com/mig-1c.3g.20gb"
SHARES = {"aliyun.com/gpu-mem": "31", "aliyun.com/gpu-core.percentage": "100"}


@pytest.mark.parametrize(
    ("labels", "offers", "limits", "total", "gpus", "memory"),
    [
        ({}, {GPU: "4"}, {GPU: "1"}, 4, 1, 1 / 4),
        (SLICED, {GPU: "8"}, {GPU: "1"}, 2, 1 / 4, 1 / 8),
        (SLICED, {f"{GPU}.shared": "8"}, {f"{GPU}.shared": "2"}, 2, 1 / 2, 1 / 4),
        (A100, {"nvidia.com/mig-3g.20gb": "2"}, {"nvidia.com/mig-3g.20gb": "1"}, 1, 3 / 7, 1 / 2),
        (SINGLE_MIG, {GPU: "14"}, {GPU: "1"}, 2, 1 / 7, 1 / 14),
        ({}, SHARES, {"aliyun.com/gpu-mem": "10"}, 1, 10 / 31, 10 / 31),
        ({}, SHARES, SHARES | {"aliyun.com/gpu-mem": "2"}, 1, 1, 2 / 31),
        ({}, {GPU: "4"}, {"cpu": "1"}, 4, 0, 0),
        (RTX_PRO, {GPU: "4"}, {GPU: "1"}, 1, 1 / 4, 1 / 4),
        (SINGLE_MIG | {f"{GPU}.replicas": "4"}, {GPU: "56"}, {GPU: "4"}, 2, 1 / 7, 1 / 14),
        (A100 | {f"{MIG}.replicas": "2"}, {MIG: "14"}, {MIG: "2"}, 1, 1 / 7, 1 / 8),
        (A100, {f"{MIG}.shared": "28"}, {f"{MIG}.shared": "28"}, 1, 1, 7 / 8),
        (A100, {COMPUTE: "6"}, {COMPUTE: "3"}, 1, 3 / 7, 1 / 2),
    ],
    ids=[
        *("whole", "sliced", "renamed", "mig", "single mig", "memory", "compute", "none"),
        *("four slices", "time-sliced single mig", "time-sliced mig", "time-sliced, unlabelled"),
        "compute instances",
    ],
)
def test_pod_holds_its_share_of_the_physical_gpus(labels, offers, limits, total, gpus, memory):
    raw = {"metadata": META | {"name": "n", "labels": labels}, "status": {"allocatable": offers}}
    pod = manifests.pod("p", "n", limits=limits)
    pod["metadata"] |= META
    node = GpuNode(reading.node(raw), None, [reading.pod(pod)])
    assert (node.count, *node.allocated) == pytest.approx((total, gpus, memory))
