"""What the scenarios about load tests and rolls share."""

import json

from tests.manifests import GPU
from tests.sick_nodes import policy
from tests.tasks import pod_template

TAINT = "startup-taint.cluster-autoscaler.kubernetes.io/nodemedic"
TAINTED = {"startup_taints": [f"{TAINT}=:NoSchedule"]}
ON_A_GPU = {"limits": {GPU: "1"}}


def with_a_test(rig, rest="", timeout="2m", run_for=2, exit_code=0, **health):
    rig.deploy(policy(rest, test={"template": "burn", "timeout": timeout}, **health))
    rig.apply(pod_template("burn", exit_code=exit_code, run_for=run_for))


def is_tainted(rig, name):
    taints = rig.kube("GET", f"/api/v1/nodes/{name}")["spec"].get("taints", [])
    return any(one["key"] == TAINT for one in taints)


def last_test(rig, name):
    annotations = rig.kube("GET", f"/api/v1/nodes/{name}")["metadata"].get("annotations", {})
    return json.loads(annotations.get("nodemedic/load-test", "{}"))


def in_service(rig, group="gpu"):
    members = rig.asg(group)["Instances"]
    return {one["InstanceId"] for one in members if one["LifecycleState"] == "InService"}


def ids(nodes):
    return {node.instance_id for node in nodes}


def cordoned_nodes(rig):
    nodes = rig.kube("GET", "/api/v1/nodes")["items"]
    return {one["metadata"]["name"] for one in nodes if one["spec"].get("unschedulable")}


def evicted(rig):
    """The names of the workloads' pods that were evicted, which leaves out nodemedic's own."""
    return [call["path"].split("/")[6] for call in rig.writes("/eviction")]
