"""The entry point of the `nodemedic` command, which turns errors into exit statuses."""

import os
import sys
from typing import Annotated, Any

import typer

from nodemedic import __version__
from nodemedic.cli import offline, output, remote
from nodemedic.cli.demo import demo
from nodemedic.cli.preview import preview
from nodemedic.cli.stack import Profile, Region
from nodemedic.model.errors import MedicError
from nodemedic_sandbox.cli import app as sandbox

app = typer.Typer(
    help="Keeps a Kubernetes ML cluster on AWS healthy. Exit status: 0 done, 1 failed or needs a"
    " person, 2 bad request, 3 held by a guard, 4 one of several stacks is unknown.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command(rich_help_panel="Before you deploy")(preview)
remote.add_commands(app)
app.add_typer(offline.app)
app.command(rich_help_panel="Without AWS")(demo)
app.add_typer(sandbox, name="sandbox", rich_help_panel="Without AWS")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"nodemedic {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    stack: Annotated[list[str] | None, typer.Option(help="The stack; or NODEMEDIC_STACK.")] = None,
    profile: Profile = None,
    region: Region = None,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version."),
    ] = False,
) -> None:
    if stack:
        os.environ["NODEMEDIC_STACK"] = ",".join(stack)


def _hide_the_type_of_flags(command: Any, parent: Any = None) -> None:
    """typer's help shows `--force <bool>`, as if a flag took a value."""
    context = command.context_class(command, parent=parent, **command.context_settings)
    for parameter in command.get_params(context):
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    for subcommand in getattr(command, "commands", {}).values():
        _hide_the_type_of_flags(subcommand, context)


def main() -> None:
    command = typer.main.get_command(app)
    _hide_the_type_of_flags(command)
    try:
        status = command(prog_name="nodemedic", standalone_mode=False)
    except MedicError as error:
        status = output.fail(str(error), output.status_of(error))
    except typer.TyperException as error:
        # Without arguments the help has been printed already, and there is no message.
        message = getattr(error, "format_message", error.__str__)()
        status = output.fail(message, output.BAD_REQUEST) if message.strip() else output.BAD_REQUEST
    except typer.Abort:
        status = 130
    sys.exit(status or 0)
