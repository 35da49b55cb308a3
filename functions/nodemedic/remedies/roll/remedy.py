"""Assembles the remedy `roll`, and cleans up after it."""

from nodemedic import pools
from nodemedic.actions.base import Step
from nodemedic.actions.parts import cordons
from nodemedic.actions.parts.action import await_all_parts
from nodemedic.actions.replace.facts import SurplusStays
from nodemedic.kit.remedy import Case, Remedy
from nodemedic.model.incident import About, Incident
from nodemedic.model.signals import Asked
from nodemedic.remedies.roll import new_nodes
from nodemedic.remedies.roll.facts import RollPlanned
from nodemedic.remedies.roll.ladder import LADDER
from nodemedic.remedies.roll.new_nodes import GettingNewNodes
from nodemedic.remedies.roll.replace_batch import ReplaceBatch
from nodemedic.remedies.roll.request import LONGEST_ROLL, RollRequest
from nodemedic.remedies.roll.survey import Rolling
from nodemedic.world import Snapshot, World


def admit(asked: Asked, world: World) -> list[Case]:
    assert isinstance(asked.request, RollRequest)
    pool = pools.named(asked.request.group, world)
    return [Case(pool.key, asked, About(group=pool.name))]


def finish(step: Step) -> None:
    """However the roll has ended, the nodes that are left take pods again."""
    incident = step.incident
    if not (growths := [one for one in incident.actions_of(GettingNewNodes) if one.began_at]):
        return
    await_all_parts(step)
    if (rolling := Rolling.of(step)) is None:
        return
    pool = rolling.pool
    # A node that is being terminated may look Ready for a while, and must stay cordoned.
    ending = {one for one in pool.instance_ids if not rolling.is_in_service(one)}
    staying = [
        node
        for node in rolling.snapshot.nodes.values()
        if node.instance_id not in ending and node.name not in rolling.replaced
    ]
    parts = {part.id for batch in incident.actions_of(ReplaceBatch) for part in batch.parts}
    cordons.lift(staying, step, of_parts=parts)
    if pool.grows_for_pods:
        new_nodes.withdraw_placeholders(step)
    else:
        new_nodes.release_holds(step)
        _note_surplus(growths[-1], Rolling.of(step) or rolling)


def _note_surplus(last: GettingNewNodes, rolling: Rolling) -> None:
    pool = rolling.pool
    was_cut_short = last.status != "done" and last.reached("adding_nodes")
    if rolling.extra or (was_cut_short and pool.desired > last.size_before):
        rolling.step.record(SurplusStays(group=pool.name, desired=pool.desired, new_node=None))


def no_old_node_is_left(incident: Incident, snapshot: Snapshot) -> bool:
    plan = incident.facts.last(RollPlanned)
    return plan is not None and not any(map(snapshot.node_of, plan.instance_ids))


ROLL = Remedy(
    name="roll",
    takes=(RollRequest,),
    admit=admit,
    ladder=LADDER,
    finish=finish,
    cause_is_gone=no_old_node_is_left,
    refuses_more=lambda _: True,
    waits_for_guards=LONGEST_ROLL,
)
