"""Lets a command for one node take `--zone` and `--selector` too."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from nodemedic.actions.base import Step
from nodemedic.actions.parts.action import await_all_parts
from nodemedic.actions.parts.each_node import OnEachNode
from nodemedic.actions.parts.facts import NodesSelected
from nodemedic.kit.ladder import Ladder, Offer, Rung
from nodemedic.kit.remedy import Case, Remedy
from nodemedic.model.base import Sample
from nodemedic.model.cluster import ZONE
from nodemedic.model.errors import BadInput, PermanentError
from nodemedic.model.incident import About, Incident
from nodemedic.model.nodes import Node
from nodemedic.model.requests import Selecting
from nodemedic.model.signals import Asked, Signal
from nodemedic.model.text import clip, count, some
from nodemedic.world import Snapshot, World

# Each node takes a claim in the guards' one record.
MOST_NODES = 200


def nodes_matching(zone: str | None, selector: str | None, world: World) -> list[Node]:
    """Raises BadInput for no node, for every node and for too many."""
    every = sorted(world.nodes.all(), key=lambda node: node.name)
    name = zone and _name_of(zone.lower(), world)
    found = [node for node in every if not name or node.labels.get(ZONE) == name]
    if selector:
        try:
            labelled = {node.name for node in world.nodes.matching(selector)}
        except PermanentError as error:
            if error.code != "400":
                raise
            raise BadInput(f"--selector is not a label selector: {error}") from None
        found = [node for node in found if node.name in labelled]
    matches = f"{_in_words(zone, selector)} matches {len(found)} of {count(len(every), 'node')}"
    zones = sorted({node.labels[ZONE] for node in every if ZONE in node.labels})
    if not found:
        is_unknown = zone and name not in zones
        raise BadInput(matches + (f"; the nodes are in {some(zones, 8)}" if is_unknown else ""))
    if {node.name for node in found} >= {node.name for node in every if not node.control_plane}:
        raise BadInput(f"{matches}, which is the whole cluster")
    if len(found) > MOST_NODES:
        raise BadInput(f"{matches}, and one command takes at most {MOST_NODES}")
    return found


def _name_of(zone: str, world: World) -> str:
    """The zone's name, given that or its id. Not every cluster labels its nodes with the id."""
    return world.zones.names_by_id().get(zone, zone) if "-az" in zone else zone


def _in_words(zone: str | None, selector: str | None) -> str:
    given = {"zone": zone, "selector": selector}
    return " and ".join(f"{name} {clip(value, 120)}" for name, value in given.items() if value)


@dataclass(frozen=True)
class _Selection:
    """The symptom of an incident for many nodes."""

    nodes: list[str]


def _selection_of(incident: Incident) -> Selecting | None:
    request = incident.request
    return request if isinstance(request, Selecting) and request.node is None else None


def with_selection(one_node: Remedy, action: type[OnEachNode]) -> Remedy:
    """The same remedy, which also takes a request that names no node, and runs `action` for it."""

    def admit(signal: Signal, world: World) -> list[Case]:
        request = signal.request if isinstance(signal, Asked) else None
        if not isinstance(request, Selecting) or request.node:
            return one_node.admit(signal, world)
        matching = (node.name for node in nodes_matching(request.zone, request.selector, world))
        names = [name for name in matching if request.only is None or name in request.only]
        # From here on the list is fixed, also for the Retry button.
        fixed = signal.model_copy(update={"request": request.model_copy(update={"only": names})})
        return [Case(_in_words(request.zone, request.selector), fixed, About())]

    def symptom(step: Step) -> Any:
        if (request := _selection_of(step.incident)) is None:
            return one_node.ladder.symptom(step)
        selected = step.incident.facts.last(NodesSelected) or _select(request, action, step)
        return _Selection(selected.nodes)

    def on_each_node(selection: _Selection) -> Iterator[Offer]:
        yield action(id="each node", each=one_node.name, nodes=selection.nodes)

    def finish(step: Step) -> None:
        if _selection_of(step.incident):
            await_all_parts(step)
        one_node.finish(step)

    def cause_is_gone(incident: Incident, snapshot: Snapshot) -> bool:
        if not _selection_of(incident):
            return one_node.cause_is_gone(incident, snapshot)
        parts = (part for one in incident.actions_of(OnEachNode) for part in one.parts)
        failed = [About(node=part.node) for part in parts if not part.has_worked]
        each = (incident.model_copy(update={"about": about}) for about in failed)
        return bool(failed) and all(one_node.cause_is_gone(one, snapshot) for one in each)

    def is_selection(trouble: Any) -> bool:
        return isinstance(trouble, _Selection)

    rungs: list[Rung[Any]] = [
        Rung(on_each_node, unless=lambda trouble: not is_selection(trouble)),
        *(replace(rung, unless=is_selection) for rung in one_node.ladder.rungs),
    ]
    return replace(
        one_node,
        admit=admit,
        ladder=Ladder(symptom=symptom, rungs=rungs),
        finish=finish,
        refuses_more=lambda incident: _selection_of(incident) is not None,
        cause_is_gone=cause_is_gone,
    )


def _select(request: Selecting, action: type[OnEachNode], step: Step) -> NodesSelected:
    named = set(request.only or ())
    nodes = sorted((n for n in step.world.nodes.all() if n.name in named), key=lambda n: n.name)
    return step.record(
        NodesSelected(
            nodes=[node.name for node in nodes if action.applies_to(node)],
            left_out=Sample.of(node.name for node in nodes if not action.applies_to(node)),
            why=action.left_out_as,
        )
    )
