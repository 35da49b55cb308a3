"""Takes one step of one incident: run the ladder or, after the conclusion, clean up.

Every exception from a remedy ends here and becomes a wait or a conclusion. A guard makes the
incident wait, a temporary error is retried with backoff, and any other error ends in undo and a
page. An incident therefore never stops silently.
"""

from datetime import timedelta

from nodemedic.actions.base import Action, Again
from nodemedic.engine import action_lifecycle, repeats
from nodemedic.engine.follow_ups import is_urgent
from nodemedic.engine.guards import has_passed_guards
from nodemedic.engine.run_ladder import climb
from nodemedic.engine.step_context import StepContext
from nodemedic.model.blocking import IMPAIRED_ZONE, WINDOWS, Held, HeldBy, Proposed, Resumed
from nodemedic.model.clock import minutes, now, seconds, since
from nodemedic.model.endings import (
    Closed,
    Conclusion,
    Displaced,
    LeftHeld,
    Rehearsed,
    StepFailed,
    Stopped,
)
from nodemedic.model.engine_facts import Heard, Reopened, Retrying
from nodemedic.model.errors import LeaseLost, MedicError, TemporaryError
from nodemedic.model.incident import Incident
from nodemedic.runtime.background import Pending
from nodemedic.runtime.telemetry import logger, report_error

GIVE_UP_FAILING = minutes(15)
GIVE_UP_HELD = timedelta(hours=24)
# How long the signal that began forced work may take to reach its incident's record.
_FORCED_SIGNAL_ARRIVES_WITHIN = seconds(30)


def take_step(context: StepContext) -> Again | None:
    """Returns when to take the next step, or None once the incident is concluded and cleaned up."""
    incident = context.incident
    if incident.decided_on not in (None, incident.signals_fingerprint) and not _closed_since(
        incident
    ):
        incident.facts.add(Reopened(after=incident.decided_on or ""), incident.round)
        incident.decided_on = None
    if request := incident.close_request:
        incident.facts.add(Closed(by=request.by, reason=request.reason), request.id)
        incident.decided_on = incident.signals_fingerprint
    if incident.decided_on is None:
        outcome = _climb(context)
        if isinstance(outcome, Again):
            return outcome
        _conclude(outcome, context)
        # Have the worker store the conclusion first, because cleaning up may terminate the
        # instance.
        return Again(timedelta(0), incident.waiting)
    return _clean_up(context)


def _closed_since(incident: Incident) -> bool:
    """Whether a person asked to close it after the signal that would start a new round."""
    request, signals = incident.close_request, incident.facts.of(Heard)
    return request is not None and all(one.passive or one.at < request.at for one in signals)


def _climb(context: StepContext) -> Again | Conclusion:
    incident = context.incident
    try:
        outcome = climb(context)
    except LeaseLost:
        raise
    except Displaced as displaced:
        return _displaced(displaced, context)
    except Stopped as stopped:
        return stopped.conclusion
    except Held as held:
        return _blocked(incident, held.hold, context.remedy.waits_for_guards or GIVE_UP_HELD)
    except Exception as error:  # noqa: BLE001 - a bug must end in undo and a page, not silence
        return _failed(incident, error)
    incident.failing_since = None
    if isinstance(outcome, Again):
        if context.is_dry_run and outcome.after:
            return Rehearsed(dry_run=True, wait=outcome.why)
        if hold := _last_block_change(incident, HeldBy):
            incident.facts.add(Resumed(), hold)
    return outcome


def _displaced(displaced: Displaced, context: StepContext) -> Again | Conclusion:
    """Forced work has taken over the node. End the incident, unless that work is its own.

    While the table is slow, a worker with a forced signal cordons under a guessed incident id. That
    signal reaches this same incident a moment later, so wait for it before ending as `superseded`.
    """
    forced_at = displaced.forced_at
    if (
        context.remedy.may_be_forced
        and forced_at
        and since(forced_at) < _FORCED_SIGNAL_ARRIVES_WITHIN
    ):
        return Again(seconds(1), context.incident.waiting)
    return displaced.conclusion


def _conclude(conclusion: Conclusion, context: StepContext) -> None:
    incident = context.incident
    if context.is_dry_run and conclusion.state == "needs_person":
        conclusion = Rehearsed(dry_run=True, obstacle=conclusion, runbook=conclusion.runbook)
    if incident.part_of and conclusion.state == "needs_person":
        # The larger incident calls the person, once for all of its parts.
        conclusion = conclusion.model_copy(update={"state": "notified"})
    succeeded = conclusion.state == "done" and not conclusion.minor
    if succeeded and not any(call.outlasts_success for call in incident.calls_for_person):
        incident.resolve()
    context.reading().conclude(conclusion)
    incident.decided_on = incident.signals_fingerprint


def _clean_up(context: StepContext) -> Again | None:
    """Undo what is unfinished, and release the incident's claims."""
    incident = context.incident
    try:
        context.remedy.finish(context.writing(None))
        action_lifecycle.stop_others(context)
        if has_passed_guards(incident):
            action_lifecycle.release_claims(context)
        repeats.remember(context)
    except LeaseLost:
        raise
    except Exception as error:  # noqa: BLE001 - as above; expiry undoes what is left
        failed = _failed(incident, error)
        if isinstance(failed, Again):
            return failed
        incident.conclude(failed.model_copy(update={"while_undoing": True}))
        for action in incident.actions_of(Action):
            if not action.is_over:
                action.become("failed")
    incident.failing_since = None
    return None


def _last_block_change(incident: Incident, kind: type[HeldBy | Resumed] | None = None) -> str:
    """The id of the latest HeldBy or Resumed fact, or "" if that is not of the given kind."""
    changes = [fact for fact in incident.facts.kept if isinstance(fact, HeldBy | Resumed)]
    return changes[-1].id if changes and isinstance(changes[-1], kind or object) else ""


def _blocked(incident: Incident, hold: HeldBy, patience: timedelta) -> Again | Conclusion:
    """A guard blocks the work. Poll with backoff, and give up after `patience`."""
    incident.failing_since = None
    if hold.for_good:
        return LeftHeld(hold=hold)
    if isinstance(hold, Proposed):
        return Again.polling(hold.at, hold, hold.until, least=seconds(5))
    # A block that continues is one fact. If work resumed in between, it is a new fact.
    last, last_change = incident.facts.last(HeldBy), _last_block_change(incident)
    if last is None or last.id != last_change or not _is_same_block(hold, last):
        last = incident.facts.add(hold, last_change)
    hold = hold.model_copy(update={"id": last.id, "at": last.at})
    # The next window, or the end of a zonal shift, may be days away. Such work is not stuck.
    ends_by_itself = hold.guard == IMPAIRED_ZONE or (hold.guard == WINDOWS and hold.until)
    if since(hold.at) > patience and not ends_by_itself:
        return LeftHeld(hold=hold, waited=patience)
    return Again(min(max(since(hold.at) / 10, seconds(5)), seconds(60)), hold)


def _is_same_block(hold: HeldBy, recorded: HeldBy) -> bool:
    return hold.model_copy(update={"scope": recorded.scope}).identity() == recorded.id


def _failed(incident: Incident, error: Exception) -> Again | Conclusion:
    """Retry a temporary error with backoff. Any other error concludes the incident."""
    incident.failing_since = incident.failing_since or now()
    failing, urgent = since(incident.failing_since), is_urgent(incident)
    keeps_trying = failing < GIVE_UP_FAILING or (urgent and incident.decided_on is None)
    if isinstance(error, TemporaryError) and keeps_trying:
        if isinstance(error, Pending):
            return Again(error.retry_after, incident.waiting)
        logger.warning("a step will be tried again", extra={"error": str(error)})
        longest = seconds(1 if urgent else 60)
        return Again(min(max(failing / 2, seconds(0.25)), longest), Retrying(error=str(error)))
    unexpected = not isinstance(error, MedicError)
    report_error("a step failed", error, unexpected=unexpected)
    incident.failing_since = None
    return StepFailed(
        error=type(error).__name__ if unexpected else str(error), unexpected=unexpected
    )
