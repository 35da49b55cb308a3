"""Signals: what an event, the sweep or a person has reported.

Only signals/ sees raw events. This module has the signals that AWS's events become, and each
remedy's package defines those that its own detector finds.
"""

from datetime import datetime, timedelta
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, ConfigDict, SerializeAsAny

from nodemedic.model.base import Family, Stored
from nodemedic.model.cloud import LaunchCause
from nodemedic.model.metrics import Query
from nodemedic.model.requests import AnyChange


class Signal(Stored):
    model_config = ConfigDict(frozen=True)

    # Fields that may differ when the same problem is reported again.
    incidental: ClassVar[set[str]] = {"at"}
    # For this long after an incident has ended well, a repeat of its signal is ignored.
    echoes_for: ClassVar[timedelta] = timedelta(0)
    # It calls for an undo, which is retried however its last incident ended.
    is_undo: ClassVar[bool] = False
    # Its node is about to be taken away, so it must never queue behind other work.
    is_urgent: ClassVar[bool] = False
    # Its deadline may be seconds away, so a failed read is retried at once, and not by the queue.
    has_short_deadline: ClassVar[bool] = False
    # How many of the first and of the last signals of this kind an incident keeps.
    keeps: ClassVar[tuple[int, int]] = (4, 12)

    at: datetime
    kind: str

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        if "kind" in cls.__annotations__:
            SIGNALS.add(cls.model_fields["kind"].default, cls)

    @property
    def cannot_wait_for_a_reminder(self) -> bool:
        """Whether it needs work even if an incident has just reported the same problem."""
        return self.is_undo

    @property
    def symptom(self) -> str:
        """Identifies the problem. Two signals with the same symptom are repeats."""
        return self.model_dump_json(exclude=self.incidental)

    @property
    def drill_id(self) -> str | None:
        """Set if a drill has sent it. Its incident then changes nothing."""
        return None


SIGNALS: Family[Signal] = Family("kind")
AnySignal = Annotated[SerializeAsAny[Signal], BeforeValidator(SIGNALS.read)]


class InstanceSignal(Signal):
    instance_id: str


class Interruption(InstanceSignal):
    is_urgent = has_short_deadline = True

    kind: Literal["interruption"] = "interruption"
    action: Literal["terminate", "stop", "hibernate"]
    deadline: datetime
    cause: Literal["spot", "capacity reservation", "capacity block"] = "spot"
    drill: str | None = None

    @property
    def drill_id(self) -> str | None:
        return self.drill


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
    # Keep every hook. A group has at most 50, and each may arrive with and without a token.
    keeps = (50, 50)
    is_urgent = True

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
    keeps = (10, 30)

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
    # "EC2" for a new machine, "WarmPool" for one that comes back. Older events do not say.
    origin: str | None = None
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
    incidental = {"addressed", "may_be_foreign", "is_reminder"}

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
    # Its owner sends it to this stack on purpose. EventBridge delivers every alarm of the account.
    addressed: bool = False
    # An alert that lacks this cluster's identifying label. Only a metric reading can confirm it.
    may_be_foreign: bool = False
    # The sweep has raised it again, because its disk was left full.
    is_reminder: bool = False


class Detected(Signal):
    """Found by a detector, which finds it again every minute while it lasts."""


class Whole(Stored, frozen=True):
    """The incident that has sent a request for one of its nodes, as actions/parts/ explains."""

    id: str
    key: str
    remedy: str
    # The id that it has chosen for the part's incident.
    part: str
    # The keys of the losses that a person has approved in it.
    accepted_losses: list[str] = []
    # The guards that a person has let it pass, and the actions whose pause stops it.
    approved_guards: list[str] = []
    paused_with: list[str] = []
    # As `Change.is_unattended`.
    is_unattended: bool = False


class Asked(Signal):
    incidental = set()

    kind: Literal["asked"] = "asked"
    request: AnyChange
    part_of: Whole | None = None


def key_of_part(command: str, part_id: str) -> str:
    """A part has a record of its own, so that it joins no other incident of its node."""
    return f"{command}/part-{part_id}"


class ZoneNews(Signal):
    """A zonal shift has begun, changed or ended. Whether it is this cluster's has to be read."""

    incidental = set()

    kind: Literal["zone_news"] = "zone_news"
    zone_id: str


class ZoneIssue(Signal):
    """AWS has reported trouble in a zone, or its end."""

    incidental = set()
    keeps = (2, 20)

    kind: Literal["zone_issue"] = "zone_issue"
    # The zone's id or its name.
    zone: str
    region: str
    # The same in every update of one issue.
    issue: str
    code: str
    closed: bool = False
