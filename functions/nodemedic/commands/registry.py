"""Declares every command: its request, its handler, the type of its answer and its view.

The CLI, `/nodemedic` and the manual function are all built from this one list, so they take the
same arguments and show the same answers.
"""

import contextlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from nodemedic.commands import controls, listing, selection, slack_app, stack, status, why
from nodemedic.commands.from_slack import clicks
from nodemedic.commands.live_policy import policy, policy_changes
from nodemedic.commands.paging import Page, page_of
from nodemedic.commands.set_up import doctor, drill
from nodemedic.engine.core import Engine
from nodemedic.engine.intake import Intake
from nodemedic.kit.fleet import InFleet
from nodemedic.kit.remedy import Question
from nodemedic.kit.views import read_answer
from nodemedic.model import admin_requests as admin
from nodemedic.model.answers import IncidentView
from nodemedic.model.clock import now
from nodemedic.model.documents import complaint, field_path
from nodemedic.model.errors import BadInput, ServiceError
from nodemedic.model.requests import Change, Paged, Request
from nodemedic.model.signals import Asked
from nodemedic.model.text import clip, has_credential, suggestion
from nodemedic.present.blocks import Block, Blocks, Code, Paragraph
from nodemedic.remedies.registry import REMEDIES
from nodemedic.runtime.background import BackgroundCalls
from nodemedic.runtime.telemetry import logger
from nodemedic.views import say_alone, view_of
from nodemedic.world import World
from nodemedic.world.policy_versions import NOW

Group = Literal["Remedies", "Incidents and the switch", "Diagnosis", "Looking after the stack"]
UPKEEP: Group = "Looking after the stack"


@dataclass(frozen=True)
class Command:
    request: type[Request]
    # A request for a change is answered with an IncidentView, unless it has a model of its own.
    handler: Callable[[Any, Engine], BaseModel | Page]
    # None for a request that no person types.
    group: Group | None
    # For a question, the type of its answer and the view of it. Without a view it is shown as JSON.
    model: type[BaseModel] | None = None
    view: Callable[[Any, Any], Blocks] | None = None
    # For a question whose answers from several stacks make one table.
    in_fleet: InFleet | None = None

    @property
    def name(self) -> str:
        return str(self.request.model_fields["command"].default)


def _start_remedy(request: Change, engine: Engine) -> IncidentView:
    # The caller is waiting, so the work goes to a follow-up message as soon as it has to wait.
    [incident] = Intake(engine, seconds_left=0).accept(Asked(at=now(), request=request))
    # The incident has begun, and the caller must be told so even if the table now fails.
    with contextlib.suppress(ServiceError):
        incident = engine.store.get(incident.key) or incident
    return view_of(incident, engine.cluster)


def _asking(question: Question) -> Callable[[Request, Engine], BaseModel]:
    def ask(request: Request, engine: Engine) -> BaseModel:
        engine.guards.learn_policy(BackgroundCalls())
        return question.answer(request, World(engine.services), say_alone)

    return ask


def _click(request: clicks.ClickRequest, engine: Engine) -> BaseModel:
    return clicks.click(request, engine, lambda meant: answer(parse_request(meant), engine).result)


def _declared() -> Iterator[Command]:
    for remedy in REMEDIES.values():
        for taken in remedy.takes:
            if issubclass(taken, Change):
                yield Command(taken, _start_remedy, "Remedies")
    switch: Group = "Incidents and the switch"
    yield Command(
        listing.IncidentsRequest, listing.incidents, switch, listing.IncidentList, listing.view
    )
    yield Command(
        status.StatusRequest, status.status, switch, status.Status, status.view, status.in_fleet()
    )
    yield Command(admin.ApproveRequest, controls.approve, switch)
    yield Command(admin.CloseRequest, controls.close, switch)
    yield Command(admin.PauseRequest, controls.switch, switch)
    yield Command(admin.ResumeRequest, controls.switch, switch)
    yield Command(policy.PolicyRequest, policy.answer, switch, policy.PolicyAnswer, policy.view)
    # The CLI's `policy` sends these two. They have no group, so Slack cannot send them.
    applied = policy_changes.Applied, policy_changes.view
    yield Command(admin.ApplyPolicyRequest, policy_changes.apply, None, *applied)
    yield Command(admin.RollBackPolicyRequest, policy_changes.roll_back, None, *applied)
    yield Command(admin.OverrideRequest, policy.override, switch)
    yield Command(clicks.ClickRequest, _click, None)
    yield Command(
        selection.SelectRequest, selection.select, None, selection.Selected, selection.view
    )
    yield Command(why.WhyRequest, why.why, "Diagnosis", why.Why, why.view)
    for remedy in REMEDIES.values():
        for one in remedy.questions:
            yield Command(one.request, _asking(one), "Diagnosis", one.model, one.view, one.in_fleet)
    yield Command(
        doctor.DoctorRequest,
        doctor.examine,
        "Diagnosis",
        doctor.Diagnosis,
        doctor.view,
        doctor.IN_FLEET,
    )
    yield Command(drill.DrillRequest, drill.rehearse, "Diagnosis", drill.DrillReport, drill.view)
    yield Command(admin.InstallHooksRequest, stack.install_hooks, UPKEEP)
    yield Command(slack_app.ManifestRequest, slack_app.manifest, UPKEEP)
    yield Command(admin.RedriveRequest, stack.redrive, UPKEEP)
    yield Command(admin.UninstallRequest, stack.uninstall, UPKEEP)


COMMANDS = {command.name: command for command in _declared()}


def parse_request(payload: Any) -> Request:
    name = payload.get("command") if isinstance(payload, dict) else None
    if not isinstance(name, str):
        raise BadInput('a request is a JSON object with a "command", such as {"command": "status"}')
    _refuse_odd_text(payload)
    if name not in COMMANDS:
        raise BadInput(f'unknown command "{clip(name, 60)}"{suggestion(name, COMMANDS)}')
    kind = COMMANDS[name].request
    try:
        return kind.model_validate(payload)
    except ValidationError as error:
        # A mistyped key also leaves the right one missing; the typo is the cause.
        fault = min(error.errors(), key=lambda f: f["type"] != "extra_forbidden")
        key = field_path(fault)
        if fault["type"] == "extra_forbidden":
            known = [field.alias or name for name, field in kind.model_fields.items()]
            raise BadInput(f'{name}: unknown key "{key}"{suggestion(key, known)}') from None
        raise BadInput(": ".join(filter(None, (name, key, complaint(fault))))) from None


def _refuse_odd_text(payload: dict[str, Any]) -> None:
    try:
        json.dumps(payload, ensure_ascii=False, default=str).encode()
    except UnicodeEncodeError:
        raise BadInput("the request has a character that is not valid Unicode") from None
    # A credential in a name would reach the cluster's audit log, so it is refused. These two
    # free-text fields are stored with secrets redacted, and a policy's text is never shown.
    for key, value in payload.items():
        if key not in ("reason", "requested_by", "policy") and has_credential(str(value)):
            raise BadInput(f"{clip(key, 60)}: that looks like a credential, so it was not used")


def answer(request: Request, engine: Engine) -> Page:
    if isinstance(request, Change):
        # The other fields are not logged, since they may hold a secret that was pasted by mistake.
        # The incident records them once they have been checked.
        asked = request.model_dump(mode="json", include={"command", "requested_by", "dry_run"})
        logger.info("manual request", extra={"request": asked})
    handler = COMMANDS[request.command].handler
    # The engine reads the policy for a remedy, in parallel with the remedy's first calls.
    if handler is not _start_remedy:
        with contextlib.suppress(ServiceError):
            engine.services.policy_versions.current(NOW)
    result = handler(request, engine)
    if isinstance(result, Page):
        return result
    whole = result.model_dump(mode="json")
    return page_of(whole, request.after) if isinstance(request, Paged) else Page(whole)


def blocks_of(request: Request, page: Page) -> list[Block]:
    """How the answer to a question reads, in the terminal and in Slack alike."""
    command = COMMANDS[request.command]
    if page.note:
        return [Paragraph(page.note)]
    if not (command.model and command.view):
        return [Code(json.dumps(page.result, indent=2))]
    return list(command.view(read_answer(command.model, page.result), request))
