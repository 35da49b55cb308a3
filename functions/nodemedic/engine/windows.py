"""The guard `windows`, which keeps automatic work from taking a node out of service at a bad hour.

It is checked when an action starts. An action that is under way when its window closes runs to its
end, because stopping halfway would leave the node cordoned and half drained until the next one.
"""

from nodemedic.actions.base import Action, Targets
from nodemedic.model.blocking import APPROVAL, WINDOWS, HeldBy
from nodemedic.model.clock import now
from nodemedic.model.incident import Incident
from nodemedic.policy.windows import next_open
from nodemedic.world import World


def closed_to(incident: Incident, action: Action, targets: Targets, world: World) -> HeldBy | None:
    """The block, if the action has to wait for a window. `world` has the incident's policy."""
    if not (incident.is_unattended and targets.out_of_service):
        return None
    # Work that a guard has stopped halfway would otherwise resume at whatever hour that guard ends.
    was_stopped = isinstance(incident.waiting, HeldBy) and incident.waiting.guard != APPROVAL
    if (action.began_at or incident.part_of) and not was_stopped:
        return None
    policies = [
        policy
        for node in targets.nodes
        for policy in world.policies_of_pods(node.name, "guards") or [world.policy]
    ] or [world.policy]
    at = now()
    opens = next_open([policy.guards.windows for policy in policies], at)
    return None if opens == at else HeldBy(guard=WINDOWS, is_cap=True, until=opens)
