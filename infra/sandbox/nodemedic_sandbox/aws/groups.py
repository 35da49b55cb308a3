"""The state of a simulated Auto Scaling group and of its instances."""

import asyncio
import re
import secrets
import time
from dataclasses import dataclass, field

from nodemedic_sandbox.account import CLUSTER, REGION, Json, arn, new_id
from nodemedic_sandbox.aws import instance_types
from nodemedic_sandbox.aws.targets import TargetGroup
from nodemedic_sandbox.cluster.nodes import Registration
from nodemedic_sandbox.errors import SandboxError
from nodemedic_sandbox.specs import GroupSpec

TERMINATING = "autoscaling:EC2_INSTANCE_TERMINATING"
LAUNCH_ERRORS = {
    "VcpuLimitExceeded": "Could not launch On-Demand Instances. VcpuLimitExceeded - You have "
    "requested more vCPU capacity than your current vCPU limit of 0 allows for the instance "
    "bucket that the specified instance type belongs to.",
    "MaxSpotInstanceCountExceeded": "Could not launch Spot Instances. "
    "MaxSpotInstanceCountExceeded - Max spot instance count exceeded.",
    "InsufficientInstanceCapacity": "We currently do not have sufficient {type} capacity in the "
    "Availability Zone you requested ({zone}).",
    "UnfulfillableCapacity": "Could not launch Spot Instances. UnfulfillableCapacity - There is "
    "no Spot capacity available that matches your request.",
    "SpotMaxPriceTooLow": "Your Spot request price of 0.2 is lower than the minimum required "
    "Spot request fulfillment price of 0.4312.",
    "Unsupported": "Your requested instance type ({type}) is not supported in your requested "
    "Availability Zone ({zone}).",
    "InsufficientFreeAddressesInSubnet": "Could not launch On-Demand Instances. "
    "InsufficientFreeAddressesInSubnet - There are not enough free addresses in subnet "
    "'subnet-0a1b2c3d4e5f00001' to satisfy the requested number of instances.",
    "InvalidKMSKey": "Instance became unhealthy while waiting for instance to be in InService "
    "state. Termination Reason: Client.InvalidKMSKey.InvalidState: The KMS key provided is in an "
    "incorrect state",
}
_LIFTED_BY_NODEMEDIC = "startup-taint.cluster-autoscaler.kubernetes.io/nodemedic"
_TAINT = re.compile(r"([^=:]+)(?:=([^:]*))?:(NoSchedule|PreferNoSchedule|NoExecute)")


def check_launch_error(code: str | None) -> None:
    if code and code not in LAUNCH_ERRORS:
        raise SandboxError(f'unknown launch error "{code}"; use {", ".join(LAUNCH_ERRORS)}')


def parse_taint(text: str) -> Json:
    if not (match := _TAINT.fullmatch(text)):
        raise SandboxError(f'taint "{text}" must look like key=value:NoSchedule')
    return {"key": match[1], "value": match[2] or "", "effect": match[3]}


def taints_of(spec: GroupSpec) -> list[Json]:
    return [parse_taint(text) for text in (*spec.taints, *spec.startup_taints)]


def labels_of(spec: GroupSpec) -> dict[str, str]:
    by_eks = {
        "eks.amazonaws.com/nodegroup": spec.name,
        "eks.amazonaws.com/capacityType": "SPOT" if spec.spot else "ON_DEMAND",
    }
    return {**spec.labels, **(by_eks if spec.managed else {})}


class Group:
    def __init__(self, spec: GroupSpec) -> None:
        self.spec = spec
        self.name = f"eks-{spec.name}-{secrets.token_hex(4)}" if spec.managed else spec.name
        resource = f"autoScalingGroup:{new_id()}:autoScalingGroupName/{self.name}"
        self.arn = arn("autoscaling", resource)
        self.target_groups: list[TargetGroup] = []
        if spec.target_group_delay is not None:
            own = arn("elasticloadbalancing", f"targetgroup/{spec.name}/0123456789abcdef")
            self.target_groups.append(TargetGroup(own, spec.target_group_delay))
        # What a group created through the API launches from. Other groups have their own template.
        self.source: Json = {}
        self.launch_template = f"lt-0{secrets.token_hex(8)}"
        # The current version of `launch_template` or `source`. None if the former was deleted.
        self.version: int | None = 1
        self.created, self.updating_until = time.time(), 0.0
        self.min, self.desired = spec.min, spec.size * spec.weight
        self.max = max(spec.size * 2, 10) * spec.weight if spec.max is None else spec.max
        self.rebalances = spec.capacity_rebalance or (spec.managed and spec.spot)
        self.members: list[Instance] = []
        self.parked: list[Instance] = []
        self.refreshes: list[Json] = []
        # Tags that are not propagated at launch.
        self.kept_tags: set[str] = set()
        self.activities: list[Json] = []
        self.hooks: dict[str, Json] = {}
        self.failing = False
        self.suspended: set[str] = set()
        self.tags = {f"kubernetes.io/cluster/{spec.cluster}": "owned"}
        if spec.managed:
            self._manage()
        elif spec.hook:
            self.hooks["nodemedic-drain"] = {
                "LifecycleHookName": "nodemedic-drain",
                "LifecycleTransition": TERMINATING,
                "HeartbeatTimeout": spec.hook_timeout,
                "DefaultResult": "CONTINUE",
            }
        self.tags |= spec.tags
        self.check()

    @property
    def active(self) -> list["Instance"]:
        """The members that count towards the desired size."""
        staying = (one for one in self.members if one.lifecycle in ("Pending", "InService"))
        return [one for one in staying if not one.replaced]

    @property
    def capacity(self) -> int:
        return sum(one.spec.weight for one in self.active)

    @property
    def template(self) -> Json:
        """The launch template as the group names it. Empty for a launch configuration."""
        own = {"LaunchTemplateId": self.launch_template, "LaunchTemplateName": self.name}
        mixed = self.source.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {})
        named = self.source.get("LaunchTemplate") or mixed.get("LaunchTemplateSpecification", {})
        return dict(named) if self.source else own | {"Version": str(self.version or 1)}

    def _manage(self) -> None:
        spec = self.spec
        self.tags |= {"eks:cluster-name": spec.cluster, "eks:nodegroup-name": spec.name}
        self.tags["k8s.io/cluster-autoscaler/enabled"] = "true"
        self.tags[f"k8s.io/cluster-autoscaler/{spec.cluster}"] = "owned"

    def check(self) -> None:
        taints_of(self.spec)
        if self.spec.weight < 1:
            raise SandboxError("a weight is at least 1")
        instance_types.describe(self.spec.type)
        check_launch_error(self.spec.launch_error)
        if not 0 <= self.min <= self.desired <= self.max:
            raise SandboxError(f"size {self.desired} is not within {self.min} to {self.max}")
        if self.spec.node_names not in ("fqdn", "short", "id"):
            raise SandboxError("node_names must be fqdn, short or id")


@dataclass(eq=False)
class Instance:
    origin: Group
    zone: str
    address: str
    tags: dict[str, str]
    id: str = field(default_factory=lambda: f"i-0{secrets.token_hex(8)}")
    # Backdated, because a short spot notice is simulated by a warning with an older time.
    launched: float = field(default_factory=lambda: time.time() - 3600)
    # The original launch time, set after a stop and start, which resets `launched`.
    first_launched: float | None = None
    state: str = "running"
    lifecycle: str = "Pending"
    replaced: bool = False
    details: Json = field(default_factory=dict)
    boot: asyncio.Task[None] | None = None
    # When its reboot began, and when it began to fail a status check for any other reason.
    down_since: float | None = None
    broken_since: float | None = None
    # The status check that fails while it is broken.
    broken_check: str = "instance"
    # The group's settings at the time when this instance was launched.
    spec: GroupSpec = field(init=False)
    source: Json = field(init=False)

    def __post_init__(self) -> None:
        group = self.origin
        template = group.template and group.template | {"Version": str(group.version)}
        self.spec, self.source = (
            group.spec,
            {"LaunchTemplate": template} if template else group.source,
        )

    @property
    def arn(self) -> str:
        return arn("ec2", f"instance/{self.id}")

    @property
    def group(self) -> Group | None:
        return self.origin if self in self.origin.members else None

    @property
    def impaired_since(self) -> float | None:
        return min(filter(None, (self.down_since, self.broken_since)), default=None)

    @property
    def dns_name(self) -> str:
        return f"ip-{self.address.replace('.', '-')}.ec2.internal"

    @property
    def node_name(self) -> str:
        names = {"fqdn": self.dns_name, "short": self.dns_name.partition(".")[0], "id": self.id}
        return names[self.origin.spec.node_names]

    @property
    def is_bottlerocket(self) -> bool:
        return self.spec.os_image.startswith("Bottlerocket")

    @property
    def joins(self) -> bool:
        return self.origin.spec.join and self.origin.spec.cluster == CLUSTER

    def registration(self) -> Registration:
        kind = self.spec.type
        labels = {
            "kubernetes.io/hostname": self.node_name,
            "kubernetes.io/os": "linux",
            "kubernetes.io/arch": instance_types.architecture(kind),
            "node.kubernetes.io/instance-type": kind,
            "topology.kubernetes.io/region": REGION,
            "topology.kubernetes.io/zone": self.zone,
        }
        return Registration(
            name=self.node_name,
            provider_id=f"aws:///{self.zone}/{self.id}",
            address=self.address,
            dns_name=self.dns_name,
            labels=labels | labels_of(self.spec),
            taints=taints_of(self.spec),
            startup_taints=[
                key
                for text in self.spec.startup_taints
                if (key := parse_taint(text)["key"]) != _LIFTED_BY_NODEMEDIC
            ],
            startup_time=self.spec.startup_time,
            os_image=self.spec.os_image,
            resources=instance_types.node_resources(kind),
        )
