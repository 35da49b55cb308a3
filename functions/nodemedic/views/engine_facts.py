"""The words for the engine's own facts and endings, which any incident can have."""

from nodemedic.kit.findings import CannotRead, Finding
from nodemedic.model.endings import (
    BegunByNewerRelease,
    Closed,
    Conclusion,
    NoRungLeft,
    Resolved,
    StepFailed,
    SubjectGone,
    Superseded,
    UnknownConclusion,
    WholeStopped,
)
from nodemedic.model.engine_facts import (
    Announced,
    CloseRequested,
    Inherited,
    InheritedEnding,
    InheritedFinding,
    InheritedHarm,
    InheritedHold,
    InheritedWait,
    NotDelivered,
    PageCleared,
    Paged,
    Reopened,
    Retrying,
)
from nodemedic.model.facts import UnknownFact
from nodemedic.model.incident import Incident
from nodemedic.model.signals import Asked
from nodemedic.model.text import clip
from nodemedic.present.phrasebook import (
    TITLES,
    details,
    keeps_silent,
    say,
    says,
    sentence_of,
    titles,
    worded,
)

_NOT_DELIVERED = {
    "pager": "The pager was not called: {}",
    "slack": "Slack has not been told yet: {}",
    "history": "It was carried out, but is not in the history: {}",
    "worker": "No worker could be woken, so the next sweep takes this up: {}",
}


def because(reason: str) -> str:
    return f": {reason}" if reason else ""


def _before(conclusion: Conclusion, incident: Incident) -> Conclusion | None:
    earlier = [one for one in incident.facts.of(Conclusion) if one.at < conclusion.at]
    return earlier[-1] if earlier else None


def _finding_title(finding: Finding, incident: Incident) -> str:
    weighted = TITLES.get(worded(finding.found))
    return weighted[1](finding.found, incident) if weighted else "Finding"


def _title_of_request(asked: Asked, _: Incident) -> str:
    whole, command = asked.part_of, asked.request.command
    if whole and whole.remedy != command:
        return f"{command.capitalize()} for a {whole.remedy}"
    return f"Manual {command}"


def _asked(asked: Asked, _: Incident) -> str:
    request, whole = asked.request, asked.part_of
    within = f", as a part of incident {whole.id}" if whole else ""
    return f"{request.requested_by} asked for {request.command}{within}{because(request.reason)}"


def _unknown(fact: UnknownFact, _: Incident) -> str:
    kind = clip(str(fact.document.get("kind")), 60)
    return f'A newer release has recorded "{kind}", which this one cannot read'


says(UnknownFact, _unknown)
says(UnknownConclusion, _unknown)
says(
    BegunByNewerRelease,
    lambda _, __: "A newer release began this work, and this one cannot tell how to go on with it",
)
keeps_silent(Announced, Paged, Reopened, Inherited)
titles(Asked, _title_of_request)
says(Asked, _asked)
says(WholeStopped, lambda fact, _: f"Stopped, because incident {fact.incident} is over")
titles(CannotRead, lambda fact, _: f"A {fact.what} cannot be read")
says(
    CannotRead,
    lambda fact, _: f"The {fact.what} {fact.name} is unknown, and is left alone: {fact.why}",
)
titles(Finding, _finding_title)
says(Finding, _finding_title)
says(InheritedWait, lambda fact, _: fact.text)
says(InheritedHold, lambda fact, _: fact.text)
says(InheritedEnding, lambda fact, _: fact.text)
says(InheritedHarm, lambda fact, _: fact.text)
says(InheritedFinding, lambda fact, _: fact.text)
titles(InheritedFinding, lambda fact, _: fact.title)
details(InheritedFinding, lambda fact, _: fact.details)
says(Retrying, lambda fact, _: f"trying again: {fact.error}")
says(NotDelivered, lambda fact, _: _NOT_DELIVERED[fact.to].format(fact.error))
says(CloseRequested, lambda fact, _: f"{fact.by} asked to close it{because(fact.reason)}")
says(Resolved, lambda _, __: "Resolved: what needed a person has gone")
says(NoRungLeft, lambda _, __: "The trouble is still there, and nothing is left to try")


@sentence_of(SubjectGone)
def _subject_gone(fact: SubjectGone, _: Incident) -> str:
    if fact.what == "node":
        return "The node has left the cluster"
    return f"The {fact.what} has been removed"


@sentence_of(Closed)
def _closed(fact: Closed, incident: Incident) -> str:
    calls = [
        c for c in incident.facts.of(Conclusion) if c.at < fact.at and c.state == "needs_person"
    ]
    was = f". It was: {say(calls[-1], incident)}" if calls else ""
    return f"Closed by {fact.by}{because(fact.reason)}{was}"


@sentence_of(Superseded)
def _superseded(fact: Superseded, _: Incident) -> str:
    return {
        "forced_work": f"{fact.subject} is being taken away ({fact.detail})",
        "expiry": f"The cordon on {fact.subject} expired before the drain could go on",
        "uncordon": f"{fact.subject} was uncordoned by somebody else, which stands",
        "end_of_hold": f"The hold on {fact.subject} ended: {fact.detail or 'the group is gone'}",
    }[fact.by]


@sentence_of(StepFailed)
def _step_failed(fact: StepFailed, incident: Incident) -> str:
    cause = f"nodemedic failed with {fact.error}; see its log" if fact.unexpected else fact.error
    if not fact.while_undoing:
        return cause
    ending = _before(fact, incident)
    lead = f"{say(ending, incident)}; cleaning" if ending else "Cleaning"
    return f"{lead} up failed: {cause}"


says(PageCleared, lambda fact, _: "Sent the pager the all-clear" if fact.was_sent else "")
