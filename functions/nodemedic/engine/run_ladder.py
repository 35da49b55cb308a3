"""Runs a remedy's ladder: check the symptom, then take the first rung that offers something.

No position on the ladder is stored. Each step starts from the top and skips the actions that were
already tried, so a step can be repeated, and a symptom that has cleared ends the incident before
the next, harsher rung.
"""

from collections.abc import Iterator
from itertools import chain
from typing import Any

from nodemedic.actions.base import Action, Again, Targets
from nodemedic.engine import action_lifecycle, rehearsal
from nodemedic.engine.follow_ups import is_urgent
from nodemedic.engine.step_context import ACTING, StepContext
from nodemedic.kit.ladder import Offer
from nodemedic.model.blocking import Held, Suggested
from nodemedic.model.endings import BegunByNewerRelease, Conclusion, WholeStopped
from nodemedic.model.signals import Whole
from nodemedic.policy import Mode


def climb(context: StepContext) -> Again | Conclusion:
    """Take one step. Raises Held, Displaced, Stopped, and whatever the remedy raises."""
    if context.incident.needs_a_newer_release and not is_urgent(context.incident):
        return BegunByNewerRelease()
    if (whole := context.incident.part_of) and not _goes_on(whole, context):
        return WholeStopped(incident=whole.id)
    context.read_namespaces()
    ladder, current = context.remedy.ladder, context.incident.unfinished(Action)
    context.note_allowed_rungs()
    may_give_way = current is not None and (
        (ladder.interrupts and current.may_give_way) or _is_withdrawn(current, context)
    )
    if current and current.began_at and not (may_give_way or context.rehearses(current)):
        return action_lifecycle.advance(current, context)
    looking = context.reading(may_store=ladder.claims_in_table)
    trouble = ladder.symptom(looking)
    if isinstance(trouble, Conclusion):
        return trouble
    if isinstance(trouble, Again):
        if not ladder.interrupts:
            action_lifecycle.stop_others(context)
        return trouble
    ladder.record(trouble)
    offers = _offers(trouble, context)
    for offer, mode in offers:
        if isinstance(offer, Conclusion):
            return offer
        if isinstance(offer, Again):
            if not offer.is_interlude:
                action_lifecycle.stop_others(context)
            return offer
        if context.rehearses(offer):
            rest = chain([(offer, mode)], offers)
            return rehearsal.rehearse(rest, lambda: ladder.out_of_rungs(trouble), context)
        if mode != "notify":
            needs_approval = mode == "approve" and not (offer.forced or offer.only_reads)
            return action_lifecycle.run(offer, context, needs_approval=needs_approval)
        step = context.reading()
        step.record(Suggested(action=offer.id, command=offer.by_hand(step)))
        action_lifecycle.warn_of_losses(offer, context)
    return ladder.out_of_rungs(trouble)


def _goes_on(whole: Whole, context: StepContext) -> bool:
    found = context.engine.store.get(whole.key)
    if found is None or found.id != whole.id:
        return False
    return found.is_open and not (found.decided_on or found.close_request)


def _is_withdrawn(action: Action, context: StepContext) -> bool:
    """Whether the policy no longer allows a running action, and it is not too late to stop it."""
    return (
        action.began_at is not None
        and context.is_switched_off(action.mode_key)
        and action.targets(context.reading(action.key)) != Targets()
    )


def _offers(trouble: Any, context: StepContext) -> Iterator[tuple[Offer, Mode]]:
    """The offers that have not been tried, in order, each with its rung's mode.

    A rung is asked only when the earlier ones have nothing left. Later rungs are harsher, and
    switching something off must never cause something harsher. So if an override or a
    namespace's scope has disabled an action, this raises Held instead of offering a later one. If a
    new version of the policy has disabled a rung during the incident, later ones need an approval.
    """
    earlier_brake, needs_approval = None, False
    for rung in context.remedy.ladder.rungs:
        rung.record(trouble)
        mode, brake = context.mode_of_rung(rung.mode_key), context.brake_on(rung.mode_key)
        needs_approval |= rung.needs_approval or context.is_switched_off(rung.mode_key)
        if (mode == "off" and not brake) or rung.unless(trouble):
            continue
        if mode == "auto" and (context.mode == "approve" or needs_approval):
            mode = "approve"
        for offer in rung.offers(trouble):
            if isinstance(offer, Action):
                if context.incident.tried(offer.id) or _is_withdrawn(offer, context):
                    continue
                offer.mode_key = offer.mode_key or rung.mode_key
                if earlier_brake and mode in ACTING and not context.rehearses(offer):
                    raise Held(earlier_brake)
                earlier_brake = earlier_brake or brake
            if mode != "off":
                yield offer, mode
