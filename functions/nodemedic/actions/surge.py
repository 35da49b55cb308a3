"""A surge: a Deployment of one replica runs two, so that a successor is Ready before the eviction.

Its record is stored before the change. Whoever finds the record can therefore undo the change,
whatever became of the worker that made it.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from nodemedic.aws.table import Records
from nodemedic.model.base import Stored, Text
from nodemedic.model.clock import now, seconds, since
from nodemedic.model.errors import TemporaryError
from nodemedic.model.facts import Fact
from nodemedic.model.gate import Write, is_ignored
from nodemedic.model.pods import Cause, Pod, Workload
from nodemedic.world import World

_CONFLICT_TRIES = 8
# Kubernetes creates the pod at once, unless a quota or an admission rule refuses it.
_POD_EXPECTED = seconds(15)
Obstacle = Literal[
    "ignored",
    "managed",
    "autoscaled",
    "strategy",
    "pinned",
    "volume",
    "paused",
    "no_time",
    "put_back",
    "no_pod",
    "error",
]


class Surge(Stored):
    schema_version: int = 1
    deployment: str
    incident: str
    at: datetime
    # The Deployment's, before the change. While it stands, the change has not been made.
    generation: int


class Surged(Fact):
    deployment: Text

    @property
    def namespaces(self) -> set[str]:
        return {self.deployment.partition("/")[0]}


class NotSurged(Fact):
    incidental = {"detail"}

    deployment: Text
    why: Obstacle
    # The owner, the autoscaler, the volumes or the error.
    detail: Text = ""


class SurgeEnded(Fact):
    deployment: Text


class SurgeStays(Fact):
    """The undo has failed, and is left to the sweep."""

    deployment: Text
    cause: Cause | None = None


def records(world: World) -> Records[Surge]:
    return world.records("surge", Surge)


def obstacle(deployment: Workload, pod: Pod, world: World) -> NotSurged | None:
    """Why a second pod would be unsafe, or of no use."""

    def because(why: Obstacle, detail: str = "") -> NotSurged:
        return NotSurged(deployment=deployment.key, why=why, detail=detail)

    if is_ignored(deployment.annotations) or is_ignored(pod.annotations):
        return because("ignored")
    if deployment.managed_by:
        return because("managed", deployment.managed_by)
    if not deployment.surges:
        return because("strategy")
    if deployment.is_pinned:
        return because("pinned")
    if claims := world.pods.unshared_claims(pod):
        return because("volume", ", ".join(claims))
    autoscaler = world.workloads.autoscaler_of(deployment)
    return because("autoscaled", autoscaler) if autoscaler else None


def advance(
    deployment: Workload, pods: Sequence[Pod], only: Pod, incident: str, world: World
) -> Surged | NotSurged | None:
    """Begin the surge or see how it goes. None if the Deployment has more replicas of its own."""
    key, record = deployment.key, records(world).get(deployment.key)
    if record and record.incident == incident and record.generation != deployment.generation:
        if deployment.replicas == 1:
            return NotSurged(deployment=key, why="put_back")
        if len(pods) == 1 and since(record.at) > _POD_EXPECTED:
            return NotSurged(deployment=key, why="no_pod")
        return Surged(deployment=key)
    if deployment.replicas != 1:
        return None
    if unsafe := obstacle(deployment, only, world):
        return unsafe
    world.gate.allows(Write.EXTRA)
    record = Surge(deployment=key, incident=incident, at=now(), generation=deployment.generation)
    records(world).put(key, record)
    _scale(deployment, 2, Write.EXTRA, world)
    return Surged(deployment=key)


def end(key: str, incident: str, world: World) -> SurgeEnded | None:
    """Undo this incident's surge, if the Deployment is still as it was left."""
    row = records(world).row(key)
    if row.value is None or row.value.incident != incident:
        return None
    deployment = world.workloads.get(key, "Deployment")
    is_as_left = deployment is not None and deployment.replicas == 2
    if deployment and is_as_left:
        _scale(deployment, 1, Write.UNDO, world)
    records(world).delete(key, if_still=row)
    return SurgeEnded(deployment=key) if is_as_left else None


def of_incident(incident: str, world: World) -> list[str]:
    return [record.deployment for record in records(world).all() if record.incident == incident]


def _scale(deployment: Workload, replicas: int, kind: Write, world: World) -> None:
    """Its controller writes to it all the time. Only a change to its replicas stops this one."""
    fresh: Workload | None = deployment
    for _ in range(_CONFLICT_TRIES):
        if fresh is None or fresh.replicas != deployment.replicas:
            return
        if world.workloads.scale(fresh, replicas, kind):
            return
        fresh = world.workloads.get(deployment.key, "Deployment")
    raise TemporaryError(f"{deployment.key} is changing too fast to scale")
