"""The guard `zone`, which keeps work out of an Availability Zone that is in trouble.

A node there may be unreachable without being broken, and a new one may not start. A repair would
then stop pods and fix nothing. Quarantines go on, because they evict nothing.
"""

from nodemedic.actions.base import Targets
from nodemedic.model.blocking import IMPAIRED_ZONE, HeldBy
from nodemedic.model.cluster import ZONE
from nodemedic.model.incident import Incident
from nodemedic.model.zones import SHIFT_TAINT
from nodemedic.world import World


def block_of(incident: Incident, targets: Targets, world: World) -> HeldBy | None:
    """The block, if the action has to wait. A person's command waits only to launch a node."""
    repaired = targets.nodes if incident.is_unattended and not targets.is_capped_apart else ()
    impaired = world.impaired_zones() if repaired or targets.launches_in else {}
    if not impaired:
        return None
    zone = next((its for node in repaired if (its := node.labels.get(ZONE)) in impaired), None)
    if zone is None and targets.launches_in and (pool := targets.launches_in()):
        zone = pool.might_launch_in(impaired)
    if zone is None:
        return None
    return HeldBy(guard=IMPAIRED_ZONE, is_cap=True, subject=zone, by=impaired[zone].incident)


def shifted_nodes(world: World) -> set[str]:
    """The names of the nodes in the zones that a zonal shift has cordoned."""
    shifted = [name for name, zone in world.impaired_zones().items() if zone.is_shifted]
    # The taint still tells once the zone's incident has been closed.
    return {
        node.name
        for node in world.nodes.unschedulable()
        if node.labels.get(ZONE) in shifted or node.has_taint(SHIFT_TAINT)
    }
