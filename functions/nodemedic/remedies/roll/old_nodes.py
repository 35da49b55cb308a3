"""Cordons every old node once the canary has passed, so that no pod has to move twice."""

from collections.abc import Sequence

from nodemedic.actions.base import Action, Outcome, Result, Step
from nodemedic.actions.parts import cordons
from nodemedic.model.blocking import Intent
from nodemedic.model.nodes import Node, subject_of
from nodemedic.remedies.roll.facts import CanaryLaunched, OldNodesCordoned
from nodemedic.remedies.roll.request import expiry_of, reason_of
from nodemedic.remedies.roll.survey import GROUP_GONE, Rolling


def cordon_old_nodes(nodes: Sequence[Node], step: Step) -> None:
    for node in nodes:
        if node.was_uncordoned_by_shift:
            step.world.nodes.restore_after_shift(node)
    open_ones = [one for one in nodes if not (one.unschedulable or one.was_uncordoned_by_shift)]
    cordons.place(open_ones, reason_of(step), expiry_of(step), step)
    # A worker may have died between a cordon and this record of it.
    ours = [one for one in nodes if one.cordon and one.cordon.incident == step.incident.id]
    cordoned = OldNodesCordoned(instance_ids=sorted(map(subject_of, [*open_ones, *ours])))
    step.incident.facts.add(cordoned.joined(cordoned))


class CordonOldNodes(Action):
    """It also opens the canary for pods. Until then they could land only on old nodes."""

    paused_with = ("replace", "drain")

    def preview(self, step: Step) -> list[Intent]:
        return [Intent(verb="cordon_the_old_nodes_of", target=step.incident.about.group or "")]

    def advance(self, step: Step) -> Outcome:
        if (rolling := Rolling.of(step)) is None:
            return GROUP_GONE
        cordon_old_nodes(rolling.old_nodes, step)
        canary = step.incident.facts.last(CanaryLaunched)
        if node := rolling.snapshot.node_of(canary.instance_id) if canary else None:
            cordons.lift([node], step)
        return Result.DONE
