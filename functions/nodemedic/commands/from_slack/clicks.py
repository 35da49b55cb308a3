"""Carries out a click on a Slack button.

Several people may click at once, and a message may be outdated. A click therefore counts only if
the incident is still in the state that the button was shown for, and only the first click on that
state counts.
"""

import uuid
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from nodemedic.actions.cordon.cordon import QuarantineSeen, stays_cordoned
from nodemedic.commands import controls
from nodemedic.commands.listing import find
from nodemedic.engine.core import Engine
from nodemedic.engine.follow_ups import wake
from nodemedic.engine.guards import EVERYTHING
from nodemedic.kit.buttons import Choice
from nodemedic.model.admin_requests import ApproveRequest, Clicked
from nodemedic.model.base import Stored
from nodemedic.model.clock import now, since
from nodemedic.model.errors import BadInput, MedicError, TemporaryError
from nodemedic.model.incident import Incident
from nodemedic.model.messages import button_id
from nodemedic.model.requests import Name, Request
from nodemedic.model.text import redact, shell
from nodemedic.views import buttons, notice_of, say
from nodemedic.world import Services, World

_REMEMBERED_FOR = timedelta(days=90)
# The manual function has timed out by then, so an unrecorded click was lost.
_LONGEST_CLICK = timedelta(seconds=130)


class ClickRequest(Request):
    """Only the function that answers Slack sends this."""

    command: Literal["click"] = "click"
    id: Name
    # The button's id. Messages that an earlier release posted send its label instead.
    button: Annotated[Name, AfterValidator(button_id)] = Field(alias="label")
    state: Name


class ClickAnswer(Stored):
    text: str


class Once(Stored):
    """Records who claimed something that may be done only once."""

    token: str
    by: str
    at: datetime


def earlier_claim(name: str, by: str, services: Services) -> Once | None:
    """Tries to claim `name`. Returns the earlier claim, or None if this caller has won it."""
    ours = Once(token=uuid.uuid4().hex, by=by, at=now())
    records = services.records("once", Once, lambda _: _REMEMBERED_FOR)
    first = records.update(name, lambda taken: None if taken else ours).value
    return None if first is None or first == ours else first


def click(
    request: ClickRequest, engine: Engine, run: Callable[[dict[str, Any]], Any]
) -> ClickAnswer:
    """`run` carries out the request that the button stands for, and returns its answer."""
    incident, by = find(request.id, engine), request.requested_by
    choice = next((one for one in buttons.choices_of(incident) if one.id == request.button), None)
    if choice is None or request.state != buttons.state_fingerprint(incident):
        engine.outbox.announce(notice_of(incident))
        raise BadInput(f"Nothing was done: {_why_stale(incident)}")
    if first := earlier_claim(f"{incident.id} {request.state}", by, engine.services):
        if since(first.at) < _LONGEST_CLICK:
            raise BadInput(f"Nothing was done: {first.by} has just clicked on this message.")
        # Recording the lost click also gives the message new buttons.
        lost = Clicked(
            label="a button", by=first.by, error="its outcome is unknown", is_spent=False
        )
        _record(lost, request.state, incident, engine)
        raise BadInput(f"Nothing was done: {say(lost, incident)}. Read the message again.")
    try:
        clicked = _carry_out(choice, incident, by, engine, run)
    except MedicError as error:
        # A refused request would be refused again, so its button goes. After a failure it stays.
        is_spent = isinstance(error, BadInput)
        clicked = Clicked(
            label=choice.label, button=choice.id, by=by, error=redact(str(error)), is_spent=is_spent
        )
    _record(clicked, request.state, incident, engine)
    return ClickAnswer(text=f"{say(clicked, incident)}. The message shows how it goes on.")


def _record(clicked: Clicked, state: str, incident: Incident, engine: Engine) -> None:
    def add(latest: Incident) -> bool:
        latest.facts.add(clicked, state)
        return True

    if not wake(incident, engine, add):
        engine.revise(engine.find(incident.id) or incident, add)


def _carry_out(
    choice: Choice,
    incident: Incident,
    by: str,
    engine: Engine,
    run: Callable[[dict[str, Any]], Any],
) -> Clicked:
    request, clicked = (
        choice.request | {"requested_by": by},
        Clicked(label=choice.label, button=choice.id, by=by),
    )
    # Approve and close act on the incident as it was read here. Looking it up again by its id could
    # find other work than the person saw.
    match request["command"]:
        case "approve":
            controls.approve_as_seen(incident, ApproveRequest.model_validate(request), engine)
            return clicked
        case "close":
            _dismiss(incident, by, engine)
            return clicked
        case "uncordon":
            _require_its_cordon(incident, engine)
        case "pause" if pause := engine.guards.ledger().in_force().get(EVERYTHING):
            raise BadInput(f"{pause.by} has paused all chosen work already, and that pause stays")
    choice.check(incident, World(engine.services))
    answer = run(request)
    return Clicked(
        label=choice.label, button=choice.id, by=by, incident=answer["id"], outcome=answer["reason"]
    )


def _dismiss(incident: Incident, by: str, engine: Engine) -> None:
    if incident.is_open:
        closed = controls.ask_to_close(incident, by, "", engine, unless_forced=True) is not None
    else:
        closed = not controls.dismiss(incident, by, "", engine).calls_for_person
    if not closed:
        raise TemporaryError("the incident changed at that very moment")


def _require_its_cordon(incident: Incident, engine: Engine) -> None:
    node = World(engine.services).nodes.get(incident.about.node or "")
    cordon = node.cordon if node and node.instance_id == incident.about.instance_id else None
    if cordon and cordon.forced:
        raise BadInput("the node is being taken away")
    seen = incident.facts.last(QuarantineSeen)
    # A quarantine outlasts its incident, so a later incident may have taken it over unchanged.
    was_taken_over = cordon and cordon.quarantine and seen and cordon.since <= seen.at
    if not (node and cordon and (cordon.incident == incident.id or was_taken_over)):
        raise BadInput("the node no longer has the cordon that this message is about")
    by_hand = shell("nodemedic", "uncordon", node.name)
    if node.quarantine != (seen.quarantine if seen else None):
        raise BadInput(f"the node is in a quarantine that this message does not show; {by_hand}")
    if stays_cordoned(node):
        raise BadInput(f"somebody else has cordoned the node too; {by_hand} lifts both")


def _why_stale(incident: Incident) -> str:
    if buttons.have_expired(incident):
        return f"the button has expired. Use the slash command, with: incidents {incident.id}"
    last = incident.facts.last(Clicked)
    earlier = f" {say(last, incident)}." if last else ""
    return f"the incident has changed since this button was shown. Read the message again.{earlier}"
