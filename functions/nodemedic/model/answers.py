"""What the manual function answers. Every field here is public, as `--json` prints it."""

from datetime import datetime

from nodemedic.model.base import Stored
from nodemedic.model.engine_facts import Entry, PodFate
from nodemedic.model.incident import State
from nodemedic.model.losses import LossKind


class LossView(Stored):
    kind: LossKind
    subject: str
    # False if something could not be read, so that the loss is possible but not confirmed.
    certain: bool
    text: str


class OutageView(Stored):
    workload: str
    began_at: datetime
    # None while it lasts.
    ended_at: datetime | None
    # Its length, or its length so far.
    seconds: float
    # False while the workload's pods cannot be read.
    certain: bool


class EntryView(Entry):
    # The stored name of this line's fact or signal. Unlike the text, it never changes.
    kind: str | None = None


class IncidentView(Stored):
    id: str
    # None in the answer of an earlier release.
    cluster: str | None = None
    remedy: str
    subject: str
    state: State
    reason: str
    # The name of the conclusion that `reason` puts into words. None while there is none.
    ending: str | None
    # The name of the fact that an open incident waits on, if it waits on one.
    waiting_on: str | None
    command: str | None
    runbook: str | None
    held_by: str | None
    title: str
    node: str | None
    instance_id: str | None
    group: str | None
    workloads: list[str]
    details: list[str]
    # A sample. The counts are of all the pods that had to move, by namespace and by workload.
    pods: list[PodFate]
    pods_by_namespace: dict[str, int]
    pods_by_workload: dict[str, int]
    timeline: list[EntryView]
    opened_at: datetime
    closed_at: datetime | None
    resolved_at: datetime | None
    requested_by: str | None
    requested_because: str | None
    # What `approve` would let happen, while the incident waits for that.
    proposed: list[str]
    approved_by: str | None
    # What the proposal would destroy, or why a command was refused. Only the first few of each
    # kind.
    losses: list[LossView]
    outages: list[OutageView]
    # The id of the roll, or of the command on many nodes, that this does one node's share of.
    part_of: str | None = None
