"""What became of a task."""

from datetime import timedelta
from typing import Literal

from nodemedic.model.base import Text
from nodemedic.model.endings import NeedsPerson
from nodemedic.model.facts import Fact

TaskKind = Literal["pod", "document"]
TaskObstacle = Literal[
    "no_template",
    "no_cluster_right",
    "pod_refused",
    "no_document",
    "outside_prefix",
    "not_a_command",
    "needs_parameters",
    "auto_mode",
    "agent_offline",
    "command_refused",
    "no_gpus",
    "gpus_in_use",
    "not_started",
    "interrupted",
]


class TaskStarted(Fact):
    task_kind: TaskKind
    # The name of the PodTemplate or the document.
    task: Text
    node: str
    # The pod's name, or the command's id.
    run: str


class TaskEnded(Fact):
    """The task ran, and has exited or used up its time."""

    task_kind: TaskKind
    task: Text
    run: str
    # None if it timed out.
    exit_code: int | None
    timeout: timedelta
    # A pod's termination message, redacted.
    message: Text = ""


class TaskNotRun(NeedsPerson):
    """The task had no chance to work, so a symptom that stays is no reason for a harsher step."""

    severity = "warning"
    impact = "the node keeps its trouble, and no later step is tried"

    runbook: str | None = "task-not-run"
    task_kind: TaskKind
    task: Text
    cause: TaskObstacle
    detail: Text = ""

    @property
    def shared_cause(self) -> str | None:
        return f"{self.task_kind} {self.task} {self.cause}"
