"""Commands that change nothing."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

from nodemedic.cli import gpus as gpu_view
from nodemedic.cli import incidents as incident_view
from nodemedic.cli import output, reports
from nodemedic.cli.stack import AsJson, Stack, StackName

app = typer.Typer()
_CONTROLS, _DIAGNOSIS = "Incidents and the switch", "Diagnosis"


def _show(answer: Any, view: Callable[[Any], None], as_json: bool) -> None:
    (output.as_json if as_json else view)(answer)
    if isinstance(answer, dict) and answer.get("ok") is False:
        raise typer.Exit(output.FAILED)


@app.command(rich_help_panel=_CONTROLS)
def incidents(
    id: Annotated[str | None, typer.Argument(help="Show this one in full.")] = None,
    only_open: Annotated[
        bool, typer.Option("--open", help="Only those that have not ended.")
    ] = False,
    limit: Annotated[
        int | None, typer.Option(help="How many; 100 by default. No open one is left out.")
    ] = None,
    stack: StackName = None,
    as_json: AsJson = False,
) -> None:
    """List incidents, open and newest first."""
    found = Stack(stack).ask("incidents", id=id, open=only_open, limit=limit)
    _show(
        found,
        (lambda one: incident_view.show_one(one[0])) if id and found else incident_view.show_list,
        as_json,
    )


@app.command(rich_help_panel=_CONTROLS)
def status(stack: StackName = None, as_json: AsJson = False) -> None:
    """Show the version, the policy, and what is paused, open, held and cordoned."""
    _show(Stack(stack).ask("status"), reports.show_status, as_json)


@app.command(rich_help_panel=_DIAGNOSIS)
def why_pending(
    pod: Annotated[str, typer.Argument(metavar="NS/POD")],
    stack: StackName = None,
    as_json: AsJson = False,
) -> None:
    """Say, for each group, why a pod gets no node from it."""
    _show(Stack(stack).ask("why-pending", pod=pod), reports.show_why_pending, as_json)


@app.command(rich_help_panel=_DIAGNOSIS)
def gpus(
    node: Annotated[str | None, typer.Option(help="One node, per device.")] = None,
    stack: StackName = None,
    as_json: AsJson = False,
) -> None:
    """Show GPUs allocated against GPUs used."""
    _show(
        Stack(stack).ask("gpus", node=node),
        lambda report: gpu_view.show(report, devices=bool(node)),
        as_json,
    )


@app.command(rich_help_panel=_DIAGNOSIS)
def doctor(stack: StackName = None, as_json: AsJson = False) -> None:
    """Check the wiring from inside the deployed function."""
    _show(Stack(stack).ask("doctor"), reports.show_doctor, as_json)


@app.command(rich_help_panel=_DIAGNOSIS)
def drill(
    node: Annotated[str, typer.Argument(help="A node's name or an instance id.")],
    stack: StackName = None,
    as_json: AsJson = False,
) -> None:
    """Rehearse a spot warning through the real rule, function, cluster and Slack."""
    _show(Stack(stack).ask("drill", node=node), reports.show_drill, as_json)
