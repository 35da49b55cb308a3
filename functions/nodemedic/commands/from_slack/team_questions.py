"""The questions that a team may ask in its own channel.

Only the commands in `_ANSWERS` are open to a team, and each shows only fields that are known to be
the team's own. A new command or a new field is therefore closed to teams until it is added here.
"""

from collections.abc import Callable, Collection
from typing import Any

from nodemedic.commands import why
from nodemedic.commands.listing import MOST_IN_SLACK, IncidentList
from nodemedic.commands.paging import Page
from nodemedic.kit.remedy import question_named
from nodemedic.kit.views import read_answer
from nodemedic.model.errors import BadInput
from nodemedic.model.text import clip, some
from nodemedic.present.blocks import Blocks
from nodemedic.remedies.registry import REMEDIES
from nodemedic.views import incident_blocks

Json = dict[str, Any]
Ask = Callable[[Json], Page]
# The history is searched for one namespace at a time.
_MOST_SEARCHED = 10


def answer(request: Json, namespaces: Collection[str], ask: Ask) -> Blocks:
    if request["command"] not in _ANSWERS:
        raise BadInput(
            f"Ask {request['command']} in the on-call's channel, since it is about the whole"
            f" cluster. This channel may ask {', '.join(_ANSWERS)}."
        )
    return _ANSWERS[request["command"]](request, namespaces, ask)


def _require_own(name: str, namespaces: Collection[str]) -> None:
    if name.partition("/")[0] not in namespaces:
        raise BadInput(f"This channel may ask only about {some(namespaces, 10)}.")


def _why(request: Json, namespaces: Collection[str], ask: Ask) -> Blocks:
    _require_own(request["name"], namespaces)
    return why.view(read_answer(why.Why, ask(request | {"for_team": True}).result), request)


def _why_pending(request: Json, namespaces: Collection[str], ask: Ask) -> Blocks:
    _require_own(request["pod"], namespaces)
    try:
        return _own_part(request, namespaces, ask)
    except BadInput:
        # The error suggests a pod with a similar name, which may be another team's.
        raise BadInput(f'no pod "{clip(request["pod"], 120)}"') from None


def _own_part(request: Json, namespaces: Collection[str], ask: Ask) -> Blocks:
    question = question_named(request["command"], REMEDIES.values())
    assert question
    return question.for_team(read_answer(question.model, ask(request).result), namespaces)


def _incidents(request: Json, namespaces: Collection[str], ask: Ask) -> Blocks:
    searched = [request["namespace"]] if "namespace" in request else [*namespaces]
    if request.get("timeline"):
        raise BadInput(
            "Ask for a timeline in the on-call's channel, since it names every team's pods."
        )
    if len(searched) > _MOST_SEARCHED or any("*" in one for one in searched):
        raise BadInput("This channel has many namespaces, so choose one with --namespace.")
    _require_own(searched[0], namespaces)
    request = {"limit": MOST_IN_SLACK} | request
    pages = (ask(request | {"namespace": name}) for name in searched)
    found = {one.id: one for page in pages for one in read_answer(IncidentList, page.result).root}
    # An id begins with its time. Open incidents come first, and the limit leaves none of them out.
    newest = sorted(found.values(), key=lambda one: (not one.closed_at, one.id), reverse=True)
    shown = max(request["limit"], sum(not one.closed_at for one in newest))
    return incident_blocks.for_team(newest[:shown], namespaces)


_ANSWERS: dict[str, Callable[[Json, Collection[str], Ask], Blocks]] = {
    "why": _why,
    "why-pending": _why_pending,
    "incidents": _incidents,
    "gpus": _own_part,
}
