"""The demo's scenes. Waits are shortened in each scene's policy."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any, NamedTuple

from nodemedic.cli.demo import roll, rule, savings, slack, training
from nodemedic.cli.demo.stage import Stage
from nodemedic.model.clock import now
from nodemedic.model.cluster import GPU
from nodemedic.model.units import GIB


class Scene(NamedTuple):
    play: Callable[[Stage], None]
    policy: str = ""
    # Whether the sandbox starts without its sample ML cluster.
    empty: bool = True
    parameters: dict[str, str] | None = None
    # Raises an error if this machine lacks something that the scene needs.
    check: Callable[[], object] = lambda: None


def _workload(
    kind: str,
    key: str,
    container: dict[str, Any],
    annotations: dict[str, str] | None = None,
    **spec: Any,
) -> list[dict[str, Any]]:
    namespace, name = key.split("/")
    template = {
        "metadata": {"labels": {"app": name}, "annotations": annotations or {}},
        "spec": {"containers": [{"name": name, "image": name, **container}], **spec},
    }
    meta = {"namespace": namespace, "name": name}
    body = {"selector": {"matchLabels": {"app": name}}, "template": template}
    return [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}},
        {"apiVersion": "apps/v1", "kind": kind, "metadata": meta, "spec": body},
    ]


def _node_of(stage: Stage, pod: str) -> str:
    return str(stage.sandbox.kube("GET", f"/api/v1/namespaces/ml/pods/{pod}")["spec"]["nodeName"])


def spot(stage: Stage) -> None:
    notebook = next(
        p["metadata"]["name"] for p in stage.pods("ml") if "notebook" in p["metadata"]["name"]
    )
    node, before = _node_of(stage, notebook), len(stage.pods("ml"))
    stage.tell("A notebook, a training Job and a model server behind a disruption budget:")
    stage.show_pods("ml")
    stage.tell(f"AWS gives two minutes' notice for {node}:")
    stage.sandbox.interrupt(node)
    stage.follow("evacuate")
    stage.tell("The pods run elsewhere, once the Job controller has waited its ten seconds:")
    stage.await_running("ml", before)
    stage.show_pods("ml")
    stage.show_slack()


def disk(stage: Stage) -> None:
    nodes = stage.sandbox.add_group("models", type="m5.2xlarge", size=3)
    stage.sandbox.apply(*_workload("DaemonSet", "default/volume-monitor", {}))
    stage.await_running("default", 3)
    stage.tell("volume-monitor should collect old model directories. All its pods look healthy:")
    stage.show_pods("default")
    stage.tell(f"But the one on {nodes[0].name} sees nothing, and /mnt fills:")
    stage.sandbox.disk(nodes[0], 91, "restart", path="/mnt")
    stage.follow("disk")
    stage.show_slack()


def grow(stage: Stage) -> None:
    [node] = stage.sandbox.add_group("models", type="m5.2xlarge", size=1)
    stage.sandbox.apply(*_workload("Deployment", "default/model-server", {}))
    stage.await_running("default", 1)
    stage.tell(f"Models fill /mnt/models on {node.name}, and none of them may be deleted.")
    stage.tell("This policy grows the volume without asking; the default would only suggest it:")
    stage.sandbox.disk(node, 96, "never", path="/mnt/models")
    stage.follow("disk")
    stage.tell("The model server has not moved:")
    stage.show_pods("default")
    stage.show_slack()


def monitors(stage: Stage) -> None:
    nodes = stage.sandbox.add_group("gpu", type="g5.xlarge", size=3)
    stage.sandbox.apply(*_workload("DaemonSet", "kube-system/nvidia-device-plugin-daemonset", {}))
    stage.await_running("kube-system", 3)
    stage.tell(f"The device plugin on {nodes[0].name} is Ready, but its node has lost its GPU:")
    stage.sandbox.set_gpus(nodes[0], 0)
    stage.follow("monitors", sweeping=True)
    stage.show_slack()


def health(stage: Stage) -> None:
    nodes = stage.sandbox.add_group("gpu", type="g5.12xlarge", size=1)
    limits = {"resources": {"limits": {GPU: "4"}}}
    stage.sandbox.apply(*_workload("StatefulSet", "ml/trainer", limits))
    stage.await_running("ml", 1)
    stage.sandbox.add_group("spare", type="g5.12xlarge", size=1)
    stage.tell(f"A job trains on the four GPUs of {nodes[0].name}, and one of them hangs.")
    stage.tell("This policy reboots without asking; the default would wait for approval:")
    stage.sandbox.break_node(nodes[0], "xid-119", "reboot")
    stage.follow("health", sweeping=True)
    stage.tell("The job runs elsewhere, and the scarce machine is still ours:")
    stage.show_pods("ml")
    stage.show_slack()


def karpenter(stage: Stage) -> None:
    [node] = stage.sandbox.add_pool(
        "gpu", type="g5.xlarge", size=1, boot_time=3, gpu_after=1, consolidate_after=30
    )
    limits = {"resources": {"limits": {GPU: "1"}}}
    stage.sandbox.apply(*_workload("Deployment", "ml/model-server", limits))
    stage.await_running("ml", 1)
    stage.tell("A model server runs on the only node of a Karpenter NodePool:")
    stage.show_pods("ml")
    stage.tell("Deleting that node would evict the pod at once. nodemedic replace does not:")
    stage.ask("replace", node=node.name, requested_by="demo")
    stage.follow("replace")
    stage.tell("The new node came first, so the pod did not wait for a boot:")
    stage.await_running("ml", 1)
    stage.show_pods("ml")
    stage.show_slack()


def memory(stage: Stage) -> None:
    stage.sandbox.add_group("system", type="m5.xlarge", size=1)
    limits = {"resources": {"limits": {"memory": "128Mi"}}}
    needs = {"sandbox.nodemedic/needs-memory": "400Mi"}
    stage.sandbox.apply(*_workload("Deployment", "ml/model-controller", limits, needs))
    stage.tell(
        "A controller is OOM-killed while it fills its caches, too fast for metrics to show:"
    )
    stage.follow("memory", sweeping=True)
    stage.show_slack()


def capacity(stage: Stage) -> None:
    tags = {"k8s.io/cluster-autoscaler/enabled": "true", "kops.k8s.io/instancegroup": "gpu"}
    stage.sandbox.add_group("system", type="m5.large", size=1, min=1)
    stage.sandbox.add_group(
        "gpu", type="p2.xlarge", size=0, max=3, tags=tags, boot_time=2, gpu_after=1
    )
    stage.sandbox.apply(
        *_workload("StatefulSet", "ml/trainer", {"resources": {"limits": {GPU: "1"}}})
    )
    stage.until(
        "the pod to be refused",
        lambda: any(pod["status"].get("conditions") for pod in stage.pods("ml")),
    )
    stage.tell("A GPU group sits at zero while a pod waits. nodemedic why-pending ml/trainer-0:")
    stage.show_answer("why-pending", pod="ml/trainer-0")
    stage.tell("The sweep finds it:")
    stage.follow("capacity", sweeping=True)
    stage.show_slack()


def gpu_report(stage: Stage) -> None:
    nodes = stage.sandbox.add_group("gpu", type="g5.xlarge", size=3)
    use = {"trainer": 94, "notebook": 0}
    for name, node in zip(use, nodes, strict=False):
        limits = {"resources": {"limits": {GPU: "1"}}}
        stage.sandbox.apply(*_workload("StatefulSet", f"ml/{name}", limits, nodeName=node.name))
    stage.await_running("ml", len(use))
    for node, (name, busy) in zip(nodes, [*use.items(), ("", 0)], strict=True):
        _report_use(stage, "node", {"NodeName": node.name, "InstanceId": node.instance_id}, busy)
        if name:
            _report_use(
                stage, "pod", {"Namespace": "ml", "PodName": name, "FullPodName": f"{name}-0"}, busy
            )
    stage.tell("Three GPU nodes: one trains, one holds a forgotten notebook, one is empty.")
    stage.tell("nodemedic gpus")
    stage.show_answer("gpus")
    stage.tell("The sweep's digest:")
    stage.follow("gpus", sweeping=True)
    stage.show_slack()


def _report_use(stage: Stage, level: str, names: dict[str, str], busy: float) -> None:
    """Three hours of made-up Container Insights metrics."""
    dimensions = [{"Name": k, "Value": v} for k, v in {"ClusterName": "sandbox", **names}.items()]
    values = {"utilization": busy, "memory_used": busy / 5 * GIB, "memory_total": 22.5 * GIB}
    data = [
        {
            "MetricName": f"{level}_gpu_{name}",
            "Dimensions": dimensions,
            "Value": value,
            "Timestamp": now() - timedelta(minutes=ago),
        }
        for name, value in values.items()
        for ago in range(180)
    ]
    stage.sandbox.aws("cloudwatch").put_metric_data(Namespace="ContainerInsights", MetricData=data)


SCENES = {
    "spot": Scene(spot, empty=False),
    "disk": Scene(
        disk, "disk: {settle: 3s, cleaners: [{namespace: default, daemonset: volume-monitor}]}"
    ),
    "grow": Scene(grow, "disk: {clean_host: auto, grow: auto}"),
    "monitors": Scene(monitors, "monitors: {unhealthy_for: 2s}"),
    "health": Scene(health, "health: {reboot: auto, gpu_fault_for: 1s, verify_for: 3s}"),
    "karpenter": Scene(karpenter),
    "training": Scene(training.play, check=training.python_with_torch),
    "roll": Scene(roll.play, roll.POLICY),
    "slack": Scene(slack.play, slack.POLICY, parameters={"SlackInteractive": "true"}),
    "memory": Scene(
        memory,
        "memory: {mode: auto, stable_for: 3s,"
        " workloads: [{namespace: ml, name: model-controller, ceiling: 2Gi}]}",
    ),
    "capacity": Scene(capacity, "capacity: {mode: auto, pending_for: 1s}"),
    "gpus": Scene(gpu_report),
    "rule": Scene(rule.play, rule.POLICY),
    "savings": Scene(savings.play, savings.POLICY),
}
