"""The small ML cluster that a sandbox starts with."""

from pathlib import Path

import yaml

from nodemedic_sandbox.account import Json
from nodemedic_sandbox.aws.fleet import Fleet
from nodemedic_sandbox.aws.groups import Instance
from nodemedic_sandbox.cluster.api import Api
from nodemedic_sandbox.specs import GroupSpec
from nodemedic_sandbox.tasks import until

_MANIFESTS = Path(__file__).parent / "cluster" / "ml_cluster.yaml"
_WORKLOADS, _DAEMONS = 4, 4


def _group(name: str, spot: bool) -> GroupSpec:
    labels = {"k8s.amazonaws.com/accelerator": "nvidia-a10g", "node-group": name}
    return GroupSpec(name, type="g5.12xlarge", size=1, max=3, spot=spot, labels=labels)


async def build(api: Api, fleet: Fleet) -> list[Instance]:
    """The spot instance, then the on-demand one.

    The workloads start while the spot node is the only one with room, so that they land on it
    with no affinity to keep them there. The second server replica comes after the second node.
    """
    manifests = yaml.safe_load(_MANIFESTS.read_text())["items"]
    server = next(one for one in manifests if one["kind"] == "Deployment")

    async def pods(namespace: str) -> list[Json]:
        return list((await api.call("GET", f"/api/v1/namespaces/{namespace}/pods"))["items"])

    async def placed() -> bool:
        return sum("nodeName" in pod["spec"] for pod in await pods("ml")) >= _WORKLOADS - 1

    async def ready() -> bool:
        spaces = ("ml", "default", "kube-system", "amazon-cloudwatch")
        running = [pod for one in spaces for pod in await pods(one)]
        count = sum(pod["status"]["phase"] == "Running" for pod in running)
        budget = await api.call("GET", "/apis/policy/v1/namespaces/ml/poddisruptionbudgets")
        allowed = budget["items"][0]["status"]["disruptionsAllowed"]
        return count >= _WORKLOADS + 2 * _DAEMONS and allowed > 0

    spot = await fleet.add(_group("gpu-spot", spot=True))
    for manifest in manifests:
        one_replica = server | {"spec": server["spec"] | {"replicas": 1}}
        await api.apply(one_replica if manifest is server else manifest)
    await until(placed, "the ML pods to be scheduled")
    on_demand = await fleet.add(_group("gpu-on-demand", spot=False))
    await api.apply(server)
    await until(ready, "the ML pods to be ready")
    return [*spot, *on_demand]
