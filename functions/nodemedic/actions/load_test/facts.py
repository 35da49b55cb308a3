"""What became of a load test."""

from datetime import timedelta
from typing import Literal

from nodemedic.actions.task.facts import TaskNotRun
from nodemedic.model.base import Text
from nodemedic.model.endings import NeedsPerson
from nodemedic.model.facts import Fact
from nodemedic.model.load_tests import Result
from nodemedic.model.signals import Detected


class LoadTested(Fact):
    node: str
    result: Result
    # None if its pod did not exit by itself.
    exit_code: int | None = None
    message: Text = ""
    # Where it has timed out, or could not run at all.
    timeout: timedelta | None = None
    obstacle: TaskNotRun | None = None


class FailedUnderLoad(Detected):
    """Has `health` take up the fault at once, and not at the next sweep."""

    kind: Literal["failed_under_load"] = "failed_under_load"
    node: str
    subject: str
    boot_id: str


class NoVerdict(NeedsPerson):
    """The test says nothing about the GPUs, so the node is neither cleared nor repaired."""

    severity = "warning"
    impact = "the node's GPUs have not been tested"
    runbook: str | None = "no-verdict"
    test: LoadTested
