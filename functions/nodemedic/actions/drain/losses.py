"""The losses that come with disrupting or ending a node. last_replica.py finds its outages."""

from collections.abc import Sequence

from nodemedic.model.errors import PermanentError
from nodemedic.model.losses import Loss
from nodemedic.model.nodes import DO_NOT_DISRUPT, Node
from nodemedic.model.text import redact
from nodemedic.world import World


def of_disrupting(node: Node) -> list[Loss]:
    """The node's do-not-disrupt annotation is a loss, unless nodemedic has set it itself."""
    is_marked = node.annotations.get(DO_NOT_DISRUPT, "false").strip().lower() != "false"
    if not is_marked or DO_NOT_DISRUPT in node.our_keep_annotations:
        return []
    return [Loss(kind="marked_node", subject=node.name, detail=DO_NOT_DISRUPT)]


def of_terminating(node: Node, world: World) -> list[Loss]:
    return of_terminating_all([node], world)


def of_terminating_all(nodes: Sequence[Node], world: World) -> list[Loss]:
    try:
        volumes = world.volumes.local_to(*nodes)
    except PermanentError as error:
        why = redact(str(error))
        return [
            Loss(kind="local_volume", subject=n.name, detail=why, is_certain=False) for n in nodes
        ]
    return [
        Loss(kind="local_volume", subject=volume.claim, detail=volume.name)
        for volume in volumes
        if not world.volumes.is_scratch(volume)
    ]
