"""Decides whether a signal joins an incident, reopens one, starts one or is old news."""

import hashlib
from datetime import timedelta
from typing import Any

from nodemedic.model.clock import now, since
from nodemedic.model.incident import Entry, Incident
from nodemedic.model.signals import Asked, Detected, Interruption, Signal
from nodemedic.remedy import Case, Remedy

# Trouble that was reported and left is reported again after this long.
REMIND_AFTER = timedelta(hours=24)
_MOST_SIGNALS = 40


def draft(remedy: Remedy[Any], case: Case, policy_hash: str) -> Incident:
    """The incident that this case would start."""
    signal, key = case.signal, f"{remedy.name}/{case.subject}"
    # From the content, so that two workers that cannot reach the table still agree on it.
    digest = hashlib.sha256(f"{key}{signal.model_dump_json()}".encode()).hexdigest()[:6]
    incident_id = f"{signal.at:%y%m%d-%H%M%S}-{digest}"
    drill = isinstance(signal, Interruption) and signal.drill
    if drill or (isinstance(signal, Asked) and signal.request.dry_run):
        # A rehearsal must not meet the subject's real incident.
        key += f"/rehearsal-{drill or digest}"
    incident = Incident(
        id=incident_id,
        key=key,
        remedy=remedy.name,
        subject=case.subject,
        about=case.about.model_copy(deep=True),
        signals=[signal],
        policy_hash=policy_hash,
        forced=case.forced,
        opened_at=now(),
        due_at=now(),
    )
    incident.note(case.entry)
    if case.passive:
        incident.state, incident.placeholder = "done", True
        incident.closed_at, incident.due_at = now(), None
    return incident


def is_news(signal: Signal, latest: Incident | None, remedy: Remedy[Any], policy_hash: str) -> bool:
    if latest is None:
        return True
    repeat = any(known.symptom == signal.symptom for known in latest.signals)
    if latest.closed_at is None or _reopens(latest, remedy):
        return not repeat
    if isinstance(signal, Asked):
        return not repeat
    if isinstance(signal, Detected) and signal.at <= latest.closed_at:
        return False
    if not isinstance(signal, Detected) and not remedy.always(signal):
        newest = max(known.at for known in latest.signals)
        if signal.at < newest or signal in latest.signals:
            return False
    silence = REMIND_AFTER if latest.left_as_is and not signal.is_undo else signal.echoes_for
    return not (repeat and latest.policy_hash == policy_hash and since(latest.closed_at) < silence)


def merged(latest: Incident | None, new: Incident, remedy: Remedy[Any]) -> Incident | None:
    """What the subject's record should become, or None to leave it."""
    if latest is None:
        return new
    worked = new.unsaved and (latest.is_open or _reopens(latest, remedy)) and _unheard(latest, new)
    if not worked and not any(is_news(one, latest, remedy, new.policy_hash) for one in new.signals):
        return None
    # In the same incident, so that an undo that keeps failing calls a person only once.
    retry = latest.left_as_is and not latest.request and all(s.is_undo for s in new.signals)
    if not (latest.is_open or new.placeholder or retry or _reopens(latest, remedy)):
        new.signals += remedy.unresolved(latest)
        return new
    if take_news(latest, new) and new.forced:
        # Whoever closed it did not know that the node is going.
        latest.close_request = None
    if new.unsaved:
        take_work(latest, new)
        latest.handed_in += 1
    if not latest.is_open and not new.placeholder:
        if latest.placeholder:
            latest.about, latest.placeholder = new.about, False
        latest.state, latest.closed_at, latest.dismissed = "running", None, False
    if latest.is_open:
        latest.due_at = now()
    return latest


def take_news(incident: Incident, other: Incident) -> bool:
    """Add the signals and handed-in work that `incident` lacks. True if there were any."""
    incident.told |= other.told
    known = {signal.symptom for signal in incident.signals}
    fresh = [signal for signal in other.signals if signal.symptom not in known]
    if fresh:
        incident.signals += fresh
        del incident.signals[1 : max(1, len(incident.signals) - _MOST_SIGNALS + 1)]
        incident.forced |= other.forced
    if helped := other.handed_in > incident.handed_in:
        take_work(incident, other)
        incident.handed_in = other.handed_in
    if fresh or helped:
        # What was decided without this news has to be decided again.
        incident.ending = None
        incident.timeline += _unheard(incident, other)
    return bool(fresh or helped)


def take_work(incident: Incident, other: Incident) -> None:
    """Add what a worker did without the table. What the table has stands."""
    incident.progress = _overlaid(other.progress, incident.progress)
    incident.pods = incident.pods or other.pods
    incident.about.workloads = incident.about.workloads or other.about.workloads
    incident.timeline += _unheard(incident, other)


def _overlaid(under: Any, over: Any) -> Any:
    if not (isinstance(under, dict) and isinstance(over, dict)):
        return over
    return under | {key: _overlaid(under.get(key), value) for key, value in over.items()}


def _unheard(incident: Incident, other: Incident) -> list[Entry]:
    texts = {entry.text for entry in incident.timeline}
    return [entry for entry in other.timeline if entry.text not in texts]


def _reopens(latest: Incident, remedy: Remedy[Any]) -> bool:
    return latest.closed_at is not None and since(latest.closed_at) < remedy.reopens_for
