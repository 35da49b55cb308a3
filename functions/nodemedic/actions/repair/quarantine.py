"""Places and restores a quarantine.

A quarantine is a cordon that never expires. It is stored in the cordon's annotation together with
the faults that caused it, so it outlives its incident. Any other cordon of ours, such as a drain's,
lies on top of it, and leaves the quarantine in place when it ends.
"""

from collections.abc import Sequence
from datetime import UTC, datetime

from nodemedic.actions.base import Action, Outcome, Result, Share, Step, Targets
from nodemedic.actions.cordon import cordon
from nodemedic.actions.cordon.cordon import QuarantineSeen
from nodemedic.actions.cordon.manual_uncordons import QuarantineRestored
from nodemedic.actions.drain.options import Terms
from nodemedic.actions.repair import accelerators, history
from nodemedic.actions.repair.facts import Quarantined, QuarantineLifted, SickNodeLeft
from nodemedic.model.base import Text
from nodemedic.model.blocking import Intent
from nodemedic.model.clock import now, seconds
from nodemedic.model.faults import Fault, Quarantine, worst_of_each
from nodemedic.model.gate import Write
from nodemedic.model.nodes import Node, subject_of
from nodemedic.model.text import shell
from nodemedic.policy.health import Health
from nodemedic.policy.keys import nodes_within

POOL = "max_sick"
_NEVER = datetime(9999, 1, 1, tzinfo=UTC)
_CLOCK_SKEW = seconds(1)
# A fault from one of these sources counts against a reboot even if the node had none before it.
_SHOW_AFTER_A_BOOT = ("kubelet", "ec2", "load_test")


def node_of(step: Step) -> Node | None:
    """The incident's node, or None if it is gone or another instance now has its name."""
    node = step.world.nodes.get(step.incident.about.node or "")
    # The subject of a disk's incident has the mount point after a colon.
    return node if node and subject_of(node) == step.incident.subject.partition(":")[0] else None


def rules_keeping(node: Node) -> dict[str, str]:
    """The rules that keep the node in quarantine, each with its symptom."""
    placed = node.quarantine
    return placed.rules if placed else {}


def has_left(step: Step) -> SickNodeLeft:
    return SickNodeLeft(node=step.incident.about.node or "", instance_state=None)


def lifted_from(node: Node) -> QuarantineLifted:
    return QuarantineLifted(node=node.name, command=shell("nodemedic", "quarantine", node.name))


def place(
    node: Node, faults: Sequence[Fault], reason: str, step: Step, kind: Write, **changes: object
) -> None:
    """Quarantine the node, or add to its quarantine. `changes` are fields of `Quarantine`."""
    before, boot_id = node.quarantine, str(changes.get("boot_id", node.boot_id))
    same_boot = before if before and before.boot_id == boot_id else None
    quarantine = Quarantine(
        faults=worst_of_each([*(same_boot.faults if same_boot else []), *faults]),
        boot_id=boot_id,
        accelerators=max(
            accelerators.expected(node, step.world), before.accelerators if before else 0
        ),
        by_hand=bool(before and before.by_hand),
        rules=before.rules if before else {},
        reboot_at=same_boot.reboot_at if same_boot else None,
        was_rebooted=before is not None and before.has_seen_a_reboot(boot_id),
    ).model_copy(update=changes)
    terms = Terms(reason, _NEVER, ends_with_restart=False, keeps_node=True)
    marks = cordon.describe(node, terms, step)
    # Keep the reason that a person gave, until a person gives another.
    earlier = node.cordon.quarantine_layer if node.cordon and before else None
    is_theirs = earlier and before and before.by_hand and "by_hand" not in changes
    marks = earlier if earlier and is_theirs else marks
    if before and before.reboot_at and not same_boot:
        # The node came back from our reboot with these faults, so another reboot will not cure
        # them.
        failed = [one for one in faults if before.faults or one.source in _SHOW_AFTER_A_BOOT]
        history.remember(failed, node, before.boot_id, step.world)
    if quarantine != before or "by_hand" in changes:
        step.world.nodes.cordon(node, marks.model_copy(update={"quarantine": quarantine}), kind)
    step.incident.facts.add(QuarantineSeen(quarantine=quarantine), step.incident.round)
    history.remember(quarantine.faults, node, boot_id, step.world)


def begin(node: Node, faults: Sequence[Fault], reason: str, step: Step, **changes: object) -> None:
    """Place a quarantine that is chosen work, and record it in the incident and on the node."""
    place(node, faults, reason, step, Write.CHANGE, **changes)
    step.incident.facts.add(Quarantined(node=node.name), step.incident.round)
    record_event(node, "NodemedicQuarantine", reason, step)


def record_event(node: Node, event: str, text: str, step: Step) -> None:
    message = f"{text} (incident {step.incident.id})"
    step.world.events.record("Node", node.name, node.uid, event, message)


def targets(node: Node, step: Step) -> Targets:
    """A new quarantine takes a share of `health.max_sick`, and no other cap applies to it."""
    return Targets([node], share=None if node.quarantine else share(1, step), is_capped_apart=True)


def share(new_ones: int, step: Step) -> Share:
    nodes, counted_at = step.world.nodes, now() - _CLOCK_SKEW
    layers = [one.quarantine_layer for one in nodes.cordoned().values() if one]
    placed_by = [layer.incident for layer in layers if layer]
    most = nodes_within(step.world.policy.section(Health).max_sick, nodes.count())
    return Share(POOL, new_ones, most - len(placed_by), counted_at, placed_by)


def restore(node: Node, step: Step) -> None:
    """Cordon the node again, if it still has the quarantine's annotation."""
    if step.world.nodes.restore_quarantine(node):
        step.record(QuarantineRestored(node=node.name))


class RestoreQuarantine(Action):
    """Restores a quarantine that was lifted without a person's decision, as by a driver manager."""

    is_undo = True

    node: str
    quarantine: Quarantine
    reason: Text

    @property
    def may_give_way(self) -> bool:
        return False

    def preview(self, step: Step) -> list[Intent]:
        return [Intent(verb="quarantine", target=self.node)]

    def advance(self, step: Step) -> Outcome:
        node = node_of(step)
        if node is None:
            return has_left(step)
        if node.lifted_quarantine:
            restore(node, step)
        elif node.quarantine is None:
            as_it_was = self.quarantine.model_dump(exclude={"faults"})
            place(node, self.quarantine.faults, self.reason, step, Write.UNDO, **as_it_was)
            step.record(QuarantineRestored(node=node.name))
        return Result.DONE
