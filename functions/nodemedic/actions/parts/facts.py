"""What became of an incident's parts, and of a command on many nodes."""

from nodemedic.model.base import Sample, Text
from nodemedic.model.endings import Conclusion, NeedsPerson
from nodemedic.model.facts import AnyFact, Fact


class PartsRemain(Fact):
    nodes: Sample
    # A part that has asked for an approval of its own.
    proposing: str | None = None


class PartFailed(Fact):
    keeps = (8, 0)

    node: str
    incident: str
    cause: AnyFact


class PartsStoppedServices(Fact):
    """A part has evicted these services' last Ready pods. That part follows each outage."""

    workloads: Sample


class NodesSelected(Fact):
    nodes: list[str]
    # The nodes that match too, but that the command leaves alone, and why.
    left_out: Sample = Sample()
    why: Text = ""


class DoneOnEach(Conclusion):
    count: int


class FailedOnSome(NeedsPerson):
    severity = "warning"
    impact = "some of the nodes are not as the command would have left them"
    runbook: str | None = "some-nodes-failed"
    nodes: Sample
    total: int
