"""`why-pending`: for each group, the first reason that a pod does not get a node from it."""

from typing import Any

from nodemedic.model.cluster import Pod, Terms
from nodemedic.model.errors import BadInput
from nodemedic.model.fit import Misfit
from nodemedic.model.text import clip, suggestion
from nodemedic.remedies.capacity import advice, prospects
from nodemedic.remedies.capacity.shapes import ENABLED, Prospect, Shape
from nodemedic.world import World


def why_pending(key: str, world: World) -> dict[str, Any]:
    pod = world.pods.get(key)
    if pod is None:
        pending = [pending.key for pending in world.pods.unscheduled()]
        raise BadInput(f'no pod "{clip(key, 120)}"{suggestion(key, pending)}')
    volumes = world.pods.volume_terms(pod)
    known = [] if pod.node else prospects.prospects(world.groups.ours(), world)
    return {
        "pod": pod.key,
        "phase": pod.phase,
        "node": pod.node,
        "wants": {name: amount for name, amount in pod.spec.demand.items() if name != "pods"},
        "scheduler": pod.scheduler_message or None,
        "autoscaler": world.events.latest(pod, "NotTriggerScaleUp"),
        "groups": [_row(prospect, pod, volumes, world) for prospect in known],
    }


def _row(prospect: Prospect, pod: Pod, volumes: list[Terms], world: World) -> dict[str, Any]:
    group, tags = prospect.group, advice.missing_tags(prospect)
    misfit = prospect.misfit(pod, volumes)
    blocker = misfit or _blocker(prospect, pod, volumes, world)
    return {
        "group": group.name,
        "type": prospect.launch.type.name if prospect.launch.type else None,
        "min": group.min,
        "desired": group.desired,
        "max": group.max,
        "zones": list(group.zones),
        "imagined": _shown(prospect.imagined),
        "real": _shown(prospect.real) if prospect.seen else "unknown",
        "estimate": None if prospect.seen else _shown(prospect.real),
        "fits": misfit is None,
        "cause": blocker.kind if blocker else None,
        "reason": blocker.why if blocker else "it fits, and nothing is in the way of a scale-up",
        "missing_tags": tags,
        "fix": advice.tag_command(group.asg, tags) if tags and not misfit else None,
    }


def _blocker(prospect: Prospect, pod: Pod, volumes: list[Terms], world: World) -> Misfit | None:
    """The pod fits the real node. Why does none come?"""
    group, kind = prospect.group, prospect.launch.type
    if group.desired >= group.max:
        return Misfit("max", f"max reached: the group is at {group.desired} of {group.max}")
    quota = world.instances.quota(kind.name, spot=prospect.launch.spot) if kind else None
    if kind and quota and quota.value is not None and quota.value < kind.cpus * (group.desired + 1):
        return Misfit(
            "quota",
            f"the quota {quota.code} ({quota.name}) is {quota.value:g} vCPUs;"
            f" one {kind.name} needs {kind.cpus}",
        )
    if failure := prospects.recent_failure(group, world):
        return Misfit(
            "launch",
            f"recent launches failed because {advice.diagnose(failure, prospect, world).what}",
        )
    # The autoscaler copies a live node where there is one, and imagines one only at zero.
    if not group.desired and (seen := prospect.misfit(pod, volumes, prospect.imagined)):
        return Misfit(
            "tag", f"a tag is missing or wrong: as cluster-autoscaler imagines it, {seen.why}"
        )
    if group.tags.get(ENABLED, "false").lower() == "false":
        return Misfit(
            "tag",
            f"the tag {ENABLED} is missing, so cluster-autoscaler does not discover the group",
        )
    untagged = [
        tag
        for tag in advice.missing_tags(prospect)
        if tag.partition("/resources/")[2] in pod.spec.demand
    ]
    if untagged and not group.desired:
        return Misfit(
            "tag",
            f"the tag {untagged[0]} is missing; without it some autoscaler versions imagine no GPU",
        )
    return None


def _shown(shape: Shape) -> dict[str, Any]:
    return {
        "resources": shape.resources,
        "labels": shape.labels,
        "taints": [str(taint) for taint in shape.taints],
    }
