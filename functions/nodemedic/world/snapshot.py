"""What the sweep's detectors see. Each part is read once, paged, and only if one asks for it."""

from collections.abc import Callable
from datetime import timedelta
from functools import cached_property
from typing import Any, TypeVar

from nodemedic.model.autoscaler import Autoscaler
from nodemedic.model.clock import now
from nodemedic.model.cloud import Group
from nodemedic.model.incident import Incident
from nodemedic.model.nodes import Node
from nodemedic.model.pods import Workload
from nodemedic.model.signals import Signal
from nodemedic.world.access import LastRun, World
from nodemedic.world.unknowns import Unknowns

T = TypeVar("T")


class Snapshot:
    def __init__(self, world: World, incidents: list[Incident]) -> None:
        self.world = world
        self.policy = world.policy
        self.at = now()
        # The latest incident of each subject, open or not.
        self.incidents = incidents
        # The symptoms that the detectors found; None until all of them have looked.
        self.symptoms: set[str] | None = None
        self.unknown = Unknowns()
        self._reads: dict[object, Any] = {}

    @cached_property
    def nodes(self) -> dict[str, Node]:
        return {node.name: node for node in self.world.nodes.all()}

    @cached_property
    def _by_instance(self) -> dict[str | None, Node]:
        return {node.instance_id: node for node in self.nodes.values()}

    @cached_property
    def groups_in_region(self) -> list[Group]:
        return self.world.groups.in_region()

    @cached_property
    def groups(self) -> list[Group]:
        return [group for group in self.groups_in_region if self.world.groups.owns(group)]

    @cached_property
    def daemonsets(self) -> list[Workload]:
        return self.world.workloads.daemonsets()

    @cached_property
    def autoscaler(self) -> Autoscaler:
        return self.world.autoscalers.cluster_autoscaler()

    @cached_property
    def nominated(self) -> set[tuple[str, str]]:
        return self.world.autoscalers.nominated_by_karpenter()

    def once(self, read: Callable[[World], T]) -> T:
        """For a read that several detectors need, and that a layer above this one defines."""
        if read not in self._reads:
            self._reads[read] = read(self.world)
        answer: T = self._reads[read]
        return answer

    def is_open_for_pods(self, node: Node, *, with_accelerators: bool) -> bool:
        """A new node is Ready before its agents have lifted their taints and found its GPUs."""
        is_starting = node.taints and any(map(self.autoscaler.is_lifted_at_boot, node.taints))
        return node.ready and not is_starting and node.advertises_accelerators >= with_accelerators

    def node_of(self, instance_id: str) -> Node | None:
        return self._by_instance.get(instance_id)

    def nodes_of(self, group: Group) -> list[Node]:
        return [node for member in group.members if (node := self.node_of(member))]

    def open_incidents(self, remedy: str) -> list[Incident]:
        return [i for i in self.incidents if i.is_open and i.remedy == remedy]

    def no_longer_finds(self, incident: Incident) -> bool:
        """The detectors have looked, and found none of this incident's symptoms."""
        signals = incident.signals_of(Signal)
        has_looked = self.unknown.by_name.keys().isdisjoint(
            [incident.subject, *incident.about.workloads]
        )
        return (
            has_looked
            and self.symptoms is not None
            and self.symptoms.isdisjoint(s.symptom for s in signals)
        )

    def due(self, task: str, every: timedelta) -> bool:
        """For reads that cost money: true at most once in `every`."""
        runs = self.world.records("sweep", LastRun)
        last = runs.get(task)
        # Sweeps drift by some seconds; without the allowance every other one would just miss.
        if last and self.at - last.at < every - timedelta(seconds=15):
            return False
        runs.put(task, LastRun(at=self.at))
        return True
