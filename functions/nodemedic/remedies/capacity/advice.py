"""The lasting fix: missing autoscaler tags, and what to do about each kind of launch failure."""

import json
from typing import NamedTuple

from nodemedic.model.cloud import LaunchCause, launch_cause
from nodemedic.model.cluster import is_gpu
from nodemedic.model.text import shell
from nodemedic.remedies.capacity.shapes import TEMPLATE, Prospect
from nodemedic.world import World

# Labels that the system puts on nodes; the autoscaler knows them, or no pod selects by them.
_SYSTEM_LABELS = (
    "kubernetes.io/",
    "k8s.io/",
    "k8s.aws/",
    "eks.amazonaws.com/",
    "eksctl.io/",
    "nvidia.com/",
)
_REMEDIES: dict[LaunchCause, tuple[str, str]] = {
    "quota": (
        "the on-demand vCPU quota is used up",
        "Ask for a higher quota; waiting will not help",
    ),
    "spot_quota": ("the spot quota is used up", "Ask for a higher quota; waiting will not help"),
    "no_capacity": (
        "AWS has no capacity",
        "Give the group more instance types or zones, or name a fallback in the policy",
    ),
    "price_too_low": (
        "the spot price limit is too low",
        "Remove the maximum price from the group or its launch template",
    ),
    "unsupported_zone": (
        "the instance type is not offered in that zone (unsupported zone)",
        "Take that zone's subnet out of the group",
    ),
    "subnet_full": (
        "the subnet is full",
        "Free addresses in it, or add a larger subnet to the group",
    ),
    "other": ("of a cause that nodemedic does not know", "Read the group's scaling activities"),
}


class Diagnosis(NamedTuple):
    cause: LaunchCause
    what: str
    remedy: str
    command: str


def missing_tags(prospect: Prospect) -> dict[str, str]:
    real, imagined, tags = prospect.real, prospect.imagined, {}
    # Versions differ in whether they know a type's GPUs, and the tag settles it for all.
    for name, has in real.resources.items():
        if is_gpu(name) and has and f"{TEMPLATE}resources/{name}" not in prospect.group.tags:
            tags[f"{TEMPLATE}resources/{name}"] = f"{has:g}"
    for key, value in real.labels.items():
        if imagined.labels.get(key) != value and not any(part in key for part in _SYSTEM_LABELS):
            tags[f"{TEMPLATE}label/{key}"] = value
    for taint in real.taints:
        if taint not in imagined.taints:
            tags[f"{TEMPLATE}taint/{taint.key}"] = f"{taint.value}:{taint.effect}"
    return tags


def tag_command(asg: str, tags: dict[str, str]) -> str:
    common = {"ResourceId": asg, "ResourceType": "auto-scaling-group", "PropagateAtLaunch": False}
    # As JSON, because the shorthand form would split a name that holds a comma.
    listed = json.dumps(
        [{**common, "Key": key, "Value": value} for key, value in tags.items()],
        separators=(",", ":"),
    )
    return shell("aws", "autoscaling", "create-or-update-tags", "--tags", listed)


def tag_yaml(prospect: Prospect, tags: dict[str, str]) -> list[str]:
    lines = [f"{key}: {json.dumps(value)}" for key, value in tags.items()]
    group = prospect.group
    if "kops.k8s.io/instancegroup" in group.tags:
        return [
            "To keep it, in the kops InstanceGroup:",
            "spec:",
            "  cloudLabels:",
            *(f"    {line}" for line in lines),
        ]
    head = [
        "To keep it, in the eksctl ClusterConfig:",
        "managedNodeGroups:" if group.managed else "nodeGroups:",
    ]
    head += [
        f"  - name: {json.dumps(group.name)}",
        *["    propagateASGTags: true"] * group.managed,
        "    tags:",
    ]
    return [*head, *(f"      {line}" for line in lines)]


def diagnose(message: str, prospect: Prospect, world: World) -> Diagnosis:
    cause, kind = launch_cause(message), prospect.launch.type
    what, remedy = _REMEDIES[cause]
    activities = ("describe-scaling-activities", "--auto-scaling-group-name", prospect.group.asg)
    command = shell("aws", "autoscaling", *activities, "--max-items", 5)
    if (
        cause in ("quota", "spot_quota")
        and kind
        and (quota := world.instances.quota(kind.name, spot=cause == "spot_quota"))
    ):
        value = "unknown" if quota.value is None else f"{quota.value:g} vCPUs"
        what += f" ({quota.code}, {quota.name}: {value}; one {kind.name} needs {kind.cpus})"
        command = quota_command(
            quota.code, (quota.value or 0) + kind.cpus * max(prospect.group.max, 1)
        )
    return Diagnosis(cause, what, remedy, command)


def quota_command(code: str, vcpus: float) -> str:
    ask = ("aws", "service-quotas", "request-service-quota-increase", "--service-code", "ec2")
    return shell(*ask, "--quota-code", code, "--desired-value", f"{vcpus:g}")
