"""Decides whether a chosen action may proceed, or needs a person's consent first.

An action needs consent if its mode is `approve`, or if it has losses. A command gives consent with
a flag, and is refused without that flag. Other work is proposed, and waits for `approve`. The check
runs before the action starts, and again just before each irreversible write, because new losses can
appear in between.
"""

from collections.abc import Iterable, Sequence
from typing import NoReturn

from nodemedic.actions.base import Action, Step
from nodemedic.engine import plans
from nodemedic.engine.step_context import StepContext
from nodemedic.model.blocking import (
    OVERRIDE,
    PAUSE,
    SCOPE,
    Approved,
    Held,
    HeldBy,
    Plan,
    Proposed,
    Resumed,
)
from nodemedic.model.clock import now, since
from nodemedic.model.endings import LossRefused, ProposalExpired, Stopped
from nodemedic.model.losses import FLAGS, Loss, Losses


def require_to_start(
    action: Action, context: StepContext, *, by_mode: bool, has_changed: bool
) -> None:
    """Raise Held or Stopped, unless the action needs no consent or has it for this very plan."""
    losses = _for_approval(action, context)
    if not (by_mode or losses):
        return
    proposal = _last_proposal(action, context)
    approval = _approval_of(proposal, context)
    # Until somebody answers, a new loss or cap does not change the proposal. Otherwise a person who
    # had read the old proposal could approve something that they never saw.
    if proposal and not (approval or has_changed):
        _wait_for(proposal)
    plan = plans.plan_of(action, "approve", losses, context, first=True)
    # An approval expires too, if a guard has blocked the action for long after it was given.
    is_stale = approval is not None and since(approval.at) > context.policy.guards.approve_within
    if proposal is None or is_stale or not proposal.plan.covers(plan):
        _wait_for(_propose(plan, None if approval else proposal, action, context))
    if approval is None:
        _wait_for(proposal)


def require_to_go_on(action: Action, context: StepContext, found: Sequence[Loss]) -> None:
    """Raise Held or Stopped if a running action has losses that nobody has accepted.

    `found` are losses that the action has just discovered, in addition to those that it declares.
    """
    incident, losses = context.incident, _for_approval(action, context, found)
    shown = {key for one in incident.approved_proposals(action.key) for key in one.plan.losses.keys}
    if shown.issuperset(losses.keys):
        return
    last = _last_proposal(action, context)
    # Keep waiting for an unanswered proposal, unless the action has since continued without it.
    if last and not _approval_of(last, context):
        resumed = incident.facts.last(Resumed)
        if not (resumed and resumed.at > last.at):
            _wait_for(last)
    _wait_for(_propose(plans.rest_of(action, losses, context), None, action, context))


def unaccepted(losses: Iterable[Loss], step: Step) -> Losses:
    """These losses, except those that a flag or the larger incident's approver has accepted."""
    request, whole = step.incident.request, step.incident.part_of
    kinds = request.accepted_losses if request else set()
    keys = whole.accepted_losses if whole else []
    return Losses.of(loss for loss in losses if loss.kind not in kinds and loss.key not in keys)


def refusal_of(action: Action, losses: Losses, step: Step) -> LossRefused | None:
    """The refusal for a command that lacks the flag for one of these losses, if it does."""
    if not (step.incident.request and any(loss.kind in FLAGS for loss in losses.named)):
        return None
    command = action.by_hand(step)
    return LossRefused(losses=losses, command=command and " ".join([command, *losses.flags]))


def _for_approval(action: Action, context: StepContext, found: Sequence[Loss] = ()) -> Losses:
    """The losses that need an approval. Raises Stopped if a command needs a flag instead."""
    step = context.reading(action.key)
    losses = unaccepted([*action.losses(step), *found], step)
    if refusal := refusal_of(action, losses, step):
        raise Stopped(refusal)
    return losses


def _last_proposal(action: Action, context: StepContext) -> Proposed | None:
    """The action's latest proposal.

    Returns None if that expired during a pause or an override. Nobody could have approved it then,
    so it has to be proposed again.
    """
    facts = context.incident.facts
    proposal = facts.last(Proposed, action.key)
    if not (proposal and proposal.until and now() >= proposal.until) or _approval_of(
        proposal, context
    ):
        return proposal
    context.check_pause(action)
    hold = facts.last(HeldBy)
    was_blocked = hold and hold.guard in (PAUSE, OVERRIDE, SCOPE) and hold.at > proposal.at
    return None if was_blocked else proposal


def _approval_of(proposal: Proposed | None, context: StepContext) -> Approved | None:
    approvals = context.incident.facts.of(Approved)
    return next((one for one in approvals if proposal and one.hold == proposal.id), None)


def _propose(
    plan: Plan, unanswered: Proposed | None, action: Action, context: StepContext
) -> Proposed:
    facts = context.incident.facts
    last = facts.last(Proposed, action.key)
    # Changing an unanswered proposal does not extend its deadline.
    until = unanswered.until if unanswered else now() + context.policy.guards.approve_within
    return facts.add(Proposed(plan=plan, until=until, replaces=last.id if last else ""), action.key)


def _wait_for(proposal: Proposed) -> NoReturn:
    plan, until = proposal.plan, proposal.until
    if until and now() >= until:
        raise Stopped(ProposalExpired(plan=plan, until=until, command=plan.command))
    raise Held(proposal)
