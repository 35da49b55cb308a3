"""Terminates an instance, and records which incident has done so.

A termination fires the group's lifecycle hook and EC2's state changes, just as a scale-in does.
The evacuate remedy has to answer these events, and they do not say who caused them. With this
record it can tell that the replacement's incident already reports the instance's end.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta

from nodemedic.actions.base import Step
from nodemedic.actions.replace.facts import LocalVolumesDeleted
from nodemedic.aws.table import Records
from nodemedic.model.base import Sample, Stored
from nodemedic.model.clock import minutes, now
from nodemedic.model.errors import LeaseLost, PermanentError, ServiceError, TemporaryError
from nodemedic.model.nodes import Node
from nodemedic.pools import Pool
from nodemedic.world import World

# The record is written before the call, which may fail. Events that come later than this are
# therefore taken to have another cause.
_EVENTS_FOLLOW_WITHIN = minutes(15)


class Termination(Stored):
    schema_version: int = 1
    incident: str
    at: datetime


def _records(world: World) -> Records[Termination]:
    return world.records("termination", Termination, lambda _: timedelta(days=1))


def terminate(instance_id: str, node: Node | None, pool: Pool, step: Step) -> None:
    """Shrinks the pool if it can. Otherwise the pool launches another node in this one's place."""
    claims = _claims_on(node, step.world) if node else []
    with _announced(instance_id, step):
        pool.end(instance_id, shrink=pool.can_shrink)
    if claims:
        step.record(LocalVolumesDeleted(claims=Sample.of(claims)))


def _claims_on(node: Node, world: World) -> list[str]:
    try:
        return [volume.claim for volume in world.volumes.local_to(node)]
    except PermanentError:
        return []


@contextmanager
def _announced(instance_id: str, step: Step) -> Iterator[None]:
    """Wraps the call that terminates, since its events may be handled before it returns."""
    records = _records(step.world)
    records.put(instance_id, Termination(incident=step.incident.id, at=now()))
    try:
        yield
    except (TemporaryError, LeaseLost):
        # The call may have taken effect, or the worker that has taken over may be making it.
        raise
    except Exception:
        # The gate or AWS has refused, so a later termination is somebody else's.
        with suppress(ServiceError):
            records.delete(instance_id)
        raise


def terminated_by(instance_id: str, event_at: datetime, world: World) -> str | None:
    """The id of the incident whose termination has caused an event at this time, if any."""
    record = _records(world).get(instance_id)
    return record.incident if record and event_at < record.at + _EVENTS_FOLLOW_WITHIN else None
