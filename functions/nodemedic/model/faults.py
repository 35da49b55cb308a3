"""What can be wrong with a node, and what a quarantine records about it."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Literal, get_args

from pydantic import AfterValidator

from nodemedic.model.base import Stored
from nodemedic.model.text import clip, redact

# The repair that a fault calls for, from the mildest to the strongest.
Verdict = Literal["ignore", "report", "quarantine", "reboot", "replace"]
# What reported the fault.
Source = Literal[
    "eks_agent",
    "nvsentinel",
    "problem_detector",
    "dcgm_exporter",
    "kubelet",
    "device_plugin",
    "ec2",
    "load_test",
    "unknown",
]
# Short, because the faults of a quarantine are kept in its node's annotation.
_Short = Annotated[str, AfterValidator(lambda text: clip(text, 80))]
_Quoted = Annotated[str, AfterValidator(lambda text: clip(redact(" ".join(text.split())), 240))]

MOST_FAULTS = 6
NOT_READY, STATUS_CHECK = "not-ready", "status-check"
GPU_LOST, GPU_UNHEALTHY = "gpu-lost", "gpu-unhealthy"
LOAD_TEST = "load-test"
# The prefix for an Xid that the metrics have shown ever since we began to watch them.
OLD_XID = "old-xid-"
# Parts of the names of the DaemonSets that monitor GPUs.
EKS_AGENT, NVSENTINEL_MONITOR = "eks-node-monitoring-agent", "gpu-health-monitor"
DEVICE_PLUGIN = "nvidia-device-plugin"


def is_monitor(daemonset: str, monitor: str) -> bool:
    """Match by name, but not the other DaemonSets that the device plugin's chart prefixes so."""
    name = daemonset.rpartition("/")[2]
    return monitor in name and not any(
        part in name for part in ("feature-discovery", "mps-control")
    )


class Fault(Stored, frozen=True):
    # `xid-79`, one of the names above, or the agent's own name for it.
    name: _Short
    source: Source
    verdict: Verdict
    # When it began. If its source does not say, this is None until the sweep has dated it.
    since: datetime | None = None
    xid: int | None = None
    of_gpu: bool = False
    # Its source reports when it has cleared. Any other fault lasts until a reboot.
    may_pass: bool = False
    # Part of the name of a monitor's DaemonSet, if the fault may lie in that monitor alone.
    monitor: str = ""
    # It only says that the monitor cannot see the GPUs, which never justifies destroying a node.
    is_blind_spot: bool = False
    # Which GPU, where the source says.
    device: _Short = ""
    # The source's own words.
    detail: _Quoted = ""

    @property
    def needs_action(self) -> bool:
        return self.verdict not in ("ignore", "report")

    @property
    def is_of_a_blind_agent(self) -> bool:
        """A health agent cannot reach DCGM, NVIDIA's service that watches the GPUs."""
        return self.is_blind_spot and self.source in ("eks_agent", "nvsentinel")


def strength(fault: Fault) -> int:
    return get_args(Verdict).index(fault.verdict)


def worst_of_each(faults: Sequence[Fault]) -> list[Fault]:
    """The worst fault of each name, worst first. In a tie, the earlier fault in the list wins."""
    by_name: dict[str, Fault] = {}
    for fault in sorted(faults, key=lambda one: (-strength(one), one.is_blind_spot, one.name)):
        by_name.setdefault(fault.name, fault)
    return list(by_name.values())[:MOST_FAULTS]


class Quarantine(Stored, frozen=True):
    """Why a node is kept out of service, and what it needs to return. Stored in its cordon."""

    faults: list[Fault] = []
    # The boot in which the faults were seen.
    boot_id: str
    # How many accelerators the node must offer again.
    accelerators: float = 0
    # A person asked for it, so only a person ends it.
    by_hand: bool = False
    # The rules that need it, each with its symptom. It stays until all of them have let go.
    rules: dict[str, str] = {}
    # When nodemedic asked EC2 to reboot it.
    reboot_at: datetime | None = None
    # The node has booted during its quarantine, and `boot_id` has since moved on to the new boot.
    was_rebooted: bool = False

    def has_seen_a_reboot(self, boot_id: str) -> bool:
        """`boot_id` is the node's present one."""
        return self.was_rebooted or boot_id != self.boot_id
