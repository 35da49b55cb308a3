"""Lists the holds and the scheduled windows, for `status` and `check-policy`."""

import contextlib
from datetime import datetime
from zoneinfo import ZoneInfo

from nodemedic import pools
from nodemedic.actions.hold import hold
from nodemedic.kit.fleet import Column
from nodemedic.kit.views import Fields, PolicyPart, StatusPart
from nodemedic.model.base import Stored
from nodemedic.model.clock import clock_time, now
from nodemedic.model.cloud import GROUP_PREFIX
from nodemedic.model.errors import ServiceError
from nodemedic.model.units import LARGEST_COUNT
from nodemedic.policy import SharedPolicy
from nodemedic.pools import Pool
from nodemedic.pools.node_pool import KEY_PREFIX
from nodemedic.present.blocks import Blocks, Paragraph
from nodemedic.remedies.capacity.due_windows import Scheduled
from nodemedic.remedies.capacity.policy import Capacity
from nodemedic.remedies.capacity.windows import WindowRow, next_windows
from nodemedic.world import Snapshot


class HoldRow(Stored):
    group: str
    original_min: int | None
    min: int
    owner: str
    reason: str
    until: datetime
    # The group's max, which limits every hold. None if it is unknown, or there is none.
    group_max: int | None


class ScheduleRow(WindowRow):
    # Both are None if the groups could not be read.
    group_exists: bool | None
    group_max: int | None
    # A group and a NodePool both have this name, so the schedule does not run.
    is_ambiguous: bool = False


class RaisedRow(Stored):
    """A static NodePool whose holds have ended while the nodes that they added have pods."""

    group: str
    min: int
    original_min: int


def _pool_named(name: str, known: Scheduled | None) -> Pool | None:
    return next((pool for pool in known.pools if pool.goes_by(name)), None) if known else None


def _unambiguous_name(name: str, key: str, known: Scheduled | None) -> str:
    if not (known and name in known.ambiguous):
        return name
    return key if key.startswith(KEY_PREFIX) else GROUP_PREFIX + name


def _max_of(pool: Pool | None) -> int | None:
    with contextlib.suppress(ServiceError):
        return pool.max if pool and pool.max < LARGEST_COUNT else None
    return None


def _schedule_row(window: WindowRow, known: Scheduled | None, snapshot: Snapshot) -> ScheduleRow:
    pool = _pool_named(window.group, known)
    is_missing = known is not None and pools.are_all_known(snapshot)
    return ScheduleRow(
        **dict(window),
        group_exists=True if pool else False if is_missing else None,
        group_max=_max_of(pool),
        is_ambiguous=known is not None and window.group in known.ambiguous,
    )


def _read_status(snapshot: Snapshot, _: bool) -> Fields:
    """The active holds, and each schedule's current or next window."""
    world = snapshot.world
    holds = hold.of_all_groups(world)
    ended = (key for one in holds for key in one.ended)
    windows, known = next_windows(world.policy.section(Capacity).schedules, now(), ended), None
    if windows or any(record.holds for record in holds):
        with contextlib.suppress(ServiceError):
            known = Scheduled(snapshot)
    return {
        "holds": [
            HoldRow(
                group=_unambiguous_name(record.name, record.asg, known),
                original_min=record.original_min,
                group_max=_max_of(_pool_named(record.asg, known)),
                **dict(held),
            )
            for record in holds
            for held in record.holds
        ],
        "windows": [_schedule_row(window, known, snapshot) for window in windows],
        "left_raised": [RaisedRow(**dict(one)) for one in map(hold.left_raised, holds) if one],
    }


def _read_policy(policy: SharedPolicy) -> Fields:
    return {"windows": next_windows(policy.section(Capacity).schedules, now())}


class InStatus(Stored):
    holds: list[HoldRow]
    windows: list[ScheduleRow]
    left_raised: list[RaisedRow] = []


class InCheckPolicy(Stored):
    windows: list[WindowRow]


def _capped(group_max: int | None, wanted: int) -> str:
    is_capped = group_max is not None and group_max < wanted
    return f" (but its max allows only {group_max})" if is_capped else ""


def _window(row: WindowRow, obstacle: str = "") -> Paragraph:
    starts, ends = (moment.astimezone(ZoneInfo(row.zone)) for moment in (row.starts, row.ends))
    kind = "Open window" if starts <= now() else "Next window"
    until = f"{ends:%H:%M}" if ends.date() == starts.date() else f"{ends:%a %H:%M}"
    times = f"{starts:%a %Y-%m-%d %H:%M} to {until} {row.zone}"
    text = f"{kind}: {row.group} at min {row.min}{obstacle}, {times}"
    return Paragraph(text, "warning" if obstacle else "plain")


def _status_view(shown: InStatus) -> Blocks:
    for one in shown.holds:
        size = f"min {one.min} (was {one.original_min}) until {clock_time(one.until)}"
        obstacle = _capped(one.group_max, one.min)
        text = f"Hold: {one.group} at {size}{obstacle}, by {one.owner}. {one.reason}"
        yield Paragraph(text.strip(), "warning" if obstacle else "plain")
    for raised in shown.left_raised:
        size = f"{raised.min} replicas, and goes back to {raised.original_min} as its nodes empty"
        yield Paragraph(f"After a hold: {raised.group} has {size}")
    for row in shown.windows:
        obstacle = _capped(row.group_max, row.min)
        if row.is_ambiguous:
            obstacle = f" (but {pools.ambiguity(row.group)})"
        elif row.group_exists is False:
            obstacle = " (but the cluster has no such group)"
        yield _window(row, obstacle)


def _policy_view(shown: InCheckPolicy) -> Blocks:
    return map(_window, shown.windows)


IN_STATUS = StatusPart(
    InStatus,
    _status_view,
    read=_read_status,
    columns=[Column("holds", "Holds", lambda shown: len(shown.holds))],
)
IN_CHECK_POLICY = PolicyPart(InCheckPolicy, _policy_view, read=_read_policy)
