"""A Node, trimmed to what remedies decide on, and our cordon on it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from nodemedic.model.base import Stored
from nodemedic.model.clock import now, since
from nodemedic.model.cluster import Amounts, Taint, is_accelerator, is_gpu
from nodemedic.model.devices import Published
from nodemedic.model.faults import Quarantine
from nodemedic.model.load_tests import STARTUP_TAINT, LastLoadTest

DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
NODE_POOL = "karpenter.sh/nodepool"
_INITIALIZED = "karpenter.sh/initialized"
# With these annotations, neither Karpenter nor cluster-autoscaler removes a node as empty.
KEEP_ANNOTATIONS = (DO_NOT_DISRUPT, "cluster-autoscaler.kubernetes.io/scale-down-disabled")
# For this long after a boot, an uncordon may be the work of an agent that has just started.
_AGENTS_START_WITHIN = timedelta(minutes=30)
# Who is taking a node out of service, by the taint that it sets first.
_DEPARTURES = {
    "karpenter.sh/disrupted": "Karpenter",
    "karpenter.sh/rebooting": "Karpenter",
    "ToBeDeletedByClusterAutoscaler": "cluster-autoscaler",
}
# The labels in which Karpenter, EKS, eksctl and kops name a node's pool or group.
_GROUP_LABELS = (
    NODE_POOL,
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "kops.k8s.io/instancegroup",
)
_CONTROL_PLANE = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")


class Cordon(Stored):
    """The `nodemedic/cordon` annotation: who cordoned, why, until when, and what to undo.

    Several incidents can want the same node cordoned. The newest one owns the annotation, and keeps
    the one that it replaced in `covers`, to restore it at its end.
    """

    schema_version: Literal[1] = 1
    incident: str
    by: str
    reason: str
    since: datetime
    until: datetime
    forced: bool = False
    # Set if a reboot of the machine removes the reason for the cordon.
    boot_id: str | None = None
    # What nodemedic itself set. Anything that was there before must not be undone.
    set_unschedulable: bool = False
    set_exclusion: bool = False
    set_taint: bool = False
    set_marks: list[str] = []
    # The node is expected back, so it has the KEEP_ANNOTATIONS meanwhile.
    keeps_node: bool = False
    # The node only takes no new pods. It stays in its load balancers, and counts as in service.
    keeps_serving: bool = False
    # Its zone is in a zonal shift. EKS uncordons every node at the end, so until this time an
    # uncordon is not taken for a person's decision.
    shifted_until: datetime | None = None
    # The boot in which this quarantine was restored, after an agent had uncordoned the node.
    restored_in: str | None = None
    # A quarantine, or another incident's chosen cordon. It is restored when this cordon ends.
    covers: "Cordon | None" = None
    # A cordon that `keeps_serving`. Every later cordon carries it along, a quarantine too, and it
    # is restored when the last of those ends.
    beneath: "Cordon | None" = None
    # Set where this cordon is a quarantine, which never expires.
    quarantine: Quarantine | None = None

    def outlived_by(self, now: datetime) -> "Cordon | None":
        """The cordon that is restored if this one ends now."""
        return next((one for one in (self.covers, self.beneath) if one and one.until > now), None)

    @property
    def layers(self) -> list["Cordon"]:
        return [one for one in (self, self.covers, self.beneath) if one]

    @property
    def is_keeping(self) -> bool:
        return any(one.keeps_node for one in self.layers)

    @property
    def quarantine_layer(self) -> "Cordon | None":
        """This cordon or the one that it covers, whichever is a quarantine."""
        return next((one for one in (self, self.covers) if one and one.quarantine), None)

    @property
    def is_capped_apart(self) -> bool:
        """Quarantines count towards `health.max_sick`, and not towards `guards.max_nodes`."""
        return self.quarantine is not None or self.keeps_serving


class Condition(NamedTuple):
    """A node condition that an agent, and not the kubelet, has set."""

    type: str
    status: str
    reason: str
    message: str
    since: datetime | None
    # When the agent last wrote it.
    heard_at: datetime | None


class NodeEvent(NamedTuple):
    node: str
    message: str
    # When it first happened, and when it last did.
    since: datetime
    heard_at: datetime


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    uid: str
    version: str
    instance_id: str | None
    # Its IP addresses and host names.
    addresses: tuple[str, ...]
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    taints: tuple[Taint, ...]
    capacity: Amounts
    allocatable: Amounts
    unschedulable: bool
    ready: bool
    ready_since: datetime
    disk_pressure: bool
    pid_pressure: bool
    # The conditions that agents have set, without the kubelet's own.
    conditions: tuple[Condition, ...]
    os_image: str
    boot_id: str
    created_at: datetime
    cordon: Cordon | None
    # Those of the KEEP_ANNOTATIONS that nodemedic has set.
    our_keep_annotations: frozenset[str] = frozenset()
    # `managedFields` shows that nodemedic cordoned it, even if our annotation has been removed.
    is_cordoned_by_us: bool = False
    # It has been deleted, and a finalizer such as Karpenter's keeps it until it has been drained.
    is_being_deleted: bool = False
    # Looks up a node's ResourceSlices. They are listed when `dra` first needs them, which a drain
    # never does, and only once for all the nodes of one list.
    published: Callable[[str], Published] | None = field(default=None, compare=False, repr=False)

    @property
    def control_plane(self) -> bool:
        return any(label in self.labels for label in _CONTROL_PLANE)

    @property
    def labelled_group(self) -> str | None:
        """Its NodePool or group, if a label names one. A self-managed group sets no label."""
        return next((self.labels[key] for key in _GROUP_LABELS if key in self.labels), None)

    @property
    def is_being_evacuated(self) -> bool:
        """Whether a forced drain has cordoned it, and that cordon has not expired."""
        return self.cordon is not None and self.cordon.forced and self.cordon.until > now()

    @property
    def quarantine(self) -> Quarantine | None:
        layer = self.cordon.quarantine_layer if self.cordon and self.unschedulable else None
        return layer.quarantine if layer else None

    @property
    def lifted_quarantine(self) -> Cordon | None:
        """The quarantine's annotation, if the node has been uncordoned but still has it."""
        return self.cordon.quarantine_layer if self.cordon and not self.unschedulable else None

    @property
    def was_uncordoned_by_hand(self) -> bool:
        """Whether a person lifted its quarantine.

        Kubernetes does not record who removed a field, so this goes by the time. NVIDIA's driver
        manager uncordons its node after every boot. The first uncordon soon after a boot is
        therefore assumed to be an agent's, and any other a person's.
        """
        layer = self.lifted_quarantine
        if not (layer and layer.quarantine) or self.was_uncordoned_by_shift:
            return False
        is_starting = not self.ready or since(self.ready_since) < _AGENTS_START_WITHIN
        return not is_starting or self.boot_id in (layer.quarantine.boot_id, layer.restored_in)

    @property
    def was_uncordoned_by_shift(self) -> bool:
        """Whether the end of a zonal shift has lifted our cordon together with that of EKS."""
        until = self.cordon.shifted_until if self.cordon and not self.unschedulable else None
        return until is not None and until > now()

    @property
    def awaits_load_test(self) -> bool:
        """Whether it has the start-up taint, which keeps jobs away until it has been tested."""
        return self.has_taint(STARTUP_TAINT)

    def has_taint(self, key: str) -> bool:
        return any(taint.key == key for taint in self.taints)

    @property
    def load_test(self) -> LastLoadTest | None:
        """The last load test since the node booted."""
        last = LastLoadTest.written_in(self.annotations)
        return last if last and last.boot_id == self.boot_id else None

    @property
    def has_passed_load_test(self) -> bool:
        return self.load_test is not None and self.load_test.result == "passed"

    @property
    def has_plugins_accelerators(self) -> bool:
        return any(is_accelerator(name) and self.allocatable[name] for name in self.allocatable)

    @property
    def dra(self) -> Published:
        """Its GPUs under dynamic resource allocation. Empty while a device plugin offers any."""
        if self.published is None or self.has_plugins_accelerators:
            return Published()
        return self.published(self.name)

    @property
    def offered_accelerators(self) -> float:
        by_plugins = (self.allocatable[name] for name in self.allocatable if is_accelerator(name))
        return sum(by_plugins) or self.dra.offered

    @property
    def withheld_accelerators(self) -> float:
        """How many accelerators the kubelet or the DRA driver considers unhealthy."""
        if self.dra.devices:
            return self.dra.withheld
        names = [name for name in self.capacity if is_accelerator(name)]
        # After a change to MIG or time-slicing, the old name keeps its capacity for five minutes.
        in_use = [name for name in names if self.allocatable.get(name)] or names
        return sum(max(self.capacity[name] - self.allocatable.get(name, 0), 0) for name in in_use)

    @property
    def advertises_gpus(self) -> bool:
        by_plugin = any(is_gpu(name) and self.allocatable[name] for name in self.allocatable)
        return by_plugin or self.dra.offered > 0

    @property
    def advertises_accelerators(self) -> bool:
        return self.offered_accelerators > 0

    @property
    def uses_mig(self) -> bool:
        """Its GPUs are cut into Multi-Instance GPU slices."""
        sliced = (name for name in self.allocatable if name.startswith("nvidia.com/mig-"))
        product = self.labels.get("nvidia.com/gpu.product", "")
        by_plugin = "MIG-" in product or any(self.allocatable[name] for name in sliced)
        return by_plugin or self.dra.whole < self.dra.listed

    @property
    def is_auto_mode(self) -> bool:
        return self.labels.get("eks.amazonaws.com/compute-type") == "auto"

    @property
    def node_pool(self) -> str | None:
        """The name of its NodePool, under Karpenter or Auto Mode."""
        return self.labels.get(NODE_POOL)

    @property
    def is_initializing(self) -> bool:
        """Karpenter has registered it, and still waits for its GPUs or for a taint to be lifted."""
        return "karpenter.sh/registered" in self.labels and _INITIALIZED not in self.labels

    @property
    def disrupted_by(self) -> str | None:
        """The autoscaler that is already draining, removing or rebooting it."""
        by_taint = (_DEPARTURES[one.key] for one in self.taints if one.key in _DEPARTURES)
        return next(by_taint, "Karpenter" if self.is_being_deleted and self.node_pool else None)

    @property
    def is_leaving(self) -> bool:
        """AWS or an autoscaler is taking it away, so it needs no chosen drain."""
        return self.is_being_evacuated or self.disrupted_by is not None

    @property
    def has_shell(self) -> bool:
        """Whether a bash script that SSM sends would run on the host."""
        return not (self.is_auto_mode or self.os_image.startswith(("Bottlerocket", "Windows")))


def subject_of(node: Node) -> str:
    """What records know a node by. A later instance may get the same node name."""
    return node.instance_id or node.name
