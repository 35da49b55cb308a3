"""`why NS/NAME`: what nodemedic did to a pod or a workload, from its own records."""

import itertools
from contextlib import suppress
from datetime import datetime
from difflib import get_close_matches
from typing import Annotated, Literal

from pydantic import Field

from nodemedic.engine.core import Engine
from nodemedic.engine.history import Filter
from nodemedic.model.base import Stored
from nodemedic.model.clock import clock_time, now
from nodemedic.model.errors import ServiceError
from nodemedic.model.incident import Incident, State
from nodemedic.model.requests import Hidden, Namespaced, Request
from nodemedic.model.text import some
from nodemedic.model.units import Period
from nodemedic.present.blocks import Blocks, Code, Paragraph
from nodemedic.present.titles import title_of
from nodemedic.views import owners
from nodemedic.views.incidents import reason_of
from nodemedic.world import World

_MOST_SHOWN, _MOST_READ = 20, 2000
_MAY_HAVE_NO_POD = ("Deployment", "StatefulSet", "DaemonSet")


class WhyRequest(Request):
    """Say what nodemedic did to a pod or a workload, also once it is gone."""

    command: Literal["why"] = "why"
    name: Namespaced = Field(description="A pod, a workload or a training job.")
    since: Period | None = Field(None, description="Only this far back, as in 7d.")
    # Set for a team's channel, where the answer must name nothing in another namespace.
    for_team: Annotated[bool, Hidden()] = False


class Occasion(Stored):
    incident: str
    at: datetime
    title: str
    state: State
    node: str | None
    requested_by: str | None
    what: str


class Why(Stored):
    name: str
    # The newest first.
    occasions: list[Occasion]
    # False where older records of the namespace were left unread.
    is_complete: bool
    # Looked up only if there is no occasion: whether the cluster has such a pod or workload now.
    # None if that is unknown.
    exists: bool | None = None
    # The namespace's names that come closest to one that does not exist.
    similar: list[str] = []


def why(request: WhyRequest, engine: Engine) -> Why:
    name = request.name.lower()
    namespace = name.split("/")[0]

    def outcome(incident: Incident) -> str:
        """The reason of a node's or a group's incident may name anybody's pods."""
        if request.for_team and not incident.subject.startswith(f"{namespace}/"):
            return incident.state.replace("_", " ")
        return reason_of(incident)

    wanted = Filter(now() - request.since if request.since else None, namespace=namespace)
    open_ones = {one.id: one for one in engine.store.open_ones() if wanted.matches(one)}
    ended = (one for one in engine.history.search(wanted, None, 200) if one.id not in open_ones)
    found: list[Occasion] = []
    is_complete = True
    for read, incident in enumerate(itertools.chain(open_ones.values(), ended)):
        if read == _MOST_READ or len(found) == _MOST_SHOWN:
            is_complete = False
            break
        what = None if incident.is_dry_run else owners.what_happened_to(name, incident, outcome)
        if what:
            found.append(
                Occasion(
                    incident=incident.id,
                    at=incident.opened_at,
                    title=title_of(incident),
                    state=incident.state,
                    node=incident.about.node,
                    requested_by=incident.request.requested_by if incident.request else None,
                    what=what,
                )
            )
    found.sort(key=lambda one: one.at, reverse=True)
    answer = Why(name=name, occasions=found, is_complete=is_complete)
    if not found:
        with suppress(ServiceError):
            known = _names_like(name, World(engine.services))
            answer.exists = name in known
            answer.similar = [] if answer.exists else get_close_matches(name, known, cutoff=0.8)
    return answer


def _names_like(name: str, world: World) -> set[str]:
    """The namespace's pods with their workloads and jobs, and this workload if it has no pod."""
    pods = world.pods.in_namespace(name.partition("/")[0])
    known = {one for pod in pods for one in (pod.key, pod.workload, pod.job_or_workload)}
    if name not in known and any(world.workloads.get(name, kind) for kind in _MAY_HAVE_NO_POD):
        known.add(name)
    return known


def _without_occasion(answer: Why) -> str:
    name = answer.name
    if answer.exists:
        return f"nodemedic has left {name} alone: it exists, and no record names it."
    if answer.exists is None:
        return f"nodemedic has no record of {name}, and could not see whether it exists."
    hint = f" Did you mean {some(answer.similar)}?" if answer.similar else ""
    return f"nodemedic has no record of {name}, and no pod or workload has that name now.{hint}"


def view(answer: Why, _: object) -> Blocks:
    if not answer.occasions:
        yield Paragraph(_without_occasion(answer))
    for one in answer.occasions:
        where = f" on {one.node}" if one.node else ""
        by = f", asked by {one.requested_by}" if one.requested_by else ""
        yield Paragraph(f"{clock_time(one.at)}: {one.title}{where}{by}", "strong")
        yield Paragraph(one.what, depth=1)
        yield Code(f"nodemedic incidents {one.incident}", "muted", 1)
    if not answer.is_complete:
        yield Paragraph(
            "Older records were not read; see nodemedic incidents --namespace.", "muted"
        )
