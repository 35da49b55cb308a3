"""Karpenter's AWS provider: it launches and terminates instances that belong to no group."""

import dataclasses
import time

from nodemedic_sandbox.account import CLUSTER, Json
from nodemedic_sandbox.aws.groups import Group, Instance
from nodemedic_sandbox.aws.machines import Machines
from nodemedic_sandbox.karpenter import names
from nodemedic_sandbox.karpenter.hosts import taint_text
from nodemedic_sandbox.karpenter.offerings import Offering, offerings_for
from nodemedic_sandbox.memory.kube.objects import labels_of, name_of
from nodemedic_sandbox.specs import GroupSpec, PoolSpec

# EC2's errors that Karpenter treats as a lack of capacity, with EC2's message.
NO_CAPACITY = {
    "InsufficientInstanceCapacity": "We currently do not have sufficient {type} capacity in the "
    "Availability Zone you requested ({zone}).",
    "UnfulfillableCapacity": "Unable to fulfill capacity due to your request configuration. "
    "Please adjust your request and try again.",
    "VcpuLimitExceeded": "You have requested more vCPU capacity than your current vCPU limit of 0 "
    "allows for the instance bucket that the specified instance type belongs to.",
    "MaxSpotInstanceCountExceeded": "Max spot instance count exceeded",
    "Unsupported": "Your requested instance type ({type}) is not supported in your requested "
    "Availability Zone ({zone}).",
    "InsufficientFreeAddressesInSubnet": "There are not enough free addresses in subnet "
    "'subnet-0a1b2c3d4e5f00001' to satisfy the requested number of instances.",
    "ReservationCapacityExceeded": "The requested reservation does not have sufficient compatible "
    "and available capacity for this request.",
}
# EC2's other errors, with the reason and the message that the claim's `Launched` condition gets.
FAILURES = {
    "UnauthorizedOperation": (
        "Unauthorized",
        "User is not authorized to perform this operation because no identity-based policy "
        "allows it",
    ),
    "InvalidAMIID.NotFound": (
        "AMINotFound",
        "AMI used for instance launch either does not exist or you don't have permissions to "
        "use it",
    ),
    "SpotMaxPriceTooLow": ("LaunchFailed", "Instance launch failed"),
}
# With this error EC2 launches an instance, and ends it before it boots.
BAD_KEY = "InvalidKMSKey"
_SKIPPED_FOR = 180
_OF_A_BOOT = ("boot_time", "gpu_after", "startup_time", "reboot_time", "join")


class NoCapacityError(Exception):
    """The claim is deleted at once, and only an Event remains."""


class LaunchError(Exception):
    """The claim stays and is tried again. The arguments are a condition's reason and message."""


class Cloud:
    def __init__(self, machines: Machines, without_ssm: set[str]) -> None:
        self._machines, self._without_ssm = machines, without_ssm
        self.pools: dict[str, PoolSpec] = {}
        # By type, zone and market, until when an offering is skipped.
        self._skipped: dict[tuple[str, ...], float] = {}

    def settings(self, pool: str) -> PoolSpec:
        """A NodePool that somebody has applied by hand has the default settings."""
        return self.pools.get(pool) or PoolSpec(pool)

    def configure(self, spec: PoolSpec) -> None:
        self.pools[spec.name] = spec
        for instance in self._machines.instances.values():
            if instance.spec.labels.get(names.POOL) == spec.name:
                origin = instance.origin
                origin.spec = dataclasses.replace(origin.spec, reboot_time=spec.reboot_time)

    def available(self, pool: str, claim_spec: Json) -> list[Offering]:
        settings = self.settings(pool)
        has_room = self.left_in_reservation(pool) > 0
        return [
            one
            for one in offerings_for(claim_spec, settings.reservation_id)
            if self._skipped.get(one[:3], 0) <= time.time()
            and (has_room or one.market != "reserved")
        ]

    def left_in_reservation(self, pool: str) -> int:
        settings = self.settings(pool)
        if settings.reserved is None:
            return 0
        return settings.reserved - sum(
            one.spec.capacity_reservation == settings.reservation_id and one.state != "terminated"
            for one in self._machines.instances.values()
        )

    def skip(self, kind: str, zone: str, market: str) -> None:
        self._skipped[kind, zone, market] = time.time() + _SKIPPED_FOR

    def choose(self, claim: Json) -> Offering:
        """Find the offering that EC2 has capacity for. Raises NoCapacityError or LaunchError."""
        settings = self.settings(pool := labels_of(claim).get(names.POOL, ""))
        code, errors = settings.launch_error or "", []
        if code in FAILURES:
            raise LaunchError(*FAILURES[code])
        for one in self.available(pool, claim["spec"]):
            if code not in NO_CAPACITY or one.zone not in (settings.failing_zones or [one.zone]):
                return one
            self.skip(*one[:3])
            errors.append(f"{code}: {NO_CAPACITY[code].format(type=one.type, zone=one.zone)}")
        if not errors:
            raise NoCapacityError("all requested instance types were unavailable during launch")
        raise NoCapacityError(f"with fleet error(s), {'; '.join(dict.fromkeys(errors))}")

    def launch(self, claim: Json, offering: Offering, settings: PoolSpec) -> Instance:
        spec = claim["spec"]
        is_auto = spec["nodeClassRef"]["group"] == names.AUTO_MODE
        # An instance takes its settings from a group. This one has no members and is never listed.
        origin = GroupSpec(
            "",
            offering.type,
            spot=offering.market == "spot",
            zones=[offering.zone],
            labels=offering.labels | labels_of(claim),
            taints=[taint_text(one) for one in (*spec.get("taints", ()), names.UNREGISTERED)],
            startup_taints=[taint_text(one) for one in spec.get("startupTaints", ())],
            capacity_reservation=settings.reservation_id if offering.market == "reserved" else None,
            node_names="id" if is_auto else "fqdn",
            os_image="Bottlerocket (EKS Auto, Standard)" if is_auto else settings.os_image,
            breaks_gpus=settings.breaks_gpus,
            **{name: getattr(settings, name) for name in _OF_A_BOOT},
        )
        instance = self._machines.create(Group(origin))
        instance.tags = {**settings.tags, **_tags(claim, is_auto=is_auto)}
        if is_auto:
            instance.details = {"Operator": {"Managed": True, "Principal": "eks.amazonaws.com"}}
            self._without_ssm.add(instance.id)
        if settings.boot_time or not settings.join:
            instance.launched = int(time.time())
        self._machines.power_on(instance)
        if settings.launch_error == BAD_KEY:
            self._machines.terminate(instance)
        return instance

    def instance_of(self, claim: Json) -> Instance | None:
        """None before the launch, and once the instance is terminated."""
        found = self._machines.instances.get(instance_id_of(claim))
        return found if found and found.state != "terminated" else None

    def terminate(self, instance: Instance) -> None:
        self._machines.terminate(instance)


def instance_id_of(claim: Json) -> str:
    return str(claim["status"].get("providerID", "")).rpartition("/")[2]


def _tags(claim: Json, *, is_auto: bool) -> dict[str, str]:
    pool, node_class = labels_of(claim).get(names.POOL, ""), claim["spec"]["nodeClassRef"]["name"]
    tags = {f"kubernetes.io/cluster/{CLUSTER}": "owned", "eks:eks-cluster-name": CLUSTER}
    if is_auto:
        tags["eks:kubernetes-node-pool-name"] = pool
        return tags | {"eks:kubernetes-node-class-name": node_class}
    tags |= {names.POOL: pool, "karpenter.sh/nodeclaim": name_of(claim)}
    return tags | {f"{names.SELF_MANAGED}/ec2nodeclass": node_class}
