"""AWS resources, trimmed to what remedies decide on."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple

from nodemedic.model.text import shell
from nodemedic.model.units import MIB
from nodemedic.model.zones import ImpairedZone

OUR_HOOK = "nodemedic-drain"
NTH_TAG = "aws-node-termination-handler/managed"
# Says that a name is a group's, where a NodePool has the same name.
GROUP_PREFIX = "group:"
_CLUSTER_KEY = "kubernetes.io/cluster/"
_CLUSTER_VALUES = (
    "eks:cluster-name",
    "aws:eks:cluster-name",
    "eks:eks-cluster-name",
    "alpha.eksctl.io/cluster-name",
    "KubernetesCluster",
)
_GROUP_NAMES = ("eks:nodegroup-name", "alpha.eksctl.io/nodegroup-name", "kops.k8s.io/instancegroup")

LaunchCause = Literal[
    "quota",
    "spot_quota",
    "no_capacity",
    "price_too_low",
    "unsupported_zone",
    "subnet_full",
    "volume_key",
    "suspended",
    "other",
]
# A group whose launches are suspended makes no attempt, so there is no AWS message to quote.
LAUNCH_SUSPENDED = "The group's Launch process is suspended"
# Auto Scaling reports no error code, only a sentence.
_LAUNCH_FRAGMENTS: dict[LaunchCause, tuple[str, ...]] = {
    "spot_quota": ("maxspotinstancecountexceeded", "max spot instance count exceeded"),
    "quota": ("vcpulimitexceeded", "current vcpu limit", "instance(s) are already running"),
    "subnet_full": ("insufficientfreeaddressesinsubnet", "not enough free addresses"),
    "volume_key": ("invalidkmskey", "client.internalerror"),
    "price_too_low": ("spotmaxpricetoolow", "spot request price of"),
    "unsupported_zone": ("is not supported in your requested availability zone",),
    "no_capacity": (
        "insufficientinstancecapacity",
        "unfulfillablecapacity",
        "do not have sufficient",
        "no spot capacity available",
    ),
}


def launch_cause(message: str) -> LaunchCause:
    text = " ".join(message.lower().split())
    found = (cause for cause, parts in _LAUNCH_FRAGMENTS.items() if any(p in text for p in parts))
    return next(found, "other")


def clusters_in(tags: Mapping[str, str]) -> set[str]:
    """The clusters that these tags name as the owner."""
    by_key = {key.removeprefix(_CLUSTER_KEY) for key in tags if key.startswith(_CLUSTER_KEY)}
    return by_key | {tags[key] for key in _CLUSTER_VALUES if key in tags}


def _short_name(tags: Mapping[str, str]) -> str | None:
    return next((tags[key] for key in _GROUP_NAMES if key in tags), None)


@dataclass(frozen=True, slots=True)
class Instance:
    id: str
    # EC2's state, or "unknown" when EC2 has no such instance.
    state: str
    tags: Mapping[str, str] = field(default_factory=dict)
    dns_name: str = ""
    spot: bool = False
    started_at: datetime | None = None
    first_started_at: datetime | None = None
    # The name of its IAM instance profile.
    profile: str = ""
    type: str | None = None
    zone: str | None = None
    # "spot" or "on-demand". None in a Capacity Block, which has a price of its own.
    market: str | None = None
    # It runs in a capacity reservation, which is paid for whether or not it is used.
    is_reserved: bool = False

    @property
    def is_on_first_start(self) -> bool:
        first, last = self.first_started_at, self.started_at
        return first is not None and last is not None and last - first < timedelta(seconds=10)

    @property
    def asg(self) -> str | None:
        return self.tags.get("aws:autoscaling:groupName")

    @property
    def group_name(self) -> str | None:
        return _short_name(self.tags) or self.asg or self.tags.get("karpenter.sh/nodepool")

    @property
    def off(self) -> bool:
        return self.state in ("stopped", "terminated")

    @property
    def going_or_off(self) -> bool:
        return self.off or self.state in ("stopping", "shutting-down")

    def started_after(self, moment: datetime) -> bool:
        return self.started_at is not None and moment < self.started_at


class StatusCheck(NamedTuple):
    """One of EC2's checks of a running instance."""

    instance_id: str
    name: Literal["instance", "system", "attached-ebs", "performance"]
    # ok, impaired, initializing, insufficient-data or not-applicable.
    status: str
    impaired_since: datetime | None = None


@dataclass(frozen=True, slots=True)
class InstanceType:
    name: str
    cpus: int
    memory: int
    arch: str
    gpus: int
    gpu_memory: int
    gpu_model: str = ""
    has_gpu_fraction: bool = False
    # The devices and cores of Inferentia and Trainium.
    neurons: int = 0
    neuron_cores: int = 0

    @property
    def accelerators(self) -> int:
        return self.gpus + self.neurons


class Origin(NamedTuple):
    """How a member of a group was launched."""

    # The launch template with its version, or the launch configuration. Empty once it is deleted.
    source: str = ""
    # Its weight in the group's min, max and desired sizes.
    weight: int = 1


@dataclass(frozen=True, slots=True)
class GroupConfig:
    """An Auto Scaling group without its members. EKS sets the sizes of a managed node group."""

    asg: str
    tags: Mapping[str, str]
    min: int
    max: int
    desired: int
    zones: tuple[str, ...] = ()
    capacity_rebalance: bool = False
    target_groups: tuple[str, ...] = ()
    # EKS is in the middle of an update, so the sizes may be about to change.
    updating: bool = False
    template: tuple[str, str] | None = None
    launch_configuration: str | None = None
    mixed_types: tuple[str, ...] = ()
    # Of a mixed instances policy: the size that is all on-demand, and the share of the rest.
    on_demand_base: int = 0
    on_demand_percent: int = 100
    # The attributes by which it chooses instance types, if it does not list any.
    requirements: Mapping[str, Any] | None = None
    # What its sizes count: "units", "vcpu" or "memory-mib". A type's weight is in units.
    unit: str = "units"
    weights: frozenset[int] = frozenset({1})
    # The desired size according to EKS, which can lag behind the Auto Scaling group's.
    desired_in_eks: int | None = None
    # The processes of Auto Scaling that are suspended.
    suspended: frozenset[str] = frozenset()
    has_warm_pool: bool = False

    @property
    def node_weight(self) -> int | None:
        """What one more node adds to the group's size.

        None if that depends on the instance type.
        """
        return min(self.weights) if self.unit == "units" and len(self.weights) == 1 else None

    @property
    def mixed_spot(self) -> bool:
        return self.on_demand_percent < 100

    def on_demand_part_of(self, size: int) -> int:
        """Under a mixed instances policy. Auto Scaling rounds in favour of on-demand."""
        above = max(size - self.on_demand_base, 0)
        return size - above * (100 - self.on_demand_percent) // 100

    @property
    def launch_is_suspended(self) -> bool:
        """A person can suspend launches, and AWS does so after about a day of failures."""
        return "Launch" in self.suspended

    @property
    def launch_command(self) -> str:
        """The first command for a person to run when the group launches nothing."""
        named = ("--auto-scaling-group-name", self.asg)
        if self.launch_is_suspended:
            return shell(
                "aws", "autoscaling", "resume-processes", *named, "--scaling-processes", "Launch"
            )
        return shell("aws", "autoscaling", "describe-scaling-activities", *named, "--max-items", 5)

    def might_launch_in(self, impaired: Mapping[str, ImpairedZone]) -> str | None:
        """Auto Scaling chooses the zone. Only EKS keeps its own groups out of a shifted one."""
        is_kept_out = self.managed and len(self.zones) > 1
        hit = (impaired[zone] for zone in self.zones if zone in impaired)
        return next((one.name for one in hit if not (is_kept_out and one.is_shifted)), None)

    def nodes_in(self, size: int, kind: InstanceType | None = None) -> int:
        """The most nodes of this type that a given group size can amount to."""
        of_type = {"vcpu": kind.cpus, "memory-mib": kind.memory // MIB} if kind else {}
        return math.ceil(size / (of_type.get(self.unit) or min(self.weights)))

    @property
    def name(self) -> str:
        return _short_name(self.tags) or self.asg

    @property
    def managed(self) -> bool:
        return "eks:nodegroup-name" in self.tags

    @property
    def control_plane(self) -> bool:
        return "k8s.io/role/control-plane" in self.tags or "k8s.io/role/master" in self.tags

    @property
    def wants_hook(self) -> bool:
        """Whether it needs our terminate hook. EKS drains a managed group's nodes itself."""
        return not self.managed and not self.control_plane

    @property
    def made_by_kops(self) -> bool:
        return "kops.k8s.io/instancegroup" in self.tags

    def goes_by(self, name: str) -> bool:
        return name.removeprefix(GROUP_PREFIX) in (self.name, self.asg)


@dataclass(frozen=True, slots=True)
class Group(GroupConfig):
    """An Auto Scaling group with all of its members."""

    # Instance id to lifecycle state.
    members: Mapping[str, str] = field(default_factory=dict)
    origins: Mapping[str, Origin] = field(default_factory=dict)

    def size_of(self, members: Iterable[str]) -> int:
        return sum(self.origins.get(member, Origin()).weight for member in members)

    @property
    def in_service(self) -> int:
        return self.size_of(one for one, state in self.members.items() if state == "InService")

    @property
    def shortfall(self) -> int:
        """How much of the desired size is neither in service nor launching."""
        states = self.members.items()
        live = (one for one, state in states if state.startswith(("Pending", "InService")))
        return self.desired - self.size_of(live)

    @property
    def is_kept_short(self) -> bool:
        """Whether it lacks instances and will not even try to launch them."""
        return self.launch_is_suspended and self.shortfall > 0


class Membership(NamedTuple):
    """One instance's place in its group."""

    group: GroupConfig
    # Its lifecycle state. None if it is not a member, as after it was detached.
    state: str | None


@dataclass(frozen=True, slots=True)
class Quota:
    code: str
    name: str
    # In vCPUs. None if Service Quotas did not return a value.
    value: float | None


@dataclass(frozen=True, slots=True)
class CleanUp:
    """The result of a host clean-up."""

    finished: bool
    error: str | None = None
    freed: int = 0
    largest: tuple[tuple[int, str], ...] = ()
    skipped: tuple[str, ...] = ()
    # The mounts that were cleaned, and how full the fullest ones were afterwards, in percent.
    mounts: tuple[str, ...] = ()
    filesystems: Mapping[str, float] = field(default_factory=dict)
