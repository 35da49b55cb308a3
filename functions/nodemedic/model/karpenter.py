"""Karpenter's objects, trimmed to what remedies decide on. EKS Auto Mode uses the same two kinds.

A NodePool says what may be launched. A NodeClaim stands for one machine of a pool, from before its
launch until its termination, and owns that machine's Node.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from nodemedic.model.cluster import Amounts, Requirement, Taint
from nodemedic.model.nodes import Condition

CAPACITY_TYPE = "karpenter.sh/capacity-type"
APPLY_RBAC = "kubectl apply -f infra/rbac-karpenter.yaml"


class NodeClassRef(NamedTuple):
    """Names the object with a pool's AWS settings: an EC2NodeClass, or Auto Mode's NodeClass."""

    group: str
    kind: str
    name: str


@dataclass(frozen=True, slots=True)
class NodePool:
    name: str
    uid: str
    annotations: Mapping[str, str]
    node_class: NodeClassRef
    # What each of its nodes gets, and what their other labels must meet.
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    startup_taints: tuple[Taint, ...]
    requirements: tuple[Requirement, ...]
    # The most that its nodes may have together, and what they have now. Both may count "nodes".
    limits: Amounts
    used: Amounts
    # Set on a static pool, which keeps this many nodes and does not grow for pods.
    replicas: int | None
    removes_empty_nodes: bool
    conditions: Mapping[str, Condition]
    # The operator or GitOps tool that would put a change back.
    managed_by: str | None
    # Karpenter replaces its busy nodes with cheaper ones.
    consolidates: bool = True
    # False if a budget forbids Karpenter at all times to replace a node for being outdated.
    replaces_drifted: bool = True

    @property
    def is_auto_mode(self) -> bool:
        return self.node_class.group == "eks.amazonaws.com"

    def limit_against(self, more: Amounts) -> str | None:
        """The resource whose limit would be exceeded by one more node with this much of each."""
        wanted = {**more, "nodes": 1}
        over = (
            name
            for name, limit in self.limits.items()
            if wanted.get(name, 0) > limit - self.used.get(name, 0)
        )
        return next(over, None)


@dataclass(frozen=True, slots=True)
class NodeClaim:
    name: str
    uid: str
    pool: str
    # Each is None until the claim has got that far.
    instance_id: str | None
    node: str | None
    labels: Mapping[str, str]
    capacity: Amounts
    created_at: datetime
    # When Karpenter will begin to drain it, whatever annotations it has. None for never.
    expires_at: datetime | None
    # How long Karpenter's own drain waits for budgets and protected pods. None for no limit.
    drain_limit: timedelta | None
    deleted_at: datetime | None
    conditions: Mapping[str, Condition]

    def has(self, condition: str) -> bool:
        found = self.conditions.get(condition)
        return found is not None and found.status == "True"
