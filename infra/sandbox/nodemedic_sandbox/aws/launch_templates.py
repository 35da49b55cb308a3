"""Launch templates: one for each group that `add-group` made, and the rest in moto."""

import base64
import contextlib
import re

from nodemedic_sandbox.account import Json, moment
from nodemedic_sandbox.aws.fleet import Fleet
from nodemedic_sandbox.aws.groups import Group
from nodemedic_sandbox.aws.moto import Moto
from nodemedic_sandbox.aws.service import AwsError, Service, operation


class LaunchTemplates(Service):
    def __init__(self, fleet: Fleet, moto: Moto) -> None:
        self._fleet, self._moto = fleet, moto

    def names(self) -> set[str]:
        return {group.launch_template for group in self._groups()}

    @operation
    async def describe_launch_templates(self, request: Json) -> Json:
        wanted = {*request.get("LaunchTemplateIds", []), *request.get("LaunchTemplateNames", [])}
        filters = {"Filters": request["Filters"]} if request.get("Filters") else {}
        found = [
            {"LaunchTemplateId": group.launch_template, "LaunchTemplateName": group.name}
            | {"CreateTime": moment(group.created)}
            | {"DefaultVersionNumber": 1, "LatestVersionNumber": 1}
            for group in self._groups()
            if all(
                rule["Name"] == "launch-template-name" and group.name in rule["Values"]
                for rule in request.get("Filters", [])
            )
        ]
        found += await self._moto.listed(
            "ec2", "DescribeLaunchTemplates", filters, "LaunchTemplates"
        )
        keys = ("LaunchTemplateId", "LaunchTemplateName")
        if missing := wanted - {one[key] for one in found for key in keys}:
            raise _not_found(min(missing))
        chosen = [one for one in found if not wanted or wanted & {one[key] for key in keys}]
        return {"LaunchTemplates": chosen}

    @operation
    async def describe_launch_template_versions(self, request: Json) -> Json:
        wanted = request.get("LaunchTemplateId") or request.get("LaunchTemplateName", "")
        for group in self._groups():
            if wanted in (group.launch_template, group.name):
                return {"LaunchTemplateVersions": [_version(group)]}
        if "ec2" not in self._moto.used:
            raise _not_found(wanted)
        return await self._moto.call("ec2", "DescribeLaunchTemplateVersions", request)

    async def resolve(self, reference: Json) -> tuple[Json, Json]:
        """The reference in full, and the data of the version that it names."""
        version = reference.get("Version", "$Default")
        key = "LaunchTemplateId" if "LaunchTemplateId" in reference else "LaunchTemplateName"
        request = {key: reference.get(key, ""), "Versions": [version]}
        (found,) = (await self.describe_launch_template_versions(request))["LaunchTemplateVersions"]
        names = {key: found[key] for key in ("LaunchTemplateId", "LaunchTemplateName")}
        return names | {"Version": version}, found["LaunchTemplateData"]

    def _groups(self) -> list[Group]:
        return [group for group in self._fleet.groups.values() if not group.source]


def kubelet_flag(data: Json, flag: str) -> list[str]:
    """The values of a flag that the user data gives to the kubelet."""
    with contextlib.suppress(ValueError):
        script = base64.b64decode(data.get("UserData") or "").decode(errors="replace")
        if match := re.search(rf"{flag}[= ]['\"]?([^\s'\"]+)", script):
            return match[1].split(",")
    return []


def is_spot(data: Json) -> bool:
    market = data.get("InstanceMarketOptions") or {}
    return market.get("MarketType") == "spot" or bool(data.get("SpotPrice"))


def _not_found(wanted: str) -> AwsError:
    code = "Id.NotFound" if wanted.startswith("lt-") else "Name.NotFoundException"
    return AwsError(f"InvalidLaunchTemplate{code}", f"{wanted} does not exist.")


def _version(group: Group) -> Json:
    flags = {
        "--node-labels": ",".join(f"{key}={value}" for key, value in group.labels.items()),
        "--register-with-taints": ",".join(group.spec.taints),
    }
    extra = " ".join(f"{flag}={value}" for flag, value in flags.items() if value)
    command = f"/etc/eks/bootstrap.sh {group.spec.cluster} --kubelet-extra-args '{extra}'"
    return {
        "LaunchTemplateId": group.launch_template,
        "LaunchTemplateName": group.name,
        "VersionNumber": 1,
        "DefaultVersion": True,
        "LaunchTemplateData": {
            "InstanceType": group.spec.type,
            "InstanceMarketOptions": {"MarketType": "spot"} if group.spec.spot else None,
            "UserData": base64.b64encode(f"#!/bin/bash\nset -ex\n{command}\n".encode()).decode(),
        },
    }
