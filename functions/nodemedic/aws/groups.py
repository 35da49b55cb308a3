"""Node groups: Auto Scaling groups, and the EKS managed node groups in front of some."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from typing import TYPE_CHECKING, NamedTuple

from nodemedic.aws.clients import Aws, tags_of
from nodemedic.model.cloud import Group, GroupConfig, Membership, Origin, clusters_in
from nodemedic.model.errors import BadInput
from nodemedic.model.gate import Gate, Write
from nodemedic.model.text import clip, suggestion

if TYPE_CHECKING:
    from types_boto3_autoscaling.type_defs import AutoScalingGroupTypeDef, InstanceTypeDef
    from types_boto3_eks.type_defs import NodegroupScalingConfigTypeDef, NodegroupTypeDef


_ENDED_REFRESH = ("Successful", "Failed", "Cancelled", "RollbackFailed", "RollbackSuccessful")


class Update(NamedTuple):
    """The progress of an EKS update to a managed group."""

    is_over: bool
    error: str | None = None


class Groups:
    def __init__(self, aws: Aws, cluster: str, gate: Gate) -> None:
        self._aws, self._cluster, self._gate = aws, cluster, gate

    def in_region(self) -> list[Group]:
        return [_group(found) for found in self._describe()]

    def ours(self) -> list[Group]:
        return [group for group in self.in_region() if self.owns(group)]

    def owns(self, group: GroupConfig) -> bool:
        return self._cluster in clusters_in(group.tags)

    def get(self, asg: str) -> Group | None:
        return next(map(_group, self._describe([asg])), None)

    def membership(self, asg: str, instance_id: str) -> Membership | None:
        """The group and this instance's state in it, without listing the other members.

        In a wave of interruptions every node asks about its group. Listing all members each time
        would make the work grow with the square of the wave. None if there is no such group.
        """
        found = next(self._describe([asg], with_members=False), None)
        if found is None:
            return None
        answer = self._aws.autoscaling.describe_auto_scaling_instances(InstanceIds=[instance_id])
        states = {
            one["AutoScalingGroupName"]: one["LifecycleState"]
            for one in answer["AutoScalingInstances"]
        }
        return Membership(_config(found), states.get(asg))

    def named(self, name: str, also: Sequence[str] = ()) -> Group:
        """One of this cluster's groups, by the name that a person would use.

        `also` has the other names that an error may suggest.
        """
        groups = self.in_region()
        matches = [group for group in groups if group.goes_by(name)]
        ours = [group for group in matches if self.owns(group)]
        if len(ours) > 1:
            raise BadInput(f'"{name}" names several groups: {", ".join(g.asg for g in ours)}')
        if ours:
            return ours[0]
        if matches:
            owners = ", ".join(sorted(clusters_in(matches[0].tags)))
            whose = f"belongs to another cluster ({owners})" if owners else "has no cluster's tag"
            raise BadInput(f'group "{name}" {whose}; this stack serves {self._cluster}')
        hint = suggestion(name, [*(group.name for group in groups if self.owns(group)), *also])
        what = "group or NodePool" if also else "group"
        raise BadInput(f'no {what} "{clip(name, 80)}" in cluster {self._cluster}{hint}')

    def sizes(self, asg: str) -> Group | None:
        """Read the group before changing its sizes. A managed group's min and max come from EKS."""
        group = self.get(asg)
        if group is None or not group.managed:
            return group
        managed = self.node_group(group)
        scaling, updating = managed["scalingConfig"], managed["status"] in ("UPDATING", "CREATING")
        return replace(
            group,
            min=scaling["minSize"],
            max=scaling["maxSize"],
            desired_in_eks=scaling["desiredSize"],
            updating=updating,
        )

    def node_group(self, group: Group) -> NodegroupTypeDef:
        answer = self._aws.eks.describe_nodegroup(
            clusterName=self._cluster, nodegroupName=group.name
        )
        return answer["nodegroup"]

    def set_min(self, group: Group, size: int) -> str | None:
        """Set the min size. For a managed group, returns the id of the update, which may fail.

        Unlike other writes, this does not check for a pause or a dry run (see `model/gate.py`).
        The hold that calls it has checked already, before it stored the min size to restore.
        """
        if not group.managed:
            # Auto Scaling raises desired to match by itself.
            self._aws.autoscaling.update_auto_scaling_group(
                AutoScalingGroupName=group.asg, MinSize=size
            )
            return None
        scaling: NodegroupScalingConfigTypeDef = {"minSize": size}
        # EKS refuses a min above desired. If desired is high enough, do not send it: the autoscaler
        # may have raised it since our read, and sending the old value would terminate nodes.
        if size > group.min and size > min(group.desired, group.desired_in_eks or 0):
            scaling["desiredSize"] = max(group.desired, size)
        answer = self._aws.eks.update_nodegroup_config(
            clusterName=self._cluster, nodegroupName=group.name, scalingConfig=scaling
        )
        return answer["update"]["id"]

    def cancel_launch(self, group: Group, size: int) -> None:
        """Lower the desired size of a group that has no instance, so none can be terminated."""
        assert group.shortfall == group.desired
        if not self._gate.allows(Write.UNDO):
            return
        if group.managed:
            self._aws.eks.update_nodegroup_config(
                clusterName=self._cluster,
                nodegroupName=group.name,
                scalingConfig={"desiredSize": size},
            )
        else:
            self._aws.autoscaling.update_auto_scaling_group(
                AutoScalingGroupName=group.asg, DesiredCapacity=size
            )

    def update(self, group: Group, update_id: str) -> Update:
        found = self._aws.eks.describe_update(
            name=self._cluster, nodegroupName=group.name, updateId=update_id
        )["update"]
        status = found["status"]
        errors = [f"{one['errorCode']}: {one['errorMessage']}" for one in found.get("errors", [])]
        failed = status in ("Failed", "Cancelled")
        return Update(status != "InProgress", "; ".join(errors) or status if failed else None)

    def is_being_refreshed(self, group: Group) -> bool:
        """Whether an instance refresh is under way. The newest one is listed first."""
        answer = self._aws.autoscaling.describe_instance_refreshes(
            AutoScalingGroupName=group.asg, MaxRecords=1
        )
        return any(one["Status"] not in _ENDED_REFRESH for one in answer["InstanceRefreshes"])

    def detach(self, group: GroupConfig, instance_id: str, *, shrink: bool) -> bool:
        """Detach the instance. Without `shrink`, the group launches its replacement at once."""
        allowed = self._gate.allows(Write.EXTRA)
        if allowed:
            self._aws.autoscaling.detach_instances(
                AutoScalingGroupName=group.asg,
                InstanceIds=[instance_id],
                ShouldDecrementDesiredCapacity=shrink,
            )
        return allowed

    def terminate(self, instance_id: str, *, shrink: bool) -> None:
        if self._gate.allows(Write.DESTROY):
            self._aws.autoscaling_once.terminate_instance_in_auto_scaling_group(
                InstanceId=instance_id,
                ShouldDecrementDesiredCapacity=shrink,
            )

    def suspend(self, asg: str, processes: Sequence[str]) -> None:
        """Like `resume`, this skips the gate. The caller asks it before storing its undo."""
        # Without any names, Auto Scaling would suspend or resume all of its processes.
        if processes:
            self._aws.autoscaling.suspend_processes(
                AutoScalingGroupName=asg, ScalingProcesses=processes
            )

    def resume(self, asg: str, processes: Sequence[str]) -> None:
        if processes:
            self._aws.autoscaling.resume_processes(
                AutoScalingGroupName=asg, ScalingProcesses=processes
            )

    def repairs_its_nodes(self, name: str) -> bool:
        """Whether EKS's node repair is on for the managed group with this name."""
        answer = self._aws.eks.describe_nodegroup(clusterName=self._cluster, nodegroupName=name)
        return answer["nodegroup"].get("nodeRepairConfig", {}).get("enabled", False)

    def still_registered(self, group: Group, instance_id: str) -> list[str]:
        """The group's target groups that are still draining this instance's connections."""

        def holds_it(arn: str) -> bool:
            answer = self._aws.elbv2.describe_target_health(TargetGroupArn=arn)
            return any(
                one["Target"]["Id"] == instance_id and one["TargetHealth"]["State"] != "unused"
                for one in answer["TargetHealthDescriptions"]
            )

        holding = filter(holds_it, group.target_groups)
        return [arn.partition("/")[2].partition("/")[0] or arn for arn in holding]

    def _describe(
        self, names: Sequence[str] = (), *, with_members: bool = True
    ) -> Iterator[AutoScalingGroupTypeDef]:
        """Without names, every group of the region."""
        paginator = self._aws.autoscaling.get_paginator("describe_auto_scaling_groups")
        pages = paginator.paginate(
            AutoScalingGroupNames=names,
            IncludeInstances=with_members,
            PaginationConfig={"PageSize": 100},
        )
        return (group for page in pages for group in page["AutoScalingGroups"])


def _group(found: AutoScalingGroupTypeDef) -> Group:
    config, members = _config(found), found.get("Instances", [])
    return Group(
        **{field.name: getattr(config, field.name) for field in fields(config)},
        members={one["InstanceId"]: one["LifecycleState"] for one in members},
        origins={one["InstanceId"]: _origin(one) for one in members},
    )


def _config(found: AutoScalingGroupTypeDef) -> GroupConfig:
    mixed = found.get("MixedInstancesPolicy", {})
    choices = mixed.get("LaunchTemplate", {})
    overrides = choices.get("Overrides", [])
    template = found.get("LaunchTemplate") or choices.get("LaunchTemplateSpecification")
    shares = mixed.get("InstancesDistribution", {})
    return GroupConfig(
        asg=found["AutoScalingGroupName"],
        tags=tags_of(found.get("Tags", [])),
        min=found["MinSize"],
        max=found["MaxSize"],
        desired=found["DesiredCapacity"],
        zones=tuple(found.get("AvailabilityZones", ())),
        capacity_rebalance=found.get("CapacityRebalance", False),
        target_groups=tuple(found.get("TargetGroupARNs", ())),
        template=(template["LaunchTemplateId"], template.get("Version", "$Default"))
        if template
        else None,
        launch_configuration=found.get("LaunchConfigurationName"),
        mixed_types=tuple(one["InstanceType"] for one in overrides if "InstanceType" in one),
        on_demand_base=shares.get("OnDemandBaseCapacity", 0),
        on_demand_percent=shares.get("OnDemandPercentageAboveBaseCapacity", 100),
        requirements=next((one.get("InstanceRequirements") for one in overrides), None),
        suspended=frozenset(one["ProcessName"] for one in found.get("SuspendedProcesses", [])),
        has_warm_pool="WarmPoolConfiguration" in found,
        unit=found.get("DesiredCapacityType", "units"),
        weights=frozenset([int(one.get("WeightedCapacity", 1)) for one in overrides] or [1]),
    )


def _origin(member: InstanceTypeDef) -> Origin:
    template = member.get("LaunchTemplate", {})
    version = template.get("Version", "")
    source = f"{template['LaunchTemplateId']}:{version}" if version.isdecimal() else ""
    return Origin(
        source or member.get("LaunchConfigurationName", ""), int(member.get("WeightedCapacity", 1))
    )
