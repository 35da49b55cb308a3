"""Measures the filesystem that alarmed, the way the alarm did."""

from dataclasses import dataclass
from datetime import datetime

from nodemedic.aws.insights import DISK_METRIC
from nodemedic.model.cluster import Node
from nodemedic.model.incident import Incident
from nodemedic.model.metrics import AGENT, CONTAINER_INSIGHTS, Point, Query, Series
from nodemedic.model.signals import Alarm
from nodemedic.remedies.disk import filesystems
from nodemedic.remedies.disk.admit import path_of
from nodemedic.remedies.disk.facts import Level
from nodemedic.remedies.disk.filesystems import AGENT_METRIC
from nodemedic.remedies.disk.policy import Disk
from nodemedic.world import World


@dataclass(frozen=True)
class Gauge:
    path: str
    # Other ways to the same figure, tried in turn.
    sources: list[list[Query]]
    threshold: float
    # For an alarm on what is free.
    falls: bool = False
    is_percent: bool = True
    # False where the figure is of the node's fullest filesystem, whichever that is.
    is_located: bool = True

    def is_full(self, value: float) -> bool:
        # A condition's alarm is "above 0".
        return value <= self.threshold if self.falls else value >= self.threshold and value > 0

    def level(self, value: float) -> Level:
        return Level(value=value, is_percent=self.is_percent, is_free=self.falls)

    def read(self, since: datetime, world: World) -> Point | None:
        """The newest point from `since` on."""
        for queries in self.sources:
            if point := _newest(queries, since, world) or _newest(
                _resolved(queries, world), since, world
            ):
                return point
        return None


def gauge_of(alarm: Alarm | None, incident: Incident, node: Node, world: World) -> Gauge:
    threshold = world.policy.section(Disk).threshold
    if alarm:
        return Gauge(
            path=filesystems.path_in(alarm) or "/",
            sources=[alarm.queries],
            threshold=threshold if alarm.threshold is None else alarm.threshold,
            falls=alarm.alarms_below,
            is_percent=filesystems.is_in_percent(alarm),
            is_located=filesystems.path_in(alarm) is not None,
        )
    path, machine = path_of(incident), {"InstanceId": node.instance_id or ""}
    of_path = Series(namespace=AGENT, name=AGENT_METRIC, dimensions={**machine, "path": path})
    insights = {"ClusterName": world.settings.cluster, "NodeName": node.name, **machine}
    of_fullest = Series(namespace=CONTAINER_INSIGHTS, name=DISK_METRIC, dimensions=insights)
    is_located = path != "/" or bool(
        incident.request
        and any(one.dimensions["path"] == path for one in filesystems.agent_series(node, world))
    )
    series = [of_path] if is_located else [of_fullest, of_path]
    sources = [[Query(id="m", series=one)] for one in series if node.instance_id]
    return Gauge(path, sources, threshold, is_located=is_located)


def _newest(queries: list[Query], since: datetime, world: World) -> Point | None:
    results = world.metrics.evaluate(queries, since) if queries else {}
    return max((points[-1] for points in results.values() if points), default=None)


def _resolved(queries: list[Query], world: World) -> list[Query]:
    """A fleet-wide alarm names only some dimensions of its series; CloudWatch wants them all."""
    resolved = []
    for query in queries:
        if series := query.series:
            found = world.metrics.find(series.namespace, series.name, series.dimensions)
            fullest = max(found, key=lambda one: len(one.dimensions), default=series)
            query = query.model_copy(
                update={"series": fullest.model_copy(update={"stat": series.stat})}
            )
        resolved.append(query)
    return resolved if resolved != queries else []
