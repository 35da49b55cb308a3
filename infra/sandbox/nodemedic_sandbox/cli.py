"""`nodemedic sandbox`. Importing this is cheap and needs none of the sandbox's dependencies."""

import contextlib
import html
import json
import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

import nodemedic_sandbox
from nodemedic_sandbox import arguments
from nodemedic_sandbox.account import Json
from nodemedic_sandbox.errors import FunctionError, SandboxError
from nodemedic_sandbox.home import Home, cache_home
from nodemedic_sandbox.specs import USUAL_CONCURRENCY, SandboxNode

app = typer.Typer(
    help="Try nodemedic on a real Kubernetes control plane with simulated nodes, AWS and Slack.",
    no_args_is_help=True,
)

_HOME = cache_home() / "sandbox"
Directory = Annotated[
    Path,
    typer.Option("--dir", envvar="NODEMEDIC_SANDBOX", help="Its folder.", show_default=False),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Node = Annotated[str, typer.Argument(help="A node's name or an instance's id.")]
SlackUser = Annotated[str, typer.Option("--user", help="The Slack id of who does it.")]
Pairs = Annotated[list[str] | None, typer.Option(metavar="K=V", help="May be repeated.")]


@contextlib.contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except SandboxError as error:
        typer.echo(str(error), err=True)
        raise typer.Exit(1 if isinstance(error, FunctionError) else 2) from None


def _say(as_json: bool, data: object, text: str) -> None:
    if as_json or text:
        typer.echo(json.dumps(data, indent=2) if as_json else text)


@app.command()
@_refusals()
def up(
    empty: Annotated[bool, typer.Option("--empty", help="Leave out the ML cluster.")] = False,
    policy: Annotated[Path | None, typer.Option(help="A policy file to try.")] = None,
    parameter: Pairs = None,
    slack: Annotated[str, typer.Option(help="token, write-only, webhook or off.")] = "token",
    binaries: Annotated[
        Path | None,
        typer.Option(envvar="NODEMEDIC_BINARIES", help="A folder with etcd and Kubernetes."),
    ] = None,
    artifact: Annotated[Path | None, typer.Option(help="Run the handlers of a build.")] = None,
    python: Annotated[Path | None, typer.Option(help="The interpreter for the handlers.")] = None,
    concurrency: Annotated[
        int, typer.Option(help="The account's limit on Lambda invocations at once.")
    ] = USUAL_CONCURRENCY,
    latency: Annotated[
        str, typer.Option(help="A delay on each call that a function makes, such as 30ms.")
    ] = "0s",
    prometheus: Annotated[
        bool, typer.Option("--prometheus", help="Have a real Prometheus scrape the nodes.")
    ] = False,
    directory: Directory = _HOME,
    as_json: AsJson = False,
) -> None:
    """Start a sandbox in the background."""
    sandbox = nodemedic_sandbox.Sandbox.up(
        directory,
        empty=empty,
        policy=arguments.checked_policy(policy) if policy else None,
        parameters=arguments.pairs(parameter),
        slack=slack,
        binaries=binaries,
        artifact=artifact,
        python=python,
        concurrency=concurrency,
        latency=arguments.duration(latency),
        prometheus=prometheus,
    )
    where = "" if directory == _HOME else f" --dir {shlex.quote(str(directory))}"
    text = f'The sandbox is up. To use it: eval "$(nodemedic sandbox env{where})"'
    _say(as_json, {"directory": str(sandbox.directory), "env": sandbox.env()}, text)


@app.command()
@_refusals()
def down(directory: Directory = _HOME, as_json: AsJson = False) -> None:
    """Stop the sandbox."""
    from nodemedic_sandbox import lifecycle

    stopped = lifecycle.stop(Home(directory))
    _say(as_json, {"stopped": stopped}, "Stopped." if stopped else "No sandbox was running.")


@app.command()
@_refusals()
def env(directory: Directory = _HOME, as_json: AsJson = False) -> None:
    """Print the exports that point kubectl, aws and nodemedic at the sandbox."""
    variables = nodemedic_sandbox.Sandbox(directory).env()
    lines = [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
    others = sorted(name for name in os.environ.keys() - variables if name.startswith("AWS_"))
    rivals = [name for name in others if any(map(name.count, ("PROFILE", "TOKEN", "ENDPOINT")))]
    rivals += {"PROMETHEUS_URL"} & (os.environ.keys() - variables)
    _say(as_json, variables, "\n".join([*lines, *(f"unset {name}" for name in rivals)]))


@app.command()
@_refusals()
def add_group(
    name: str,
    kind: Annotated[str, typer.Option("--type", help="An instance type.")],
    size: Annotated[int, typer.Option(help="How many instances it starts with.")],
    low: Annotated[int, typer.Option("--min")] = 0,
    high: Annotated[int | None, typer.Option("--max", help="By default, room to grow.")] = None,
    spot: Annotated[bool, typer.Option("--spot")] = False,
    managed: Annotated[bool, typer.Option("--managed", help="An EKS managed group.")] = False,
    label: Pairs = None,
    taint: Annotated[list[str] | None, typer.Option(metavar="K=V:EFFECT")] = None,
    tag: Pairs = None,
    boot_time: Annotated[str, typer.Option(help="From a later launch to a Ready node.")] = "0s",
    gpu_after: Annotated[str, typer.Option(help="From a Ready node to its GPUs.")] = "0s",
    launch_error: Annotated[str | None, typer.Option(help="Fail later launches so.")] = None,
    zone: Annotated[list[str] | None, typer.Option(help="May be repeated.")] = None,
    failing_zone: Annotated[list[str] | None, typer.Option(help="Fail them only here.")] = None,
    weight: Annotated[int, typer.Option(help="What an instance counts for in its sizes.")] = 1,
    startup_taint: Annotated[list[str] | None, typer.Option(metavar="K=V:EFFECT")] = None,
    startup_time: Annotated[str, typer.Option(help="Until start-up taints are lifted.")] = "5s",
    reboot_time: Annotated[str, typer.Option(help="How long a reboot takes.")] = "2s",
    node_repair: Annotated[
        bool, typer.Option("--node-repair", help="EKS says that it repairs this managed group.")
    ] = False,
    directory: Directory = _HOME,
    as_json: AsJson = False,
) -> None:
    """Add a group whose instances join as Ready nodes."""
    nodes = nodemedic_sandbox.Sandbox(directory).add_group(
        name,
        type=kind,
        size=size,
        min=low,
        max=high,
        spot=spot,
        managed=managed,
        labels=arguments.pairs(label),
        taints=taint,
        tags=arguments.pairs(tag),
        boot_time=arguments.duration(boot_time),
        gpu_after=arguments.duration(gpu_after),
        launch_error=launch_error,
        zones=zone,
        failing_zones=failing_zone,
        weight=weight,
        startup_taints=startup_taint,
        startup_time=arguments.duration(startup_time),
        reboot_time=arguments.duration(reboot_time),
        node_repair=node_repair,
    )
    _say_added(name, nodes, as_json)


@app.command()
@_refusals()
def add_pool(
    name: str,
    kind: Annotated[str, typer.Option("--type", help="An instance type.")],
    size: Annotated[int, typer.Option(help="How many nodes it starts with.")],
    spot: Annotated[bool, typer.Option("--spot")] = False,
    label: Pairs = None,
    taint: Annotated[list[str] | None, typer.Option(metavar="K=V:EFFECT")] = None,
    startup_taint: Annotated[list[str] | None, typer.Option(metavar="K=V:EFFECT")] = None,
    zone: Annotated[list[str] | None, typer.Option(help="May be repeated.")] = None,
    boot_time: Annotated[str, typer.Option(help="From a later launch to a Ready node.")] = "0s",
    reboot_time: Annotated[str, typer.Option(help="How long a reboot takes.")] = "2s",
    gpu_after: Annotated[str, typer.Option(help="From a Ready node to its GPUs.")] = "0s",
    launch_error: Annotated[str | None, typer.Option(help="Fail later launches so.")] = None,
    class_error: Annotated[
        str | None, typer.Option(help="Why its node class is not ready, such as SubnetsNotFound.")
    ] = None,
    consolidate_after: Annotated[
        str, typer.Option(help="How long a node may be empty before it is removed.")
    ] = "never",
    expire_after: Annotated[str | None, typer.Option(help="How long a node lives.")] = None,
    limit_gpus: Annotated[int | None, typer.Option(help="The most GPUs that it may have.")] = None,
    static: Annotated[
        bool, typer.Option("--static", help="It keeps --size nodes, and does not grow for pods.")
    ] = False,
    interruption_queue: Annotated[
        bool, typer.Option("--interruption-queue", help="Karpenter drains on a spot warning.")
    ] = False,
    auto_mode: Annotated[bool, typer.Option("--auto-mode", help="EKS manages its nodes.")] = False,
    directory: Directory = _HOME,
    as_json: AsJson = False,
) -> None:
    """Add a NodePool, for which a simulated Karpenter launches and removes nodes."""
    is_never = consolidate_after.strip().lower() == "never"
    nodes = nodemedic_sandbox.Sandbox(directory).add_pool(
        name,
        type=kind,
        size=size,
        spot=spot,
        labels=arguments.pairs(label),
        taints=taint,
        startup_taints=startup_taint,
        zones=zone,
        boot_time=arguments.duration(boot_time),
        reboot_time=arguments.duration(reboot_time),
        gpu_after=arguments.duration(gpu_after),
        launch_error=launch_error,
        class_error=class_error,
        consolidate_after=None if is_never else arguments.duration(consolidate_after),
        expire_after=None if expire_after is None else arguments.duration(expire_after),
        limit_gpus=limit_gpus,
        static=static,
        interruption_queue=interruption_queue,
        auto_mode=auto_mode,
    )
    _say_added(name, nodes, as_json)


def _say_added(name: str, nodes: list[SandboxNode], as_json: bool) -> None:
    text = "\n".join(f"{node.name}  {node.instance_id}" for node in nodes)
    _say(as_json, [node._asdict() for node in nodes], text or f"Added {name}, with no instance.")


@app.command()
@_refusals()
def send(files: list[Path], directory: Directory = _HOME, as_json: AsJson = False) -> None:
    """Deliver events through the template's rules, without waiting."""
    events = [(file, event) for file in files for event in arguments.events(file)]
    targets = nodemedic_sandbox.Sandbox(directory).send(*(event for _, event in events))
    sent = [(str(file), names) for (file, _), names in zip(events, targets, strict=True)]
    lines = [
        f"{file}: sent to {', '.join(names)}" if names else f"{file}: dropped, no rule matches"
        for file, names in sent
    ]
    _say(as_json, [{"file": file, "functions": names} for file, names in sent], "\n".join(lines))


@app.command()
@_refusals()
def interrupt(node: Node, directory: Directory = _HOME, as_json: AsJson = False) -> None:
    """Send a spot warning now, and interrupt the instance two minutes later."""
    nodemedic_sandbox.Sandbox(directory).interrupt(node)
    _say(as_json, {"node": node}, f"Warned {node}; it ends in two minutes.")


@app.command()
@_refusals()
def disk(
    node: Node,
    used: Annotated[str, typer.Option(metavar="PERCENT")],
    cleared_by: Annotated[str, typer.Option(help="restart, host or never.")],
    path: Annotated[str, typer.Option(help="Where it is mounted.")] = "/",
    no_agent: Annotated[bool, typer.Option("--no-agent", help="No metric gives its path.")] = False,
    pressure: Annotated[bool, typer.Option("--pressure", help="Report DiskPressure.")] = False,
    device: Annotated[
        str, typer.Option(help="ebs, ebs-mbr, ebs-xen, raid or instance-store.")
    ] = "",
    size: Annotated[
        int, typer.Option(metavar="GIB", help="A new disk has 100.", show_default=False)
    ] = 0,
    directory: Directory = _HOME,
    as_json: AsJson = False,
) -> None:
    """Fill a disk, which reports its metric and raises the template's alarm."""
    percent = arguments.percentage(used)
    nodemedic_sandbox.Sandbox(directory).disk(
        node,
        percent,
        cleared_by,
        path,
        agent=not no_agent,
        pressure=pressure,
        device=device,
        size=size,
    )
    filled = {"node": node, "path": path, "used": percent}
    _say(as_json, filled, f"{path} on {node} is {percent:g}% full.")


@app.command()
@_refusals()
def break_node(
    node: Node,
    fault: Annotated[str, typer.Argument(help="Such as xid-N, gpu-lost, under-load or not-ready.")],
    cleared_by: Annotated[str, typer.Option(help="restart, reboot or never.")] = "reboot",
    no_agent: Annotated[
        bool, typer.Option("--no-agent", help="Only dcgm-exporter shows the Xid.")
    ] = False,
    directory: Directory = _HOME,
    as_json: AsJson = False,
) -> None:
    """Give a node a fault, which its agents report as real ones would."""
    nodemedic_sandbox.Sandbox(directory).break_node(node, fault, cleared_by, agent=not no_agent)
    broken = {"node": node, "fault": fault, "cleared_by": cleared_by}
    then = (
        "Only a load test finds it" if fault == "under-load" else "A sweep acts once it has lasted"
    )
    _say(as_json, broken, f"{node} has the fault {fault}. {then}.")


@app.command()
@_refusals()
def mend_node(node: Node, directory: Directory = _HOME, as_json: AsJson = False) -> None:
    """Clear a node's faults, as if it had recovered by itself."""
    nodemedic_sandbox.Sandbox(directory).mend_node(node)
    _say(as_json, {"node": node}, f"{node} shows no fault.")


@app.command()
@_refusals()
def new_image(
    group: Annotated[str, typer.Argument(help="A group or a NodePool.")],
    breaks_gpus: Annotated[
        bool, typer.Option("--breaks-gpus", help="The GPUs of its new nodes fail under load.")
    ] = False,
    directory: Directory = _HOME,
    as_json: AsJson = False,
) -> None:
    """Give a group a new image for its later launches, which makes its nodes outdated."""
    nodemedic_sandbox.Sandbox(directory).new_image(group, breaks_gpus=breaks_gpus)
    _say(as_json, {"group": group}, f"{group} launches a new image, so its nodes are outdated.")


@app.command()
@_refusals()
def zonal_shift(
    zone: Annotated[str, typer.Argument(help="Such as us-east-1a.")],
    lasting: Annotated[str, typer.Option("--for", help="For example 10m.")],
    directory: Directory = _HOME,
    as_json: AsJson = False,
) -> None:
    """Shift the cluster away from a zone, whose nodes EKS then cordons."""
    seconds = arguments.duration(lasting)
    nodemedic_sandbox.Sandbox(directory).zonal_shift(zone, seconds)
    _say(as_json, {"zone": zone, "seconds": seconds}, f"Shifted away from {zone} for {lasting}.")


@app.command()
@_refusals()
def fault(
    service: Annotated[
        str, typer.Argument(help="kubernetes, slack, prometheus or a boto3 service name.")
    ],
    kind: Annotated[
        str,
        typer.Argument(
            help="hang, throttle or fail. Some services also take reset, slow or partial."
        ),
    ],
    lasting: Annotated[str, typer.Option("--for", help="For example 30s.")],
    status: Annotated[int | None, typer.Option(min=400, max=599, help="To fail with.")] = None,
    directory: Directory = _HOME,
    as_json: AsJson = False,
) -> None:
    """Make a service hang, throttle or fail for nodemedic's functions, but not for admins."""
    seconds = arguments.duration(lasting)
    nodemedic_sandbox.Sandbox(directory).fault(service, kind, seconds, status)
    broken = {"service": service, "kind": kind, "seconds": seconds}
    _say(as_json, broken, f"{service} will {kind} for {seconds:g} s.")


@app.command()
@_refusals()
def kill_workers(directory: Directory = _HOME, as_json: AsJson = False) -> None:
    """Kill every function's workers, even in the middle of an invocation."""
    killed = nodemedic_sandbox.Sandbox(directory).kill_workers()
    _say(as_json, {"killed": killed}, f"Workers killed: {killed}.")


@app.command()
@_refusals()
def sweep(directory: Directory = _HOME, as_json: AsJson = False) -> None:
    """Run the scheduled function now, and wait for it."""
    _say(as_json, {"result": nodemedic_sandbox.Sandbox(directory).sweep()}, "Swept.")


def _shown(message: Json, indent: str = "") -> Iterator[str]:
    parts = [
        f"[{part['text']['text']}]" if part.get("type") == "button" else part.get("text", "")
        for block in message["blocks"]
        for part in [block.get("text", {}), *block.get("fields", []), *block.get("elements", [])]
    ]
    text = "\n".join(part for part in parts if part and isinstance(part, str)) or message["text"]
    for escaped, plain in (("&lt;", "<"), ("&gt;", ">"), ("&amp;", "&")):
        text = text.replace(escaped, plain)
    yield from (indent + line for line in text.splitlines())
    for reply in message["replies"]:
        yield from _shown(reply, "    | ")


@app.command()
@_refusals()
def slack(
    channel: Annotated[str | None, typer.Option(help="The id of a team's channel.")] = None,
    directory: Directory = _HOME,
    as_json: AsJson = False,
) -> None:
    """Show the Slack channel's messages."""
    messages = nodemedic_sandbox.Sandbox(directory).slack(channel)
    text = "\n\n".join("\n".join(_shown(message)) for message in messages)
    _say(as_json, messages, text or "No messages.")


@app.command()
@_refusals()
def events(directory: Directory = _HOME, as_json: AsJson = False) -> None:
    """Show the events that nodemedic has published to EventBridge."""
    found = nodemedic_sandbox.Sandbox(directory).events()
    lines = (
        f"{one['time']}  {one['detail-type']:17}  {detail['incident_id']}  {detail['title']}"
        for one in found
        for detail in [one["detail"]]
    )
    _say(as_json, found, "\n".join(lines) or "No events.")


def _say_slacks_view(view: Json, as_json: bool) -> None:
    lines = [f"Slack asked first: {html.unescape(view['asked'])}"] if view.get("asked") else []
    if view["error"]:
        lines.append(f"Slack shows the error {view['error']} (status {view['status'] or 'none'}).")
    elif not view["replies"]:
        lines.append("The request was taken, and no reply has come.")
    for reply in view["replies"]:
        lines += ["Only visible to you:", *_shown(reply, "  ")]
    _say(as_json, view, "\n".join(lines))
    if view["error"] or not view["replies"]:
        raise typer.Exit(1)


@app.command()
@_refusals()
def slack_command(
    text: Annotated[str, typer.Argument(help="What follows /nodemedic, in quotes.")],
    user: SlackUser = "U0ONCALL",
    channel: Annotated[str | None, typer.Option(help="Type it here, not in the on-call's.")] = None,
    directory: Directory = _HOME,
    as_json: AsJson = False,
) -> None:
    """Type /nodemedic TEXT in Slack."""
    view = nodemedic_sandbox.Sandbox(directory).slack_command(text, user, channel)
    _say_slacks_view(view, as_json)


@app.command()
@_refusals()
def slack_click(
    incident: Annotated[
        str, typer.Argument(metavar="ID", help="An incident's id, or its last part.")
    ],
    label: Annotated[str, typer.Argument(help="The button, such as Approve.")],
    user: SlackUser = "U0ONCALL",
    directory: Directory = _HOME,
    as_json: AsJson = False,
) -> None:
    """Click a button on an incident's message, and accept any confirmation."""
    view = nodemedic_sandbox.Sandbox(directory).slack_click(incident, label, user)
    _say_slacks_view(view, as_json)


@app.command()
@_refusals()
def logs(directory: Directory = _HOME, as_json: AsJson = False) -> None:
    """Show what the functions have printed."""
    text = nodemedic_sandbox.Sandbox(directory).logs()
    _say(as_json, text.splitlines(), text.rstrip())
