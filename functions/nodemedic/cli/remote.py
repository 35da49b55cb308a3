"""The commands that a stack answers. Each is built from its declaration in the registry."""

import inspect
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from typing import Annotated, Any

import typer

from nodemedic.cli import output
from nodemedic.cli.addresses import chosen
from nodemedic.cli.fleet import commands as fleet
from nodemedic.cli.policy import policy
from nodemedic.cli.report import report
from nodemedic.cli.stack import AsJson, Profile, Region, Stack, StackName, StackNames
from nodemedic.commands.arguments import arguments_of
from nodemedic.commands.listing import IncidentList
from nodemedic.commands.registry import COMMANDS, Command, blocks_of, parse_request
from nodemedic.commands.selection import Selected
from nodemedic.kit.views import read_answer
from nodemedic.model.answers import IncidentView
from nodemedic.model.errors import MedicError, ServiceError
from nodemedic.model.requests import Change, Selecting
from nodemedic.present import terminal
from nodemedic.views import incident_blocks

Json = dict[str, Any]
NoWait = Annotated[bool, typer.Option("--no-wait", help="Return once it has begun.")]
Yes = Annotated[bool, typer.Option("--yes", help="Do not ask before acting on many nodes.")]
_POLL = 0.5
_FAILED_POLLS = 10
_WRITTEN_BY_HAND: dict[str, Callable[..., None]] = {"policy": policy, "report": report}


def add_commands(app: typer.Typer) -> None:
    for command in (one for one in COMMANDS.values() if one.group):
        function = _WRITTEN_BY_HAND.get(command.name) or _function(command)
        summary = function.__doc__ or command.request.__doc__
        app.command(command.name, help=summary, rich_help_panel=command.group)(function)


def _function(command: Command) -> Callable[..., None]:
    """typer reads a command's arguments and options from its function's signature."""

    def run(stack: list[str] | None, as_json: bool, no_wait: bool = False, **values: Any) -> None:
        fields = command.request.model_fields
        given = {fields[k].alias or k: value for k, value in values.items() if k in fields}
        if fleet.takes_several(command) and (named := chosen(stack)).is_fleet:
            raise typer.Exit(fleet.ask(named.addresses, command.name, given, as_json=as_json))
        one = Stack.only(stack, command.name)
        if issubclass(command.request, Selecting) and (given["zone"] or given["selector"]):
            may_ask = not (values["yes"] or given["dry_run"])
            given["only"] = _confirmed(one, command.name, given, may_ask, as_json)
        if issubclass(command.request, Change):
            _changes(one, command.name, _one_each(given), wait=not no_wait, as_json=as_json)
        else:
            _question(one, command.name, given, as_json=as_json)

    parameters = list(_parameters(command))
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _parameters(command: Command) -> Iterator[inspect.Parameter]:
    def parameter(name: str, annotation: Any, default: Any) -> inspect.Parameter:
        kind = inspect.Parameter.KEYWORD_ONLY
        return inspect.Parameter(name, kind, annotation=annotation, default=default)

    for one in arguments_of(command.request):
        kind: Any = one.kind
        if one.positional:
            info = typer.Argument(help=one.description, metavar=one.positional.metavar)
            kind = list[str] if one.positional.many else kind
        else:
            info = typer.Option(one.flag, help=one.description)
        unset = False if kind is bool else None
        yield parameter(one.name, Annotated[kind, info], ... if one.is_required else unset)
    if issubclass(command.request, Selecting):
        yield parameter("yes", Yes, False)
    if issubclass(command.request, Change):
        yield parameter("no_wait", NoWait, False)
    yield parameter("stack", StackNames if fleet.takes_several(command) else StackName, None)
    yield parameter("profile", Profile, None)
    yield parameter("region", Region, None)
    yield parameter("as_json", AsJson, False)


def _question(stack: Stack, name: str, given: Json, *, as_json: bool) -> None:
    request, page = stack.ask(name, **given)
    if as_json:
        output.as_json(page.result)
    else:
        terminal.show(blocks_of(request, page))
    if output.has_failed(page.result):
        raise typer.Exit(output.FAILED)


def _confirmed(stack: Stack, name: str, given: Json, may_ask: bool, as_json: bool) -> list[str]:
    """Shows the nodes that are selected and, in a terminal, asks whether to go on."""
    parse_request({"command": name} | {key: given[key] for key in ("node", "zone", "selector")})
    request, page = stack.ask("select-nodes", zone=given["zone"], selector=given["selector"])
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        terminal.show(blocks_of(request, page))
    question = f"{name.capitalize()} these nodes?"
    if may_ask and sys.stdin.isatty() and not typer.confirm(question, err=True):
        raise MedicError("nothing was changed")
    return [one.name for one in read_answer(Selected, page.result).nodes]


def _one_each(given: Json) -> list[Json]:
    for key, values in given.items():
        if isinstance(values, list) and key != "only":
            return [given | {key: value} for value in dict.fromkeys(values)]
    return [given]


def _changes(stack: Stack, name: str, requests: list[Json], *, wait: bool, as_json: bool) -> None:
    """If there are several requests, one that fails does not stop the others."""
    answers, statuses = [], [0]
    for given in requests:
        try:
            _, page = stack.ask(name, **given)
            incident, answer = _follow(stack, page.result, wait=wait, show=not as_json)
        except MedicError as error:
            if len(requests) == 1:
                raise
            output.complain(str(error))
            answers.append({"error": str(error)})
            statuses.append(output.status_of(error))
            continue
        if not as_json:
            with_pods = given["dry_run"] or incident.state == "notified"
            terminal.show(incident_blocks.outcome(incident, with_pods=with_pods))
        answers.append(answer)
        statuses.append(_exit_status(name, incident))
    if as_json:
        output.as_json(answers if len(requests) > 1 else answers[0])
    raise typer.Exit(max(statuses))


def _exit_status(name: str, incident: IncidentView) -> int:
    # `close` fails only if its undo does, however the incident had ended before.
    if name == "close" and incident.state != "needs_person":
        return 0
    if incident.held_by:
        return output.HELD
    failed = incident.state in ("needs_person", "superseded") and not incident.resolved_at
    return output.FAILED if failed else 0


def _follow(stack: Stack, answer: Json, *, wait: bool, show: bool) -> tuple[IncidentView, Json]:
    """Polls until the incident ends or is held. Returns it, and its JSON as the stack sent it.

    Interrupting this does not stop the incident.
    """
    incident = read_answer(IncidentView, answer)
    if show:
        terminal.say(f"Incident {incident.id}", "strong")
    shown: set[str] = set()
    failures, began = 0, time.monotonic()
    while True:
        if show:
            terminal.show(incident_blocks.timeline(incident, shown))
        if not wait or incident.state != "running":
            return incident, answer
        try:
            time.sleep(_POLL if time.monotonic() - began < 60 else 3)
            _, page = stack.ask("incidents", id=incident.id)
            [incident], [answer] = read_answer(IncidentList, page.result).root, page.result
            failures = 0
        except ServiceError:
            failures += 1
            if failures >= _FAILED_POLLS:
                raise
        except KeyboardInterrupt:
            output.fail(f"It goes on; to stop it: nodemedic close {incident.id}", 0)
            raise
