"""Keeps new pods off the nodes that an incident is going to drain, so that each pod moves once.

Such a cordon leaves the node in its load balancers, and does not count towards `guards.max_nodes`.
A part's drain places its own cordon on top.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial

from nodemedic.actions.base import Step
from nodemedic.actions.cordon import cordon
from nodemedic.actions.drain.options import Terms
from nodemedic.model.endings import Displaced
from nodemedic.model.nodes import Node
from nodemedic.runtime.background import side_by_side

_AT_ONCE = 10


def place(
    nodes: Sequence[Node], reason: str, until: datetime, step: Step, *, keeps_node: bool = False
) -> None:
    """It goes beneath any other cordon of ours. A node with somebody else's is left as it is."""
    terms = Terms(reason, until, ends_with_restart=False, keeps_serving=True, keeps_node=keeps_node)

    def place_on(node: Node) -> None:
        # Forced work may have cordoned the node since it was read.
        with suppress(Displaced):
            step.world.nodes.cordon(node, cordon.describe(node, terms, step))

    _in_parallel(place_on, [node for node in nodes if is_lacking(node)])


def is_lacking(node: Node) -> bool:
    """Whether `place` would cordon it."""
    if not node.unschedulable:
        return True
    return node.cordon is not None and not any(one.keeps_serving for one in node.cordon.layers)


def lift(nodes: Sequence[Node], step: Step, of_parts: Collection[str] = ()) -> None:
    """Lift this incident's cordons, and those of the parts with these ids."""

    def lift_from(node: Node) -> None:
        for layer in node.cordon.layers if node.cordon else ():
            if not layer.quarantine and layer.incident in (step.incident.id, *of_parts):
                step.world.nodes.uncordon(node, layer.incident)

    _in_parallel(lift_from, [node for node in nodes if node.cordon])


def _in_parallel(change: Callable[[Node], None], nodes: Sequence[Node]) -> None:
    for start in range(0, len(nodes), _AT_ONCE):
        side_by_side([partial(change, node) for node in nodes[start : start + _AT_ONCE]])
