"""A NodePool of Karpenter or EKS Auto Mode as a pool.

A node's labels name its pool, so the NodePool itself is read only when an answer needs it. Work
that needs nothing of Karpenter, such as a drain or a reboot, thus needs no right on its objects.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cached_property

from nodemedic.model.cluster import INSTANCE_TYPE, ZONE, Amounts, Requirement, Taint, Terms
from nodemedic.model.errors import PermanentError
from nodemedic.model.fit import Misfit, meets
from nodemedic.model.karpenter import CAPACITY_TYPE, NodeClaim, NodePool
from nodemedic.model.nodes import NODE_POOL, Node
from nodemedic.model.placeholders import Wanted
from nodemedic.model.pods import Pod
from nodemedic.model.text import shell
from nodemedic.pools import node_pool_fit, node_pool_launches, node_pool_sizes
from nodemedic.pools.pool import Ceiling, Fit, LaunchFailure, Pool, Repairer, Standing
from nodemedic.world import Snapshot, World

# No Auto Scaling group can have a colon in its name, so the keys of the two kinds never clash.
KEY_PREFIX = "nodepool:"
# The labels that Node Feature Discovery and the GPU Operator derive from a node's hardware.
_OF_AGENTS = ("feature.node.kubernetes.io/", "nvidia.com/")


class KarpenterPool(Pool):
    def __init__(
        self, name: str, world: World, *, is_auto_mode: bool, spec: NodePool | None = None
    ) -> None:
        self.key, self.name, self._world = KEY_PREFIX + name, name, world
        self._is_auto_mode = is_auto_mode
        if spec:
            self.spec = spec

    @classmethod
    def of(cls, spec: NodePool, world: World) -> "KarpenterPool":
        return cls(spec.name, world, is_auto_mode=spec.is_auto_mode, spec=spec)

    @cached_property
    def spec(self) -> NodePool:
        if spec := self._world.karpenter.pool(self.name):
            return spec
        if self._world.karpenter.is_installed():
            raise PermanentError(f'the cluster has no NodePool "{self.name}"', "404")
        missing = "the cluster lacks the CRDs of karpenter.sh/v1"
        raise PermanentError(f'the NodePool "{self.name}" cannot be read: {missing}', "404")

    @cached_property
    def claims(self) -> list[NodeClaim]:
        return self._world.karpenter.claims(self.name)

    def claim_of(self, instance_id: str | None) -> NodeClaim | None:
        found = (claim for claim in self.claims if claim.instance_id == instance_id)
        return next(found, None) if instance_id else None

    @property
    def marks(self) -> Mapping[str, Mapping[str, str]]:
        return {f"NodePool {self.name}": self.spec.annotations}

    def goes_by(self, name: str) -> bool:
        return name in (self.name, self.key)

    def nodes(self, snapshot: Snapshot) -> list[Node]:
        return [node for node in snapshot.nodes.values() if node.node_pool == self.name]

    @property
    def instance_ids(self) -> list[str]:
        return [claim.instance_id for claim in self.claims if claim.instance_id]

    def standing_of(self, instance_id: str) -> Standing:
        claim = self.claim_of(instance_id)
        if claim is None or claim.has("InstanceTerminating"):
            return "gone"
        return "leaving" if claim.deleted_at else "in_service"

    def leaving_since(self, instance_id: str) -> datetime | None:
        claim = self.claim_of(instance_id)
        return claim.deleted_at if claim else None

    @property
    def removes_empty_nodes(self) -> bool:
        return self.grows_for_pods and self.spec.removes_empty_nodes

    def outdated(self) -> set[str]:
        """Karpenter marks such a claim as drifted."""
        return {one.instance_id for one in self.claims if one.instance_id and one.has("Drifted")}

    def why_not_rolled(self, *, only_outdated: bool) -> str | None:
        if node_pool_sizes.is_set_by_gitops(self.spec):
            ceiling = self.ceiling(self.desired + 1)
            return f"{ceiling.why}. To allow it: {ceiling.command}"
        if self.spec.replaces_drifted and self.outdated():
            budget = '{nodes: "0", reasons: [Drifted]}'
            return (
                "Karpenter is replacing its drifted nodes itself, with no canary and one node of a"
                f" job at a time. First add {budget} to the NodePool's spec.disruption.budgets"
            )
        return None

    @property
    def consolidates(self) -> bool:
        return self.grows_for_pods and self.spec.consolidates

    def expiry_of(self, node: Node) -> datetime | None:
        claim = self.claim_of(node.instance_id)
        return claim.expires_at if claim else None

    @property
    def allows_machine_access(self) -> bool:
        return not self._is_auto_mode

    def repairer(self) -> Repairer | None:
        if self._is_auto_mode:
            return "auto_mode"
        if (repairs := self._world.autoscalers.karpenter_repairs()) is not None:
            return "karpenter" if repairs else None
        # Its pod is not found. The feature is off by default, and our work stands aside if
        # Karpenter does begin a repair. So leave the node only if we could not replace it anyway.
        try:
            return None if self._world.karpenter.pool(self.name) else "karpenter_maybe"
        except PermanentError:
            return "karpenter_maybe"

    def end(self, instance_id: str, *, shrink: bool) -> None:
        """Karpenter decides by itself whether the pool needs another node."""
        if claim := self.claim_of(instance_id):
            self._world.karpenter.delete(claim)

    @cached_property
    def min(self) -> int:
        return node_pool_sizes.min_of(self.spec, self._world)

    @property
    def max(self) -> int:
        return node_pool_sizes.max_of(self.spec, self._world)

    @property
    def desired(self) -> int:
        if self.spec.replicas is not None:
            return self.spec.replicas
        return sum(not claim.deleted_at for claim in self.claims)

    @property
    def may_end_at_min(self) -> bool:
        return True

    def set_min(self, size: int) -> None:
        node_pool_sizes.set_min(self.spec, size, self._world)

    @property
    def is_at_min(self) -> bool:
        return self.has_own_min or (self.min > 0 and super().is_at_min)

    def accelerators_in(self, size: int) -> int:
        return node_pool_sizes.accelerators_in(self.spec, size, self._world)

    def ceiling(self, size: int) -> Ceiling:
        return node_pool_sizes.ceiling(self.spec, size, self._world)

    @property
    def has_own_min(self) -> bool:
        return self.spec.replicas is not None

    def has_taken_min(self, size: int) -> bool:
        return node_pool_sizes.has_taken_min(self.spec, size, self._world)

    def safe_min(self, size: int) -> int:
        return node_pool_sizes.safe_min(self.spec, size, self._world)

    @property
    def in_service(self) -> list[str]:
        return [one.instance_id for one in self.claims if one.instance_id and not one.deleted_at]

    @property
    def lower_min_command(self) -> str | None:
        return node_pool_sizes.lower_min_command(self.spec)

    @property
    def scale_in_command(self) -> str:
        return node_pool_sizes.scale_in_command(self.spec)

    def remove_command(self, instance_id: str) -> str:
        claim = self.claim_of(instance_id)
        assert claim
        if self.grows_for_pods:
            return shell("kubectl", "delete", "nodeclaim", claim.name)
        # Only finished pods keep a hold from lowering `replicas` by an empty node.
        finished = f"spec.nodeName={claim.node},status.phase!=Running,status.phase!=Pending"
        return shell("kubectl", "delete", "pods", "-A", "--field-selector", finished)

    def spot_command(self, types: list[str], snapshot: Snapshot) -> str | None:
        edit = shell("kubectl", "edit", "nodepool", self.name)
        return f"{edit}  # add spot to the requirement karpenter.sh/capacity-type"

    @property
    def grows_for_pods(self) -> bool:
        return self.spec.replicas is None

    def next_node(self, snapshot: Snapshot) -> Fit | None:
        def misfit(pod: Pod, volumes: Sequence[Terms]) -> Misfit | None:
            late = {one.key for one in pod.spec.wanted_labels if self.is_added_by_agent(one.key)}
            at_launch = replace(pod, spec=pod.spec.without_labels(late))
            return node_pool_fit.misfit(self.spec, at_launch, volumes, self._world)

        return misfit

    def taints_at_boot(self) -> Sequence[Taint]:
        return [*self.spec.taints, *self.spec.startup_taints]

    @property
    def zones(self) -> list[str]:
        return node_pool_fit.allowed(self.spec, ZONE)

    def spot_types(self) -> list[str] | None:
        is_spot = "spot" in node_pool_fit.allowed(self.spec, CAPACITY_TYPE)
        named = node_pool_fit.named_types(self.spec, self._world)
        return [one.name for one in named] if is_spot else None

    def is_added_by_agent(self, label: str) -> bool:
        declared = {*self.spec.labels, *(one.key for one in self.spec.requirements)}
        return label.startswith(_OF_AGENTS) and label not in declared

    def known_capacity(self, node: Node) -> Amounts:
        claim = self.claim_of(node.instance_id)
        return claim.capacity if claim else {}

    def disk_setting(self, gib: int | None, *, is_extra: bool) -> str:
        key, where = "spec.blockDeviceMappings[].ebs.volumeSize", "EC2NodeClass"
        if self._is_auto_mode:
            key, where = "spec.ephemeralStorage.size", "NodeClass"
        change = f"set {key} to {gib}Gi" if gib else f"raise {key}"
        return f"{change} in the {where} {self.spec.node_class.name}"

    def placeholder_like(self, node: Node, same: Collection[str]) -> Wanted:
        kept = (
            Requirement(key, "In", (node.labels[key],))
            for key in same
            if key in node.labels
            and all(meets(node.labels, need) for need in self.spec.requirements if need.key == key)
        )
        return Wanted([Requirement(NODE_POOL, "In", (self.name,)), *kept], self.spec.taints)

    @property
    def may_drain_first(self) -> bool:
        return True

    def limit_against(self, node: Node, demand: Amounts) -> str | None:
        if node_pool_sizes.is_set_by_gitops(self.spec):
            return f"{self.spec.managed_by} sets the replicas of the NodePool {self.name}"
        # A limit counts a node's whole capacity. That is known only if the pool has just one type.
        types = node_pool_fit.allowed(self.spec, INSTANCE_TYPE)
        capacity = self.known_capacity(node) if types == [node.labels.get(INSTANCE_TYPE)] else {}
        limit = self.spec.limit_against(capacity or demand)
        return limit and f"the NodePool {self.name} is at its limit on {limit}"

    @property
    def launch_command(self) -> str:
        return shell("kubectl", "describe", "nodepool", self.name)

    def launch_failure(
        self, since: datetime, wanted: int, pod: Pod | None = None
    ) -> LaunchFailure | None:
        return node_pool_launches.failure(self.spec, self.claims, since, wanted, self._world, pod)
