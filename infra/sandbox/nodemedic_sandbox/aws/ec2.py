"""EC2's API for instances, their types and their launch templates."""

import base64
from collections.abc import Callable
from fnmatch import fnmatchcase

from nodemedic_sandbox.account import ACCOUNT, Json, moment
from nodemedic_sandbox.aws import instance_types
from nodemedic_sandbox.aws.fleet import Fleet
from nodemedic_sandbox.aws.groups import Group, Instance
from nodemedic_sandbox.aws.machines import Machines
from nodemedic_sandbox.aws.service import AwsError, Service, operation, page, tag_context
from nodemedic_sandbox.stack.iam import Access

_STATE_CODES = {"pending": 0, "running": 16, "shutting-down": 32, "terminated": 48}
_STATE_CODES |= {"stopping": 64, "stopped": 80}


class Ec2(Service):
    prefix = "ec2"

    def __init__(self, machines: Machines, fleet: Fleet) -> None:
        self._machines, self._fleet = machines, fleet

    def access(self, action: str, request: Json) -> list[Access]:
        if ":Describe" in action:
            return [Access(action)]
        instances = self._named(request.get("InstanceIds") or request["Resources"])
        return [Access(action, one.arn, tag_context(one.tags, "aws")) for one in instances]

    @operation
    def describe_instances(self, request: Json) -> Json:
        instances = [
            instance
            for instance in self._named(request.get("InstanceIds") or [*self._machines.instances])
            if all(_passes(instance, rule) for rule in request.get("Filters", []))
        ]
        found, more = page(instances, request, request.get("MaxResults", 1000))
        reservations = [
            {"ReservationId": f"r{one.id[1:]}", "OwnerId": ACCOUNT, "Instances": [_describe(one)]}
            for one in found
        ]
        return {"Reservations": reservations, **more}

    @operation
    def describe_instance_types(self, request: Json) -> Json:
        names = request.get("InstanceTypes") or [*instance_types.catalogue()]
        found, more = page(names, request, 100)
        return {"InstanceTypes": [instance_types.describe(name) for name in found], **more}

    @operation
    def describe_launch_template_versions(self, request: Json) -> Json:
        wanted = request.get("LaunchTemplateId") or request.get("LaunchTemplateName")
        for group in self._fleet.groups.values():
            if wanted in (group.launch_template, group.name):
                return {"LaunchTemplateVersions": [_launch_template(group)]}
        raise AwsError("InvalidLaunchTemplateId.NotFound", f"{wanted} does not exist.")

    @operation
    def create_tags(self, request: Json) -> None:
        for instance in self._named(request["Resources"]):
            instance.tags |= {tag["Key"]: tag.get("Value", "") for tag in request["Tags"]}

    @operation
    def delete_tags(self, request: Json) -> None:
        for instance in self._named(request["Resources"]):
            for tag in request.get("Tags", []):
                instance.tags.pop(tag["Key"], None)

    @operation
    def start_instances(self, request: Json) -> Json:
        for instance in self._named(request["InstanceIds"]):
            if instance.state not in ("stopped", "running"):
                message = f"The instance '{instance.id}' is {instance.state} and cannot be started."
                raise AwsError("IncorrectInstanceState", message)
        return {"StartingInstances": self._change(request, self._machines.start)}

    @operation
    def stop_instances(self, request: Json) -> Json:
        return {"StoppingInstances": self._change(request, self._machines.stop)}

    @operation
    def terminate_instances(self, request: Json) -> Json:
        return {"TerminatingInstances": self._change(request, self._machines.terminate)}

    def _change(self, request: Json, change: Callable[[Instance], None]) -> list[Json]:
        changes = []
        for instance in self._named(request["InstanceIds"]):
            before = {"InstanceId": instance.id, "PreviousState": _state(instance)}
            change(instance)
            changes.append(before | {"CurrentState": _state(instance)})
        return changes

    def _named(self, ids: list[str]) -> list[Instance]:
        if missing := [one for one in ids if one not in self._machines.instances]:
            message = f"The instance ID '{', '.join(missing)}' does not exist"
            raise AwsError("InvalidInstanceID.NotFound", message)
        return [self._machines.instances[one] for one in ids]


def _state(instance: Instance) -> Json:
    return {"Name": instance.state, "Code": _STATE_CODES[instance.state]}


def _passes(instance: Instance, rule: Json) -> bool:
    name = rule["Name"]
    facts = {f"tag:{key}": [value] for key, value in instance.tags.items()} | {
        "tag-key": list(instance.tags),
        "instance-id": [instance.id],
        "instance-state-name": [instance.state],
        "private-dns-name": [instance.dns_name],
        "private-ip-address": [instance.address],
        "capacity-reservation-id": [instance.origin.spec.capacity_reservation or ""],
    }
    if name not in facts and not name.startswith("tag:"):
        raise AwsError("InvalidParameterValue", f"the sandbox does not simulate the filter {name}")
    return any(fnmatchcase(fact, one) for fact in facts.get(name, []) for one in rule["Values"])


def _describe(instance: Instance) -> Json:
    spec, gone = instance.origin.spec, instance.state == "terminated"
    return {
        "InstanceId": instance.id,
        "InstanceType": spec.type,
        "State": _state(instance),
        "LaunchTime": moment(instance.launched),
        "Placement": {"AvailabilityZone": instance.zone},
        "PrivateDnsName": "" if gone else instance.dns_name,
        "PrivateIpAddress": None if gone else instance.address,
        "InstanceLifecycle": "spot" if spec.spot else None,
        "CapacityReservationId": spec.capacity_reservation,
        "Tags": [{"Key": key, "Value": value} for key, value in instance.tags.items()],
    }


def _launch_template(group: Group) -> Json:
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
