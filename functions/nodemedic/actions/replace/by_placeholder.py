"""Gets a new node by a placeholder pod, for a pool that grows for pods.

The placeholder asks for all that the old node's pods ask for together, so the node that it gets
can take them. Just before the drain it is swapped for one that takes no room. The real pods then
need no preemption, which many batch jobs and their schedulers never use, and Karpenter still cannot
remove the new node as empty while a job saves its checkpoint.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime

from nodemedic.actions.base import Step
from nodemedic.actions.replace import stranded_pods
from nodemedic.actions.replace.facts import PlaceholderCreated
from nodemedic.model.cluster import (
    INSTANCE_TYPE,
    ZONE,
    ZONE_LABELS,
    Amounts,
    Requirement,
    Terms,
    is_accelerator,
)
from nodemedic.model.fit import free_room, meets
from nodemedic.model.nodes import Node
from nodemedic.model.placeholders import Wanted
from nodemedic.model.pods import Pod
from nodemedic.pools import Pool
from nodemedic.world import Snapshot, World

_ARCH = "kubernetes.io/arch"
_OF_EVERY_TYPE = ("cpu", "memory", "ephemeral-storage", "pods")
# Karpenter sets room aside for every DaemonSet that might run on a node. A request for all the CPU
# that is really free could thus get a larger type, or none.
_MOST_OF_THE_CPU = 0.75


def purpose_of(incident_id: str, action_key: str) -> str:
    """Names one replacement's placeholders, in their label."""
    return f"{incident_id}-{action_key}"


def incident_of(purpose: str) -> str:
    return purpose.rpartition("-")[0]


def is_node_wanted(old: Node, pool: Pool, snapshot: Snapshot) -> bool:
    """An empty node gets a successor only in a pool that keeps empty nodes.

    A node that a hold keeps does not count as empty. A node gets none if its pods were drained for
    a reboot or never started there, since Karpenter has then launched another for them, or will.
    """
    if stranded_pods.movable(old, snapshot) or _of_holds(old, snapshot):
        return True
    was_drained = old.quarantine is not None and old.quarantine.reboot_at is not None
    return not (pool.removes_empty_nodes or was_drained or old.is_initializing)


def _of_holds(node: Node, snapshot: Snapshot) -> list[Pod]:
    on_node = snapshot.pods_on(node)
    return [pod for pod in on_node if pod.is_placeholder and pod.owner and not pod.stops_at]


def demand_of(pods: Iterable[Pod]) -> Amounts:
    total: dict[str, float] = defaultdict(float)
    for pod in pods:
        for name, amount in pod.spec.demand.items():
            total[name] += amount
    return dict(total)


def known_part(demand: Amounts, old: Node, pool: Pool) -> Amounts:
    """The demand, less what Karpenter does not know this node's type to have.

    Time slices, MIG devices and huge pages appear only once a node runs. For a pod that asks for
    them, Karpenter launches nothing, or a type with as many whole GPUs.
    """
    known = pool.known_capacity(old)
    return {
        name: amount if name in _OF_EVERY_TYPE or not known else min(amount, known.get(name, 0))
        for name, amount in demand.items()
    }


def wanted_for(old: Node, pool: Pool, snapshot: Snapshot, *, elsewhere: bool) -> Wanted:
    """With `elsewhere`, it prefers another instance type or zone, whose spot capacity is apart."""
    pods = stranded_pods.movable(old, snapshot)
    needs = [need for pod in pods for need in _needs_of(pod, old, snapshot)]
    askable = [need for need in needs if not pool.is_added_by_agent(need.key)]
    demand = known_part(in_full := demand_of(pods), old, pool)
    # What cannot be asked for by name comes with a node of the same type that is nearly empty.
    has_unnamed_devices = demand != in_full or any(pod.spec.has_device_claims for pod in pods)
    if has_unnamed_devices or not pods:
        cpu = max(demand.get("cpu", 0), _most_of_the_cpu(old, snapshot))
        demand = {**(demand if pods else _accelerators_of(old, pool)), "cpu": cpu}
    # A pod's image may be for one architecture only.
    same = [_ARCH, *([INSTANCE_TYPE] if has_unnamed_devices or askable != needs else [])]
    its_pool = pool.placeholder_like(old, same)
    avoided = [key for key in (INSTANCE_TYPE, ZONE) if elsewhere and key in old.labels]
    return replace(
        its_pool,
        requirements=[*its_pool.requirements, *askable],
        demand=demand,
        preferences=[Requirement(key, "NotIn", (old.labels[key],)) for key in avoided],
        repels=[
            term if "namespaceSelector" in term else {"namespaces": [pod.namespace], **term}
            for pod in {one.workload: one for one in pods or _of_holds(old, snapshot)}.values()
            for term in pod.spec.repels
            # The pods themselves are still in the old node's zone, so only hosts can be avoided.
            if term["topologyKey"] == "kubernetes.io/hostname"
        ],
    )


def whole_node_like(old: Node, pool: Pool, snapshot: Snapshot) -> Wanted:
    """A request for a node of the same type with nothing else on it."""
    demand = {**_accelerators_of(old, pool), "cpu": _most_of_the_cpu(old, snapshot)}
    return replace(pool.placeholder_like(old, [_ARCH, INSTANCE_TYPE]), demand=demand)


def _needs_of(pod: Pod, old: Node, snapshot: Snapshot) -> Iterator[Requirement]:
    """Its node selector and, of its affinity and its volumes' zones, what the old node meets."""
    labels = dict.fromkeys(ZONE_LABELS, old.labels.get(ZONE, "")) | dict(old.labels)

    def met(terms: Terms) -> tuple[Requirement, ...]:
        return next((term for term in terms if all(meets(labels, need) for need in term)), ())

    of_volumes = (need for terms in snapshot.volume_terms(pod) for need in met(terms))
    for need in (*pod.spec.selected_labels, *met(pod.spec.affinity), *of_volumes):
        # Karpenter launches nothing for a pod that names hosts, and the volume driver's own zone
        # label reaches a node only after its start.
        if need.key in ZONE_LABELS:
            yield need._replace(key=ZONE)
        elif need.key not in ("kubernetes.io/hostname", "metadata.name"):
            yield need


def _most_of_the_cpu(old: Node, snapshot: Snapshot) -> float:
    """What only a node as large as this one can offer, and only while it is nearly empty."""
    daemons = (pod for pod in snapshot.pods_on(old) if pod.belongs_to_node)
    return _MOST_OF_THE_CPU * max(free_room(old, daemons).get("cpu", 0), 0)


def _accelerators_of(old: Node, pool: Pool) -> Amounts:
    """A sick node may advertise too few, and one that shares them too many."""
    known = pool.known_capacity(old)
    return {name: known[name] for name in filter(is_accelerator, known) if name in old.capacity}


def arrived(purpose: str, snapshot: Snapshot) -> tuple[Node | None, Pod | None]:
    """The placeholder's node once that is open for pods, and the placeholder if it exists.

    A placeholder that has failed, or whose node is leaving, is deleted so that it can be made anew.
    """
    world = snapshot.world
    pods = world.placeholders.pods(purpose)
    name = next((pod.node for pod in pods if pod.node), None)
    node = world.nodes.get(name) if name else None
    is_lost = name and (node is None or node.unschedulable or node.disrupted_by)
    if is_lost or any(pod.finished for pod in pods):
        world.placeholders.delete(pods)
        return None, None
    is_open = node is not None and snapshot.is_open_for_pods(node, with_accelerators=False)
    return node if is_open else None, next(iter(pods), None)


def ask(purpose: str, wanted: Wanted, pool: Pool, until: datetime, step: Step) -> None:
    """Create the placeholder: at first, and again whenever a real pod has taken its node."""
    step.world.placeholders.ask_for_node(purpose, wanted, until)
    step.record(PlaceholderCreated(pool=pool.name))


def free_the_room(purpose: str, new: Node, until: datetime, world: World) -> None:
    world.placeholders.keep_node(purpose, new.name, until)
    world.placeholders.delete_request(purpose)


def withdraw(purpose: str, world: World) -> None:
    world.placeholders.delete(world.placeholders.pods(purpose))
