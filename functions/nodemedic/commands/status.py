"""`status`: what is paused, open, held, cordoned and sick, and which records cannot be read."""

import contextlib
from collections.abc import Iterator
from datetime import datetime
from typing import Literal

from pydantic import ConfigDict

from nodemedic import __version__
from nodemedic.aws.table import damaged_records
from nodemedic.commands.live_policy.policy import (
    OverrideRow,
    name_of,
    override_rows,
    overrides_view,
    unreadable_view,
)
from nodemedic.commands.live_policy.policy_changes import store_deployed
from nodemedic.commands.set_up import cluster_size
from nodemedic.engine.core import Engine
from nodemedic.engine.guards import EVERYTHING
from nodemedic.kit.fleet import Column, InFleet
from nodemedic.kit.views import StatusPart, read_answer
from nodemedic.model.answers import IncidentView
from nodemedic.model.base import Stored
from nodemedic.model.clock import clock_time
from nodemedic.model.errors import ServiceError
from nodemedic.model.incident import Incident
from nodemedic.model.nodes import Cordon
from nodemedic.model.requests import Paged
from nodemedic.model.text import count
from nodemedic.present.blocks import Blocks, Heading, Items, Paragraph
from nodemedic.remedies.registry import REMEDIES
from nodemedic.views import incident_blocks, view_of
from nodemedic.world import Snapshot, World

# How many ended incidents are read from the history in the search for outages that go on.
_MOST_READ = 100


class StatusRequest(Paged):
    """Show the version, the policy, and what is paused, open, held, cordoned and sick."""

    command: Literal["status"] = "status"


class PauseRow(Stored):
    remedy: str
    by: str
    reason: str
    until: datetime | None


class CordonRow(Stored):
    node: str
    incident: str
    reason: str
    until: datetime
    quarantine: bool
    # Autoscalers are told not to remove the node, so it is paid for even while it is empty.
    kept: bool
    since: datetime


class OutageRow(Stored):
    workload: str
    began_at: datetime
    certain: bool
    incident: str


class Status(Stored):
    """The remedies add fields of their own, such as `holds` and `health`."""

    model_config = ConfigDict(extra="allow")

    version: str
    policy_version: int | None = None
    policy_hash: str
    # The faults of each newer version of the policy that this release cannot read.
    unreadable_policies: dict[int, str] = {}
    stack: str
    cluster: str
    cluster_error: str | None
    dry_run: bool
    modes: dict[str, str]
    # The keys that have a mode of their own, such as `gpus.reclaim`.
    key_modes: dict[str, str] = {}
    # How many scopes the policy has. The modes above are those outside them.
    scopes: int = 0
    paused: bool
    pauses: list[PauseRow]
    overrides: list[OverrideRow]
    unreadable: list[str]
    # What may be missed because the cluster is too large. None if it is not.
    uncovered: str | None
    # The services that a drain has left with no Ready pod, and that still have none.
    outages: list[OutageRow]
    cordons: list[CordonRow]
    other_cordons: list[str]
    incidents: list[IncidentView]
    needs_person: list[IncidentView]


def _cordon_row(node: str, cordon: Cordon) -> CordonRow:
    states = {"quarantine": cordon.quarantine is not None, "kept": cordon.is_keeping}
    return CordonRow(node=node, **dict(cordon) | states)


def _outages(latest: list[Incident], engine: Engine) -> list[OutageRow]:
    """Also searches the history, since an outage may outlast its incident's place in `latest`."""
    incidents = {one.id: one for one in (*engine.history.unresolved(_MOST_READ), *latest)}
    return [
        OutageRow(workload=one.workload, began_at=one.since, certain=one.is_certain, incident=key)
        for key, incident in incidents.items()
        for one in incident.open_outages
    ]


def status(_: StatusRequest, engine: Engine) -> Status:
    policy = store_deployed(engine)
    # The ledger is read first, since its overrides change the policy that the rest reads.
    ledger, settings = engine.guards.ledger(), engine.services.settings
    world, pauses = World(engine.services), ledger.in_force()
    try:
        cordons, unreachable = world.nodes.cordoned(), None
    except ServiceError as error:
        cordons, unreachable = {}, str(error)
    uncovered = None
    snapshot, has_nodes = Snapshot(world, []), False
    if not unreachable:
        with contextlib.suppress(ServiceError):
            uncovered, has_nodes = cluster_size.uncovered(len(snapshot.nodes)), True
    latest = engine.store.latest()
    parts = (remedy.in_status for remedy in engine.remedies.values() if remedy.in_status)
    of_remedies = {k: v for part in parts for k, v in part.read(snapshot, has_nodes).items()}
    # Last, since the reads above are what finds a damaged record.
    damaged = damaged_records(engine.services.aws, settings.table).all()
    return Status(
        version=__version__,
        policy_version=policy.number,
        policy_hash=policy.file.policy.hash,
        unreadable_policies=policy.unreadable,
        stack=settings.stack,
        cluster=settings.cluster,
        cluster_error=unreachable,
        dry_run=settings.dry_run,
        modes=world.policy.modes_with_rules,
        key_modes=world.policy.key_modes,
        scopes=len(world.policy.scopes),
        paused=EVERYTHING in pauses,
        pauses=[PauseRow(remedy=name, **dict(pause)) for name, pause in pauses.items()],
        overrides=override_rows(ledger),
        unreadable=[one.record for one in damaged],
        cordons=[_cordon_row(name, cordon) for name, cordon in cordons.items() if cordon],
        other_cordons=[name for name, cordon in cordons.items() if not cordon],
        uncovered=uncovered,
        outages=_outages(latest, engine),
        incidents=[
            view_of(one, engine.cluster) for one in latest if one.is_open and not one.is_hidden_part
        ],
        needs_person=[
            view_of(one, engine.cluster)
            for one in latest
            if not one.is_open and one.calls_for_person
        ],
        **of_remedies,
    )


def view(status: Status, _: object) -> Blocks:
    parts = [remedy.in_status for remedy in REMEDIES.values() if remedy.in_status]
    whole = dict(status)
    dry = " (DryRun: it changes nothing)" if status.dry_run else ""
    yield Heading(f"Stack {status.stack} for cluster {status.cluster}{dry}")
    yield Paragraph(
        f"Version {status.version}, {name_of(status.policy_version, status.policy_hash)}"
    )
    modes = status.modes | status.key_modes
    for mode in ("auto", "approve", "notify", "off"):
        if names := [name for name, its in modes.items() if its == mode]:
            yield Paragraph(f"{mode}: {', '.join(names)}", depth=1)
    if status.scopes:
        where = f"These may differ in {count(status.scopes, 'scope')}; see policy show --node NODE."
        yield Paragraph(where, depth=1)
    yield from _warnings(status)
    yield from (block for part in parts if not part.is_about_nodes for block in part.blocks(whole))
    yield Items([*map(_cordon_view, status.cordons)])
    yield Items([[Paragraph(f"Cordon: {node}, by somebody else")] for node in status.other_cordons])
    yield from (block for part in parts if part.is_about_nodes for block in part.blocks(whole))
    yield from _incidents(status)
    present = {
        "no pause": status.pauses,
        "no open incident": status.incidents,
        "no hold": whole.get("holds"),
        # While the cluster is out of reach, its cordons are unknown.
        f"no cordon{' of ours' if status.other_cordons else ''}": status.cordons
        or status.cluster_error,
    }
    if absent := [words for words, found in present.items() if not found]:
        yield Paragraph(", ".join(absent).capitalize() + ".")


def _warnings(status: Status) -> Blocks:
    yield from (Paragraph(text, "bad") for text in _emergencies(status))
    yield from unreadable_view(status.unreadable_policies)
    yield from overrides_view(status.overrides)
    for pause in status.pauses:
        until = f" until {clock_time(pause.until)}" if pause.until else ""
        text = f"Paused: {pause.remedy}, by {pause.by}{until}. {pause.reason}"
        yield Paragraph(text.strip(), "warning")


def _incidents(status: Status) -> Blocks:
    lists = {"Open incidents": status.incidents, "Left to a person": status.needs_person}
    for title, incidents in lists.items():
        if incidents:
            yield from (Paragraph(title, "strong"), *incident_blocks.listed(incidents))


def _emergencies(status: Status) -> Iterator[str]:
    if status.cluster_error:
        yield f"The cluster is out of reach: {status.cluster_error}"
    if status.uncovered:
        yield f"Not covered: {status.uncovered}"
    for one in status.outages:
        lead = "Outage" if one.certain else "Possible outage"
        since = f"since {clock_time(one.began_at)} (incident {one.incident})"
        yield f"{lead}: {one.workload} has had no Ready pod {since}"
    for record in status.unreadable:
        yield f"Cannot be read: {record} (docs/runbook.md#damaged-records-in-the-table)"


def _cordon_view(cordon: CordonRow) -> list[Paragraph]:
    head = f"Cordon: {cordon.node} until {clock_time(cordon.until)}"
    head = f"Quarantine: {cordon.node}" if cordon.quarantine else head
    since = f"since {clock_time(cordon.since)}, and paid for even while it is empty"
    kept = [Paragraph(f"Kept from the autoscalers {since}", "warning", 1)] if cordon.kept else []
    return [Paragraph(f"{head}. {cordon.reason}"), *kept]


def _fleet_notes(status: Status) -> Blocks:
    if status.dry_run:
        yield Paragraph("DryRun: it changes nothing.", "warning")
    yield from (*_warnings(status), *_incidents(status))


def _column_of(part: StatusPart, column: Column) -> Column:
    return column._replace(figure=lambda one: column.figure(read_answer(part.model, dict(one))))


def in_fleet() -> InFleet:
    parts = [remedy.in_status for remedy in REMEDIES.values() if remedy.in_status]
    columns = [
        Column("incidents", "Open", lambda one: len(one.incidents)),
        Column("needs_person", "For a person", lambda one: len(one.needs_person)),
        Column("outages", "Outages", lambda one: len(one.outages)),
        *(_column_of(part, column) for part in parts for column in part.columns),
        Column("cordons", "Cordons", lambda one: None if one.cluster_error else len(one.cordons)),
        Column("pauses", "Pauses", lambda one: len(one.pauses)),
    ]
    return InFleet(columns, _fleet_notes)
