"""Cordons every old node once the canary has passed, so that no pod has to move twice."""

from nodemedic.actions.base import Action, Outcome, Result, Step
from nodemedic.actions.parts import cordons
from nodemedic.model.blocking import Intent
from nodemedic.model.nodes import subject_of
from nodemedic.remedies.roll.facts import CanaryLaunched, OldNodesCordoned, RollPlanned
from nodemedic.remedies.roll.request import expiry_of, reason_of
from nodemedic.remedies.roll.survey import GROUP_GONE, Rolling


def cordon_old_nodes(rolling: Rolling) -> None:
    step, nodes = rolling.step, rolling.old_nodes
    for node in nodes:
        if node.was_uncordoned_by_shift:
            step.world.nodes.restore_after_shift(node)
    lacking = [one for one in nodes if cordons.is_lacking(one) and not one.was_uncordoned_by_shift]
    cordons.place(lacking, reason_of(step), expiry_of(step), step)
    # A worker may have died between a cordon and this record of it.
    ours = [one for one in nodes if one.cordon and not cordons.is_lacking(one)]
    cordoned = OldNodesCordoned(instance_ids=sorted(map(subject_of, [*lacking, *ours])))
    step.incident.facts.add(cordoned.joined(cordoned))


def some_may_be_open(step: Step) -> bool:
    """Whether an old node has had only somebody else's cordon, which may end at any time."""
    plan, ours = step.incident.facts.last(RollPlanned), step.incident.facts.last(OldNodesCordoned)
    return not (plan and ours and set(plan.instance_ids) <= set(ours.instance_ids))


class CordonOldNodes(Action):
    """It also opens the canary for pods. Until then they could land only on old nodes."""

    paused_with = ("replace", "drain")

    def preview(self, step: Step) -> list[Intent]:
        return [Intent(verb="cordon_the_old_nodes_of", target=step.incident.about.group or "")]

    def advance(self, step: Step) -> Outcome:
        if (rolling := Rolling.of(step)) is None:
            return GROUP_GONE
        cordon_old_nodes(rolling)
        canary = step.incident.facts.last(CanaryLaunched)
        if node := rolling.snapshot.node_of(canary.instance_id) if canary else None:
            cordons.lift([node], step)
        return Result.DONE
