"""`nodemedic policy`, whose actions are several requests. `apply` also reads a local file."""

from typing import Annotated, Any

import typer

from nodemedic.cli import output
from nodemedic.cli.files import read_file
from nodemedic.cli.stack import AsJson, Profile, Region, Stack, StackName
from nodemedic.commands.registry import blocks_of
from nodemedic.model.errors import BadInput
from nodemedic.model.text import choice, clip
from nodemedic.policy.reader import read_policy_file
from nodemedic.present import terminal

_ACTIONS = ("show", "history", "apply", "rollback")


def policy(
    action: Annotated[
        str, typer.Argument(metavar="ACTION", help="show, history, apply or rollback.")
    ] = "show",
    target: Annotated[
        str | None,
        typer.Argument(
            metavar="FILE|N",
            help="For apply, a file or - for standard input. For rollback, a version;"
            " by default the one before the latest.",
        ),
    ] = None,
    node: Annotated[
        str | None, typer.Option(help="With show: what applies to this node, and why.")
    ] = None,
    if_version: Annotated[
        int | None, typer.Option(metavar="N", help="Refuse unless N is still the latest version.")
    ] = None,
    reason: Annotated[str | None, typer.Option(help="Why, for the record and Slack.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would change; change nothing.")
    ] = False,
    stack: StackName = None,
    profile: Profile = None,
    region: Region = None,
    as_json: AsJson = False,
) -> None:
    """Show the policy in force or its history, apply a file, or roll back to a version."""
    if node is not None and action.strip().lower() != "show":
        raise BadInput("only policy show takes --node")
    change: dict[str, Any] = {"if_version": if_version, "reason": reason, "dry_run": dry_run}
    ask = Stack.only(stack, "policy").ask
    match action := action.strip().lower():
        case "apply":
            if target is None:
                raise BadInput("policy apply: name a policy file, or - for standard input")
            text = read_policy_file(read_file(target), target).text
            request, page = ask("apply-policy", policy=text, file=clip(target, 300), **change)
        case "rollback":
            request, page = ask("roll-back-policy", to=target and _version(target), **change)
        case "show" | "history":
            if target is not None or any(change.values()):
                raise BadInput(f"policy {action}: only apply and rollback take those arguments")
            request, page = ask("policy", action=action, node=node)
        case _:
            raise BadInput(f'policy: unknown action "{clip(action, 60)}"{choice(action, _ACTIONS)}')
    if as_json:
        output.as_json(page.result)
    else:
        terminal.show(blocks_of(request, page))


def _version(text: str) -> int:
    number = text.strip().lower().removeprefix("v")
    if not (number.isascii() and number.isdigit() and len(number) < 10):
        raise BadInput(f'policy rollback: expected the number of a version, not "{clip(text, 60)}"')
    return int(number)
