"""Decides which groups nodemedic may raise, and which pending pods it must leave to others."""

from collections.abc import Iterable
from typing import Literal

from nodemedic.model.autoscaler import ENABLED, is_tagged
from nodemedic.model.clock import minutes, now
from nodemedic.model.cloud import Group
from nodemedic.model.cluster import Requirement
from nodemedic.model.pods import Pod, PodSpec
from nodemedic.pools import Pool
from nodemedic.remedies.capacity.policy import Capacity
from nodemedic.world import Snapshot, World

RECENT = minutes(15)
# Labels that only Karpenter sets. `karpenter.sh/controller` is not one: people put it on the group
# that Karpenter itself runs on.
_KARPENTER_LABELS = (
    "karpenter.sh/nodepool",
    "karpenter.sh/capacity-type",
    "karpenter.sh/registered",
    "karpenter.sh/initialized",
    "karpenter.k8s.aws/",
)
_AUTO_MODE = Requirement("eks.amazonaws.com/compute-type", "In", ("auto",))
LeftAlone = Literal["karpenter", "priority", "preempting"]


def fallbacks_of(pool: Group | Pool, world: World) -> list[str]:
    listed = world.policy.section(Capacity).fallbacks
    return next((names for key, names in listed.items() if names and pool.goes_by(key)), [])


def has_autoscaler(group: Group, snapshot: Snapshot) -> bool:
    by_its_flags = ENABLED not in group.tags and snapshot.autoscaler.looks_after(group)
    return bool(is_tagged(group) or by_its_flags)


def may_raise(group: Group, snapshot: Snapshot) -> bool:
    listed = snapshot.policy.section(Capacity).named_groups
    return has_autoscaler(group, snapshot) or any(map(group.goes_by, listed))


def recent_failure(group: Group, world: World) -> str | None:
    return world.launches.failure(group, now() - RECENT)


def why_left_alone(pod: Pod, snapshot: Snapshot) -> LeftAlone | None:
    """Why no group should be raised for this pod, or None.

    A node for such a pod would be surplus.
    """
    if pod.priority < snapshot.autoscaler.lowest_priority:
        return "priority"
    if pod.is_preempting:
        return "preempting"
    is_nominated = not snapshot.nominated.isdisjoint({(pod.key, pod.uid), (pod.key, "")})
    return "karpenter" if wants_karpenters_node(pod.spec) or is_nominated else None


def wants_karpenters_node(spec: PodSpec) -> bool:
    def is_its(need: Requirement) -> bool:
        is_wanted = need.operator in ("In", "Exists")
        return need == _AUTO_MODE or (is_wanted and need.key.startswith(_KARPENTER_LABELS))

    return all(any(map(is_its, (*spec.selected_labels, *term))) for term in spec.affinity or [()])


def waiting(pods: Iterable[Pod], snapshot: Snapshot) -> list[Pod]:
    """The unschedulable pods for which nothing else is providing a node."""
    unscheduled = (pod for pod in pods if pod.is_work and pod.unschedulable_since)
    return [pod for pod in unscheduled if not why_left_alone(pod, snapshot)]
