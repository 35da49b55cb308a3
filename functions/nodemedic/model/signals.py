"""Signals: what an event, the sweep or a person told us. Only the parser sees raw events."""

from datetime import datetime, timedelta
from typing import Annotated, ClassVar, Literal

from pydantic import ConfigDict, Field

from nodemedic.model.base import Stored
from nodemedic.model.cloud import LaunchCause
from nodemedic.model.metrics import Query
from nodemedic.model.requests import Administration, Remediation


class Signal(Stored):
    model_config = ConfigDict(frozen=True)

    # Fields that differ when the same trouble is reported again.
    incidental: ClassVar[set[str]] = {"at"}
    # How long repeats still belong to an incident that ended well.
    echoes_for: ClassVar[timedelta] = timedelta(0)
    # It calls for an undo, which is tried again however its incident ended.
    is_undo: ClassVar[bool] = False

    at: datetime

    @property
    def symptom(self) -> str:
        return self.model_dump_json(exclude=self.incidental)


class InstanceSignal(Signal):
    instance_id: str


class Interruption(InstanceSignal):
    kind: Literal["interruption"] = "interruption"
    action: Literal["terminate", "stop", "hibernate"]
    deadline: datetime
    cause: Literal["spot", "capacity reservation", "capacity block"] = "spot"
    drill: str | None = None


class CapacityBlockEnding(Signal):
    kind: Literal["capacity_block_ending"] = "capacity_block_ending"
    reservation_id: str
    deadline: datetime


class Rebalance(InstanceSignal):
    kind: Literal["rebalance"] = "rebalance"


class StateChange(InstanceSignal):
    incidental = set()

    kind: Literal["state_change"] = "state_change"
    state: Literal["pending", "running", "stopping", "stopped", "shutting-down", "terminated"]


class LifecycleHook(InstanceSignal):
    kind: Literal["lifecycle_hook"] = "lifecycle_hook"
    transition: Literal["terminate", "launch"]
    group: str
    hook: str
    # The sweep finds a waiting instance without its token.
    token: str | None = None
    origin: str | None = None
    destination: str | None = None
    action: str | None = None


class Maintenance(InstanceSignal):
    incidental = {"at", "backup_copy"}

    kind: Literal["maintenance"] = "maintenance"
    event_arn: str
    code: str
    region: str
    start: datetime
    end: datetime | None = None
    closed: bool = False
    backup_copy: bool = False

    @property
    def ends_instance(self) -> bool:
        return any(word in self.code for word in ("RETIREMENT", "STOP", "TERMINATION"))


class Launched(InstanceSignal):
    kind: Literal["launched"] = "launched"
    group: str
    destination: str | None = None


class Terminated(InstanceSignal):
    kind: Literal["terminated"] = "terminated"
    group: str
    spot_reclaim: bool = False


class LaunchFailed(Signal):
    incidental = {"at", "message", "zone"}
    echoes_for = timedelta(hours=1)

    kind: Literal["launch_failed"] = "launch_failed"
    group: str
    cause: LaunchCause
    message: str
    zone: str | None = None


class Alarm(Signal):
    incidental = set()

    kind: Literal["alarm"] = "alarm"
    name: str
    state: Literal["ALARM", "OK", "INSUFFICIENT_DATA"]
    description: str = ""
    # One metric, or the inputs and expression of metric math. None for a composite alarm.
    queries: list[Query] = []
    # What the metric, the query's WHERE clause and the contributor say about the series.
    dimensions: dict[str, str] = {}
    # The GROUP BY keys of a fleet-wide alarm whose event names none of its series.
    awaits_contributor: list[str] = []
    threshold: float | None = None
    alarms_below: bool = False
    value: float | None = None
    children: list[str] = []
    suppressed: bool = False


class Detected(Signal):
    """Seen by the sweep, which sees it again every minute while it lasts."""


class CordonLapsed(Detected):
    is_undo = True

    kind: Literal["cordon_lapsed"] = "cordon_lapsed"
    node: str
    cordoned_by: str


class DiskPressure(Detected):
    kind: Literal["disk_pressure"] = "disk_pressure"
    node: str


class MonitorBroken(Detected):
    incidental = {"at", "ailment"}

    kind: Literal["monitor_broken"] = "monitor_broken"
    daemonset: str
    node: str
    ailment: str


class RolloutBroken(Detected):
    incidental = {"at", "ailments", "pods"}

    kind: Literal["rollout_broken"] = "rollout_broken"
    daemonset: str
    generation: int
    ailments: dict[str, str]
    pods: int


class OutOfMemory(Detected):
    kind: Literal["out_of_memory"] = "out_of_memory"
    workload: str
    workload_kind: str
    container: str
    limit: int | None


class PodsPending(Detected):
    kind: Literal["pods_pending"] = "pods_pending"
    # None when no group could run them.
    group: str | None
    pods: list[str]
    workload: str | None = None

    @property
    def symptom(self) -> str:
        # A workload that nothing can run is one piece of news, however many pods it has.
        return f"{self.kind} {self.workload}" if self.workload else super().symptom


class HoldDue(Detected):
    is_undo = True

    kind: Literal["hold_due"] = "hold_due"
    group: str


class Offender(Stored):
    key: str
    line: str
    gpu_hours: float


class IdleGpus(Detected):
    kind: Literal["idle_gpus"] = "idle_gpus"
    offenders: list[Offender]


class Finding(Detected):
    """Something to tell a person, with nothing for nodemedic to do."""

    incidental = {"at", "summary", "details"}

    kind: Literal["finding"] = "finding"
    subject: str
    title: str
    summary: str
    details: list[str] = []
    command: str | None = None
    # Set when it needs a person: the entry in docs/runbook.md.
    runbook: str | None = None


class Asked(Signal):
    incidental = set()

    kind: Literal["asked"] = "asked"
    request: Annotated[Remediation | Administration, Field(discriminator="command")]


AnySignal = Annotated[
    Interruption
    | CapacityBlockEnding
    | Rebalance
    | StateChange
    | LifecycleHook
    | Maintenance
    | Launched
    | Terminated
    | LaunchFailed
    | Alarm
    | CordonLapsed
    | DiskPressure
    | MonitorBroken
    | RolloutBroken
    | OutOfMemory
    | PodsPending
    | HoldDue
    | IdleGpus
    | Finding
    | Asked,
    Field(discriminator="kind"),
]
