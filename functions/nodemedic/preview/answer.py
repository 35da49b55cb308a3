"""The answer of `nodemedic preview`. A section that could not be read is None, and never empty."""

from typing import Literal

from pydantic import ConfigDict

from nodemedic.kit.checks import NextStep
from nodemedic.model.base import Stored
from nodemedic.views.sections import CheckRow, NodePicture


class GroupRow(Stored):
    group: str
    kind: Literal["group", "nodepool"] = "group"
    # None for a NodePool.
    asg: str | None
    managed: bool
    min: int
    desired: int
    max: int
    zones: list[str]
    # The rest is unset for a group whose configuration cannot be read.
    types: list[str] = []
    market: str | None = None
    new_node: NodePicture | None = None
    # Whether nodemedic may raise it from zero, and the tags that the autoscaler lacks for that.
    may_be_raised: bool | None = None
    missing_tags: dict[str, str] = {}
    # Its terminate hooks, where they could be read.
    hooks: list[str] | None = None
    # For a NodePool: the most that its nodes may have together, and what they have now.
    limits: dict[str, float] = {}
    used: dict[str, float] = {}
    is_static: bool = False


class Karpenter(Stored):
    """For a cluster whose nodes, or some of them, come from Karpenter or EKS Auto Mode."""

    node_pools: list[str]
    auto_mode: bool
    # The command that gives nodemedic its rights on them.
    setup: str


class PodNote(Stored):
    pod: str
    why: str


class Rehearsal(Stored):
    """What one kind of drain would do on one node."""

    outcome: Literal["drains", "overrides", "misses", "waits", "refused", "held", "nothing"]
    reason: str
    # The pods that cannot be evicted.
    blocking: list[PodNote] = []
    # The pods whose budget allows their eviction only once earlier ones are Ready elsewhere.
    in_turn: list[PodNote] = []
    # The pods whose service, data or time to stop would be lost.
    losing: list[PodNote] = []


class NodeRow(Stored):
    node: str
    group: str | None
    # "spot" or "on-demand". None in a Capacity Block, and where EC2 could not be asked.
    market: str | None = None
    # How many pods would have to move.
    pods: int
    spot_warning: Rehearsal
    chosen_drain: Rehearsal


class JobRow(Stored):
    """A distributed job."""

    job: str
    kind: str
    ranks: int
    nodes: int
    spot_nodes: int
    # How long the job would have to save a checkpoint after a spot warning.
    checkpoint_wait_seconds: int
    restarts_peers: bool
    hears_notice: bool
    # Why the job would not get the notice.
    problems: list[str]
    # What else drains its nodes, if that would cut its checkpoint short, and what its owner can do.
    other_drainer: str | None = None
    fix: str | None = None


class FindingRow(Stored):
    remedy: str
    mode: str
    subject: str
    found: str


class Unread(Stored):
    what: str
    why: str


class FoundPrometheus(Stored):
    # As the policy names it.
    service: str
    # Whether this preview has read its metrics, and the starting policy names it as the source.
    is_used: bool
    # Why it could not be used, if that is so.
    problem: str | None


class Preview(Stored):
    """The remedies add fields of their own, such as `stuck_pods` and `health`."""

    model_config = ConfigDict(extra="allow")

    cluster: str
    context: str
    region: str
    kubernetes: str
    policy_hash: str
    groups: list[GroupRow] | None
    karpenter: Karpenter | None
    nodes: list[NodeRow] | None
    jobs: list[JobRow] | None
    # The incidents that the first sweep would open.
    findings: list[FindingRow] | None
    checks: list[CheckRow]
    unreadable: list[Unread]
    prometheus: FoundPrometheus | None
    starting_policy: str
    next_steps: list[NextStep] = []
