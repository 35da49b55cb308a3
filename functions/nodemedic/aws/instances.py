"""EC2 instances, their types and the account's quotas."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from nodemedic.aws.clients import Aws, tags_of
from nodemedic.model.cloud import Instance, InstanceType, Quota
from nodemedic.model.errors import PermanentError
from nodemedic.model.units import MIB

# By the letters that start a type's name: the family, and its on-demand and spot quota codes.
_STANDARD = ("Standard", "L-1216C47A", "L-34B43A08")
_QUOTAS = {
    "g": ("G and VT", "L-DB2E81BA", "L-3819A6DF"),
    "vt": ("G and VT", "L-DB2E81BA", "L-3819A6DF"),
    "p": ("P", "L-417A185B", "L-7212CCBC"),
}
_OWN_QUOTA = ("inf", "trn", "dl", "hpc", "mac", "f", "x", "u")
_types: dict[str, InstanceType] = {}


class Instances:
    def __init__(self, aws: Aws) -> None:
        self._aws = aws

    def get(self, instance_id: str) -> Instance:
        try:
            found = self._describe(InstanceIds=[instance_id])
        except PermanentError as error:
            if not error.code.startswith("InvalidInstanceID"):
                raise
            found = []
        return found[0] if found else Instance(instance_id, "unknown")

    def among(self, instance_ids: Iterable[str]) -> list[Instance]:
        """Without those that EC2 does not know yet, or any more."""
        # A filter takes 200 values.
        ids = sorted(instance_ids)
        chunks = (ids[start : start + 200] for start in range(0, len(ids), 200))
        filters = ([{"Name": "instance-id", "Values": chunk}] for chunk in chunks)
        return [instance for one in filters for instance in self._describe(Filters=one)]

    def in_reservation(self, reservation_id: str) -> list[Instance]:
        return self._describe(
            Filters=[{"Name": "capacity-reservation-id", "Values": [reservation_id]}]
        )

    def type(self, name: str) -> InstanceType | None:
        if name not in _types:
            try:
                answer = self._aws.call("ec2", "describe_instance_types", InstanceTypes=[name])
            except PermanentError as error:
                if not error.code.startswith("InvalidInstanceType"):
                    raise
                return None
            _types.update({t["InstanceType"]: _type(t) for t in answer["InstanceTypes"]})
        return _types.get(name)

    def quota(self, type_name: str, *, spot: bool) -> Quota | None:
        """The vCPU quota that this type counts against, for the families whose code we know."""
        if type_name.startswith(_OWN_QUOTA):
            return None
        known = (codes for letters, codes in _QUOTAS.items() if type_name.startswith(letters))
        family, on_demand_code, spot_code = next(known, _STANDARD)
        code = spot_code if spot else on_demand_code
        name = f"{'spot' if spot else 'on-demand'} {family} instances"
        try:
            answer = self._aws.call(
                "service-quotas", "get_service_quota", ServiceCode="ec2", QuotaCode=code
            )
        except PermanentError:
            return Quota(code, name, None)
        return Quota(code, name, answer["Quota"]["Value"])

    def _describe(self, **query: Any) -> list[Instance]:
        return [
            Instance(
                id=found["InstanceId"],
                state=found["State"]["Name"],
                tags=tags_of(found),
                dns_name=found.get("PrivateDnsName", ""),
                spot=found.get("InstanceLifecycle") == "spot",
                started_at=found.get("LaunchTime"),
                first_started_at=_first_start(found),
            )
            for reservation in self._aws.items("ec2", "describe_instances", "Reservations", **query)
            for found in reservation["Instances"]
        ]


def _first_start(found: dict[str, Any]) -> datetime | None:
    """`LaunchTime` moves with every start, but the primary network interface stays attached."""
    attachments = (one.get("Attachment", {}) for one in found.get("NetworkInterfaces", []))
    return next((one.get("AttachTime") for one in attachments if one.get("DeviceIndex") == 0), None)


def _type(found: dict[str, Any]) -> InstanceType:
    gpus = found.get("GpuInfo", {}).get("Gpus", [])
    nvidia = [gpu for gpu in gpus if gpu.get("Manufacturer", "NVIDIA").upper() == "NVIDIA"]
    arm = "arm64" in found.get("ProcessorInfo", {}).get("SupportedArchitectures", [])
    return InstanceType(
        name=found["InstanceType"],
        cpus=found["VCpuInfo"]["DefaultVCpus"],
        memory=found["MemoryInfo"]["SizeInMiB"] * MIB,
        arch="arm64" if arm else "amd64",
        gpus=sum(gpu["Count"] for gpu in nvidia),
        gpu_memory=sum(g["Count"] * g.get("MemoryInfo", {}).get("SizeInMiB", 0) for g in nvidia)
        * MIB,
    )
