"""Places and releases holds. A hold raises the min size of a group or a NodePool until it expires.

Several incidents can hold one group, so all of a group's holds share one record, and the min size
is the largest of them. A worker takes a lease on that record, and stores the original min size
before it changes it. A crash at any point thus leaves enough to restore the group.
"""

import uuid
from collections.abc import Callable, Collection
from datetime import timedelta

from nodemedic import pools
from nodemedic.actions.hold.record import Hold, Holds
from nodemedic.actions.protection import respect
from nodemedic.aws.table import Records
from nodemedic.model.base import Text
from nodemedic.model.blocking import Held
from nodemedic.model.clock import now, seconds
from nodemedic.model.endings import Displaced, Superseded
from nodemedic.model.errors import PermanentError, Unreadable
from nodemedic.model.facts import Fact
from nodemedic.model.gate import Write
from nodemedic.model.incident import LeaseTerm
from nodemedic.pools import Pool
from nodemedic.runtime.background import Pending
from nodemedic.world import World

_LEASE = seconds(15)
_RELEASED = "it was released"


class Unsettled(Pending):
    """Another worker, or EKS, is in the middle of a change to this group."""

    retry_after = seconds(1)


class Holding(Fact):
    group: Text
    min: int
    for_new_node: bool = False


class MinLeftRaised(Fact):
    """The holds have ended, but lowering the min any further would drain a busy node."""

    group: Text
    min: int
    original_min: int


def left_raised(record: Holds | None) -> MinLeftRaised | None:
    if record is None or not record.is_coming_down:
        return None
    assert record.applied is not None
    assert record.original_min is not None
    return MinLeftRaised(group=record.name, min=record.applied, original_min=record.original_min)


def records(world: World) -> Records[Holds]:
    def keep(record: Holds) -> timedelta | None:
        # A record with something to undo never expires.
        return timedelta(days=7) if record.original_min is None else None

    def refuse(error: Unreadable) -> None:
        # A new record would mistake the raised min for the original, and never restore it.
        raise error

    return world.records("holds", Holds, keep, if_unreadable=refuse)


def of_all_groups(world: World) -> list[Holds]:
    return list(records(world).all())


def place(world: World, pool: Pool, hold: Hold, *, more: int = 0) -> Hold | None:
    """Return the hold in effect, or None in a rehearsal. Raises Displaced if it has been ended.

    With `more`, its size is that many nodes above desired as read under the lease, so that two
    replacements in one group get a node each.
    """
    record = records(world).get(pool.key)
    standing = record.hold(hold.id) if record else None
    if (
        record
        and standing
        and record.pending is None
        and record.applied == pool.min >= min(standing.min, pool.max)
    ):
        return standing
    if not standing and hold.until <= now():
        # A guard has held it for all of its time. To raise the min even briefly would buy nodes.
        raise Displaced(Superseded(by="end_of_hold", subject=pool.name, detail="it expired"))
    respect(pool.marks)
    if not world.gate.allows():
        return standing

    def add(holds: Holds, live: Pool) -> None:
        if hold.id not in holds.ended and not holds.hold(hold.id):
            size = live.desired + more * (live.node_weight or 1) if more else hold.min
            holds.holds.append(hold.model_copy(update={"min": size}))
            if holds.desired_before is None:
                holds.desired_before = live.desired

    record = _change(world, pool.key, pool.name, add, is_admitted=True)
    if placed := record.hold(hold.id):
        return placed
    why = record.ended.get(hold.id, "")
    raise Displaced(Superseded(by="end_of_hold", subject=pool.name, detail=why))


def release(
    world: World, asg: str, which: Callable[[Hold], bool], why: str = _RELEASED
) -> Holds | None:
    """End these holds, and any that have expired. None if the group has nothing to undo."""
    record = records(world).get(asg)
    if record is None or record.original_min is None:
        return None
    if not world.gate.allows(Write.UNDO):
        return None

    def remove(holds: Holds, _: Pool) -> None:
        for hold in filter(which, holds.holds):
            holds.end(hold.id, why)

    return _change(world, asg, record.name, remove)


def withdraw(world: World, asg: str, ids: Collection[str], down_to: int = 0) -> None:
    """Lower these holds. At 0 they are removed without a trace, so they can be placed again."""

    def remove(holds: Holds, _: Pool) -> None:
        for hold in (one for one in holds.holds if one.id in ids):
            hold.min = min(hold.min, down_to)
        holds.holds = [hold for hold in holds.holds if hold.min or hold.id not in ids]

    if (record := records(world).get(asg)) and world.gate.allows(Write.UNDO):
        _change(world, asg, record.name, remove)


def forgo(world: World, pool: Pool, ids: Collection[str]) -> None:
    """End these holds, and keep those that have not been placed yet from ever being placed."""

    def end(holds: Holds, _: Pool) -> None:
        for hold_id in ids:
            holds.end(hold_id, _RELEASED)
            holds.remember_end(hold_id, _RELEASED)

    if world.gate.allows(Write.UNDO):
        _change(world, pool.key, pool.name, end)


def release_own(world: World, asg: str, incident_id: str, why: str = _RELEASED) -> Holds | None:
    return release(world, asg, lambda held: held.id == incident_id, why)


def _change(
    world: World,
    asg: str,
    name: str,
    edit: Callable[[Holds, Pool], None],
    *,
    is_admitted: bool = False,
) -> Holds:
    """`is_admitted`: the gate has let this change raise the min."""
    table, owner = records(world), uuid.uuid4().hex

    def lease(record: Holds | None) -> Holds:
        record = record or Holds(asg=asg, name=name)
        if record.lease and record.lease.owner != owner and record.lease.until > now():
            raise Unsettled(f"another change to {name} is under way")
        record.lease = LeaseTerm(owner=owner, until=now() + _LEASE)
        return record

    def store(record: Holds) -> None:
        def if_ours(stored: Holds | None) -> Holds:
            if stored is None or stored.lease is None or stored.lease.owner != owner:
                raise Unsettled(f"another change to {name} is under way")
            return lease(record) if record.lease else record

        table.update(asg, if_ours)

    record = table.update(asg, lease).value
    assert record
    try:
        _converge(world, record, edit, store, is_admitted=is_admitted)
    finally:
        record.lease = None
        store(record)
    return record


def _settle(record: Holds, world: World) -> None:
    if not record.holds:
        # A person may have scaled the placeholders to 0, or deleted their NodePool.
        pools.clear_holds(record.asg, world)
    record.settle()


def _is_paused(world: World) -> bool:
    try:
        return not world.gate.allows(Write.EXTRA)
    except Held:
        return True


def _converge(
    world: World,
    record: Holds,
    edit: Callable[[Holds, Pool], None],
    store: Callable[[Holds], None],
    *,
    is_admitted: bool,
) -> None:
    # The second round reads the group again, to confirm that the change has taken effect.
    for first_round in (True, False):
        pool = pools.get(record.asg, world)
        if pool is None:
            record.holds, record.pending, record.desired_before = [], None, None
            _settle(record, world)
            return
        result = pool.update(record.update) if record.update else None
        if pool.is_updating or (result and not result.is_over):
            raise Unsettled(f"EKS is updating {pool.name}")
        tried, record.update = record.pending, None
        if result and not result.error:
            # The sizes may have been read just before the EKS update took effect.
            pool = pools.get(record.asg, world) or pool
        if not (first_round or result) and pool.min == record.applied:
            raise Unsettled(f"the new min of {pool.name} does not show yet")
        record.observe(pool.min, now(), has_own_min=pool.has_own_min)
        edit(record, pool)
        # A hold's end must not depend on reading the max, which may take a call to EC2.
        wanted = record.target(pool.max if record.holds else 0)
        target = pool.safe_min(wanted)
        if target == pool.min:
            if target == wanted:
                _settle(record, world)
            return
        if result and result.error and target == tried:
            raise PermanentError(f"EKS did not set the min of {pool.name}: {result.error}")
        if first_round:
            if target > pool.min and not is_admitted:
                if tried is not None and tried > pool.min:
                    # A crash has left a hold stored but not applied. Only its own incident knows
                    # whether its remedy is paused, so the raise is left to that incident.
                    record.pending = tried
                    return
                if _is_paused(world):
                    return
            record.pending = target
            store(record)
            record.update = pool.set_min(target)
    raise Unsettled(f"{record.name} is still changing")
