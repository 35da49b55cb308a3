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
}
_TAINT = re.compile(r"([^=:]+)(?:=([^:]*))?:(NoSchedule|PreferNoSchedule|NoExecute)")


def check_launch_error(code: str | None) -> None:
    if code and code not in LAUNCH_ERRORS:
        raise SandboxError(f'unknown launch error "{code}"; use {", ".join(LAUNCH_ERRORS)}')


def _taint(text: str) -> Json:
    if not (match := _TAINT.fullmatch(text)):
        raise SandboxError(f'taint "{text}" must look like key=value:NoSchedule')
    return {"key": match[1], "value": match[2] or "", "effect": match[3]}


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
        # What a group made through the API launches from. The others have a template of their own.
        self.source: Json = {}
        self.launch_template = f"lt-0{secrets.token_hex(8)}"
        self.created, self.updating_until = time.time(), 0.0
        self.min, self.desired = spec.min, spec.size
        self.max = max(spec.size * 2, 10) if spec.max is None else spec.max
        self.rebalances = spec.capacity_rebalance or (spec.managed and spec.spot)
        self.members: list[Instance] = []
        self.parked: list[Instance] = []
        self.refreshes: list[Json] = []
        # Tags that are not propagated at launch.
        self.kept_tags: set[str] = set()
        self.activities: list[Json] = []
        self.hooks: dict[str, Json] = {}
        self.failing = False
        self.taints = [_taint(text) for text in spec.taints]
        self.labels = dict(spec.labels)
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
        self._check()

    @property
    def active(self) -> list["Instance"]:
        """The members that count towards the desired size."""
        staying = (one for one in self.members if one.lifecycle in ("Pending", "InService"))
        return [one for one in staying if not one.replaced]

    def _manage(self) -> None:
        spec = self.spec
        self.labels["eks.amazonaws.com/nodegroup"] = spec.name
        self.labels["eks.amazonaws.com/capacityType"] = "SPOT" if spec.spot else "ON_DEMAND"
        self.tags |= {"eks:cluster-name": spec.cluster, "eks:nodegroup-name": spec.name}
        self.tags["k8s.io/cluster-autoscaler/enabled"] = "true"
        self.tags[f"k8s.io/cluster-autoscaler/{spec.cluster}"] = "owned"

    def _check(self) -> None:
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
    # Set once it has been stopped and started again, which moves `launched`.
    first_launched: float | None = None
    state: str = "running"
    lifecycle: str = "Pending"
    replaced: bool = False
    details: Json = field(default_factory=dict)
    boot: asyncio.Task[None] | None = None

    @property
    def arn(self) -> str:
        return arn("ec2", f"instance/{self.id}")

    @property
    def group(self) -> Group | None:
        return self.origin if self in self.origin.members else None

    @property
    def dns_name(self) -> str:
        return f"ip-{self.address.replace('.', '-')}.ec2.internal"

    @property
    def node_name(self) -> str:
        names = {"fqdn": self.dns_name, "short": self.dns_name.partition(".")[0], "id": self.id}
        return names[self.origin.spec.node_names]

    @property
    def joins(self) -> bool:
        return self.origin.spec.join and self.origin.spec.cluster == CLUSTER

    def registration(self) -> Registration:
        kind = self.origin.spec.type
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
            labels=labels | self.origin.labels,
            taints=self.origin.taints,
            resources=instance_types.node_resources(kind),
        )
