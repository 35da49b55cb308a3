"""Starts a spot node's replacement at the warning, instead of after the instance has ended.

Detaching the instance from its group makes Auto Scaling launch another at once. A detached instance
belongs to no group, so a record is stored first. With it, the sweep can report an instance that AWS
did not take after all.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta

from nodemedic.actions.base import Step
from nodemedic.actions.drain.pod_facts import PodLedger
from nodemedic.actions.hold import hold
from nodemedic.actions.replace.action import ReplaceNode
from nodemedic.aws.table import Records
from nodemedic.model.base import Stored
from nodemedic.model.blocking import IMPAIRED_ZONE, Held, HeldBy
from nodemedic.model.clock import minutes, now, seconds, since
from nodemedic.model.cloud import LAUNCH_SUSPENDED, Group, GroupConfig, Instance, Membership
from nodemedic.model.errors import ServiceError
from nodemedic.model.facts import Fact
from nodemedic.model.gate import Write, is_ignored
from nodemedic.model.signals import Interruption
from nodemedic.remedies.evacuate.facts import (
    ReplacementFailed,
    ReplacementNotStarted,
    ReplacementStarted,
    StillDetached,
)
from nodemedic.runtime.background import Call, Pending
from nodemedic.world import World

# A launch that fails this soon after an instance's deadline is assumed to be its replacement.
_LAUNCH_EXPECTED = minutes(5)
_PODS_EXPECTED = seconds(10)
_DETACH = Call[Fact | None]("the early replacement")


class Detached(Stored):
    """An instance outside any group: if AWS does not take it after all, nothing else will."""

    schema_version: int = 1
    instance_id: str
    group: str
    deadline: datetime


def records(world: World) -> Records[Detached]:
    return world.records("detached", Detached, lambda _: timedelta(days=30))


def _may_start(warning: Interruption, instance: Instance | None, step: Step) -> bool:
    return (
        step.world.policy.evacuate.replace_first
        and (warning.cause, warning.action) == ("spot", "terminate")
        and now() < warning.deadline
        and not step.incident.has(ReplacementStarted)
        and not step.incident.has(ReplacementFailed)
        and (
            instance is None or bool(instance.spot and (instance.asg or step.incident.about.group))
        )
    )


def _is_needed(step: Step) -> bool:
    """The node has pods to move, or this incident was replacing it already."""
    return _was_replacing(step) or bool(PodLedger(step.incident.facts).workload_of)


def _cluster_is_silent(step: Step) -> bool:
    failing_since = step.incident.failing_since
    return failing_since is not None and since(failing_since) > _PODS_EXPECTED


def _was_replacing(step: Step) -> bool:
    return any(one.asg for one in step.incident.actions_of(ReplaceNode))


def would_start(warning: Interruption, instance: Instance | None, step: Step) -> GroupConfig | None:
    if instance and instance.asg and _may_start(warning, instance, step) and _is_needed(step):
        membership = _in_own_group(instance, step.world)
        return membership.group if membership and _can_detach(instance, membership) else None
    return None


def start_early_replacement(
    warning: Interruption, instance: Instance | None, step: Step, *, pods_known: bool
) -> bool:
    """Start or collect the background call, without waiting. True once nothing is left to try."""
    if not _may_start(warning, instance, step):
        return True
    # If the API server does not answer, assume that the node has pods.
    if not _is_needed(step) and (pods_known or not _cluster_is_silent(step)):
        return pods_known
    if instance is None:
        return False
    # Without the table, this copy of the incident may not know of a replacement.
    was_replacing = _was_replacing(step) or not step.has_lease
    try:
        fact = step.world.calls.result(
            _DETACH, lambda: _detach(instance, warning, step, was_replacing), timeout=0
        )
    except Pending:
        return False
    except ServiceError as error:
        step.record(ReplacementNotStarted(error=str(error)))
        return False
    if isinstance(fact, ReplacementFailed):
        step.conclude(fact)
    elif fact:
        step.record(fact)
    return True


def _in_own_group(instance: Instance, world: World) -> Membership | None:
    membership = world.groups.membership(instance.asg or "", instance.id)
    group = membership.group if membership else None
    # EKS and Capacity Rebalancing start a replacement themselves.
    if not group or group.managed or group.capacity_rebalance or not world.groups.owns(group):
        return None
    return membership


def _can_detach(instance: Instance, membership: Membership) -> bool:
    protected = is_ignored(membership.group.tags) or is_ignored(instance.tags)
    return membership.state == "InService" and not protected


def _detach(
    instance: Instance, warning: Interruption, step: Step, was_replacing: bool
) -> Fact | None:
    """This runs in a background thread, so it returns its fact instead of recording it."""
    world = step.world
    membership = _in_own_group(instance, world) if instance.asg else None
    if instance.asg and membership is None:
        return None
    if membership is None or not _can_detach(instance, membership):
        # An earlier worker may have detached the instance just before it died.
        earlier = records(world).get(instance.id)
        return ReplacementStarted(group=earlier.group) if earlier else None
    group = membership.group
    try:
        if not world.gate.allows(Write.EXTRA):
            return None
        impaired = world.impaired_zones()
        if zone := group.might_launch_in(impaired):
            raise Held(HeldBy(guard=IMPAIRED_ZONE, subject=zone, by=impaired[zone].incident))
        record = Detached(instance_id=instance.id, group=group.name, deadline=warning.deadline)
        records(world).put(instance.id, record)
        shrink = was_replacing and _take_back_extra_node(group, step.incident.id, world)
        world.groups.detach(group, instance.id, shrink=shrink)
    except Held as held:
        return ReplacementNotStarted(hold=held.hold)
    if group.launch_is_suspended:
        # The instance is detached all the same, so that resuming launches its replacement at once.
        command = group.launch_command
        return ReplacementFailed(asg=group.asg, message=LAUNCH_SUSPENDED, command=command)
    return ReplacementStarted(group=group.name)


def _take_back_extra_node(group: GroupConfig, incident_id: str, world: World) -> bool:
    """Release the hold of an earlier replacement. True if its node makes a launch needless."""
    record = hold.records(world).get(group.asg)
    if record is None or not (record.hold(incident_id) or incident_id in record.ended):
        return False
    hold.release_own(world, group.asg, incident_id)
    live = world.groups.get(group.asg) or group
    return live.desired > live.min


def recent(world: World) -> list[Detached]:
    return [one for one in records(world).all() if since(one.deadline) < _LAUNCH_EXPECTED]


def launch_failure(group: Group, world: World) -> str | None:
    """The error, if the group is short of instances because launches fail or are suspended."""
    if group.in_service >= group.desired:
        return None
    return world.launches.failure(group, now() - 2 * _LAUNCH_EXPECTED)


def left_without(asg: str, world: World) -> list[Detached]:
    """The detached instances whose replacements this group has failed to launch."""
    detached = recent(world)
    group = world.groups.get(asg) if detached else None
    if group is None or not world.groups.owns(group) or launch_failure(group, world) is None:
        return []
    # Auto Scaling does not say which launch replaces which instance. The earlier ones came first.
    ours = sorted((one for one in detached if one.group == group.name), key=lambda d: d.deadline)
    return ours[-max(group.nodes_in(group.shortfall), 1) :]


def still_running(world: World) -> Iterator[Fact]:
    for detached in records(world).all():
        if world.instances.get(detached.instance_id).state == "running":
            yield StillDetached(instance_id=detached.instance_id, group=detached.group)
