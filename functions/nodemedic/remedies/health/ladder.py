"""The runbook for a sick node."""

from collections.abc import Iterator

from nodemedic.actions import successor
from nodemedic.actions.base import Again
from nodemedic.actions.new_home import HoldsLocalVolume, local_volume_on
from nodemedic.actions.replace import replace_command
from nodemedic.actions.restart_pod import NotRestarted, RestartPod
from nodemedic.kit.ladder import Ladder, Offer, Rung
from nodemedic.model.clock import minutes, now, seconds, since
from nodemedic.model.endings import Conclusion
from nodemedic.model.holding import Suggested
from nodemedic.model.text import shell
from nodemedic.remedies.health import others, proof
from nodemedic.remedies.health.facts import (
    AwaitingBoot,
    AwaitingFault,
    AwaitingMonitor,
    BackInService,
    BootOverdue,
    FaultPassed,
    FaultReturned,
    LeftInQuarantine,
    LooksWell,
    QuarantineLifted,
    StillSick,
)
from nodemedic.remedies.health.quarantine import EndQuarantine, QuarantineNode
from nodemedic.remedies.health.reboot import RebootNode
from nodemedic.remedies.health.repair import Repair, ReplaceSickNode
from nodemedic.remedies.health.symptom import SickNode, node_is_sick

_RESTART_WITHIN = minutes(5)
# The least time that a new monitor pod gets to take a fault back.
_MONITOR_SETTLES = seconds(5)
_LOOK_EVERY = seconds(15)


def respect_an_uncordon(sick: SickNode) -> Iterator[Offer]:
    if sick.was_lifted and proof.lack_of(sick.quarantine, sick.checkup):
        command = shell("nodemedic", "quarantine", sick.node.name)
        yield QuarantineLifted(node=sick.node.name, command=command)


def wait_for_a_reboot(sick: SickNode) -> Iterator[Offer]:
    """One that another incident has asked for."""
    if proof.is_rebooting(sick.quarantine, sick.checkup):
        yield Again.polling(sick.step.incident.opened_at, AwaitingBoot(), most=_LOOK_EVERY)


def put_back_with_proof(sick: SickNode) -> Iterator[Offer]:
    step, node, checkup = sick.step, sick.node, sick.checkup
    restarted = any(one.began_at for one in step.incident.actions_of(RestartPod))
    if sick.faults or sick.never_booted:
        if sick.step.incident.has(LooksWell):
            proof.follow(proof.lack_of(sick.quarantine, checkup), checkup, step)
        return
    if not (sick.quarantine or restarted or checkup.serious):
        yield FaultPassed()
        return
    turn = proof.follow(proof.lack_of(sick.quarantine, checkup), checkup, step)
    if checkup.serious:
        young = min(checkup.serious, key=checkup.due_at)
        until = checkup.due_at(young)
        yield Again.polling(turn.at, AwaitingFault(name=young.name), until, most=_LOOK_EVERY)
    elif not isinstance(turn, LooksWell):
        if since(turn.at) < sick.policy.reboot_wait:
            yield Again.polling(turn.at, turn, most=_LOOK_EVERY)
        else:
            command = shell("kubectl", "describe", "node", node.name)
            yield StillSick(node=node.name, cause="unproven", lacks=turn, command=command)
    elif now() < turn.until:
        yield Again.polling(turn.at, turn, turn.until, most=_LOOK_EVERY)
    else:
        yield _put_back(sick, restarted=restarted)


def _put_back(sick: SickNode, *, restarted: bool) -> Offer:
    node, held = sick.node, sick.quarantine
    ending = BackInService(
        node=node.name,
        after="reboot" if sick.has_booted else "restart" if restarted else "itself",
        well_for=sick.policy.verify_for,
        accelerators=node.offered_accelerators,
        stays_cordoned=node.unschedulable,
    )
    if held is None or held.by_hand:
        return ending
    tries = len([one for one in sick.step.incident.actions_of(EndQuarantine) if one.is_over])
    return EndQuarantine(id=f"put back {tries}", node=node.name, quarantine=held, ending=ending)


def stand_aside(sick: SickNode) -> Iterator[Offer]:
    if repairer := others.repairer_of(sick.checkup, sick.faults, sick.step.world):
        yield repairer


def finish_the_repair(sick: SickNode) -> Iterator[Offer]:
    repair = sick.step.incident.unfinished(Repair)
    if repair and repair.began_at:
        yield repair


def restart_the_monitor(sick: SickNode) -> Iterator[Offer]:
    step, node, world = sick.step, sick.node, sick.step.world
    faults = [*sick.faults, *sick.checkup.serious]
    if sick.quarantine or not all(fault.monitor for fault in faults):
        return
    restarts = [one for one in step.incident.actions_of(RestartPod) if one.status == "done"]
    if restarts:
        until = restarts[-1].ended_at + max(sick.policy.verify_for, _MONITOR_SETTLES)
        if now() < until:
            yield Again.polling(restarts[-1].ended_at, AwaitingMonitor(), until, most=_LOOK_EVERY)
    on_node = {pod.workload for pod in world.pods.on_node(node.name) if pod.belongs_to_node}
    for key in sorted(
        key for key in on_node if any(f.monitor in key.split("/")[1] for f in faults)
    ):
        workload = None if step.incident.tried(key) else world.workloads.get(key, "DaemonSet")
        if workload and (why := successor.obstacle(workload, node, world)):
            step.record(NotRestarted(daemonset=key, why=why))
        elif workload:
            command = shell("nodemedic", "restart-monitor", key, "--node", node.name)
            yield RestartPod(
                id=key, daemonset=key, node=node.name, limit=_RESTART_WITHIN, command=command
            )


def quarantine_it(sick: SickNode) -> Iterator[Offer]:
    """Also to add new faults to a quarantine, which alone outlasts the incident."""
    node, held, names = sick.node, sick.node.quarantine, {fault.name for fault in sick.faults}
    known = {fault.name for fault in held.faults} if held and not sick.has_booted else set()
    if not names <= known:
        work = f"quarantine for {' '.join(sorted(names))} in {node.boot_id}"
        yield QuarantineNode(id=work, node=node.name, faults=sick.faults, reason=sick.reason)


def needs_a_new_machine(sick: SickNode) -> bool:
    for fault in sick.returned:
        sick.step.record(FaultReturned(name=fault.name))
    if sick.never_booted:
        sick.step.record(BootOverdue(waited=sick.policy.reboot_wait))
    hopeless = [fault for fault in sick.faults if fault.verdict == "replace"]
    return bool(
        hopeless or sick.never_booted or [f for f in sick.returned if f.verdict == "reboot"]
    )


def reboot_it(sick: SickNode) -> Iterator[Offer]:
    node, incident = sick.node, sick.step.incident
    if any(fault.verdict == "reboot" for fault in sick.faults):
        # The drain will take the pod away that shows this.
        _note_local_volume(sick)
        # One that was called off before its request may be needed after all.
        tries = sum(one.was_tried for one in incident.actions_of(RebootNode))
        instance_id = node.instance_id or ""
        yield RebootNode(
            id=f"reboot {tries}", node=node.name, instance_id=instance_id, reason=sick.reason
        )


def replace_it(sick: SickNode) -> Iterator[Offer]:
    step, node = sick.step, sick.node
    skips_reboot = sick.policy.reboot == "off" or step.rehearsing
    if not (_may_be_destroyed(sick) and (needs_a_new_machine(sick) or skips_reboot)):
        return
    _note_local_volume(sick)
    if step.incident.has(HoldsLocalVolume):
        yield StillSick(node=node.name, cause="local_volume", command=replace_command(node))
        return
    tries = sum(one.was_tried for one in step.incident.actions_of(ReplaceSickNode))
    yield ReplaceSickNode(
        id=f"replace {tries}",
        node=node.name,
        instance_id=node.instance_id or "",
        reason=sick.reason,
    )


def _may_be_destroyed(sick: SickNode) -> bool:
    proven = [fault for fault in sick.faults if not fault.is_blind_spot]
    is_down = sick.never_booted and not sick.node.ready
    return is_down or any(fault.verdict in ("reboot", "replace") for fault in proven)


def _note_local_volume(sick: SickNode) -> None:
    if holder := local_volume_on(sick.node, sick.step.world):
        sick.step.record(holder)


def leave_it_to_a_person(sick: SickNode) -> Conclusion:
    """A person is called where a reboot has failed, and only told where the policy stops short."""
    node = sick.node
    if sick.never_booted or any(fault.verdict == "reboot" for fault in sick.returned):
        if not _may_be_destroyed(sick) and not sick.never_booted:
            command = shell("kubectl", "describe", "node", node.name)
            return StillSick(node=node.name, cause="blind", command=command)
        command = replace_command(node)
        if sick.never_booted:
            return StillSick(node=node.name, cause="never_booted", command=command)
        return StillSick(node=node.name, cause="returned", command=command)
    suggested = sick.step.incident.facts.last(Suggested)
    usual = replace_command(node) if needs_a_new_machine(sick) else None
    command = (suggested and suggested.command) or usual or shell("nodemedic", "reboot", node.name)
    return LeftInQuarantine(node=node.name, command=command)


LADDER = Ladder(
    symptom=node_is_sick,
    rungs=[
        Rung(respect_an_uncordon),
        Rung(wait_for_a_reboot),
        Rung(put_back_with_proof),
        Rung(stand_aside),
        Rung(finish_the_repair),
        Rung(restart_the_monitor),
        Rung(quarantine_it),
        Rung(reboot_it, mode=lambda health: health.reboot, unless=needs_a_new_machine),
        Rung(replace_it, mode=lambda health: health.replace),
    ],
    out_of_rungs=leave_it_to_a_person,
    # A node that recovers, or that a person uncordons, is not rebooted or replaced after all.
    interrupts=True,
)
