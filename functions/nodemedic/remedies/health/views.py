"""The sick nodes, as a part of `status` and of `preview`."""

import contextlib
from collections.abc import Iterator
from functools import partial

from nodemedic.actions.repair.words import wave_words
from nodemedic.kit.checks import NextStep
from nodemedic.kit.fleet import Column
from nodemedic.kit.views import Fields, Previewing, PreviewPart, StatusPart
from nodemedic.model.base import Stored
from nodemedic.model.clock import clock_time
from nodemedic.model.errors import ServiceError
from nodemedic.model.text import count, shell, some
from nodemedic.present.blocks import Blocks, Items, Paragraph
from nodemedic.remedies.health import overview
from nodemedic.remedies.health.overview import FaultRow, Overview, SickRow
from nodemedic.views.sections import section
from nodemedic.world import Snapshot

_MOST_NODES = 40


class Shown(Stored):
    # None if it could not be read.
    health: Overview | None
    # Only `status` has this field.
    cluster_error: str | None = None
    # Only `preview` has this one.
    context: str = ""


def _overview(health: Overview, depth: int) -> Blocks:
    if health.breaker:
        stops = "automatic reboots and replacements wait there"
        yield Paragraph(f"Breaker: {wave_words(health.breaker)}, so {stops}", "bad", depth)
    sick = (row for row in health.sick_nodes if row.faults)
    yield Items([[Paragraph(_sick_node(row), "warning", depth)] for row in sick], _MOST_NODES)
    for source in health.unknown:
        yield Paragraph(f"Unknown, since they could not be read: {source}", "warning", depth)
    found = [f"{name} on {count(nodes, 'node')}" for name, nodes in health.agents.items()]
    yield Paragraph(f"Health agents: {', '.join(found) or 'none found'}", depth=depth)


def _is_sick(row: SickRow) -> bool:
    return any(fault.verdict != "report" for fault in row.faults)


def _sick_node(row: SickRow) -> str:
    kind = "Sick" if _is_sick(row) else "Reported"
    where = ", in quarantine" if row.quarantined else ""
    return f"{kind}: {row.node}{where}: {'; '.join(map(_fault, row.faults))}"


def _fault(fault: FaultRow) -> str:
    device = f" on {fault.device}" if fault.device else ""
    return f"{fault.name}{device}" + (f" since {clock_time(fault.since)}" if fault.since else "")


def _read_status(snapshot: Snapshot, is_reachable: bool) -> Fields:
    with contextlib.suppress(ServiceError):
        if is_reachable:
            return {"health": overview.of_cluster(snapshot)}
    return {"health": None}


def _status_view(shown: Shown) -> Blocks:
    if shown.health:
        yield from _overview(shown.health, 0)
    elif not shown.cluster_error:
        yield Paragraph("Which nodes are sick could not be read; run nodemedic doctor.", "warning")


def _read_preview(previewing: Previewing) -> Fields:
    read = partial(overview.of_cluster, previewing.snapshot)
    return {"health": previewing.attempt("the nodes' health", read)}


def _preview_lines(health: Overview) -> Blocks:
    if not health.sick_nodes:
        yield Paragraph("No node is known to be sick.", "good", 1)
    yield from _overview(health, 1)


def _preview_view(shown: Shown) -> Blocks:
    return section("Health", shown.health, _preview_lines)


def _next_steps(shown: Shown) -> Iterator[NextStep]:
    rows = shown.health.sick_nodes if shown.health else []
    if sick := [row.node for row in rows if _is_sick(row) and not row.quarantined]:
        why = f"Keep new pods off the {count(len(sick), 'sick node')}: {some(sick)}."
        do = shell("kubectl", "--context", shown.context, "cordon", *sick[:3])
        yield NextStep(kind="sick_nodes", why=why, do=do)


def _count_sick(shown: Shown) -> int | None:
    return sum(map(_is_sick, shown.health.sick_nodes)) if shown.health else None


IN_STATUS = StatusPart(
    Shown,
    _status_view,
    read=_read_status,
    is_about_nodes=True,
    columns=[Column("sick_nodes", "Sick", _count_sick)],
)
IN_PREVIEW = PreviewPart(Shown, _preview_view, place=20, read=_read_preview, next_steps=_next_steps)
