"""The questions that every pool answers, so that remedies and commands need not know its kind."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from nodemedic.aws.groups import Update
from nodemedic.model.cluster import Amounts, Taint, Terms
from nodemedic.model.fit import Misfit
from nodemedic.model.nodes import Node
from nodemedic.model.placeholders import Wanted
from nodemedic.model.pods import Pod
from nodemedic.model.pool_launches import PoolCause
from nodemedic.model.zones import ImpairedZone
from nodemedic.world import Snapshot

# An instance's place in its pool. One that is `leaving` has yet to be terminated by the pool.
Standing = Literal["in_service", "leaving", "gone"]
Repairer = Literal["eks", "karpenter", "karpenter_maybe", "auto_mode"]
# Takes a pod, and the nodes that can reach each of its volumes.
Fit = Callable[[Pod, Sequence[Terms]], Misfit | None]


class LaunchFailure(NamedTuple):
    """Why a pool gets no new node."""

    # In the words of AWS or Karpenter.
    message: str
    # The first command for a person to run.
    command: str
    cause: PoolCause = "other"

    @property
    def is_lack_of_room(self) -> bool:
        """Whether the pool could launch again once one of its own nodes has gone."""
        return self.cause in ("limit", "reservation_full")


class Ceiling(NamedTuple):
    """What keeps a pool below a size."""

    # Empty where the max size is a setting of its own, which needs no explaining.
    why: str
    # The command that makes room.
    command: str


class Pool(ABC):
    """One read of a pool. To see a change, ask `pools.get` again."""

    # Identifies the pool in records and incidents.
    key: str
    # The name that people use.
    name: str

    @property
    @abstractmethod
    def marks(self) -> Mapping[str, Mapping[str, str]]:
        """By the pool's description, the tags or annotations that may have `nodemedic/ignore`."""

    @abstractmethod
    def goes_by(self, name: str) -> bool: ...

    @property
    def is_control_plane(self) -> bool:
        return False

    # Its nodes

    @abstractmethod
    def nodes(self, snapshot: Snapshot) -> list[Node]: ...

    @property
    @abstractmethod
    def instance_ids(self) -> list[str]: ...

    @abstractmethod
    def standing_of(self, instance_id: str) -> Standing: ...

    def leaving_since(self, instance_id: str) -> datetime | None:
        """When the pool was told to end an instance that is still `leaving`."""
        return None

    @property
    def removes_empty_nodes(self) -> bool:
        """Whether the pool itself does. An autoscaler beside it does not count."""
        return False

    @abstractmethod
    def outdated(self) -> set[str]:
        """The instances that differ from what the pool would launch now."""

    @abstractmethod
    def why_not_rolled(self, *, only_outdated: bool) -> str | None:
        """Why its nodes cannot safely be replaced batch by batch, and what works instead."""

    @property
    def consolidates(self) -> bool:
        """Whether the pool itself moves running work to cheaper nodes."""
        return False

    def expiry_of(self, node: Node) -> datetime | None:
        """When the pool itself will remove the node for its age."""
        return None

    @property
    def allows_machine_access(self) -> bool:
        """Whether nodemedic may reboot the pool's instances, or run a command on them."""
        return True

    @abstractmethod
    def repairer(self) -> Repairer | None:
        """The system that repairs a node of this pool once a condition shows a fault, if any."""

    @abstractmethod
    def end(self, instance_id: str, *, shrink: bool) -> None:
        """Terminate exactly this instance. Without `shrink`, the desired size stays as it is."""

    # Its sizes, in units of `node_weight`

    @property
    @abstractmethod
    def min(self) -> int: ...

    @property
    @abstractmethod
    def max(self) -> int: ...

    @property
    @abstractmethod
    def desired(self) -> int: ...

    @property
    def node_weight(self) -> int | None:
        """What one more node adds to the sizes. None if that depends on its instance type."""
        return 1

    @property
    def unit(self) -> str:
        """What its sizes count: "units", "vcpu" or "memory-mib"."""
        return "units"

    @property
    def shortfall(self) -> int:
        """How much of the desired size it keeps asking for in vain, until that size is lowered."""
        return 0

    def cancel_launch(self, size: int) -> None:
        """For a pool with a `shortfall`: lower the desired size to this."""
        raise NotImplementedError

    @property
    def may_end_at_min(self) -> bool:
        """Whether `end` works at the min size, without the pool having to launch another."""
        return False

    @property
    def can_shrink(self) -> bool:
        """False while a min size, such as another incident's hold, keeps it at its present size."""
        return self.may_end_at_min or self.desired > self.min

    @property
    def is_updating(self) -> bool:
        """Whether another change is under way, so that the sizes may be about to change."""
        return False

    @abstractmethod
    def set_min(self, size: int) -> str | None:
        """Only for a hold. Returns the id of an update, if the change takes time and may fail."""

    def update(self, update_id: str) -> Update:
        return Update(is_over=True)

    @property
    def is_at_min(self) -> bool:
        """Whether its min size keeps all of its nodes."""
        return self.desired <= self.min

    def size_of(self, instance_ids: Collection[str]) -> int:
        return len(instance_ids)

    def nodes_in(self, size: int) -> int:
        return size

    @abstractmethod
    def accelerators_in(self, size: int) -> int: ...

    @abstractmethod
    def ceiling(self, size: int) -> Ceiling:
        """For a size that is above the max."""

    # Holding it

    @property
    def has_own_min(self) -> bool:
        """False if only holds give it a min size, so that 0 is always the size to go back to."""
        return True

    def has_taken_min(self, size: int) -> bool:
        """Whether a min size that has been set is in force. Raises if it has been refused."""
        return True

    def safe_min(self, size: int) -> int:
        """The min size nearest to this one that can be set now without stopping a pod."""
        return size

    @property
    @abstractmethod
    def in_service(self) -> list[str]:
        """The instances that have been launched, and count toward its desired size."""

    def ready_size(self, snapshot: Snapshot) -> int:
        nodes = {one: snapshot.node_of(one) for one in self.in_service}
        return self.size_of([one for one, node in nodes.items() if node and node.ready])

    # Commands with which a person saves money

    @property
    @abstractmethod
    def lower_min_command(self) -> str | None:
        """Sets its own min size to 0. None if it has none."""

    @property
    @abstractmethod
    def scale_in_command(self) -> str:
        """Shows or changes why its empty nodes stay."""

    @abstractmethod
    def remove_command(self, instance_id: str) -> str:
        """Gets rid of an empty node that a hold has left behind."""

    @abstractmethod
    def spot_command(self, types: list[str], snapshot: Snapshot) -> str | None:
        """Gives its work spot instances of these types, with the same labels and taints.

        None if those are not known.
        """

    # Its launches

    @property
    def announces_failed_launches(self) -> bool:
        """Whether an event tells nodemedic of a failed launch."""
        return False

    @property
    def grows_for_pods(self) -> bool:
        """Whether a pending pod gets it a node. Any other pool grows by a larger min size."""
        return False

    @abstractmethod
    def next_node(self, snapshot: Snapshot) -> Fit | None:
        """Tells why a pod could not run on the pool's next node. None if that is unknown."""

    @abstractmethod
    def taints_at_boot(self) -> Sequence[Taint]:
        """The taints that its configuration gives a new node, including those for the start."""

    def next_room(self, snapshot: Snapshot) -> Amounts | None:
        """What its next node has for pods. None if that is unknown, or chosen at each launch."""
        return None

    @property
    @abstractmethod
    def zones(self) -> list[str]:
        """The zones that it launches in. Empty if it allows every zone."""

    def might_launch_in(self, impaired: Mapping[str, ImpairedZone]) -> str | None:
        """One of these zones, if nodemedic cannot keep the pool's next node out of it."""
        hit = [zone for zone in impaired if zone in self.zones or not self.zones]
        # A placeholder can ask for another zone, if the pool has one.
        can_avoid = self.grows_for_pods and set(self.zones) != set(hit)
        return None if can_avoid else next(iter(hit), None)

    @abstractmethod
    def spot_types(self) -> list[str] | None:
        """The instance types that it names. None unless it launches spot instances."""

    def grows_on_demand_to(self, size: int) -> bool:
        """For a spot pool: whether the node that takes it to this size must be on-demand."""
        return False

    @abstractmethod
    def disk_setting(self, gib: int | None, *, is_extra: bool) -> str:
        """Tells a person where to set the size of its next nodes' disk, and to what if given.

        An extra disk is one that the node has beside the kubelet's own.
        """

    def placeholder_like(self, node: Node, same: Collection[str]) -> Wanted:
        """For a pool that grows for pods: a request for one of its nodes.

        That node gets this one's value of each label in `same`, if the pool still allows it.
        """
        raise NotImplementedError

    @property
    def may_drain_first(self) -> bool:
        """Whether a replacement may end the old node first, where there is no room for two."""
        return False

    def limit_against(self, node: Node, demand: Amounts) -> str | None:
        """In words, what certainly leaves no room for this node's successor, if anything does."""
        return None

    def known_capacity(self, node: Node) -> Amounts:
        """What the pool takes the node to have, whatever its agents advertise. Empty if unknown."""
        return {}

    def is_added_by_agent(self, label: str) -> bool:
        """Whether the pool's nodes get this label only from an agent, so none can be asked for."""
        return False

    @property
    @abstractmethod
    def launch_command(self) -> str:
        """The first command for a person to run when the pool launches nothing."""

    @abstractmethod
    def launch_failure(
        self, since: datetime, wanted: int, pod: Pod | None = None
    ) -> LaunchFailure | None:
        """Why the pool does not get to the size `wanted`, if it has been failing since then.

        `pod` is what the next node is for, where the pool chooses each node by its pods.
        """
