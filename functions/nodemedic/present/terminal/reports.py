"""How `status`, `why-pending`, `doctor` and `drill` read in a terminal."""

from typing import Any

from nodemedic.model.cluster import is_accelerator
from nodemedic.model.units import rough_size
from nodemedic.present.terminal import health, incidents, output
from nodemedic.present.terminal.output import STYLES, plain, say, when

Report = dict[str, Any]


def show_status(status: Report) -> None:
    dry = " (DryRun: it changes nothing)" if status["dry_run"] else ""
    say(f"Stack {status['stack']} for cluster {status['cluster']}{dry}", "bold")
    say(f"Version {status['version']}, policy {status['policy_hash']}")
    for mode in ("auto", "approve", "notify", "off"):
        if names := [name for name, its in status["modes"].items() if its == mode]:
            say(f"  {mode}: {', '.join(names)}")
    if status["cluster_error"]:
        say(f"The cluster is out of reach: {status['cluster_error']}", "bold red")
    for record in status.get("unreadable", []):
        say(f"Cannot be read: {record} (docs/runbook.md#damaged-records-in-the-table)", "bold red")
    for pause in status["pauses"]:
        until = f" until {when(pause['until'])}" if pause["until"] else ""
        say(
            f"Paused: {pause['remedy']}, by {pause['by']}{until}. {pause['reason']}".strip(),
            "yellow",
        )
    for hold in status["holds"]:
        size = f"min {hold['min']} (was {hold['original_min']}) until {when(hold['until'])}"
        say(f"Hold: {hold['group']} at {size}, by {hold['owner']}. {hold['reason']}".strip())
    for cordon in status["cordons"]:
        if cordon.get("quarantine"):
            say(f"Quarantine: {cordon['node']}. {cordon['reason']}")
        else:
            say(f"Cordon: {cordon['node']} until {when(cordon['until'])}. {cordon['reason']}")
    for node in status["other_cordons"]:
        say(f"Cordon: {node}, by somebody else")
    if status.get("health"):
        for line, style in health.lines(status["health"]):
            say(line, style)
    elif "health" in status and not status["cluster_error"]:
        say("Which nodes are sick could not be read; run nodemedic doctor.", "yellow")
    for key, heading in {"incidents": "Open incidents", "needs_person": "Left to a person"}.items():
        if status[key]:
            say(heading, "bold")
            incidents.show_list(status[key])
    nothing = {
        "pauses": "no pause",
        "incidents": "no open incident",
        "holds": "no hold",
        "cordons": "no cordon of ours" if status["other_cordons"] else "no cordon",
    }
    if status["cluster_error"]:
        del nothing["cordons"]
    if absent := [words for key, words in nothing.items() if not status[key]]:
        say(", ".join(absent).capitalize() + ".")


def resources_words(resources: dict[str, float]) -> str:
    sizes = ("memory", "ephemeral-storage")
    shown = {k: v for k, v in resources.items() if k in ("cpu", *sizes) or is_accelerator(k)}
    return ", ".join(
        f"{name} {rough_size(n) if name in sizes else f'{n:.4g}'}"
        for name, n in sorted(shown.items())
    )


def _node(shape: Report | None, other: Report) -> list[str]:
    """Resources, taints, and the labels in which it differs from the other picture."""
    if shape is None:
        return ["", "", ""]
    labels = [
        f"{k}={v}"
        for k, v in shape["labels"].items()
        if other["labels"].get(k) != v and "beta." not in k
    ]
    return [
        resources_words(shape["resources"]).replace(", ", "\n"),
        "\n".join(shape["taints"]) or "none",
        "\n".join(labels) or "-",
    ]


def show_why_pending(report: Report) -> None:
    if report["node"]:
        say(
            f"{report['pod']} is {report['phase']} on {report['node']};"
            " it does not wait for a node."
        )
        return
    say(f"{report['pod']} wants {resources_words(report['wants']) or 'no resources'}", "bold")
    say(f"Scheduler: {report['scheduler'] or 'has said nothing yet'}")
    say(f"Autoscaler: {report['autoscaler'] or 'no NotTriggerScaleUp event'}")
    if left_alone := report.get("left_alone"):
        say(f"It needs no group: {left_alone}.", "bold")
    if not report["groups"]:
        say("This cluster has no Auto Scaling group.")
    for row in report["groups"]:
        say()
        say(
            f"{row['group']} ({row['type'] or 'type unknown'}; min {row['min']},"
            f" desired {row['desired']}, max {row['max']})",
            "bold",
        )
        real = row["estimate"] or row["real"]
        heading = (
            "Real node: unknown, estimated"
            if row["estimate"]
            else "Last real node, as configured now"
        )
        cells = zip(
            ("size", "taints", "labels"),
            _node(row["imagined"], real),
            _node(real, row["imagined"]),
            strict=True,
        )
        output.table(
            "",
            "Autoscaler imagines",
            heading,
            rows=[list(cell) for cell in cells],
            wide=("Autoscaler imagines", heading),
        )
        if gap := real.get("gap"):
            say(f"It may have more labels and taints: {gap}.", "dim")
        say(f"{row['cause'] or 'fits'}: {row['reason']}", "yellow" if row["cause"] else "green")
        if row["fix"]:
            say(f"Fix: {row['fix']}")


def show_doctor(report: Report) -> None:
    first_with: dict[str, str] = {}
    for check in report["checks"]:
        mark = plain(f"{check['status']:<8}", STYLES[check["status"]])
        output.console.print(mark + plain(f"{check['name']}: {check['detail']}"), soft_wrap=True)
        if check["fix"]:
            first = first_with.setdefault(check["fix"], check["name"])
            is_repeat = first != check["name"] and len(check["fix"]) > 80
            say(f"        fix: {f'the same as for {first}' if is_repeat else check['fix']}")


def show_drill(report: Report) -> None:
    for hop in report["hops"]:
        say(
            f"{hop['seconds']:6.2f}s  {hop['hop']}" if hop["ok"] else f" failed  {hop['hop']}",
            "" if hop["ok"] else "bold red",
        )
    if not report["slack"]:
        say("Slack is not configured.")
    if report["incident"]:
        say(f"Incident {report['incident']['id']}: {report['incident']['reason']}")
    if not report["ok"]:
        say("Next: nodemedic doctor")
