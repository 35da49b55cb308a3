"""Finds holds that have expired, were overridden or lack nodes, and the empty nodes they leave."""

from collections.abc import Iterator
from typing import Literal

from nodemedic import pools
from nodemedic.actions.hold import hold, surplus
from nodemedic.actions.hold.record import Holds
from nodemedic.kit.findings import Finding
from nodemedic.model.base import Sample, Text
from nodemedic.model.clock import minutes
from nodemedic.model.endings import Notified
from nodemedic.model.errors import PermanentError
from nodemedic.model.signals import AnySignal, Detected
from nodemedic.pools import Pool
from nodemedic.remedies.capacity.due_windows import is_about_to_take_over
from nodemedic.remedies.capacity.facts import SurplusNodes
from nodemedic.remedies.capacity.policy import Capacity
from nodemedic.world import Snapshot

# A shortage, and the launches that are meant to end it, begin before a sweep first sees it.
_SEEN_WITHIN = minutes(5)


class HoldDue(Detected):
    is_undo = True

    kind: Literal["hold_due"] = "hold_due"
    group: str


class HoldUnfilled(Notified):
    group: str
    min: int
    ready: int
    # Empty if the pool gives no cause.
    why: Text


def detect(snapshot: Snapshot) -> Iterator[AnySignal]:
    standing, windows = [], []
    # Handle expiry first and without other reads, so that no outage elsewhere can delay it.
    for record in snapshot.once(hold.of_all_groups):
        if record.lease and record.lease.until > snapshot.at:
            continue
        ends = min((held.until for held in record.holds), default=snapshot.at)
        if record.original_min is not None and ends <= snapshot.at and not record.is_coming_down:
            # Ending a window needs a read of the groups, so windows come after the other holds.
            is_window = any(one.is_scheduled and one.until == ends for one in record.holds)
            if is_window:
                windows.append(record)
            else:
                yield HoldDue(at=snapshot.at, group=record.asg)
        else:
            standing.append(record)
    for record in windows:
        if not is_about_to_take_over(record, snapshot):
            yield HoldDue(at=snapshot.at, group=record.asg)
    for record in standing:
        with snapshot.unknown.about("group", record.asg):
            yield from _check_record(record, snapshot)


def _check_record(record: Holds, snapshot: Snapshot) -> Iterator[AnySignal]:
    is_raised = record.original_min is not None
    if not is_raised and record.desired_before is None:
        return
    pool = pools.in_snapshot(record.asg, snapshot, as_held=is_raised)
    if is_raised and not (pool and _is_as_set(record, pool)):
        yield HoldDue(at=snapshot.at, group=record.asg)
    elif pool and not record.holds:
        yield from _surplus(record, pool, snapshot)
    elif pool and not pool.announces_failed_launches:
        yield from _shortage(record, pool, snapshot)


def _is_as_set(record: Holds, pool: Pool) -> bool:
    return pool.min == record.applied == pool.safe_min(record.target(pool.max))


def _shortage(record: Holds, pool: Pool, snapshot: Snapshot) -> Iterator[Finding]:
    """Report a held pool whose nodes do not come, and store since when it has lacked them."""
    # An incident that has placed a hold for its own work waits for the nodes itself.
    has_schedule_said = any(
        one.remedy == "schedule" and one.subject == pool.key and one.state != "done"
        for one in snapshot.incidents
    )
    sizes = (h.min for h in record.holds if h.manual or (h.is_scheduled and not has_schedule_said))
    wanted = min(max(sizes, default=0), pool.min)
    ready = pool.ready_size(snapshot) if wanted else 0
    short_since = (record.short_since or snapshot.at) if ready < wanted else None
    if short_since != record.short_since:
        noted = record.model_copy(update={"short_since": short_since})
        with snapshot.bookkeeping(f"since when {pool.name} lacks nodes"):
            hold.records(snapshot.world).update(pool.key, lambda r: noted if r == record else None)
    if short_since is None:
        return
    why, command = "", pool.launch_command
    try:
        pool.has_taken_min(wanted)
    except PermanentError as refusal:
        why = str(refusal)
    if not why and (failure := pool.launch_failure(short_since - _SEEN_WITHIN, wanted)):
        why, command = failure.message, failure.command
    if why or snapshot.at - short_since >= snapshot.policy.within(pool.name).evacuate.node_wait:
        found = HoldUnfilled(group=pool.name, min=wanted, ready=ready, why=why, command=command)
        yield Finding(at=snapshot.at, subject=f"hold on {pool.key}", found=found)


def _surplus(record: Holds, pool: Pool, snapshot: Snapshot) -> Iterator[Finding]:
    """Report nodes that are still empty after a hold, and store since when they have been.

    Ending a hold never lowers desired, so its nodes stay until an autoscaler or a person acts.
    """
    world, policy = snapshot.world, snapshot.policy.within(pool.name).section(Capacity)
    extra, empty = surplus.size_of(record, pool), surplus.instances_of(record, pool, snapshot)
    empty_since = (record.empty_since or snapshot.at) if empty else None

    def note(stored: Holds | None) -> Holds | None:
        if stored is None or stored != record or (extra > 0 and stored.empty_since == empty_since):
            return None
        stored.empty_since = empty_since
        stored.desired_before = stored.desired_before if extra > 0 else None
        return stored

    hold.records(world).update(record.asg, note)
    limit = policy.hold_for if policy.surplus_after is None else policy.surplus_after
    if empty_since and snapshot.at - empty_since >= limit:
        name = world.instances.get(empty[0]).type
        kind = world.instances.type(name) if name else None
        found = SurplusNodes(
            group=pool.name,
            instances=Sample.of(empty),
            type=kind.name if kind else None,
            gpus_each=kind.gpus if kind else 0,
            empty_for=snapshot.at - empty_since,
            command=pool.remove_command(empty[0]),
        )
        yield Finding(at=snapshot.at, subject=pool.key, found=found)
