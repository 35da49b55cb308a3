"""An Auto Scaling group as a pool, whether it is self-managed or an EKS managed node group."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from nodemedic.aws.groups import Update
from nodemedic.model.cloud import Group, launch_cause
from nodemedic.model.cluster import Amounts, Taint
from nodemedic.model.new_node import is_discovered
from nodemedic.model.nodes import Node
from nodemedic.model.pods import Pod
from nodemedic.model.text import shell
from nodemedic.model.zones import ImpairedZone
from nodemedic.pools.pool import Ceiling, Fit, LaunchFailure, Pool, Repairer, Standing
from nodemedic.world import Snapshot, World
from nodemedic.world.next_nodes import prospects_of

# Labels that EKS and eksctl give a new group themselves, and the sources that a person writes.
_SET_FOR_EACH_GROUP = ("eks.amazonaws.com/", "alpha.eksctl.io/", "node-lifecycle")
_CONFIGURED = ("node group", "user data")


class AutoScalingPool(Pool):
    def __init__(self, group: Group, world: World) -> None:
        self.group, self._world = group, world
        self.key, self.name = group.asg, group.name

    @property
    def marks(self) -> Mapping[str, Mapping[str, str]]:
        return {f"group {self.name}": self.group.tags}

    def goes_by(self, name: str) -> bool:
        return self.group.goes_by(name)

    @property
    def is_control_plane(self) -> bool:
        return self.group.control_plane

    def nodes(self, snapshot: Snapshot) -> list[Node]:
        return snapshot.nodes_of(self.group)

    @property
    def instance_ids(self) -> list[str]:
        return list(self.group.members)

    def standing_of(self, instance_id: str) -> Standing:
        # Once Auto Scaling has begun to terminate an instance, nothing can hold it up for good.
        state = self.group.members.get(instance_id, "")
        return "in_service" if state.startswith(("InService", "Standby")) else "gone"

    def outdated(self) -> set[str]:
        """By the launch template's version. An image that it takes from SSM is not compared."""
        source = self._world.launches.of(self.group).source
        return {one for one, origin in self.group.origins.items() if origin.source != source}

    def why_not_rolled(self, *, only_outdated: bool) -> str | None:
        group, named = self.group, ("--auto-scaling-group-name", self.key)
        refresh = shell("aws", "autoscaling", "start-instance-refresh", *named)
        if group.control_plane:
            by_kops = shell("kops", "rolling-update", "cluster", "--instance-group", self.name)
            return f"it runs the control plane. Use: {by_kops}"
        if group.node_weight is None:
            return f"its sizes do not count nodes, so it cannot grow by one batch. Use: {refresh}"
        if group.has_warm_pool:
            delete = shell("aws", "autoscaling", "delete-warm-pool", *named)
            return f"its warm pool would bring back nodes of the old image. First run: {delete}"
        if group.launch_is_suspended:
            return f"its launches are suspended. First run: {group.launch_command}"
        if group.updating:
            return "EKS is updating it, and may replace its nodes itself. Try again afterwards"
        if group.managed and only_outdated and not self.outdated():
            selector = f"eks.amazonaws.com/nodegroup={self.name}"
            return (
                "none of its nodes is outdated, since EKS changes a managed group's image only by"
                " replacing the nodes itself. Make a second group with the new image, and run: "
                + shell("nodemedic", "drain", "--selector", selector)
            )
        if self._world.groups.is_being_refreshed(group):
            cancel = shell("aws", "autoscaling", "cancel-instance-refresh", *named)
            return f"an instance refresh is replacing its nodes. First run: {cancel}"
        return None

    def repairer(self) -> Repairer | None:
        is_on = self.group.managed and self._world.groups.repairs_its_nodes(self.name)
        return "eks" if is_on else None

    def end(self, instance_id: str, *, shrink: bool) -> None:
        self._world.groups.terminate(instance_id, shrink=shrink)

    @property
    def min(self) -> int:
        return self.group.min

    @property
    def max(self) -> int:
        return self.group.max

    @property
    def desired(self) -> int:
        return self.group.desired

    @property
    def node_weight(self) -> int | None:
        return self.group.node_weight

    @property
    def unit(self) -> str:
        return self.group.unit

    @property
    def shortfall(self) -> int:
        return self.group.shortfall

    def cancel_launch(self, size: int) -> None:
        self._world.groups.cancel_launch(self.group, size)

    @property
    def is_updating(self) -> bool:
        return self.group.updating

    def set_min(self, size: int) -> str | None:
        return self._world.groups.set_min(self.group, size)

    def update(self, update_id: str) -> Update:
        return self._world.groups.update(self.group, update_id)

    def next_node(self, snapshot: Snapshot) -> Fit | None:
        return next((one.real.misfit for one in prospects_of([self.group], snapshot)), None)

    def taints_at_boot(self) -> Sequence[Taint]:
        launch = self._world.launches.of(self.group)
        return [*launch.user_data.taints, *launch.by_eks.taints]

    def next_room(self, snapshot: Snapshot) -> Amounts | None:
        return next((one.real.room for one in prospects_of([self.group], snapshot)), None)

    @property
    def zones(self) -> list[str]:
        return list(self.group.zones)

    def might_launch_in(self, impaired: Mapping[str, ImpairedZone]) -> str | None:
        return self.group.might_launch_in(impaired)

    def spot_types(self) -> list[str] | None:
        launch = self._world.launches.of(self.group)
        return launch.type_names if launch.spot else None

    def grows_on_demand_to(self, size: int) -> bool:
        if not self.group.mixed_spot:
            return False
        part_of = self.group.on_demand_part_of
        return part_of(size) > part_of(size - (self.node_weight or 1))

    def disk_setting(self, gib: int | None, *, is_extra: bool) -> str:
        group, launch = self.group, self._world.launches.of(self.group)

        def change(key: str) -> str:
            return f"set {key} to {gib}" if gib else f"raise {key}"

        if group.made_by_kops:
            key = "spec.volumes[].size" if is_extra else "spec.rootVolumeSize"
            return f"{change(key)} in the kops instance group {self.name}"
        if any("eksctl.io/" in tag for tag in (*group.tags, *launch.eks_tags)):
            where = f"for the node group {self.name} in the eksctl file"
            key = "additionalVolumes[].volumeSize" if is_extra else "volumeSize"
            return f"{change(key)} {where}, and create the group anew"
        if group.managed and "launchTemplate" not in self._world.groups.node_group(group):
            return f"{change('diskSize')} in a new managed node group that replaces {self.name}"
        kind = "configuration" if group.launch_configuration else "template"
        return (
            f"{change('BlockDeviceMappings[].Ebs.VolumeSize')} in the launch {kind} of {self.name}"
        )

    def size_of(self, instance_ids: Collection[str]) -> int:
        return self.group.size_of(instance_ids)

    def nodes_in(self, size: int) -> int:
        return self.group.nodes_in(size)

    def accelerators_in(self, size: int) -> int:
        launch = self._world.launches.of(self.group)
        return self.group.nodes_in(size, next(iter(launch.types), None)) * launch.accelerators

    def ceiling(self, size: int) -> Ceiling:
        return Ceiling("", self._resize_command("max", size))

    @property
    def in_service(self) -> list[str]:
        return [one for one, state in self.group.members.items() if state == "InService"]

    @property
    def lower_min_command(self) -> str | None:
        return self._resize_command("min", 0) if self.min else None

    @property
    def scale_in_command(self) -> str:
        return shell("kubectl", "-n", "kube-system", "describe", "cm", "cluster-autoscaler-status")

    def remove_command(self, instance_id: str) -> str:
        end = ("aws", "autoscaling", "terminate-instance-in-auto-scaling-group", "--instance-id")
        return shell(*end, instance_id, "--should-decrement-desired-capacity")

    def spot_command(self, types: list[str], snapshot: Snapshot) -> str | None:
        cluster = self._world.settings.cluster
        if not self._world.settings.is_eks:
            edit = shell("kops", "edit", "instancegroup", "--name", cluster, self.name)
            return f"{edit}  # set mixedInstancesPolicy.onDemandAboveBase to 0"
        node = next((one.real for one in prospects_of([self.group], snapshot)), None)
        if node is None or (node.gap and not node.was_seen):
            return None
        group = {
            "name": f"{self.name}-spot",
            "spot": True,
            "instanceTypes": types,
            **{"minSize": 0, "desiredCapacity": 0, "maxSize": max(self.max, 1)},
            "labels": {
                key: value
                for key, value in node.labels.items()
                if not key.startswith(_SET_FOR_EACH_GROUP)
                and not (is_discovered(key) and node.sources[f"label {key}"] not in _CONFIGURED)
            },
            "taints": [
                {"key": one.key, "value": one.value, "effect": one.effect} for one in node.taints
            ],
            # Lets cluster-autoscaler see the labels and taints while the group is at zero.
            "propagateASGTags": True,
        }
        # eksctl has no flag for taints, so it is given a configuration.
        config = {
            "apiVersion": "eksctl.io/v1alpha5",
            "kind": "ClusterConfig",
            "metadata": {"name": cluster, "region": self._world.settings.region},
            "managedNodeGroups": [group],
        }
        return f"{shell('printf', '%s', json.dumps(config))} | eksctl create nodegroup -f -"

    def _resize_command(self, bound: str, size: int) -> str:
        if self.group.managed:
            names = ("--cluster-name", self._world.settings.cluster, "--nodegroup-name", self.name)
            scaling = ("--scaling-config", f"{bound}Size={size}")
            return shell("aws", "eks", "update-nodegroup-config", *names, *scaling)
        update = ("aws", "autoscaling", "update-auto-scaling-group", "--auto-scaling-group-name")
        return shell(*update, self.key, f"--{bound}-size", size)

    @property
    def announces_failed_launches(self) -> bool:
        return True

    @property
    def launch_command(self) -> str:
        return self.group.launch_command

    def launch_failure(
        self, since: datetime, wanted: int, pod: Pod | None = None
    ) -> LaunchFailure | None:
        # The group may have been read before a hold raised its size.
        growing = replace(self.group, desired=max(self.desired, min(wanted, self.max)))
        is_short = growing.in_service < growing.desired
        message = self._world.launches.failure(growing, since) if is_short else None
        if not message:
            return None
        cause = "suspended" if self.group.launch_is_suspended else launch_cause(message)
        return LaunchFailure(message, self.launch_command, cause)
