"""The facts and conclusions of testing a new node, or a node that a person has named."""

from datetime import timedelta
from typing import Literal

from nodemedic.actions.load_test.facts import LoadTested
from nodemedic.model.base import Sample, Text
from nodemedic.model.endings import Conclusion, NeedsPerson, NothingToDo, Notified
from nodemedic.model.facts import Fact


class AwaitingRegistration(Fact):
    """The instance runs, and has no Node yet."""


class TaintSeen(Fact):
    """The time limit for the test's start counts from here."""

    node: str


class AwaitingGpus(Fact):
    pass


class NeedsNoTest(NothingToDo):
    """The node has no start-up taint, has no GPUs, or has not joined this cluster."""

    is_unlisted = True


class PassedUnderLoad(Conclusion):
    node: str


class FailsUnderLoad(NeedsPerson):
    severity = "warning"
    impact = "a node has a GPU that does not work under load"
    runbook: str | None = "load-test-failed"
    test: LoadTested
    keeps_taint: bool


class LetInUntested(Notified):
    node: str
    why: Literal["no_verdict", "no_test", "no_gpus", "not_offered", "held", "closed", "dry_run"]
    test: LoadTested | None = None
    waited: timedelta | None = None


class BootsWithTaint(Fact):
    """For `uninstall`: nothing will lift the taint from this pool's new nodes any more."""

    group: Text


class TaintStays(Fact):
    nodes: Sample
