"""Commands that change something. Each gets an incident back and follows it."""

from typing import Annotated, Any

import typer

from nodemedic.cli import incidents, output
from nodemedic.cli.stack import AsJson, Stack, StackName

app = typer.Typer()
_REMEDIES, _CONTROLS, _STACK = "Remedies", "Incidents and the switch", "Looking after the stack"

Node = Annotated[str, typer.Argument(help="A node's name or an instance id.")]
Group = Annotated[str, typer.Argument(help="A node group's or Auto Scaling group's name.")]
Namespaced = Annotated[str, typer.Argument(metavar="NS/NAME")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would happen; change nothing.")]
Reason = Annotated[str, typer.Option(help="Why, for the record and Slack.", show_default=False)]
NoWait = Annotated[bool, typer.Option("--no-wait", help="Return once it has begun.")]
Force = Annotated[bool, typer.Option("--force", help="Destroy pods that have no controller.")]
DeleteData = Annotated[bool, typer.Option("--delete-emptydir-data", help="Destroy emptyDir data.")]
Timeout = Annotated[str | None, typer.Option(help="Undo the drain after this long, such as 10m.")]
Remedy = Annotated[str | None, typer.Option(help="Only this remedy.")]


def _change(command: str, arguments: dict[str, Any]) -> None:
    """`arguments` are the command's own, named as the request names them."""
    stack, as_json, wait = (
        Stack(arguments.pop("stack")),
        arguments.pop("as_json"),
        not arguments.pop("no_wait"),
    )
    arguments["for"] = arguments.pop("lasts", None)
    incident = incidents.follow(stack, stack.ask(command, **arguments), wait=wait, show=not as_json)
    if as_json:
        output.as_json(incident)
    else:
        incidents.show_outcome(
            incident, with_pods=arguments["dry_run"] or incident["state"] == "notified"
        )
    # How it had ended before is no failure of `close`; an undo that failed is.
    closed = command == "close" and incident["state"] != "needs_person"
    raise typer.Exit(0 if closed else incidents.exit_status(incident))


@app.command(rich_help_panel=_REMEDIES)
def drain(
    node: Node,
    force: Force = False,
    delete_emptydir_data: DeleteData = False,
    timeout: Timeout = None,
    lasts: Annotated[
        str | None, typer.Option("--for", help="How long the cordon lasts; 24h by default.")
    ] = None,
    dry_run: DryRun = False,
    reason: Reason = "",
    no_wait: NoWait = False,
    stack: StackName = None,
    as_json: AsJson = False,
) -> None:
    """Cordon a node and evict its pods, within their budgets."""
    _change("drain", dict(locals()))


@app.command(rich_help_panel=_REMEDIES)
def uncordon(
    node: Node,
    dry_run: DryRun = False,
    reason: Reason = "",
    no_wait: NoWait = False,
    stack: StackName = None,
    as_json: AsJson = False,
) -> None:
    """Put a node back in service."""
    _change("uncordon", dict(locals()))


@app.command(rich_help_panel=_REMEDIES)
def replace(
    node: Node,
    force: Force = False,
    delete_emptydir_data: DeleteData = False,
    timeout: Timeout = None,
    dry_run: DryRun = False,
    reason: Reason = "",
    no_wait: NoWait = False,
    stack: StackName = None,
    as_json: AsJson = False,
) -> None:
    """Start a new node, drain this one, and terminate it."""
    _change("replace", dict(locals()))


@app.command(rich_help_panel=_REMEDIES)
def clean_disk(
    node: Node,
    path: Annotated[str, typer.Option(help="The filesystem's mount point.")] = "/",
    dry_run: DryRun = False,
    reason: Reason = "",
    no_wait: NoWait = False,
    stack: StackName = None,
    as_json: AsJson = False,
) -> None:
    """Restart the node's cleaners and, if that is not enough, clean the host."""
    _change("clean-disk", dict(locals()))


@app.command(rich_help_panel=_REMEDIES)
def restart_monitor(
    daemonset: Namespaced,
    node: Annotated[str | None, typer.Option(help="Only on this node.")] = None,
    dry_run: DryRun = False,
    reason: Reason = "",
    no_wait: NoWait = False,
    stack: StackName = None,
    as_json: AsJson = False,
) -> None:
    """Restart a DaemonSet's pod on one node, or on all of them in turn."""
    _change("restart-monitor", dict(locals()))


@app.command(rich_help_panel=_REMEDIES)
def raise_memory(
    workload: Namespaced,
    dry_run: DryRun = False,
    reason: Reason = "",
    no_wait: NoWait = False,
    stack: StackName = None,
    as_json: AsJson = False,
) -> None:
    """Raise a listed workload's memory limit, up to its ceiling."""
    _change("raise-memory", dict(locals()))


@app.command(rich_help_panel=_REMEDIES)
def hold(
    group: Group,
    min: Annotated[int, typer.Option(help="The min size.")],
    lasts: Annotated[str, typer.Option("--for", help="How long, such as 2h.")],
    dry_run: DryRun = False,
    reason: Reason = "",
    no_wait: NoWait = False,
    stack: StackName = None,
    as_json: AsJson = False,
) -> None:
    """Give a group a min size that expires."""
    _change("hold", dict(locals()))


@app.command(rich_help_panel=_REMEDIES)
def release(
    group: Group,
    dry_run: DryRun = False,
    reason: Reason = "",
    no_wait: NoWait = False,
    stack: StackName = None,
    as_json: AsJson = False,
) -> None:
    """End every hold on a group."""
    _change("release", dict(locals()))


@app.command(rich_help_panel=_CONTROLS)
def close(
    id: Annotated[str, typer.Argument(help="An incident's id.")],
    dry_run: DryRun = False,
    reason: Reason = "",
    no_wait: NoWait = False,
    stack: StackName = None,
    as_json: AsJson = False,
) -> None:
    """Stop an incident and undo what is unfinished, or mark it as dealt with."""
    _change("close", dict(locals()))


@app.command(rich_help_panel=_CONTROLS)
def pause(
    lasts: Annotated[
        str | None, typer.Option("--for", help="How long; until resume by default.")
    ] = None,
    remedy: Remedy = None,
    dry_run: DryRun = False,
    reason: Reason = "",
    no_wait: NoWait = False,
    stack: StackName = None,
    as_json: AsJson = False,
) -> None:
    """Hold back chosen work. Forced drains and undo go on."""
    _change("pause", dict(locals()))


@app.command(rich_help_panel=_CONTROLS)
def resume(
    remedy: Remedy = None,
    dry_run: DryRun = False,
    reason: Reason = "",
    no_wait: NoWait = False,
    stack: StackName = None,
    as_json: AsJson = False,
) -> None:
    """Let paused work go ahead."""
    _change("resume", dict(locals()))


@app.command(rich_help_panel=_STACK)
def install_hooks(
    dry_run: DryRun = False,
    reason: Reason = "",
    no_wait: NoWait = False,
    stack: StackName = None,
    as_json: AsJson = False,
) -> None:
    """Add the terminate hook to the cluster's self-managed groups."""
    _change("install-hooks", dict(locals()))


@app.command(rich_help_panel=_STACK)
def redrive(
    discard_unreadable: Annotated[
        bool, typer.Option("--discard-unreadable", help="Drop events that still cannot be parsed.")
    ] = False,
    dry_run: DryRun = False,
    reason: Reason = "",
    no_wait: NoWait = False,
    stack: StackName = None,
    as_json: AsJson = False,
) -> None:
    """Replay dead letters."""
    _change("redrive", dict(locals()))


@app.command(rich_help_panel=_STACK)
def uninstall(
    dry_run: DryRun = False,
    reason: Reason = "",
    no_wait: NoWait = False,
    stack: StackName = None,
    as_json: AsJson = False,
) -> None:
    """Remove our hooks, release holds, uncordon, and list the limits that were raised."""
    _change("uninstall", dict(locals()))
