"""Pods and their workloads, trimmed to what remedies decide on."""

from collections.abc import Container as Among
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Literal, NamedTuple

from nodemedic.model.base import Stored, Text
from nodemedic.model.cluster import (
    NODE_NAMES,
    Amounts,
    Requirement,
    Taint,
    Terms,
    Toleration,
    one_node_in,
)
from nodemedic.model.jobs import CHECKPOINT_WAIT, Hearing, Job
from nodemedic.model.placeholders import NAMESPACE, PLACEHOLDER
from nodemedic.model.surges import SurgeMark

CRITICAL_PRIORITY = 2_000_000_000
# The kinds of workload that keep a number of pods running, and so make a service.
SERVICE_KINDS = ("Deployment", "StatefulSet", "ReplicaSet")
_CRITICAL_CLASSES = ("system-node-critical", "system-cluster-critical")


class Exit(NamedTuple):
    reason: str
    code: int
    at: datetime | None


@dataclass(frozen=True, slots=True)
class Container:
    name: str
    requests: Amounts
    limits: Amounts
    # An init container that finishes before the others start, unlike a sidecar.
    runs_first: bool = False
    init: bool = False
    privileged: bool = False
    visible_devices: str | None = None
    restarts: int = 0
    waiting: str | None = None
    last_exit: Exit | None = None


@dataclass(frozen=True, slots=True)
class PodSpec:
    containers: tuple[Container, ...]
    node_selector: Mapping[str, str]
    affinity: Terms
    tolerations: tuple[Toleration, ...]
    # Pod-level resources, which replace the containers' sums, and the runtime's overhead.
    own_requests: Amounts = field(default_factory=dict)
    own_limits: Amounts = field(default_factory=dict)
    overhead: Amounts = field(default_factory=dict)
    has_device_claims: bool = False
    # Its terms of required pod anti-affinity, as Kubernetes writes them.
    repels: tuple[Mapping[str, Any], ...] = ()

    def tolerates(self, taint: Taint) -> bool:
        return any(toleration.tolerates(taint) for toleration in self.tolerations)

    @property
    def is_pinned(self) -> bool:
        """It may run on one node only."""
        by_selector = any(key in self.node_selector for key in NODE_NAMES)
        return by_selector or one_node_in(self.affinity) is not None

    @property
    def selected_labels(self) -> list[Requirement]:
        """Its node selector, in the form that affinity has."""
        return [Requirement(key, "In", (value,)) for key, value in self.node_selector.items()]

    @property
    def wanted_labels(self) -> list[Requirement]:
        return [*self.selected_labels, *(rule for term in self.affinity for rule in term)]

    def without_labels(self, keys: Among[str]) -> "PodSpec":
        """A copy without any requirement on these labels."""
        return replace(
            self,
            node_selector={k: v for k, v in self.node_selector.items() if k not in keys},
            affinity=tuple(tuple(r for r in term if r.key not in keys) for term in self.affinity),
        )

    def container(self, name: str) -> Container | None:
        return next((c for c in self.containers if c.name == name), None)

    @property
    def demand(self) -> dict[str, float]:
        """What the scheduler counts. A limit without a request is the request."""
        together: dict[str, float] = {"pods": 1}
        alone: dict[str, float] = {}
        # An init container runs beside the sidecars that come before it.
        for container in sorted(self.containers, key=lambda one: not one.init):
            for name, amount in {**container.limits, **container.requests}.items():
                if container.runs_first:
                    alone[name] = max(alone.get(name, 0), together.get(name, 0) + amount)
                else:
                    together[name] = together.get(name, 0) + amount
        summed = {name: max(together.get(name, 0), alone.get(name, 0)) for name in together | alone}
        demand = {**self.own_limits, **summed, **self.own_requests}
        return demand | {name: demand.get(name, 0) + more for name, more in self.overhead.items()}


class Cause(Stored, frozen=True):
    """Why a pod stays on its node, or what refused its eviction."""

    kind: Literal[
        "daemonset",
        "mirror",
        "finished",
        # Only in records of earlier versions.
        "critical",
        "helper",
        "last_replica",
        "checkpoint",
        "protected_node",
        "not_cordoned",
        "marked",
        "marked_until",
        "marked_unclearly",
        "no_controller",
        "no_retries",
        "local_data",
        "budget",
        "several_budgets",
        "namespace_deleted",
        "webhook",
        "webhook_failed",
        "admission_policy",
        "no_answer",
        "api_error",
    ]
    # The annotation, the volumes, the budget, the webhook or the status code.
    name: Text = ""
    until: datetime | None = None

    @property
    def is_budget(self) -> bool:
        return self.kind in ("budget", "several_budgets")

    @property
    def is_admission(self) -> bool:
        return self.kind in ("webhook", "webhook_failed", "admission_policy")

    @property
    def is_deliberate(self) -> bool:
        """Whether somebody configured this on purpose, to keep the pod running."""
        return self.is_budget or self.kind in ("webhook", "admission_policy")


class Owner(NamedTuple):
    kind: str
    name: str


@dataclass(frozen=True, slots=True)
class Pod:
    namespace: str
    name: str
    uid: str
    version: str
    node: str | None
    ip: str | None
    # The workload: a Deployment rather than its ReplicaSet.
    owner: Owner | None
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    spec: PodSpec
    phase: str
    grace: int
    priority: int
    # Other pods on its node depend on it, for example because it mounts their volumes.
    is_helper: bool
    mirror: bool
    ready: bool
    ready_changed_at: datetime
    created_at: datetime
    started_at: datetime | None
    # Set once it is terminating: when its grace period ends, and that period in seconds.
    stops_at: datetime | None
    stop_grace: int
    unschedulable_since: datetime | None
    scheduler_message: str
    # The scheduler has chosen a node, and is evicting other pods from it.
    is_preempting: bool
    local_data: tuple[str, ...]
    host_paths: tuple[str, ...]
    claims: tuple[str, ...]
    # The distributed job that it is a rank of.
    job: Job | None
    hearing: Hearing | None
    # Its Job has not yet counted its success or failure. During a backoff that can take minutes.
    is_uncounted: bool
    # Set while a surge keeps it out of its ReplicaSet.
    surge: SurgeMark | None = None
    # It has the condition DisruptionTarget, which an eviction sets and a plain deletion does not.
    is_disrupted: bool = False

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def workload(self) -> str:
        return f"{self.namespace}/{self.owner.name if self.owner else self.name}"

    @property
    def job_or_workload(self) -> str:
        """The name that people know it by: a JobSet, and not one of that JobSet's Jobs."""
        return self.job.key if self.job and self.job.selector else self.workload

    @property
    def told_with(self) -> Job | None:
        """The pods that get a drain's notice together with this one. None if it gets none."""
        if self.job or not (self.hearing == "file" or CHECKPOINT_WAIT in self.annotations):
            return self.job
        return Job(namespace=self.namespace, name=self.owner.name if self.owner else self.name)

    @property
    def labels_hash(self) -> int:
        """Equal for pods with the same labels, within one process."""
        return hash(frozenset(self.labels.items()))

    @property
    def critical(self) -> bool:
        return self.priority >= CRITICAL_PRIORITY

    @property
    def waits_for_claim(self) -> bool:
        """Whether a volume claim is missing, unbound or in use. Only the scheduler says so."""
        return "persistentvolumeclaim" in self.scheduler_message.lower()

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def belongs_to_node(self) -> bool:
        return self.mirror or (self.owner is not None and self.owner.kind == "DaemonSet")

    @property
    def is_placeholder(self) -> bool:
        return self.namespace == NAMESPACE and PLACEHOLDER in self.labels

    @property
    def is_replica(self) -> bool:
        """Whether it is a service's replica. The ranks of a distributed job are not."""
        is_rank = self.job is not None and bool(self.job.selector)
        has_replicas = self.owner is not None and self.owner.kind in SERVICE_KINDS
        return has_replicas and not (is_rank or self.is_placeholder)

    @property
    def serves(self) -> bool:
        return self.ready and not self.stops_at

    @property
    def is_work(self) -> bool:
        return not (self.belongs_to_node or self.finished or self.is_placeholder)


@dataclass(frozen=True, slots=True)
class Workload:
    """A Deployment, StatefulSet, DaemonSet or ReplicaSet."""

    kind: str
    namespace: str
    name: str
    version: str
    generation: int
    annotations: Mapping[str, str]
    selector: str
    spec: PodSpec
    service_account: str
    replicas: int
    # How many of them are Ready, as its controller last counted.
    ready: int
    # Whether a rollout starts a new pod before it stops an old one.
    surges: bool
    # Its template names the one node that its pods run on.
    is_pinned: bool
    # The operator or GitOps tool that would put a change back.
    managed_by: str | None
    uid: str
    # All of its pods are from its current template.
    is_rolled_out: bool
    priority_class: str | None

    @property
    def is_critical(self) -> bool:
        """Its pods are admitted even by a kubelet that is short of disk."""
        return self.priority_class in _CRITICAL_CLASSES

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    def owns(self, pod: Pod) -> bool:
        return pod.namespace == self.namespace and pod.owner == (self.kind, self.name)
