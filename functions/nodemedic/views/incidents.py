"""An incident as a whole: its title, reason, timeline and details, for each place that shows it."""

from collections import Counter

from nodemedic.actions.drain.jobs.words import notices_of
from nodemedic.actions.drain.pod_facts import PodLedger
from nodemedic.actions.drain.words import fates_of, troubles_of
from nodemedic.model.action import StoredAction
from nodemedic.model.answers import EntryView, IncidentView, LossView
from nodemedic.model.blocking import Approved, HeldBy, Proposed
from nodemedic.model.clock import clock_time, now
from nodemedic.model.endings import Closed, Conclusion, LossRefused, ProposalExpired, Rehearsed
from nodemedic.model.engine_facts import Entry, Inherited, InheritedEnding, Reopened
from nodemedic.model.facts import Fact
from nodemedic.model.incident import About, Incident
from nodemedic.model.losses import Losses, LossesAhead
from nodemedic.model.messages import Heading, Notice
from nodemedic.model.text import clip, shell
from nodemedic.present.phrasebook import (
    DETAILS,
    TRAILERS,
    doing,
    say,
    subject_of,
    worded,
)
from nodemedic.present.titles import shown_facts, title_of
from nodemedic.views import blocking, buttons, losses, outages, owners


def view_of(incident: Incident, cluster: str | None = None) -> IncidentView:
    """The incident as `--json` and the manual function give it."""
    pods, about, request = PodLedger(incident.facts), incident.about, incident.request
    inherited, approval = incident.facts.last(Inherited), incident.facts.last(Approved)
    as_stored = inherited and isinstance(incident.verdict, InheritedEnding)
    by_workload = Counter(
        key for mark, key in pods.workload_of.items() if not pods.has_met(mark, "left_before")
    )
    conclusion, hold = _current_conclusion(incident), incident.hold
    fates = fates_of(pods, may_change=incident.is_open)
    return IncidentView(
        id=incident.id,
        cluster=cluster,
        remedy=incident.remedy,
        subject=incident.subject,
        state=incident.state,
        reason=reason_of(incident),
        ending=conclusion.kind if conclusion else None,
        waiting_on=incident.waiting.kind if incident.is_open and incident.waiting else None,
        command=_command(incident),
        runbook=conclusion.runbook if conclusion else None,
        held_by=incident.held_by,
        title=title_of(incident),
        node=about.node,
        instance_id=about.instance_id,
        group=about.group,
        workloads=_workloads(incident, pods),
        details=details_of(incident),
        pods=inherited.pods if inherited and as_stored else fates,
        pods_by_namespace=Counter(key.partition("/")[0] for key in by_workload.elements()),
        pods_by_workload=by_workload,
        timeline=timeline_of(incident),
        opened_at=incident.opened_at,
        closed_at=incident.closed_at,
        resolved_at=incident.resolved_at,
        requested_by=request.requested_by if request else None,
        requested_because=request.reason if request else None,
        proposed=blocking.changes_of(hold.plan) if isinstance(hold, Proposed) else [],
        approved_by=approval.by if approval else None,
        losses=[
            LossView(
                kind=one.kind, subject=one.subject, certain=one.is_certain, text=losses.words(one)
            )
            for one in _losses(incident).named
        ],
        outages=outages.views_of(incident),
        part_of=incident.part_of.id if incident.part_of else None,
    )


def notice_of(incident: Incident) -> Notice:
    conclusion, request = _current_conclusion(incident), incident.request
    heading = Heading(
        **incident.about.model_dump(exclude={"workloads"}),
        workloads=_workloads(incident, PodLedger(incident.facts)),
        title=title_of(incident),
        details=details_of(incident),
    )
    return Notice(
        as_of=now(),
        id=incident.id,
        remedy=incident.remedy,
        subject=incident.subject,
        # Slack shows that a person is needed at once, though nodemedic may still be working.
        state=conclusion.state if conclusion else incident.state,
        reason=ending_words(conclusion, incident) if conclusion else reason_of(incident),
        command=_command(incident),
        runbook=conclusion.runbook if conclusion else None,
        about=heading,
        timeline=[Entry(at=one.at, text=one.text) for one in timeline_of(incident)],
        opened_at=incident.opened_at,
        closed_at=incident.closed_at,
        resolved_at=incident.resolved_at,
        held_by=incident.held_by,
        dismissed=isinstance(conclusion, Closed),
        outage=outages.lasting(incident) or None,
        requested_by=request.requested_by if request else None,
        requested_because=request.reason if request else None,
        is_answer=conclusion is not None and incident.is_answer(conclusion),
        buttons=buttons.buttons_of(incident),
        is_for_teams_only=incident.is_hidden_part,
        for_owners=owners.for_owners(incident, heading.title),
    )


def say_alone(fact: Fact) -> str:
    """Puts a fact into words that belongs to no incident."""
    return say(fact, Incident(id="", key="", remedy="", subject="", about=About(), opened_at=now()))


def reason_of(incident: Incident) -> str:
    if not incident.is_open:
        conclusion = _current_conclusion(incident)
        return ending_words(conclusion, incident) if conclusion else ""
    waiting, action = incident.waiting, incident.unfinished(StoredAction)
    if incident.close_request:
        words = "stopping, and undoing what is unfinished"
    elif isinstance(waiting, HeldBy) and not incident.hold:
        words = "approved; checking again before it goes ahead"
    elif waiting:
        words = say(waiting, incident)
    else:
        words = doing(action, incident) if action and action.began_at else "looking into it"
    return ". ".join([*outages.lead(incident), words])


def timeline_of(incident: Incident) -> list[EntryView]:
    inherited = incident.facts.last(Inherited)
    entries = (
        [EntryView(at=one.at, text=one.text) for one in inherited.timeline] if inherited else []
    )
    places = Counter[str]()
    for fact in shown_facts(incident):
        if words := say(fact, incident):
            entries.append(
                EntryView(at=fact.at, text=clip(words, 1000), kind=subject_of(fact).kind)
            )
            places[fact.shelf] += 1
            omitted = len(incident.facts.omitted.get(fact.shelf, []))
            if omitted and places[fact.shelf] == max(fact.room[0], 1):
                entries.append(
                    EntryView(at=fact.at, text=f"({omitted} more like this are left out)")
                )
    return entries


def details_of(incident: Incident) -> list[str]:
    inherited, verdict = incident.facts.last(Inherited), _current_conclusion(incident)
    lines = list(inherited.details) if inherited else []
    for fact in shown_facts(incident):
        # Of several conclusions, only the current one shows its evidence.
        counts = not isinstance(fact, Conclusion) or fact is verdict or isinstance(verdict, Closed)
        if counts and (wording := DETAILS.get(worded(fact))):
            # Repeats are dropped as whole blocks, since a log or a piece of YAML may repeat a line.
            more = list(wording(fact, incident))
            lines += [] if set(more) <= set(lines) else more
    return lines


def _current_conclusion(incident: Incident) -> Conclusion | None:
    """The conclusion that a reader should act on."""
    if incident.is_open:
        return next(reversed(incident.calls_for_person), None)
    verdict = incident.verdict
    # An incident that was done stays done when it reopens, but its reason must show what a later
    # round reported.
    later = [
        one for one in incident.conclusions if verdict and one.at > verdict.at and not one.minor
    ]
    return later[-1] if later and incident.state == "done" else verdict


def _losses(incident: Incident) -> Losses:
    match incident.hold or _current_conclusion(incident):
        case Proposed(plan=plan) | ProposalExpired(plan=plan) | Rehearsed(plans=[plan, *_]):
            return plan.losses
        case LossRefused(losses=refused):
            return refused
    ahead = incident.facts.last(LossesAhead)
    return ahead.losses if ahead and incident.state != "done" else Losses()


def _command(incident: Incident) -> str | None:
    if incident.hold and incident.hold.yields_to_approval:
        return shell("nodemedic", "approve", incident.id)
    conclusion = _current_conclusion(incident)
    if conclusion and conclusion.ends_with_its_hold and not incident.hold:
        return None
    if conclusion and conclusion.state == "needs_person" and incident.resolved_at:
        return None
    return conclusion.command if conclusion else None


def ending_words(verdict: Conclusion, incident: Incident) -> str:
    """The reason of an incident that has ended. An outage that nodemedic caused comes first."""
    facts, parts = incident.facts, [say(verdict, incident)]
    began = max((one.at for one in facts.of(Reopened) if one.at < verdict.at), default=None)
    trailers = (fact for fact in facts.kept if worded(fact) in TRAILERS)
    parts += [say(fact, incident) for fact in trailers if not began or fact.at > began]
    parts += [*notices_of(incident), *troubles_of(incident)]
    sentences = [*outages.lead(incident), "; ".join(parts)]
    if verdict.state == "needs_person":
        successes = [one for one in incident.conclusions if one.state == "done" and not one.minor]
        resolved_at = incident.resolved_at
        if resolved_at and verdict.ends_with_its_hold:
            sentences.append(f"The wait ended at {clock_time(resolved_at)}")
        if successes and (successes[-1].at > verdict.at or verdict.outlasts_success):
            sentences.append(say(successes[-1], incident))
        if resolved_at and not verdict.ends_with_its_hold:
            sentences.append(f"The cause had gone by {clock_time(resolved_at)}")
    *first, last = filter(None, sentences)
    return ". ".join([*(sentence.removesuffix(".") for sentence in first), last])


def _workloads(incident: Incident, pods: PodLedger) -> list[str]:
    drained = sorted(key for key in set(pods.workload_of.values()) if not key.endswith("/"))
    return list(dict.fromkeys([*incident.about.workloads, *drained]))
