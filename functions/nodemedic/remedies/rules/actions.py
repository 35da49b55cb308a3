"""A rule's quarantine, reboot and replacement. Its other steps are shared actions as they are.

A node has one quarantine, which `health`, a person and several rules may all need. Each rule adds
its name to it and later takes that out again. Whoever needs it last lifts it.
"""

from nodemedic.actions.base import Action, Outcome, Result, Step, Targets
from nodemedic.actions.load_test.action import is_owed_after_reboot
from nodemedic.actions.repair import quarantine
from nodemedic.actions.repair.base import Replace
from nodemedic.actions.repair.facts import NoReboot
from nodemedic.actions.repair.reboot import Reboot
from nodemedic.model.base import Text
from nodemedic.model.blocking import Intent
from nodemedic.model.endings import Conclusion
from nodemedic.model.errors import TemporaryError
from nodemedic.model.facts import AnyFact
from nodemedic.model.faults import Fault, Quarantine
from nodemedic.model.nodes import Node
from nodemedic.model.text import shell
from nodemedic.policy.health import Health
from nodemedic.remedies.rules import waves
from nodemedic.remedies.rules.facts import RuleEnding, RuleStepFailed
from nodemedic.world import World


def _joined(node: Node, symptom: str, step: Step) -> dict[str, object]:
    """The fields of the node's quarantine with this incident's rule in it."""
    layer = node.cordon.quarantine_layer if node.cordon else None
    before = layer.quarantine if layer else None
    return {
        "rules": (before.rules if before else {}) | {step.incident.remedy: symptom},
        # A rule asks for no more GPUs than the node had. Missing ones are a matter for `health`.
        "accelerators": max(node.offered_accelerators, before.accelerators if before else 0),
    }


class QuarantineForRule(Action):
    is_capped_apart = True
    paused_with = ("quarantine",)

    node: str
    symptom: str
    reason: Text

    @property
    def may_give_way(self) -> bool:
        return False

    def targets(self, step: Step) -> Targets:
        node = None if self.began_at else quarantine.node_of(step)
        return quarantine.targets(node, step) if node else Targets()

    def preview(self, step: Step) -> list[Intent]:
        return [Intent(verb="quarantine", target=self.node)]

    def by_hand(self, step: Step) -> str | None:
        return shell("nodemedic", "run", step.incident.remedy, self.node)

    def advance(self, step: Step) -> Outcome:
        node = quarantine.node_of(step)
        if node is None:
            return quarantine.has_left(step)
        # Keep the boot of an earlier quarantine, whose faults may still await their proof.
        boot_id = node.quarantine.boot_id if node.quarantine else node.boot_id
        changes = _joined(node, self.symptom, step)
        quarantine.begin(node, [], self.reason, step, boot_id=boot_id, **changes)
        return Result.DONE


class EndRulesQuarantine(Action):
    is_undo = final = True

    node: str
    ending: AnyFact

    @property
    def may_give_way(self) -> bool:
        return False

    def preview(self, step: Step) -> list[Intent]:
        return [Intent(verb="uncordon", target=self.node)]

    def advance(self, step: Step) -> Outcome:
        node, world = quarantine.node_of(step), step.world
        if node is None:
            return quarantine.has_left(step)
        _leave(node, step.incident.remedy, world)
        after = quarantine.node_of(step) or node
        assert isinstance(self.ending, RuleEnding)
        ending = self.ending.model_copy(
            update={"quarantine": "stays" if after.unschedulable else "lifted"}
        )
        if not after.unschedulable:
            quarantine.record_event(node, "NodemedicUncordon", step.say(ending), step)
        return ending


def _leave(node: Node, rule: str, world: World) -> None:
    """If others still need the quarantine, or the node is not back from a reboot, it stays.

    Once no rule is left in it, `health` ends it with its usual proof.
    """
    placed = node.quarantine
    if placed is None or rule not in placed.rules:
        return
    others = {name: symptom for name, symptom in placed.rules.items() if name != rule}
    needs_proof = placed.faults or is_owed_after_reboot(node, world.policy.section(Health))
    if others or placed.by_hand or needs_proof or not is_back(node, placed):
        has_left = world.nodes.amend_quarantine(node, placed.model_copy(update={"rules": others}))
    else:
        has_left = world.nodes.end_quarantine(node)
    if not has_left:
        raise TemporaryError(f"the quarantine of {node.name} has just changed")


def is_back(node: Node, placed: Quarantine) -> bool:
    """False from a reboot's request until the node has booted, is Ready and offers its GPUs."""
    is_up = node.ready and node.offered_accelerators >= placed.accelerators
    return placed.reboot_at is None or (is_up and node.boot_id != placed.boot_id)


class RebootForRule(Reboot):
    symptom: str

    def check_breaker(self, node: Node, step: Step, *, afresh: bool) -> None:
        waves.check(node, self.key, step, afresh=afresh)

    def refusal(self, step: Step) -> Conclusion | None:
        """A node that allows no reboot keeps its trouble, so a message alone is not enough."""
        refusal = super().refusal(step)
        if not isinstance(refusal, NoReboot):
            return refusal
        why = step.say(refusal)
        return RuleStepFailed(node=self.node, step="reboot", why=why, command=refusal.command)

    def faults_to_cure(self, node: Node) -> list[Fault]:
        """Faults that `health` has found stay in the quarantine until it has proved them gone."""
        return node.quarantine.faults if node.quarantine else []

    def quarantine_changes(self, node: Node, step: Step) -> dict[str, object]:
        return _joined(node, self.symptom, step)


class ReplaceForRule(Replace):
    def check_breaker(self, node: Node, step: Step, *, afresh: bool) -> None:
        waves.check(node, self.key, step, afresh=afresh)
