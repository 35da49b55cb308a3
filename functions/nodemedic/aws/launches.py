"""What a group would launch, read from its launch template and, if it is managed, from EKS."""

import base64
import re
from typing import Any

from nodemedic.aws.clients import Aws
from nodemedic.aws.groups import Groups
from nodemedic.aws.instances import Instances
from nodemedic.model.cloud import Group, Launch
from nodemedic.model.cluster import Taint

_EFFECTS = {
    "NO_SCHEDULE": "NoSchedule",
    "NO_EXECUTE": "NoExecute",
    "PREFER_NO_SCHEDULE": "PreferNoSchedule",
}


class Launches:
    def __init__(self, aws: Aws, groups: Groups, instances: Instances) -> None:
        self._aws, self._groups, self._instances = aws, groups, instances

    def of(self, group: Group) -> Launch:
        data = self._template(group)
        type_name = group.mixed_type or data.get("InstanceType")
        market = data.get("InstanceMarketOptions", {}).get("MarketType")
        spot = group.mixed_spot or market == "spot" or bool(data.get("SpotPrice"))
        labels, taints = _kubelet_flags(data.get("UserData", ""))
        if group.managed:
            managed = self._groups.node_group(group)
            type_name = next(iter(managed.get("instanceTypes") or []), type_name)
            spot = managed.get("capacityType") == "SPOT"
            labels |= managed.get("labels", {})
            labels["eks.amazonaws.com/nodegroup"] = group.name
            labels["eks.amazonaws.com/capacityType"] = managed.get("capacityType", "ON_DEMAND")
            taints += [
                Taint(t["key"], t.get("value", ""), _EFFECTS.get(t["effect"], t["effect"]))
                for t in managed.get("taints", [])
            ]
        kind = self._instances.type(type_name) if type_name else None
        return Launch(kind, spot, labels, tuple(dict.fromkeys(taints)))

    def _template(self, group: Group) -> dict[str, Any]:
        if group.template:
            versions = self._aws.call(
                "ec2",
                "describe_launch_template_versions",
                LaunchTemplateId=group.template[0],
                Versions=[group.template[1]],
            )["LaunchTemplateVersions"]
            return dict(versions[0]["LaunchTemplateData"]) if versions else {}
        if group.launch_configuration:
            configurations = self._aws.call(
                "autoscaling",
                "describe_launch_configurations",
                LaunchConfigurationNames=[group.launch_configuration],
            )["LaunchConfigurations"]
            return dict(configurations[0]) if configurations else {}
        return {}


def _kubelet_flags(user_data: str) -> tuple[dict[str, str], list[Taint]]:
    """Labels and taints, where the user data gives them as plain kubelet flags."""
    try:
        script = base64.b64decode(user_data).decode(errors="replace")
    except ValueError:
        return {}, []

    def listed(flag: str) -> list[str]:
        found = re.findall(rf"--{flag}[= ][\"']?([\w./:=,-]+)", script)
        return [item for items in found for item in items.split(",")]

    labels = {
        key: value
        for key, is_set, value in (i.partition("=") for i in listed("node-labels"))
        if is_set
    }
    taints = [Taint.parse(item) for item in listed("register-with-taints")]
    return labels, [taint for taint in taints if taint]
