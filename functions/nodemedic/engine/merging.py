"""Decides whether a signal joins an incident, reopens one, starts one or is a duplicate.

Events arrive more than once and out of order, and the sweep sees a lasting symptom again every
minute. Each subject has one record for each remedy, with its latest incident. These functions
compare a signal with that record. They do no I/O, so the store can run them again when its
conditional write fails.
"""

from datetime import timedelta

from nodemedic.kit.remedy import Case, Remedy
from nodemedic.model.base import fingerprint
from nodemedic.model.clock import now, since
from nodemedic.model.endings import Closed, Conclusion
from nodemedic.model.engine_facts import Heard, Paged
from nodemedic.model.errors import BadInput
from nodemedic.model.facts import Facts
from nodemedic.model.incident import Incident
from nodemedic.model.signals import Asked, Detected, Signal, key_of_part

# A problem that was reported but not fixed is reported again after this long.
REMIND_AFTER = timedelta(hours=24)


def draft(remedy: Remedy, case: Case, policy_hash: str) -> Incident:
    """The incident that this case would start."""
    signal, key = case.signal, remedy.key_of(case.subject)
    # The id is a hash of the signal, so two workers agree on it even without the table.
    digest = fingerprint(f"{key}{signal.model_dump_json()}", 6)
    drill = signal.drill_id
    if drill or (isinstance(signal, Asked) and signal.request.dry_run):
        # A drill or a dry run gets its own key, so that it cannot join the real incident.
        key += f"/rehearsal-{drill or digest}"
    incident_id = f"{signal.at:%y%m%d-%H%M%S}-{digest}"
    if isinstance(signal, Asked) and signal.part_of:
        incident_id = signal.part_of.part
        key = key_of_part(remedy.name, incident_id)
    incident = Incident(
        id=incident_id,
        key=key,
        remedy=remedy.name,
        subject=case.subject,
        about=case.about.model_copy(deep=True),
        facts=Facts(),
        policy_hash=policy_hash,
        opened_at=now(),
        closed_at=now() if case.passive else None,
        due_at=None if case.passive else now(),
    )
    incident.facts.add(Heard(signal=signal, forced=case.forced, passive=case.passive))
    return incident


def is_news(signal: Signal, latest: Incident, remedy: Remedy, policy_hash: str) -> bool:
    """Whether the signal needs work, given the subject's latest incident."""
    repeat = has_heard(latest, signal)
    if latest.closed_at is None or _reopens(latest, remedy) or isinstance(signal, Asked):
        return not repeat
    if isinstance(signal, Detected) and signal.at <= latest.closed_at:
        return False
    if not isinstance(signal, Detected) and not remedy.always(signal):
        known = latest.signals_of(Signal)
        if signal.at < known[-1].at or signal in known:
            return False
    is_reported = latest.left_as_is and not signal.cannot_wait_for_a_reminder
    silence = REMIND_AFTER if is_reported else signal.echoes_for
    same_policy = latest.policy_hash in ("", policy_hash) or _was_stopped(latest)
    return not (repeat and same_policy and since(latest.closed_at) < silence)


def _was_stopped(ended: Incident) -> bool:
    """A new policy, or the start or end of an override, must not restart what a person has stopped.

    Closing an incident that had already ended stops nothing.
    """
    conclusions = sorted(ended.facts.of(Conclusion), key=lambda one: one.at)
    was_closed_first = any(isinstance(one, Closed) for one in conclusions[:1])
    return was_closed_first or any(one.is_overruling for one in conclusions)


def merged(latest: Incident | None, new: Incident, remedy: Remedy) -> Incident | None:
    """The subject's new record, or None to leave it as it is. This may modify `latest`.

    `new` is a draft, or the copy of a worker that has been running without the table.
    """
    if latest is None:
        return new
    signals = new.signals_of(Signal)
    news = any(is_news(signal, latest, remedy, new.policy_hash) for signal in signals)
    if news and latest.is_open and remedy.refuses_more(latest):
        under_way = f"a {remedy.name} of {latest.about.group or latest.subject} is under way"
        stop = f"to stop it: nodemedic close {latest.id}"
        raise BadInput(f"{under_way} as incident {latest.id}; {stop}")
    joins = latest.is_open or _reopens(latest, remedy) or (latest.id == new.id and not news)
    if not (news or (joins and has_unknown_work(new, latest))):
        return None
    # Retry a failed undo in the same incident, so that repeated failures page only once.
    retry = latest.left_as_is and not latest.request and all(one.is_undo for one in signals)
    if not (joins or retry or new.placeholder):
        if _adds_to_call(latest, new, remedy):
            for signal in signals:
                latest.facts.add(Heard(signal=signal, passive=True))
            # The next sweep updates Slack and the history.
            latest.notice_owed = True
            return latest
        return _successor(latest, new, remedy)
    if latest.placeholder and not new.placeholder:
        latest.about = new.about
    latest.absorb(new)
    if retry and not latest.is_open:
        # The signal is a repeat, so it would not start a new round. Changing `decided_on` does.
        latest.decided_on = f"{latest.closed_at}"
    if not new.placeholder:
        latest.closed_at = None
    if latest.is_open:
        latest.due_at = now()
    return latest


def has_unknown_work(copy: Incident, stored: Incident) -> bool:
    """Whether the copy has facts, other than signals, that the stored record lacks."""
    work = [fact for fact in copy.facts.kept if not isinstance(fact, Heard)]
    united = stored.facts.model_copy()
    return united.unite(work)


def _adds_to_call(latest: Incident, new: Incident, remedy: Remedy) -> bool:
    """Whether the signals only repeat a problem for which `latest` still calls a person."""
    # A new incident could end differently after a request, which skips rungs and may have paged
    # nobody, and after a policy change, which may allow other rungs.
    would_end_the_same = not latest.request and latest.policy_hash in ("", new.policy_hash)
    return (
        bool(latest.calls_for_person)
        and would_end_the_same
        and all(remedy.adds_to_call(signal, latest) for signal in new.signals_of(Signal))
    )


def _successor(latest: Incident, new: Incident, remedy: Remedy) -> Incident:
    """The incident that replaces `latest`, with the signals and pages that carry over."""
    is_repeat = all(has_heard(latest, signal) for signal in new.signals_of(Signal))
    for signal in remedy.still_standing(latest):
        new.facts.add(Heard(signal=signal, passive=True))
    if is_repeat and since(latest.closed_at or now()) < REMIND_AFTER:
        # If only a policy change has raised the problem again, do not repeat the pages that a
        # person has already had.
        changed = latest.policy_hash != new.policy_hash
        standing = {call.runbook or "" for call in latest.calls_for_person}
        for page in latest.facts.of(Paged) if changed else ():
            if page.runbook in standing or isinstance(latest.verdict, Closed):
                new.facts.add(Paged(runbook=page.runbook))
    return new


def has_heard(incident: Incident, signal: Signal) -> bool:
    return incident.facts.knows(Heard(signal=signal).identity())


def _reopens(latest: Incident, remedy: Remedy) -> bool:
    return latest.closed_at is not None and since(latest.closed_at) < remedy.reopens_for
