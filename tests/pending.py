"""Pods that wait for a group, as the tests of scaling from zero make them."""

from tests.manifests import GPU, pod
from tests.rig import until

ENABLED = {"k8s.io/cluster-autoscaler/enabled": "true"}
TEMPLATE = "k8s.io/cluster-autoscaler/node-template/"
AUTO = "capacity: {mode: auto, pending_for: 0s%s}\n"


def empty_group(rig, name="gpu", type="p2.xlarge", **options):
    rig.group(name, size=0, type=type, **{"max": 3, "tags": ENABLED, **options})


def pending(rig, *objects):
    rig.apply(*objects or [pod("trainer", limits={GPU: "1"})])
    expected = sum(one["spec"].get("replicas", 1) for one in objects) or 1
    until(lambda: str(rig.pods()).count("'Unschedulable'") >= expected)


def row(rig, group="gpu", name="ml/trainer"):
    return next(r for r in rig.ask("why-pending", pod=name)["groups"] if r["group"] == group)
