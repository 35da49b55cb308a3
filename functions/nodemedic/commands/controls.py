"""The commands that control chosen work: `approve`, `close`, `pause` and `resume`."""

from nodemedic.actions.base import Action
from nodemedic.commands import audit
from nodemedic.commands.listing import find
from nodemedic.engine.core import Engine
from nodemedic.engine.follow_ups import wake, wake_held
from nodemedic.engine.guards import EVERYTHING, Ledger, Pause
from nodemedic.kit.remedy import has_remedy, remedy_of, with_members
from nodemedic.model import admin_requests as admin
from nodemedic.model.action import StoredAction
from nodemedic.model.answers import IncidentView
from nodemedic.model.base import Sample
from nodemedic.model.blocking import PAUSE, Approved, HeldBy, Proposed
from nodemedic.model.clock import clock_time, now
from nodemedic.model.endings import Closed, ProposalExpired
from nodemedic.model.engine_facts import CloseRequested
from nodemedic.model.errors import BadInput, ServiceError
from nodemedic.model.incident import Incident
from nodemedic.model.signals import LifecycleHook
from nodemedic.model.text import choice, clip
from nodemedic.views import say, view_of
from nodemedic.world import World


def approve(request: admin.ApproveRequest, engine: Engine) -> IncidentView:
    return approve_as_seen(find(request.id, engine), request, engine)


def approve_as_seen(
    incident: Incident, request: admin.ApproveRequest, engine: Engine
) -> IncidentView:
    """Approves what this copy of the incident waits for, and refuses if that has changed since."""
    # The record of a command such as `pause` belongs to no remedy.
    remedy = remedy_of(incident, engine.remedies) if has_remedy(incident, engine.remedies) else None
    action = incident.unfinished(Action)
    pause = engine.guards.ledger().pause_of(remedy, action) if remedy else None
    hold = _hold_to_approve(incident, pause)
    if request.dry_run:
        return audit.record(request, admin.WouldApprove(incident=incident.id, hold=hold), engine)

    def add_approval(latest: Incident) -> None:
        # Checked again under the conditional write, so that of two approvals one is refused.
        if _hold_to_approve(latest, pause).id != hold.id:
            raise BadInput(f"what incident {latest.id} waits for has just changed; look again")
        action = latest.unfinished(StoredAction)
        if action is None:
            # Its worker has dropped the action, and has yet to store the ending.
            raise BadInput(
                f"incident {latest.id} no longer needs that; there is nothing to approve"
            )
        by, reason = request.requested_by, request.reason
        latest.facts.add(Approved(hold=hold.id, guard=hold.guard, by=by, reason=reason), action.key)

    approved = wake(incident, engine, add_approval)
    if approved is None:
        raise BadInput(f"incident {incident.id} has just ended, so there is nothing to approve")
    return view_of(approved, engine.cluster)


def _hold_to_approve(incident: Incident, pause: HeldBy | None) -> HeldBy:
    """Raises BadInput unless an approval would let the incident go ahead."""
    name, hold, approval = f"incident {incident.id}", incident.hold, incident.facts.last(Approved)
    expired = incident.verdict if not incident.is_open else hold
    if isinstance(expired, Proposed | ProposalExpired) and expired.until and expired.until <= now():
        raise BadInput(f"the proposal of {name} expired at {clock_time(expired.until)}")
    if hold is None and approval:
        ended = "" if incident.is_open else f", and has ended as {incident.state}"
        raise BadInput(f"{name} was already approved by {approval.by}{ended}")
    if not incident.is_open:
        raise BadInput(f"{name} has ended as {incident.state}, so there is nothing to approve")
    if hold is None:
        raise BadInput(f"{name} is running, and waits for no approval")
    if pause:
        resume = "nodemedic resume" + (f" --remedy {pause.subject}" if pause.subject else "")
        raise BadInput(f"{name} is {say(pause, incident)}; only `{resume}` ends a pause")
    if hold.guard == PAUSE:
        raise BadInput(f"{name} has yet to notice that the pause is over; try again in a moment")
    if not hold.yields_to_approval:
        raise BadInput(f"{name} is {say(hold, incident)}; an approval passes only a cap")
    return hold


def close(request: admin.CloseRequest, engine: Engine) -> IncidentView:
    incident, by, reason = find(request.id, engine), request.requested_by, request.reason
    if request.dry_run:
        hooked = incident.is_open and incident.signals_of(LifecycleHook)
        cost = cost_of_answering_hook(incident.subject, World(engine.services)) if hooked else None
        outcome = admin.WouldClose(incident=incident.id, its_state=incident.state, cost=cost)
        return audit.record(request, outcome, engine)
    if incident.is_open:
        if closing := ask_to_close(incident, by, reason, engine):
            return view_of(closing, engine.cluster)
        incident = find(request.id, engine)
    return view_of(dismiss(incident, by, reason, engine), engine.cluster)


def dismiss(incident: Incident, by: str, reason: str, engine: Engine) -> Incident:
    """Marks an incident that has ended as dealt with."""

    def add_closing(ended: Incident) -> bool:
        is_left = ended.state == "needs_person" or (
            ended.state == "notified" and not ended.is_dry_run
        )
        if is_left:
            ended.facts.add(Closed(by=by, reason=reason), f"{ended.epoch} {ended.closed_at}")
            ended.closed_at = now()
        return is_left

    return engine.revise(incident, add_closing)


def ask_to_close(
    incident: Incident, by: str, reason: str, engine: Engine, *, unless_forced: bool = False
) -> Incident | None:
    """Asks the incident's worker to undo what is unfinished, and then to close it."""

    def add_request(latest: Incident) -> None:
        if unless_forced and latest.forced:
            raise BadInput("its node is being taken away, and that drain must go on")
        if not latest.close_request:
            latest.facts.add(CloseRequested(by=by, reason=reason), now().isoformat())

    return wake(incident, engine, add_request)


def switch(request: admin.PauseRequest | admin.ResumeRequest, engine: Engine) -> IncidentView:
    name = request.remedy or EVERYTHING
    known = with_members(engine.remedies, engine.services.live_policy) if request.remedy else {}
    # A pause outlives a rule that is removed, and can still be ended.
    if request.remedy and name not in known and name not in _paused_names(request, engine):
        raise BadInput(f'no remedy "{clip(name, 60)}"{choice(name, known)}')

    # Read beforehand, since the write below removes the pause.
    resumes_nothing = (
        isinstance(request, admin.ResumeRequest)
        and name in known
        and not engine.guards.ledger().pause_of(known[name], None)
    )

    def flip(ledger: Ledger) -> None:
        if isinstance(request, admin.PauseRequest):
            until = now() + request.lasts if request.lasts else None
            pause = Pause(by=request.requested_by, reason=request.reason, until=until)
            # A shorter pause never replaces a longer one, which somebody still relies on.
            standing = ledger.in_force().get(name)
            ledger.pauses[name] = standing if standing and standing.outlasts(pause) else pause
        elif request.remedy and set(ledger.in_force()) & {name, EVERYTHING} == {EVERYTHING}:
            raise BadInput(f"{name} is paused with all chosen work; resume without --remedy")
        else:
            ledger.pauses = {
                key: p for key, p in ledger.pauses.items() if request.remedy and key != name
            }

    if request.dry_run:
        flip(ledger := engine.guards.ledger())
    else:
        ledger = engine.guards.amend(flip)
        wake_held(engine, PAUSE)
    pauses = {name: pause.until for name, pause in ledger.in_force().items()}
    outcome = admin.Switched(pauses=pauses, was_not_paused=name if resumes_nothing else "")
    return audit.record(request, outcome, engine)


def _paused_names(request: admin.PauseRequest | admin.ResumeRequest, engine: Engine) -> set[str]:
    is_resume = isinstance(request, admin.ResumeRequest)
    return set(engine.guards.ledger().in_force()) - {EVERYTHING} if is_resume else set()


def cost_of_answering_hook(instance_id: str, world: World) -> admin.InstanceLetGo:
    try:
        node = world.node_of(world.instances.get(instance_id))
        pods = world.pods.on_node(node.name) if node else []
    except ServiceError:
        return admin.InstanceLetGo(instance_id=instance_id, pods=None)
    left = Sample.of(pod.key for pod in pods if pod.is_work)
    return admin.InstanceLetGo(instance_id=instance_id, pods=left)
