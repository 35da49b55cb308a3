"""What it takes for a node to count as well again."""

from nodemedic.actions.base import Step
from nodemedic.model.clock import now, since
from nodemedic.model.faults import Fault, Quarantine
from nodemedic.remedies.health.checkup import Checkup
from nodemedic.remedies.health.facts import LooksWell, NotWellYet


def latched(quarantine: Quarantine, checkup: Checkup) -> list[Fault]:
    """Its faults that only a reboot can end, whatever their source has said since."""
    if quarantine.boot_id != checkup.node.boot_id:
        return []
    judged = map(checkup.policy.judged, quarantine.faults)
    return [fault for fault in judged if fault.needs_action and not fault.may_pass]


def is_rebooting(quarantine: Quarantine | None, checkup: Checkup) -> bool:
    if not (quarantine and quarantine.reboot_at and quarantine.boot_id == checkup.node.boot_id):
        return False
    return since(quarantine.reboot_at) < checkup.policy.reboot_wait


def lack_of(quarantine: Quarantine | None, checkup: Checkup) -> NotWellYet | None:
    """None while the node looks well."""
    node = checkup.node
    if quarantine:
        awaits_reboot = quarantine.reboot_at and quarantine.boot_id == node.boot_id
        if awaits_reboot or latched(quarantine, checkup):
            return NotWellYet(lacks="reboot")
    if not node.ready:
        return NotWellYet(lacks="ready")
    if quarantine and node.offered_accelerators < quarantine.accelerators:
        return NotWellYet(lacks="gpus")
    if checkup.serious:
        return NotWellYet(lacks="quiet")
    if quarantine and any(fault.needs_action for fault in checkup.left_over):
        return NotWellYet(lacks="agent")
    failed_a_check = quarantine and any(fault.source == "ec2" for fault in quarantine.faults)
    return NotWellYet(lacks="status_checks") if failed_a_check and checkup.has_open_checks else None


def follow(lack: NotWellYet | None, checkup: Checkup, step: Step) -> LooksWell | NotWellYet:
    """Record each turn between well and not, and return the one that lasts."""
    facts, node = step.incident.facts, checkup.node
    turns = [fact for fact in facts.kept if isinstance(fact, LooksWell | NotWellYet)]
    last = (
        turns[-1] if turns and turns[-1].scope.startswith(f"{step.scope}/{node.boot_id}") else None
    )
    if isinstance(last, NotWellYet) and lack and lack.lacks == last.lacks:
        return last
    # Ready may have come and gone between two looks.
    if isinstance(last, LooksWell) and not lack and node.ready_since <= last.at:
        return last
    scope = f"{step.scope}/{node.boot_id}/{turns[-1].id if turns else ''}"
    return facts.add(lack or LooksWell(until=now() + checkup.policy.verify_for), scope)
