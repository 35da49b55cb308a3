"""The ladder for a sick node: quarantine it, then reboot it, then replace it.

The rungs that can end or postpone the repair come first. They are consulted before every step, so a
node that recovers or that a person uncordons is spared even halfway through a drain.
"""

from collections.abc import Iterator

from nodemedic.actions.base import Again
from nodemedic.actions.repair.base import Repair
from nodemedic.actions.repair.facts import LeftInQuarantine, LeftToExpire, StillSick
from nodemedic.actions.repair.quarantine import RestoreQuarantine, lifted_from
from nodemedic.actions.replace.action import replace_command
from nodemedic.kit.ladder import Ladder, Offer, Rung
from nodemedic.model.blocking import Suggested
from nodemedic.model.endings import Closed, Conclusion
from nodemedic.model.engine_facts import Heard
from nodemedic.model.text import shell
from nodemedic.remedies.health import other_repairers, proof
from nodemedic.remedies.health.facts import AwaitingBoot
from nodemedic.remedies.health.quarantine import QuarantineNode
from nodemedic.remedies.health.recovery import LOOK_EVERY, put_back_with_proof
from nodemedic.remedies.health.repair import RebootNode, ReplaceSickNode
from nodemedic.remedies.health.restarts import (
    handle_a_blind_agent,
    restart_an_agent_that_booted_blind,
    restart_the_monitor,
)
from nodemedic.remedies.health.symptom import SickNode, node_is_sick, record_why_no_reboot


def respect_an_uncordon(sick: SickNode) -> Iterator[Offer]:
    if sick.was_lifted_by_hand:
        yield lifted_from(sick.node)


def restore_the_quarantine(sick: SickNode) -> Iterator[Offer]:
    placed, node = sick.quarantine, sick.node
    if placed is None or not sick.was_lifted or sick.was_lifted_by_hand:
        return
    # If the annotation is gone too, another incident may have ended the quarantine with proof.
    if node.lifted_quarantine or proof.lack_of(placed, sick.checkup):
        tries = sum(one.is_over for one in sick.step.incident.actions_of(RestoreQuarantine))
        work = f"restore {tries}"
        yield RestoreQuarantine(id=work, node=node.name, quarantine=placed, reason=sick.reason)


def wait_for_a_reboot(sick: SickNode) -> Iterator[Offer]:
    """Wait for a reboot that another incident requested."""
    if proof.is_rebooting(sick.quarantine, sick.checkup):
        yield Again.polling(sick.step.incident.opened_at, AwaitingBoot(), most=LOOK_EVERY)


def defer_to_another_repairer(sick: SickNode) -> Iterator[Offer]:
    """Leave the repair to another system. Still quarantine the node, since that evicts nothing."""
    if repairer := other_repairers.repairer_of(sick.checkup, sick.step.world):
        if not other_repairers.keeps_pods_away(repairer):
            yield from quarantine_the_node(sick)
        yield repairer


def finish_the_repair(sick: SickNode) -> Iterator[Offer]:
    repair = sick.step.incident.unfinished(Repair)
    if repair and repair.began_at:
        yield repair


def quarantine_the_node(sick: SickNode) -> Iterator[Offer]:
    """Quarantine the node, or add new faults to its quarantine, which outlives the incident."""
    node, placed, names = sick.node, sick.node.quarantine, {fault.name for fault in sick.faults}
    known = {fault.name for fault in placed.faults} if placed and not sick.has_booted else set()
    if not names <= known:
        work = f"quarantine for {' '.join(sorted(names))} in {node.boot_id}"
        yield QuarantineNode(id=work, node=node.name, faults=sick.faults, reason=sick.reason)


def respect_a_dismissal(sick: SickNode) -> Iterator[Offer]:
    """Start no repair in an incident that a person has closed.

    The sweep reopens such an incident when its node looks healthy, in order to end the quarantine.
    If the node turns out to be still sick, it stays in quarantine.
    """
    facts, node = sick.step.incident.facts, sick.node
    closed = facts.last(Closed)
    if closed and all(one.signal.is_undo for one in facts.of(Heard) if one.at > closed.at):
        # Once the quarantine names the fault, the sweep no longer takes the node to be well.
        yield from quarantine_the_node(sick)
        yield LeftInQuarantine(node=node.name, command=_mildest_repair(sick))


def _mildest_repair(sick: SickNode) -> str:
    node = sick.node
    return (
        shell("nodemedic", "reboot", node.name) if sick.may_be_rebooted else replace_command(node)
    )


def needs_a_new_machine(sick: SickNode) -> bool:
    needs_replacing = any(fault.verdict == "replace" for fault in sick.faults)
    has_failed = sick.never_booted or sick.reboot_did_not_help
    return needs_replacing or has_failed or not sick.may_be_rebooted or bool(sick.expiry)


def reboot_the_node(sick: SickNode) -> Iterator[Offer]:
    node, incident = sick.node, sick.step.incident
    if any(fault.verdict == "reboot" for fault in sick.faults):
        # A reboot that was called off before its request went out may be needed after all.
        tries = sum(one.was_tried for one in incident.actions_of(RebootNode))
        instance_id = node.instance_id or ""
        yield RebootNode(
            id=f"reboot {tries}", node=node.name, instance_id=instance_id, reason=sick.reason
        )


def replace_the_node(sick: SickNode) -> Iterator[Offer]:
    step, node = sick.step, sick.node
    skips_reboot = sick.policy.reboot == "off" or step.rehearsing
    if not (_may_be_destroyed(sick) and (needs_a_new_machine(sick) or skips_reboot)):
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


def hand_over_to_a_person(sick: SickNode) -> Conclusion:
    """Call a person if a reboot has failed. Only notify if the policy forbids the next step."""
    if sick.never_booted or sick.reboot_did_not_help:
        return still_sick(sick)
    node, suggested = sick.node, sick.step.incident.facts.last(Suggested)
    usual = replace_command(node) if needs_a_new_machine(sick) else _mildest_repair(sick)
    command = (suggested and suggested.command) or usual
    if sick.expiry:
        return LeftToExpire(node=node.name, expires_at=sick.expiry.expires_at, command=command)
    return LeftInQuarantine(node=node.name, command=command)


def still_sick(sick: SickNode) -> StillSick:
    """The conclusion after a reboot that has not helped."""
    name, command = sick.node.name, replace_command(sick.node)
    if sick.never_booted:
        return StillSick(node=name, cause="never_booted", command=command)
    if all(fault.is_blind_spot for fault in sick.faults):
        return StillSick(
            node=name, cause="blind", command=shell("kubectl", "describe", "node", name)
        )
    is_only_the_test = all(fault.source == "load_test" for fault in sick.faults)
    return StillSick(
        node=name, cause="load_test" if is_only_the_test else "returned", command=command
    )


LADDER = Ladder(
    symptom=node_is_sick,
    rungs=[
        Rung(handle_a_blind_agent),
        Rung(respect_an_uncordon),
        Rung(restore_the_quarantine),
        Rung(wait_for_a_reboot),
        Rung(restart_an_agent_that_booted_blind),
        Rung(put_back_with_proof),
        Rung(defer_to_another_repairer),
        Rung(finish_the_repair),
        Rung(respect_a_dismissal),
        Rung(restart_the_monitor),
        Rung(quarantine_the_node),
        Rung(
            reboot_the_node,
            mode_key="reboot",
            unless=needs_a_new_machine,
            record=record_why_no_reboot,
        ),
        Rung(replace_the_node, mode_key="replace"),
    ],
    out_of_rungs=hand_over_to_a_person,
    # A node that recovers, or that a person uncordons, is not rebooted or replaced after all.
    interrupts=True,
)
