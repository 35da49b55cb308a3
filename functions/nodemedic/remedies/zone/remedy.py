"""The remedy `zone`. Its incident lasts as long as a zonal shift, or an issue that AWS reports.

A shift's events may be lost, and its expiry has none. They therefore only prompt a read of the
cluster's shifts. An issue cannot be read without a support plan, so there the events count.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Literal

from nodemedic.actions.base import Action, Again, Outcome, Step
from nodemedic.kit.ladder import Ladder, Offer, Rung
from nodemedic.kit.remedy import Case, Remedy
from nodemedic.model import cluster
from nodemedic.model.blocking import Intent
from nodemedic.model.clock import minutes, now, seconds, since
from nodemedic.model.endings import Conclusion
from nodemedic.model.errors import ServiceError
from nodemedic.model.gate import Write
from nodemedic.model.incident import About
from nodemedic.model.nodes import Node
from nodemedic.model.signals import Detected, ZoneIssue, ZoneNews
from nodemedic.model.zones import LONGEST_SHIFT, SHIFT_TAINT, STILL_CORDONED, ImpairedZone
from nodemedic.remedies.zone.facts import (
    AwaitingUncordons,
    ShiftSeen,
    ZoneAvoided,
    ZoneIssueLapsed,
    ZoneIsWell,
    ZoneRecovered,
)
from nodemedic.runtime.telemetry import logger
from nodemedic.world import Snapshot, World

# AWS updates an open issue far more often than this.
_ISSUE_LAPSES_AFTER = timedelta(hours=24)
_RECORD_LASTS = minutes(10)
# EKS has been seen to lift its cordons 24 minutes after a shift's end.
_UNCORDONS_WITHIN = timedelta(hours=1)


class ZoneShifted(Detected):
    kind: Literal["zone_shifted"] = "zone_shifted"
    zone_id: str
    began_at: datetime


def detect(snapshot: Snapshot) -> Iterator[ZoneShifted]:
    """A shift cordons its zone's nodes, so AWS is asked only if somebody else has cordoned one."""
    if any(node.unschedulable and not node.is_cordoned_by_us for node in snapshot.nodes.values()):
        with snapshot.unknown.about("resource", "zonal shifts"):
            for shift in snapshot.world.zones.shifts():
                yield ZoneShifted(at=snapshot.at, zone_id=shift.zone_id, began_at=shift.began_at)


def admit(signal: ZoneNews | ZoneIssue | ZoneShifted, world: World) -> list[Case]:
    if isinstance(signal, ZoneIssue) and signal.region != world.settings.region:
        return []
    named, names = (
        signal.zone if isinstance(signal, ZoneIssue) else signal.zone_id,
        world.zones.names_by_id(),
    )
    zone = named if named in names.values() else names.get(named)
    if zone is None:
        return []
    if isinstance(signal, ZoneNews) and zone not in world.impaired_zones():
        # The account's load balancers and other clusters send these events too. The incident gets
        # the signal that the sweep would give it, so that the sweep does not reopen a closed one.
        ours = (shift for shift in world.zones.shifts() if shift.zone_id == named)
        found = (ZoneShifted(at=signal.at, zone_id=named, began_at=one.began_at) for one in ours)
        return [Case(zone, one, About()) for one in found]
    return [Case(zone, signal, About())]


def zone_is_in_trouble(step: Step) -> str | Conclusion:
    """The zone's name for as long as it is."""
    incident, zone = step.incident, step.incident.subject
    latest = {one.issue: one for one in incident.signals_of(ZoneIssue)}
    unclosed = [one for one in latest.values() if not one.closed]
    if _is_shifted(step) or any(since(one.at) < _ISSUE_LAPSES_AFTER for one in unclosed):
        return zone
    shifted = _nodes_in(zone, step.world) if incident.has(ShiftSeen) else []
    if any(node.has_taint(SHIFT_TAINT) for node in shifted):
        over = step.record(AwaitingUncordons())
        if since(over.at) < _UNCORDONS_WITHIN:
            return zone
    if not incident.has(ZoneAvoided):
        return ZoneIsWell()
    if unclosed:
        return ZoneIssueLapsed(zone=zone, silent_for=_ISSUE_LAPSES_AFTER)
    return ZoneRecovered(zone=zone)


def _is_shifted(step: Step) -> bool:
    zones, zone = step.world.zones, step.incident.subject
    try:
        shifts = zones.shifts()
        names = zones.names_by_id() if shifts else {}
    except ServiceError as error:
        # AWS's own services may be failing in that zone, so go by what was last seen.
        logger.warning("the zonal shifts are unknown", extra={"error": str(error)})
        seen = step.incident.facts.last(ShiftSeen)
        return seen is not None and now() < (seen.until or seen.at + _ISSUE_LAPSES_AFTER)
    ours = [one for one in shifts if names.get(one.zone_id) == zone]
    for shift in ours:
        step.record(ShiftSeen(zone=zone, began_at=shift.began_at, until=shift.until))
    return bool(ours)


def _nodes_in(zone: str, world: World) -> list[Node]:
    return list(world.nodes.matching(f"{cluster.ZONE}={zone}"))


class AvoidZone(Action):
    """It only makes other work wait, so no mode or guard stops it. It runs until it is undone."""

    is_undo = final = True

    zone: str

    def preview(self, step: Step) -> list[Intent]:
        return [Intent(verb="keep_repairs_out_of", target=self.zone)]

    def advance(self, step: Step) -> Outcome:
        world, incident = step.world, step.incident
        if world.gate.allows(Write.UNDO):
            record = ImpairedZone(
                name=self.zone,
                incident=incident.id,
                is_shifted=incident.has(ShiftSeen),
                until=now() + _RECORD_LASTS,
            )
            world.zone_records().put(self.zone, record)
        step.record(ZoneAvoided(zone=self.zone))
        if incident.has(ShiftSeen):
            _protect_our_cordons(_nodes_in(self.zone, world), world)
        return Again.polling(self.entered["working"], least=seconds(5), most=seconds(30))

    def undo(self, step: Step) -> None:
        if step.world.gate.allows(Write.UNDO):
            step.world.zone_records().delete(self.zone)
        nodes = _nodes_in(self.zone, step.world) if step.incident.has(ShiftSeen) else []
        # After a `close` the shift goes on, and the sweep restores our cordons once it has ended.
        for node in (one for one in nodes if not one.has_taint(SHIFT_TAINT)):
            if node.was_uncordoned_by_shift:
                step.world.nodes.restore_after_shift(node)
            elif node.has_taint(STILL_CORDONED):
                step.world.nodes.forget_shift(node)


def _protect_our_cordons(nodes: list[Node], world: World) -> None:
    """At the shift's end EKS uncordons every node of the zone, even one that is in quarantine."""
    for node in nodes:
        noted = node.cordon and node.has_taint(STILL_CORDONED) and node.cordon.shifted_until
        if node.was_uncordoned_by_shift:
            world.nodes.restore_after_shift(node)
        elif node.cordon and node.unschedulable and (noted or now()) < now() + _UNCORDONS_WITHIN:
            world.nodes.note_shift(node, now() + LONGEST_SHIFT)


def avoid_the_zone(zone: str) -> Iterator[Offer]:
    yield AvoidZone(id="avoid", zone=zone)


ZONE = Remedy(
    name="zone",
    takes=(ZoneNews, ZoneIssue, ZoneShifted),
    admit=admit,
    ladder=Ladder(symptom=zone_is_in_trouble, rungs=[Rung(avoid_the_zone)], interrupts=True),
    detect=detect,
)
