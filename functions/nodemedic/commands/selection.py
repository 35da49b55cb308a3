"""Lists the nodes that `--zone` and `--selector` match, for the CLI to show before it acts."""

from typing import Literal

from nodemedic.engine.core import Engine
from nodemedic.kit.selection import nodes_matching
from nodemedic.model.base import Stored
from nodemedic.model.cluster import ZONE
from nodemedic.model.requests import Name, Request
from nodemedic.model.text import count
from nodemedic.present.blocks import Blocks, Paragraph, Table
from nodemedic.world import World


class SelectRequest(Request):
    """List the nodes of a zone, or with certain labels."""

    command: Literal["select-nodes"] = "select-nodes"
    zone: Name | None = None
    selector: Name | None = None


class SelectedNode(Stored):
    name: str
    zone: str | None
    group: str | None
    cordoned: bool


class Selected(Stored):
    nodes: list[SelectedNode]


def select(request: SelectRequest, engine: Engine) -> Selected:
    found = nodes_matching(request.zone, request.selector, World(engine.services))
    return Selected(
        nodes=[
            SelectedNode(
                name=node.name,
                zone=node.labels.get(ZONE),
                group=node.labelled_group,
                cordoned=node.unschedulable,
            )
            for node in found
        ]
    )


def view(selected: Selected, _: object) -> Blocks:
    yield Paragraph(f"This matches {count(len(selected.nodes), 'node')}:", "strong")
    rows = [
        (one.name, one.zone or "", one.group or "", "cordoned" if one.cordoned else "in service")
        for one in selected.nodes
    ]
    yield Table(("Node", "Zone", "Group", "State"), rows)
