"""What a caller asks the sandbox for. Shared by the client and the daemon, and cheap to import."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from zlib import crc32

from nodemedic_sandbox.errors import SandboxError

USUAL_CONCURRENCY = 1000
_LONGEST_LATENCY = 2


class SandboxNode(NamedTuple):
    name: str
    instance_id: str


@dataclass
class GroupSpec:
    """A node group's settings. `boot_time` and `launch_error` do not affect its first instances."""

    name: str
    type: str = "m5.xlarge"
    size: int = 1
    min: int = 0
    max: int | None = None
    spot: bool = False
    managed: bool = False
    labels: Mapping[str, str] = field(default_factory=dict)
    # Each is key=value:Effect.
    taints: Sequence[str] = ()
    tags: Mapping[str, str] = field(default_factory=dict)
    boot_time: float = 0
    gpu_after: float = 0
    launch_error: str | None = None
    node_names: str = "fqdn"
    hook: bool = True
    hook_timeout: int = 300
    capacity_rebalance: bool = False
    cluster: str = "sandbox"
    zones: Sequence[str] = ("us-east-1a",)
    join: bool = True
    warm_pool: bool = False
    target_group_delay: float | None = None
    capacity_reservation: str | None = None
    # The zones in which launches fail with `launch_error`; by default all.
    failing_zones: Sequence[str] = ()
    # What each instance counts for in `min`, `max` and the desired size. `size` is in instances.
    weight: int = 1
    # Taints that a node registers with, and that an agent removes after `startup_time`.
    startup_taints: Sequence[str] = ()
    startup_time: float = 0
    os_image: str = "Amazon Linux 2023"
    # The GPUs of its nodes fail under load, as with a bad driver in the image.
    breaks_gpus: bool = False
    # EKS accepts each update of this managed group, and then fails it.
    updates_fail: bool = False
    # Seconds from a reboot request until the kubelet is back.
    reboot_time: float = 2
    # Seconds of failed status checks, including during a reboot, before the group replaces an
    # instance.
    unhealthy_after: float = 180
    # EKS reports node repair as enabled for this managed group. The sandbox repairs nothing.
    node_repair: bool = False
    # The tags that its launch template gives to volumes. By default they get the cluster's.
    volume_tags: Mapping[str, str] | None = None


@dataclass
class PoolSpec:
    """A NodePool's settings. Times are in seconds.

    `boot_time`, `launch_error` and the limits do not affect its first `size` nodes.
    """

    name: str
    type: str = "m5.xlarge"
    size: int = 1
    spot: bool = False
    labels: Mapping[str, str] = field(default_factory=dict)
    # Each is key=value:Effect.
    taints: Sequence[str] = ()
    tags: Mapping[str, str] = field(default_factory=dict)
    # By default the pool may use us-east-1a, b and c, and launches in the first that has capacity.
    zones: Sequence[str] = ()
    # How long a node is empty before Karpenter may remove it. None means never.
    consolidate_after: float | None = None
    # By default 30 days, and 14 on Auto Mode.
    expire_after: float | None = None
    # How long Karpenter's drain waits for budgets and `do-not-disrupt` pods. None means for ever,
    # and a day on Auto Mode.
    termination_grace_period: float | None = None
    limit_gpus: int | None = None
    limit_nodes: int | None = None
    # The pool launches only into a capacity reservation for this many instances.
    reserved: int | None = None
    # The pool has `replicas`, at first `size`, and does not grow for pods.
    static: bool = False
    auto_mode: bool = False
    # Karpenter hears of spot warnings, scheduled events and stops at once, as on Auto Mode.
    interruption_queue: bool = False
    # Once a minute, Karpenter deletes the claims of instances that have a scheduled event or have
    # failed a status check for two minutes. Older versions do not.
    polls_status: bool = True
    boot_time: float = 0
    reboot_time: float = 2
    # A claim that asked for GPUs is not initialized until they are registered.
    gpu_after: float = 0
    # Nor is one whose node still has a start-up taint. An agent lifts those after `startup_time`.
    startup_taints: Sequence[str] = ()
    startup_time: float = 0
    # If false, instances launch and their nodes never register.
    join: bool = True
    # EC2's error code. After a lack of capacity, Karpenter skips the offering for three minutes,
    # even if the error has been cleared.
    launch_error: str | None = None
    # The zones that lack capacity; by default all.
    failing_zones: Sequence[str] = ()
    # Why the pool's class is not ready: SubnetsNotFound, SecurityGroupsNotFound or AMINotFound.
    class_error: str | None = None
    # A change to the image marks the pool's claims as drifted.
    os_image: str = "Amazon Linux 2023"
    # The GPUs of its nodes fail under load, as with a bad driver in the image.
    breaks_gpus: bool = False

    @property
    def reservation_id(self) -> str | None:
        return None if self.reserved is None else f"cr-{crc32(self.name.encode()):017x}"


@dataclass
class Deployment:
    # None means the shipped infra/policy.yaml.
    policy: str | None = None
    parameters: Mapping[str, str] = field(default_factory=dict)
    slack: str = "token"
    schedules: bool = True
    # A folder that holds the package `nodemedic`. Empty means the installed one.
    code: str = ""
    # How many invocations the account may run at once.
    concurrency: int = USUAL_CONCURRENCY
    # Seconds added to each call that a function makes.
    latency: float = 0

    def __post_init__(self) -> None:
        if self.concurrency < 1:
            raise SandboxError("concurrency must be at least 1")
        if not 0 <= self.latency <= _LONGEST_LATENCY:
            raise SandboxError(f"latency must be from 0s to {_LONGEST_LATENCY}s, such as 30ms")
