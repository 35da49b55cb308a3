"""Chooses the old nodes to replace next. These are pure functions.

A distributed job restarts whenever it loses a rank. The nodes that share a job therefore form a
*unit*, which is never split between batches.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from nodemedic.model.cluster import ZONE
from nodemedic.model.nodes import Node
from nodemedic.model.pods import Pod


@dataclass(frozen=True)
class Unit:
    nodes: list[Node]
    # The pods that have to move.
    pods: list[Pod]

    @property
    def names(self) -> set[str]:
        return {node.name for node in self.nodes}

    @property
    def shared_jobs(self) -> list[str]:
        """The jobs that have ranks on several of its nodes."""
        places = {(pod.job.key, pod.node) for pod in self.pods if pod.job and pod.job.selector}
        return sorted(job for job, nodes in Counter(job for job, _ in places).items() if nodes > 1)


def may_finish(pod: Pod) -> bool:
    """Whether `--wait-for-jobs` waits for it. A service's replica never finishes."""
    return pod.is_work and not (pod.is_replica or pod.stops_at)


def units_of(nodes: Sequence[Node], pods: Iterable[Pod]) -> list[Unit]:
    unit_of = {node.name: Unit([node], []) for node in nodes}
    first_node_of_job: dict[object, str] = {}
    for pod in pods:
        if not (pod.node in unit_of and pod.is_work and not pod.stops_at):
            continue
        unit = unit_of[pod.node]
        unit.pods.append(pod)
        if pod.job and pod.job.selector:
            other = unit_of[first_node_of_job.setdefault(pod.job, pod.node)]
            if other is not unit:
                other.nodes.extend(unit.nodes)
                other.pods.extend(unit.pods)
                unit_of |= dict.fromkeys(unit.names, other)
    return list({id(unit): unit for unit in unit_of.values()}.values())


class Services:
    """Where each service's replicas are, to keep a batch from stopping all the Ready ones."""

    def __init__(self, pods: Iterable[Pod], starting_since: datetime) -> None:
        """A replica that is not Ready counts as starting if it was created after that time."""
        self._ready: dict[str, set[str | None]] = defaultdict(set)
        self._starting: dict[str, set[str | None]] = defaultdict(set)
        for pod in (one for one in pods if one.is_replica and not one.stops_at):
            if pod.ready:
                self._ready[pod.workload].add(pod.node)
            elif pod.created_at > starting_since:
                self._starting[pod.workload].add(pod.node)

    def awaited_by(self, unit: Unit) -> set[str]:
        """The services that would have no Ready pod without this unit, but will have one soon."""
        return {one for one in self._of(unit, unit.names) if self._starting[one] - unit.names}

    def are_stopped_by_adding(self, unit: Unit, batch: set[str]) -> bool:
        """Whether the two together have all the Ready pods of a service, though neither has."""
        return bool(self._of(unit, unit.names | batch) - self._of(unit, unit.names))

    def _of(self, unit: Unit, nodes: set[str]) -> set[str]:
        """The unit's services whose Ready pods are all on these nodes."""
        serving = {pod.workload for pod in unit.pods if pod.is_replica and pod.ready}
        return {one for one in serving if self._ready[one] <= nodes}


def next_batch(
    units: Sequence[Unit], most: int, services: Services, blocked: Collection[str | None]
) -> list[Unit]:
    """As many units as have `most` nodes together, or else a single larger one.

    A unit that needs a person, because it is too large or has one of the `blocked` nodes, comes
    last and alone. All the others are done by then.
    """

    def needs_person(unit: Unit) -> bool:
        return len(unit.nodes) > most or not unit.names.isdisjoint(blocked)

    batch: list[Unit] = []
    names: set[str] = set()
    for unit in _in_order([one for one in units if not needs_person(one)]):
        fits = len(names) + len(unit.nodes) <= most
        if fits and not services.are_stopped_by_adding(unit, names):
            batch.append(unit)
            names |= unit.names
    return batch or sorted(units, key=lambda one: not one.names.isdisjoint(blocked))[:1]


def _in_order(units: Sequence[Unit]) -> list[Unit]:
    """Empty nodes first, since their successors add room. Then one from each zone in turn.

    Auto Scaling spreads new nodes evenly over the zones. If the old ones left unevenly, it would
    terminate further nodes to restore the balance.
    """
    seen: Counter[object] = Counter()

    def place(unit: Unit) -> tuple[bool, int]:
        key = bool(unit.pods), unit.nodes[0].labels.get(ZONE)
        seen[key] += 1
        return bool(unit.pods), seen[key]

    return sorted(units, key=place)
