"""Tells a person something that nodemedic can do nothing about."""

from nodemedic.model.incident import About, Incident
from nodemedic.model.outcome import Outcome, needs_person, notified
from nodemedic.model.signals import Finding
from nodemedic.remedy import Case, NoProgress, Remedy
from nodemedic.world import World


def admit(finding: Finding, _: World) -> list[Case]:
    return [
        Case(
            finding.subject,
            finding,
            About(title=finding.title, details=finding.details),
            finding.title,
        )
    ]


def step(incident: Incident, _: NoProgress, world: World) -> Outcome:
    finding = incident.signals_of(Finding)[-1]
    if finding.runbook:
        return needs_person(finding.runbook, finding.summary, finding.command)
    return notified(finding.summary, finding.command)


REMEDY = Remedy(name="finding", takes=(Finding,), admit=admit, progress=NoProgress, step=step)
