"""A click on a Slack button. It counts once, and only for the incident as the button showed it."""

import uuid
from collections.abc import Callable
from datetime import timedelta
from typing import Any, Literal

from nodemedic.commands import controls
from nodemedic.commands.listing import find
from nodemedic.engine.parts import Engine
from nodemedic.engine.waking import wake
from nodemedic.model.administration import ApproveRequest, Clicked
from nodemedic.model.base import Stored
from nodemedic.model.errors import BadInput, MedicError
from nodemedic.model.incident import Incident
from nodemedic.model.requests import Name, Request
from nodemedic.model.text import redact
from nodemedic.present import buttons, notice_of, say
from nodemedic.world import Services, World

_REMEMBERED_FOR = timedelta(days=90)


class ClickRequest(Request):
    """Only the function that answers Slack sends this."""

    command: Literal["click"] = "click"
    id: Name
    label: Name
    state: Name


class ClickAnswer(Stored):
    text: str


class Once(Stored):
    """Somebody has done a thing that may be done only once."""

    token: str
    by: str


def who_was_first(name: str, by: str, services: Services) -> str | None:
    """None if this caller is the first."""
    ours = Once(token=uuid.uuid4().hex, by=by)
    records = services.records("once", Once, lambda _: _REMEMBERED_FOR)
    first = records.update(name, lambda taken: None if taken else ours).value
    return None if first is None or first == ours else first.by


def click(
    request: ClickRequest, engine: Engine, run: Callable[[dict[str, Any]], Any]
) -> ClickAnswer:
    """`run` carries a request out, and gives its answer."""
    incident, by = find(request.id, engine), request.requested_by
    choice = next((one for one in buttons.choices_of(incident) if one.label == request.label), None)
    if choice is None or request.state != buttons.state_mark(incident):
        engine.outbox.announce(notice_of(incident))
        raise BadInput(f"Nothing was done: {_why_stale(incident)}")
    if first := who_was_first(f"{incident.id} {request.state}", by, engine.services):
        raise BadInput(f"Nothing was done: {first} has just clicked on this message.")
    try:
        clicked = _carry_out(choice, incident, by, engine, run)
    except MedicError as error:
        # What was refused would be refused again. What failed may be tried once more.
        is_spent = isinstance(error, BadInput)
        clicked = Clicked(label=choice.label, by=by, error=redact(str(error)), is_spent=is_spent)

    def record(latest: Incident) -> bool:
        latest.facts.add(clicked, request.state)
        return True

    if not wake(incident, engine, record):
        engine.revise(engine.find(incident.id) or incident, record)
    return ClickAnswer(text=f"{say(clicked, incident)}. The message shows how it goes on.")


def _carry_out(
    choice: buttons.Choice,
    incident: Incident,
    by: str,
    engine: Engine,
    run: Callable[[dict[str, Any]], Any],
) -> Clicked:
    request = choice.request | {"requested_by": by}
    if request["command"] == "approve":
        # Not by its id, under which a newer proposal may be waiting by now.
        controls.approve_as_seen(incident, ApproveRequest.model_validate(request), engine)
        return Clicked(label=choice.label, by=by)
    if request["command"] == "uncordon":
        _require_its_cordon(incident, engine)
    answer = run(request)
    if request["command"] == "close":
        return Clicked(label=choice.label, by=by)
    return Clicked(label=choice.label, by=by, incident=answer["id"], outcome=answer["reason"])


def _require_its_cordon(incident: Incident, engine: Engine) -> None:
    node = World(engine.services).nodes.get(incident.about.node or "")
    cordon = node.cordon if node and node.instance_id == incident.about.instance_id else None
    # A quarantine outlasts its incident, and may have been placed by an earlier one.
    is_its_quarantine = cordon and cordon.quarantine and buttons.knows_of_a_quarantine(incident)
    if not (cordon and (cordon.incident == incident.id or is_its_quarantine)):
        raise BadInput("the node no longer has the cordon that this message is about")
    if cordon.forced:
        raise BadInput("the node is being taken away")


def _why_stale(incident: Incident) -> str:
    if buttons.have_expired(incident):
        return f"the button has expired. See /nodemedic incidents {incident.id}"
    last = incident.facts.last(Clicked)
    earlier = f" {say(last, incident)}." if last else ""
    return f"the incident has changed since this button was shown. Read the message again.{earlier}"
