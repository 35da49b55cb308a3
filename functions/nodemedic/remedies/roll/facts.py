"""The facts and conclusions of a roll."""

from datetime import datetime, timedelta
from typing import Literal, Self

from nodemedic.model.base import Sample, Text
from nodemedic.model.endings import Conclusion, NeedsPerson, Notified
from nodemedic.model.facts import AnyFact, Fact


class RollPlanned(Fact):
    """The old nodes are fixed at the start, so a node that joins later is never replaced."""

    group: Text
    instance_ids: list[str]
    # How many of them differ from what the pool launches now.
    outdated: int
    # Nodes with `nodemedic/ignore`, those in a person's quarantine, and instances with no Node.
    spared: Sample = Sample()
    # Empty instances that an ended hold has left behind, such as that of a roll that has stopped.
    # This roll uses them up, so the pool ends at its earlier size.
    surplus: list[str] = []


class AwaitingLaunches(Fact):
    count: int


class ImageChanged(Fact):
    """The canary has become outdated itself, so it proves nothing about the next new nodes."""


class CanaryLaunched(Fact):
    instance_id: str
    # False if it is a surplus node, which was there before the roll.
    is_new: bool = True


class CanaryPassed(Fact):
    node: str
    accelerators: float
    was_tested: bool


class CanaryNotReady(Fact):
    lacks: Literal["node", "ready", "gpus", "start"]
    waited: timedelta


class NewNodeIsSick(Fact):
    node: str
    faults: list[str]


class LaunchRefused(Fact):
    message: Text


class NewNodesLate(Fact):
    count: int
    waited: timedelta


class OldNodesCordoned(Fact):
    """All that this roll has ever cordoned. One of them that takes pods again was uncordoned."""

    incidental = {"instance_ids"}

    instance_ids: list[str]

    def joined(self, other: Self) -> Self:
        united = sorted({*self.instance_ids, *other.instance_ids})
        return self.model_copy(update={"instance_ids": united, "at": min(self.at, other.at)})


class AwaitingJobs(Fact):
    jobs: Sample
    until: datetime


class AwaitingReplicas(Fact):
    """The next drain would stop these services' last Ready pods, while their others still start."""

    workloads: Sample


class AwaitingDepartures(Fact):
    """AWS or an autoscaler is taking the remaining old nodes away."""

    nodes: Sample


class BatchBegan(Fact):
    nodes: Sample
    # The jobs whose ranks on several of these nodes move together.
    jobs: Sample


class BatchReplaced(Fact):
    nodes: Sample
    # How many of the roll's old nodes have gone by now.
    gone: int
    # By how many nodes the pool is now larger than it is to be at the end.
    spare: int = 0


class NoRoomForBatch(Fact):
    needed: int
    job: Text = ""
    why: Text = ""


class JobTooLarge(Fact):
    job: Text
    nodes: int
    most: int


class PodsKeepArriving(Fact):
    node: str


class RollTookTooLong(Fact):
    limit: timedelta


class NothingToRoll(Conclusion):
    group: Text
    nodes: int
    only_outdated: bool
    spared: int = 0


class Rolled(Conclusion):
    count: int


class RolledInPart(Notified):
    """A person has uncordoned or protected some old nodes during the roll, so they have stayed."""

    count: int
    left: Sample


class _CallAboutRoll(NeedsPerson):
    severity = "warning"

    @property
    def may_be_retried(self) -> bool:
        """The same request could replace the new nodes too."""
        return False


class RollRefused(_CallAboutRoll):
    impact = "no node has been replaced"
    runbook: str | None = "roll-stopped"
    group: Text
    why: Text


class CanaryFailed(_CallAboutRoll):
    impact = "no old node has been replaced, and the group's next new node may be broken too"
    runbook: str | None = "canary-failed"
    cause: AnyFact
    # Its instance, if the roll has terminated it.
    terminated: str | None = None


class RollStopped(_CallAboutRoll):
    impact = "some of the group's old nodes have not been replaced"
    runbook: str | None = "roll-stopped"
    cause: AnyFact
