"""The limits that a node's pool sets on a repair: it may forbid reboots, or expire the node.

Nothing stops Karpenter from removing a node whose `expireAfter` has passed, so work that needs the
node to come back asks here first. Only a NodePool sets either limit, so no other node costs a call.
"""

from collections.abc import Sequence
from datetime import datetime

from nodemedic import pools
from nodemedic.actions.repair.facts import NodeExpires
from nodemedic.model.clock import now
from nodemedic.model.errors import ServiceError
from nodemedic.model.faults import Fault
from nodemedic.model.nodes import Node
from nodemedic.policy.health import Health
from nodemedic.runtime.telemetry import logger
from nodemedic.world import World

NO_REBOOTS = "EKS Auto Mode lets nobody else reboot its instances"


def may_reboot(node: Node, world: World) -> bool:
    pool = pools.of_node(node, world) if node.node_pool else None
    return pool is None or pool.allows_machine_access


def expiry_before(moment: datetime, node: Node, world: World) -> NodeExpires | None:
    """None also if the expiry cannot be read, which must not stop a repair."""
    try:
        pool = pools.of_node(node, world) if node.node_pool else None
        expires_at = pool.expiry_of(node) if pool else None
    except ServiceError as error:
        logger.warning("a node's expiry is unknown", extra={"error": str(error)})
        return None
    if expires_at is None or expires_at >= moment:
        return None
    return NodeExpires(node=node.name, expires_at=expires_at)


def expiry_during_reboot(node: Node, faults: Sequence[Fault], world: World) -> NodeExpires | None:
    """The drain, the boot and the proof are each taken at their longest."""
    health = world.policy.section(Health)
    longest = world.policy.evacuate.drain_timeout + health.longest_boot + health.proof_for(faults)
    return expiry_before(now() + longest + health.time_for_test, node, world)
