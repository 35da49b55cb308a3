"""The rung for a node whose faults have cleared: watch it, and uncordon it only with proof.

The node must meet the conditions in proof.py for the whole verification time. Each change between
healthy and unhealthy is recorded as a fact, so the timer survives a change of worker and restarts
after a relapse.
"""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta

from nodemedic.actions.base import Again
from nodemedic.actions.load_test.action import LoadTest, command_for, is_owed_after_reboot
from nodemedic.actions.load_test.facts import LoadTested, NoVerdict
from nodemedic.actions.repair.facts import NotWellYet, StillSick
from nodemedic.actions.restart_pod.action import RestartPod
from nodemedic.kit.ladder import Offer
from nodemedic.model import agents
from nodemedic.model.clock import now, seconds, since
from nodemedic.model.facts import Fact
from nodemedic.model.faults import Fault
from nodemedic.model.text import shell
from nodemedic.remedies.health import proof
from nodemedic.remedies.health.facts import AwaitingFault, BackInService, FaultPassed, LooksWell
from nodemedic.remedies.health.quarantine import EndQuarantine
from nodemedic.remedies.health.symptom import SickNode

LOOK_EVERY = seconds(15)


def put_back_with_proof(sick: SickNode) -> Iterator[Offer]:
    checkup, incident = sick.checkup, sick.step.incident
    if sick.faults or sick.never_booted:
        if incident.has(LooksWell):
            _record_transition(sick)
        return
    if not (sick.quarantine or checkup.serious or _restarts(sick)):
        yield FaultPassed()
        return
    state = _record_transition(sick)
    if isinstance(state, LooksWell):
        yield from _load_test(sick)
        yield _wait(state, state, state.until) if now() < state.until else _put_back(sick)
    elif since(_transitions(sick)[0].at) > sick.policy.reboot_wait + sick.policy.node_fault_for:
        # Measured from the first transition, or a flapping node would be watched for ever.
        command = shell("kubectl", "describe", "node", sick.node.name)
        yield StillSick(node=sick.node.name, cause="unproven", lacks=state, command=command)
    elif checkup.serious:
        young = min(checkup.serious, key=checkup.due_at)
        yield _wait(state, AwaitingFault(name=young.name), checkup.due_at(young))
    else:
        yield _wait(state, state)


def _load_test(sick: SickNode) -> Iterator[Offer]:
    """It runs while the node is being watched, so that the agents see the GPUs under load too."""
    test, step = sick.policy.test, sick.step
    if test is None or step.rehearsing or not is_owed_after_reboot(sick.node, sick.policy):
        return
    yield LoadTest.of(sick.node, test)
    # The test has been tried. A failure is a fault, and would not have let the ladder get here.
    if tested := step.incident.facts.last(LoadTested):
        yield NoVerdict(test=tested, command=command_for(sick.node.name))


def _wait(state: Fact, why: Fact, until: datetime | None = None) -> Again:
    """Wait without stopping a running repair, whose restart would launch yet another node."""
    return replace(Again.polling(state.at, why, until, most=LOOK_EVERY), is_interlude=True)


def _scope(sick: SickNode) -> str:
    return f"{sick.step.scope}/{sick.node.boot_id}/"


def _transitions(sick: SickNode) -> list[LooksWell | NotWellYet]:
    """The node's transitions between healthy and unhealthy, in this round and this boot."""
    facts = (one for one in sick.step.incident.facts.kept if one.scope.startswith(_scope(sick)))
    return [fact for fact in facts if isinstance(fact, LooksWell | NotWellYet)]


def _record_transition(sick: SickNode) -> LooksWell | NotWellYet:
    """Record a transition if the node's state has changed, and return its current state."""
    lack, last = (
        proof.lack_of(sick.quarantine, sick.checkup),
        next(reversed(_transitions(sick)), None),
    )
    lack = lack or (NotWellYet(lacks="quiet") if sick.faults else None)
    if isinstance(last, NotWellYet) and lack and lack.lacks == last.lacks:
        return last
    if isinstance(last, LooksWell) and not lack and _continuously_up_since(sick) <= last.at:
        return last
    state = lack or LooksWell(until=now() + _proof_length(sick))
    return sick.step.incident.facts.add(state, _scope(sick) + (last.id if last else ""))


def _faults_to_disprove(sick: SickNode) -> list[Fault]:
    return sick.quarantine.faults if sick.quarantine else []


def _proof_length(sick: SickNode) -> timedelta:
    return sick.policy.proof_for(_faults_to_disprove(sick))


def _continuously_up_since(sick: SickNode) -> datetime:
    """When Ready last changed or the agent last started, which may be between two of our checks."""
    node = sick.node
    needs_agent = any(fault.source == "eks_agent" for fault in _faults_to_disprove(sick))
    started_at = agents.eks_agent_started_at(node) if needs_agent else None
    return max(node.ready_since, started_at or node.ready_since)


def _restarts(sick: SickNode) -> list[RestartPod]:
    return [one for one in sick.step.incident.actions_of(RestartPod) if one.began_at]


def _put_back(sick: SickNode) -> Offer:
    node, placed = sick.node, sick.quarantine
    restarted = placed is None and any(one.status == "done" for one in _restarts(sick))
    ending = BackInService(
        node=node.name,
        after="reboot" if sick.has_booted else "restart" if restarted else "itself",
        well_for=_proof_length(sick),
        accelerators=node.offered_accelerators,
        stays_cordoned=node.unschedulable,
    )
    if placed is None or placed.by_hand or placed.rules:
        return ending
    tries = sum(one.is_over for one in sick.step.incident.actions_of(EndQuarantine))
    return EndQuarantine(id=f"put back {tries}", node=node.name, quarantine=placed, ending=ending)
