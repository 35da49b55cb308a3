"""Lists the nodes that `--zone` and `--selector` match, for the CLI to show before it acts."""

from typing import Literal

from nodemedic.engine.core import Engine
from nodemedic.kit.selection import nodes_matching
from nodemedic.model.base import Stored, Text
from nodemedic.model.cluster import ZONE
from nodemedic.model.nodes import Node
from nodemedic.model.requests import Name, Request
from nodemedic.model.text import count, some
from nodemedic.present.blocks import Blocks, Paragraph, Table
from nodemedic.world import Snapshot, World


class SelectRequest(Request):
    """List the nodes of a zone, or with certain labels."""

    command: Literal["select-nodes"] = "select-nodes"
    zone: Name | None = None
    selector: Name | None = None


class SelectedNode(Stored):
    name: str
    zone: str | None
    group: str | None
    state: Text


class Selected(Stored):
    nodes: list[SelectedNode]


def select(request: SelectRequest, engine: Engine) -> Selected:
    world = World(engine.services)
    found, snapshot = nodes_matching(request.zone, request.selector, world), Snapshot(world, [])
    return Selected(
        nodes=[
            SelectedNode(
                name=node.name,
                zone=node.labels.get(ZONE),
                group=snapshot.group_of(node),
                state=_state_of(node),
            )
            for node in found
        ]
    )


def _state_of(node: Node) -> str:
    if placed := node.quarantine:
        faults = some(one.name for one in placed.faults)
        return f"in quarantine ({faults})" if faults else "in quarantine"
    return "cordoned" if node.unschedulable else "in service"


def view(selected: Selected, _: object) -> Blocks:
    yield Paragraph(f"This matches {count(len(selected.nodes), 'node')}:", "strong")
    rows = [(one.name, one.zone or "", one.group or "", one.state) for one in selected.nodes]
    yield Table(("Node", "Zone", "Group", "State"), rows)
