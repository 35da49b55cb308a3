"""`incidents`: lists the open incidents, and then the history from the newest on."""

import contextlib
import itertools
import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field, RootModel

from nodemedic.commands.paging import BAD_CURSOR, PAGE_BYTES, Page, size_of
from nodemedic.engine.core import Engine
from nodemedic.engine.history import Filter
from nodemedic.kit.remedy import with_members
from nodemedic.model.answers import IncidentView
from nodemedic.model.clock import now
from nodemedic.model.errors import BadInput, ServiceError
from nodemedic.model.incident import Incident
from nodemedic.model.periods import When, moment_of
from nodemedic.model.requests import REQUESTS, Change, Name, Paged, Positional
from nodemedic.model.text import choice, clip, some, suggestion
from nodemedic.present.blocks import Blocks
from nodemedic.views import incident_blocks, view_of
from nodemedic.world import World

_USUAL_LIMIT = 100
# The default limit for a command that is typed in Slack.
MOST_IN_SLACK = 10
_MOST_ON_A_PAGE = 500
_NEWEST_BY_LAST_PART = 500
# A timeline has the entries of incidents that began up to this long before its period.
_MAY_HAVE_BEGUN_EARLIER = timedelta(days=3)
State = Literal["running", "held", "done", "notified", "superseded", "needs_person"]


def _as_stored(state: object) -> object:
    """The terminal shows `needs person`, and people type that with a space or a dash."""
    return re.sub(r"[ -]", "_", state.strip().lower()) if isinstance(state, str) else state


class IncidentsRequest(Paged):
    """List incidents, open and newest first."""

    command: Literal["incidents"] = "incidents"
    id: Annotated[Name | None, Positional()] = Field(None, description="Show this one in full.")
    open: bool = Field(False, description="Only those that have not ended.")
    since: When | None = Field(
        None, description="Only those that began since then, as in 7d or 2026-03-01."
    )
    until: When | None = Field(
        None, description="Only those that began before then, as in 1d or 2026-04-01."
    )
    namespace: Name | None = Field(None, description="Only those that concern this namespace.")
    node: Name | None = Field(None, description="Only those of this node or instance id.")
    remedy: Name | None = Field(None, description="Only those of this remedy.")
    state: Annotated[State | None, BeforeValidator(_as_stored)] = Field(
        None, description=f"Only those in this state: {', '.join(get_args(State))}."
    )
    timeline: bool = Field(False, description="Merge their timelines into one, oldest first.")
    limit: int | None = Field(
        None,
        ge=1,
        le=1_000_000,
        description="How many; 100 by default, and all with --since. No open one is left out.",
    )


class IncidentList(RootModel[list[IncidentView]]):
    pass


def view(found: IncidentList, asked: IncidentsRequest, *, with_clusters: bool = False) -> Blocks:
    if asked.timeline:
        return incident_blocks.merged_timeline(found.root, with_clusters=with_clusters)
    if asked.id and len(found.root) == 1:
        return incident_blocks.in_full(found.root[0], with_cluster=with_clusters)
    return incident_blocks.listed(found.root, with_clusters=with_clusters)


def find(incident_id: str, engine: Engine) -> Incident:
    """Finds an incident by its id. The end of an id is enough for an open or a recent one."""
    if incident := engine.find(incident_id):
        return incident
    recent = itertools.islice(engine.history.search(Filter(), None, 100), _NEWEST_BY_LAST_PART)
    known = {one.id: one for one in (*recent, *engine.store.open_ones())}
    matches = [name for name in known if name.endswith(f"-{incident_id.lower().lstrip('-')}")]
    if len(matches) > 1:
        raise BadInput(f'"{clip(incident_id, 60)}" ends several ids: {some(matches, 5)}')
    if not matches:
        raise BadInput(f'no incident "{clip(incident_id, 60)}"{suggestion(incident_id, known)}')
    return known[matches[0]]


def limit_of(request: IncidentsRequest) -> int | None:
    return request.limit or (None if request.since else _USUAL_LIMIT)


def incidents(request: IncidentsRequest, engine: Engine) -> Page:
    wanted = _filter(request, engine)
    if request.id:
        one = find(request.id, engine)
        fits = wanted.matches(one) and (one.is_open or not request.open)
        return Page([view_of(one, engine.cluster).model_dump(mode="json")] if fits else [])
    # The cursor says how many were listed, and which was the last.
    cursor = re.fullmatch(r"(\d{1,7}) (open|ended) (\S+)", request.after or "0 open ~")
    if cursor is None:
        raise BadInput(BAD_CURSOR)
    listed, size, following = int(cursor[1]), 0, None
    limit = limit_of(request)
    found = []
    for incident in _in_order(request, wanted, cursor[2] == "open", cursor[3], limit, engine):
        if not incident.is_open and limit and listed >= limit:
            break
        if (row := _row(incident, request, engine)) is None:
            continue
        found.append(((incident.is_open, incident.opened_at), row))
        listed, size = listed + 1, size + size_of(row)
        if not incident.is_open and listed == limit:
            break
        if size > PAGE_BYTES or len(found) >= _MOST_ON_A_PAGE:
            following = f"{listed} {'open' if incident.is_open else 'ended'} {incident.id}"
            break
    if request.node and not (found or request.after):
        return Page([], note=_if_no_such_node(request.node, engine))
    # The search is in order of id, which gives the time only to the second.
    found.sort(key=lambda entry: entry[0], reverse=True)
    return Page([row for _, row in found], following)


def _row(incident: Incident, request: IncidentsRequest, engine: Engine) -> dict[str, Any] | None:
    """For a timeline, only what happened in the period. None if nothing did."""
    shown = view_of(incident, engine.cluster)
    if request.timeline:
        since, until = _period(request)
        entries = (one for one in shown.timeline if not since or since <= one.at)
        shown.timeline = [one for one in entries if not until or one.at < until]
        if incident.is_dry_run or not shown.timeline:
            return None
    return shown.model_dump(mode="json")


def _period(request: IncidentsRequest) -> tuple[datetime | None, datetime | None]:
    since, until = (
        moment_of(one, now()) if one else None for one in (request.since, request.until)
    )
    return since, until


def _if_no_such_node(name: str, engine: Engine) -> str | None:
    """A terminated node still has incidents, so both the records and the cluster are asked."""
    of_node = Filter(node=name)
    records = itertools.chain(engine.store.open_ones(), engine.history.search(of_node, None, 1))
    if any(map(of_node.matches, records)):
        return None
    try:
        with contextlib.suppress(ServiceError):
            World(engine.services).nodes.named(name)
    except BadInput as error:
        return f"No incident names that node, and there is {error}"
    return None


def _in_order(
    request: IncidentsRequest,
    wanted: Filter,
    among_open: bool,
    last_id: str,
    limit: int | None,
    engine: Engine,
) -> Iterator[Incident]:
    open_ones = sorted(engine.store.open_ones(), key=lambda one: one.id, reverse=True)
    if among_open:
        matching = (one for one in open_ones if one.id < last_id and wanted.matches(one))
        yield from (one for one in matching if _is_listed(one, request))
    if request.open or request.state in ("running", "held"):
        return
    # A reopened incident also has an outdated copy in the history.
    reopened = {one.id for one in open_ones}
    ended = engine.history.search(wanted, None if among_open else last_id, min(limit or 200, 200))
    yield from (one for one in ended if one.id not in reopened and _is_listed(one, request))


def _is_listed(incident: Incident, request: IncidentsRequest) -> bool:
    """Only the parts of a roll know what happened on one node, or to one namespace."""
    wants_parts = request.node or request.namespace or request.timeline
    return bool(wants_parts and incident.part_of) or not incident.is_unlisted


def _has_had(remedy: str, engine: Engine) -> bool:
    """A rule's incidents outlive the rule."""
    return any(engine.history.search(Filter(remedy=remedy), None, 1))


def _filter(request: IncidentsRequest, engine: Engine) -> Filter:
    # A command that starts no remedy is listed under its own name.
    changes = (name for name, kind in REQUESTS.members.items() if issubclass(kind, Change))
    taken = {kind for remedy in engine.remedies.values() for kind in remedy.takes}
    remedies = with_members(engine.remedies, engine.services.live_policy)
    known = [*remedies, *(name for name in changes if REQUESTS.members[name] not in taken)]
    if request.remedy and request.remedy not in known and not _has_had(request.remedy, engine):
        raise BadInput(f'no remedy "{clip(request.remedy, 60)}"{choice(request.remedy, known)}')
    since, until = _period(request)
    if since and until and until <= since:
        raise BadInput("--until must be later than --since; a duration counts back from now")
    if request.timeline and not (since or request.id):
        raise BadInput("--timeline needs --since, as in --since 6h")
    if since and request.timeline:
        since -= _MAY_HAVE_BEGUN_EARLIER
    return Filter(since, request.node, request.namespace, request.remedy, request.state, until)
