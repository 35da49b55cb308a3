"""`World` is a step's access to the cluster and the account. `Services` is what it is built from.

`Services` keeps the connections for the life of the process. A `World` is cheap, and is created for
each step with that step's gate. It hands the gate to every adapter that can write, so no change to
the cluster or the account can bypass the engine's checks.
"""

import copy
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

from pydantic import BaseModel

from nodemedic.aws.account import Account
from nodemedic.aws.clients import Aws, own_aws
from nodemedic.aws.cloudwatch import CloudWatch
from nodemedic.aws.ebs import Ebs
from nodemedic.aws.groups import Groups
from nodemedic.aws.hooks import Hooks
from nodemedic.aws.hosts import Hosts
from nodemedic.aws.identity import Identity
from nodemedic.aws.instances import Instances
from nodemedic.aws.launches import Launches
from nodemedic.aws.machines import Machines
from nodemedic.aws.prices import Prices
from nodemedic.aws.reservations import Reservations
from nodemedic.aws.table import Records
from nodemedic.aws.zones import Zones
from nodemedic.cluster.access import Access
from nodemedic.cluster.admission import Admission
from nodemedic.cluster.api import Api
from nodemedic.cluster.autoscalers import Autoscalers
from nodemedic.cluster.batch import BatchJobs
from nodemedic.cluster.connection import TokenConnection
from nodemedic.cluster.devices import Claims
from nodemedic.cluster.events import Events
from nodemedic.cluster.karpenter import Karpenter
from nodemedic.cluster.karpenter_reports import KarpenterReports
from nodemedic.cluster.nodes import Nodes
from nodemedic.cluster.placeholder_sets import PlaceholderSets
from nodemedic.cluster.placeholders import Placeholders
from nodemedic.cluster.pods import Pods
from nodemedic.cluster.task_pods import TaskPods
from nodemedic.cluster.volumes import Volumes
from nodemedic.cluster.workloads import Workloads
from nodemedic.model.base import Stored
from nodemedic.model.clock import now, since
from nodemedic.model.cloud import NTH_TAG, Instance, clusters_in
from nodemedic.model.errors import ServiceError
from nodemedic.model.gate import READ_ONLY, Gate
from nodemedic.model.incident import About
from nodemedic.model.loading import IMPORT_LOCK
from nodemedic.model.nodes import Node
from nodemedic.model.pods import Pod
from nodemedic.model.signals import InstanceSignal
from nodemedic.model.zones import ImpairedZone
from nodemedic.policy import SharedPolicy
from nodemedic.policy.overrides import Override, applied
from nodemedic.policy.packed import Packed
from nodemedic.policy.reader import PolicyFile
from nodemedic.runtime.background import UNTIL_ANSWERED, BackgroundCalls, Call
from nodemedic.runtime.process import PerProcess
from nodemedic.runtime.settings import Settings, own_settings
from nodemedic.world.large_records import LargeRecords
from nodemedic.world.policy_versions import InForce, PolicyVersion, PolicyVersions

# A drain needs none of these, so import them on first use and keep them from delaying a cordon.
if TYPE_CHECKING:
    from nodemedic.cluster.owners import Owners
    from nodemedic.metrics.interface import Metrics
    from nodemedic.metrics.prometheus.labels import NodeFinder, Scope
    from nodemedic.metrics.prometheus.server import Server

M = TypeVar("M", bound=BaseModel)
# AWS names a Node after its instance's private DNS name, or after its id.
_DESCRIBE = Call[Instance]("the instance", reuse_for=1)
_USUAL_NAME = re.compile(r"(ip(-\d+){4}|i-[0-9a-f]+)(\.(ec2|[a-z0-9-]+\.compute)\.internal)?")
_READ_ZONES = Call[dict[str, ImpairedZone]]("the zones in trouble", reuse_for=2)
_CUSTOM_NAMES = "nodes with custom names"


class LastRun(Stored):
    """When the sweep last did or saw something."""

    at: datetime


class Services:
    """What is kept between invocations: the settings, the policy and open connections."""

    overrides: Mapping[str, Override] = {}
    _live: tuple[object, SharedPolicy] | None = None

    def __init__(
        self, settings: Settings, aws: Aws, api: Api, policy: SharedPolicy | None = None
    ) -> None:
        """`policy` takes the place of the packed one, where there is no package."""
        self.settings, self.aws, self.api = settings, aws, api
        self.policy_versions = PolicyVersions(self.records("policy", PolicyVersion))
        if policy:
            self.policy = policy

    @cached_property
    def account(self) -> Account:
        return Account(self.aws)

    @property
    def policy(self) -> SharedPolicy:
        """The version in force as of this process's last read, without the overrides."""
        return self.policy_versions.known.file.policy

    @policy.setter
    def policy(self, policy: SharedPolicy) -> None:
        self.policy_versions.pack(Packed(PolicyFile(policy)))

    @property
    def live_policy(self) -> SharedPolicy:
        """The policy with the overrides applied, as of this process's last read of the guards."""
        in_force = {key: one for key, one in self.overrides.items() if one.until > now()}
        if not in_force:
            return self.policy
        if self._live is None or self._live[0] != (in_force, self.policy):
            self._live = (in_force, self.policy), applied(self.policy, in_force)
        return self._live[1]

    def how_to_deploy(self, giving: str = "") -> str:
        """The fix that deploys this stack again, as it was deployed. `giving` names parameters."""
        if self.policy_versions.packed.is_release:
            with_them = f", and give {giving}" if giving else ""
            return f"deploy the release again{with_them}; see docs/release.md#upgrade"
        # SAM forgets at the next deploy what was given with --parameter-overrides.
        guided = f"sam deploy --guided  # give {giving}, and let it save the answers"
        return guided if giving else "sam build && sam deploy"

    def records(
        self,
        kind: str,
        model: type[M],
        keep: Callable[[M], timedelta | None] = lambda _: None,
        *,
        may_be_large: bool = False,
        **options: Any,
    ) -> Records[M]:
        """`may_be_large` is for a record whose content grows with the cluster."""
        store = LargeRecords if may_be_large else Records
        return store(self.aws, self.settings.table, kind, model, keep, **options)


@PerProcess
def services() -> Services:
    settings, aws = own_settings(), own_aws()
    return Services(settings, aws, Api(TokenConnection(Identity(aws, settings))))


class World:
    def __init__(
        self,
        services: Services,
        gate: Gate = READ_ONLY,
        calls: BackgroundCalls | None = None,
        *,
        may_store: bool = True,
        about: About | None = None,
    ) -> None:
        """`may_store` is False for a symptom or a rung, whose writes to the table then raise.

        With `about`, the policy is the one that the scopes give that incident's subject.
        """
        aws, api, settings = services.aws, services.api, services.settings
        self._aws, self._api, self.settings = aws, api, settings
        self.about = about
        self.policy = services.live_policy.about(about) if about else services.live_policy
        self._services, self._may_store = services, may_store
        self.account, self.how_to_deploy = services.account, services.how_to_deploy
        self.gate = gate
        self.calls = calls or BackgroundCalls()
        self.nodes = Nodes(api, gate)
        self.pods = Pods(api, gate)
        self.task_pods = TaskPods(api, gate)
        self.claims = Claims(api)
        self.workloads = Workloads(api, gate)
        self.volumes = Volumes(api)
        self.batch_jobs = BatchJobs(api)
        self.events = Events(api, gate)
        self.access = Access(api)
        self.admission = Admission(api)
        self.autoscalers = Autoscalers(api)
        self.karpenter = Karpenter(api, gate)
        self.karpenter_reports = KarpenterReports(api)
        image = self.policy.karpenter.placeholder_image
        self.placeholders = Placeholders(api, gate, image, avoided_zones=self.impaired_zones)
        self.placeholder_sets = PlaceholderSets(api, self.placeholders)
        self.instances = Instances(aws)
        self.machines = Machines(aws, gate)
        self.groups = Groups(aws, settings.cluster, gate)
        self.launches = Launches(aws, self.groups, self.instances)
        self.prices = Prices(aws)
        self.reservations = Reservations(aws)
        self.hooks = Hooks(aws, gate)
        self.cloudwatch = CloudWatch(aws)
        self.hosts = Hosts(aws, settings, gate)
        self.ebs = Ebs(aws, gate)
        self.zones = Zones(aws, settings)

    def records(
        self,
        kind: str,
        model: type[M],
        keep: Callable[[M], timedelta | None] = lambda _: None,
        **options: Any,
    ) -> Records[M]:
        return self._services.records(kind, model, keep, may_write=self._may_store, **options)

    def zone_records(self) -> Records[ImpairedZone]:
        return self.records("zone", ImpairedZone, lambda _: timedelta(days=1))

    def impaired_zones(self) -> dict[str, ImpairedZone]:
        """By name, the Availability Zones that are in trouble now."""

        def read() -> dict[str, ImpairedZone]:
            return {one.name: one for one in self.zone_records().all() if one.until > now()}

        return self.calls.result(_READ_ZONES, read, timeout=UNTIL_ANSWERED)

    def under(self, policy: SharedPolicy) -> Self:
        """The same world under the policy of one group."""
        if policy is self.policy:
            return self
        world = copy.copy(self)
        world.policy = policy
        return world

    def policies_of_pods(self, node: str, section: str) -> list[SharedPolicy]:
        """The policy of each namespace that has work on the node. A DaemonSet's pod is not work.

        It is empty, and costs no read, unless a scope sets the section's keys by namespace.
        """
        pods = self.pods.on_node(node) if self.policy.differs_by_namespace(section) else []
        namespaces = sorted({pod.namespace for pod in pods if pod.is_work})
        return [self.policy.in_namespace(one) for one in namespaces]

    @property
    def policy_in_force(self) -> InForce:
        """Which version `policy` comes from."""
        return self._services.policy_versions.known

    @cached_property
    def owners(self) -> "Owners":
        with IMPORT_LOCK:
            from nodemedic.cluster.owners import Owners
        return Owners(self._api, self.gate)

    @cached_property
    def metrics(self) -> "Metrics":
        with IMPORT_LOCK:
            from nodemedic.metrics.cloudwatch import from_cloudwatch
            from nodemedic.metrics.prometheus import from_prometheus
        if self.prometheus:
            return from_prometheus(self.prometheus)
        return from_cloudwatch(self.cloudwatch, self.settings.cluster)

    @cached_property
    def prometheus(self) -> "Server | None":
        """The Prometheus server, if the policy uses one. Remedies should use `metrics` instead."""
        policy = self.policy.metrics
        if policy.source != "prometheus":
            return None
        with IMPORT_LOCK:
            from nodemedic.metrics.prometheus.routes import route_to
            from nodemedic.metrics.prometheus.server import Server
        route = route_to(policy.prometheus, self.settings, self._aws, self._api)
        return Server(route, self.metrics_scope, self._exporter_pods)

    @property
    def metrics_scope(self) -> "Scope":
        with IMPORT_LOCK:
            from nodemedic.metrics.prometheus.labels import Scope
        policy = self.policy.metrics.prometheus
        return Scope(policy.cluster or self.settings.cluster, policy.labels)

    def node_in_labels(self, labels: Mapping[str, str]) -> Node | None:
        """The node that an alert is about."""
        return self._node_finder.node_in(labels)

    @cached_property
    def _node_finder(self) -> "NodeFinder":
        with IMPORT_LOCK:
            from nodemedic.metrics.prometheus.labels import NodeFinder
        return NodeFinder(self.nodes.all(), self._exporter_pods)

    def _exporter_pods(self) -> Iterator[Pod]:
        exporters = (one for one in self.workloads.daemonsets() if "dcgm-exporter" in one.name)
        return (pod for one in exporters for pod in self.pods.of(one))

    def owns(self, instance: Instance) -> bool | None:
        """Whether it is in this cluster.

        None if no tag names a cluster, so only a Node can tell.
        """
        named = clusters_in(instance.tags)
        return self.settings.cluster in named if named else None

    def instance_in(self, signal: InstanceSignal) -> Instance:
        """The remedies that admit one event share this read, since most events are not ours."""
        read = partial(self.instances.get, signal.instance_id)
        return self.calls.result(_DESCRIBE.about(signal.symptom), read, timeout=UNTIL_ANSWERED)

    def node_of(self, instance: Instance, hint: str | None = None) -> Node | None:
        """This cluster's Node for the instance, if it has one."""
        if self.owns(instance) is False:
            return None
        if self.owns(instance) or NTH_TAG in instance.tags or not instance.dns_name:
            return self.nodes.find(instance.id, hint, instance.dns_name)
        # This instance is probably not a node, and the account may have thousands like it. Try the
        # likely names, and list all nodes only if this cluster uses custom names.
        guessed = self.nodes.guess(instance.id, hint, instance.dns_name)
        return guessed or (self.nodes.find(instance.id) if self._has_custom_names() else None)

    def note_custom_names(self, nodes: Iterable[Node]) -> None:
        """Record that node names cannot be guessed here, for `node_of`. The sweep calls this."""
        if any(node.instance_id and not _USUAL_NAME.fullmatch(node.name) for node in nodes):
            self._custom_names().put(_CUSTOM_NAMES, LastRun(at=now()))

    def _has_custom_names(self) -> bool:
        try:
            seen = self._custom_names().get(_CUSTOM_NAMES)
        except ServiceError:
            return True
        return seen is not None and since(seen.at) < timedelta(days=30)

    def _custom_names(self) -> Records[LastRun]:
        return self.records("sweep", LastRun)
