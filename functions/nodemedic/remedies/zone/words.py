"""The words for a zone in trouble."""

from nodemedic.model.clock import clock_time, span
from nodemedic.model.incident import Incident
from nodemedic.model.signals import ZoneIssue, ZoneNews
from nodemedic.present.phrasebook import is_evidence, says, sentence_of, titles
from nodemedic.remedies.zone import facts
from nodemedic.remedies.zone.remedy import AvoidZone, ZoneShifted


@sentence_of(ZoneIssue)
def _issue(signal: ZoneIssue, incident: Incident) -> str:
    news = "has closed its issue" if signal.closed else "reports an issue"
    return f"AWS {news} in {incident.subject} ({signal.code})"


@sentence_of(facts.ShiftSeen)
def _shift(fact: facts.ShiftSeen, _: Incident) -> str:
    until = clock_time(fact.until) if fact.until else "AWS ends it"
    return f"A zonal shift keeps the cluster away from {fact.zone} until {until}"


titles(ZoneIssue, lambda _, incident: f"Trouble in {incident.subject}")
titles(facts.ShiftSeen, lambda fact, _: f"Zonal shift away from {fact.zone}", weight=1)
is_evidence(facts.ShiftSeen)
says(ZoneNews, lambda signal, _: f"A zonal shift away from {signal.zone_id} has begun or changed")
says(ZoneShifted, lambda _, __: "")
says(
    facts.ZoneAvoided,
    lambda fact, _: f"Repairs in {fact.zone} wait, and nodemedic launches no node there",
)
says(AvoidZone, lambda action, _: f"keeping repairs and new nodes out of {action.zone}")
says(facts.AwaitingUncordons, lambda _, __: "The shift has ended, and EKS has yet to uncordon")
says(facts.ZoneRecovered, lambda fact, _: f"The trouble in {fact.zone} is over, so repairs go on")
says(
    facts.ZoneIssueLapsed,
    lambda fact, _: (
        f"AWS has said nothing about {fact.zone} for {span(fact.silent_for)}, so repairs go on"
    ),
)
says(facts.ZoneIsWell, lambda _, __: "The zone is not in trouble")
