"""Shows incidents, and follows one until it ends."""

import time
from typing import Any

from nodemedic.cli import output
from nodemedic.cli.output import STYLES, plain, say
from nodemedic.cli.stack import Stack
from nodemedic.model.errors import ServiceError

Incident = dict[str, Any]
_POLL = 0.5
_FAILED_POLLS = 10


def exit_status(incident: Incident) -> int:
    if incident["held_by"]:
        return output.HELD
    return output.FAILED if incident["state"] in ("needs_person", "superseded") else 0


def follow(stack: Stack, incident: Incident, *, wait: bool, show: bool) -> Incident:
    """Until it ends or a guard holds it. Interrupting this does not stop the incident."""
    if show:
        say(f"Incident {incident['id']}", "bold")
    shown: set[str] = set()
    failures, began = 0, time.monotonic()
    while True:
        if show:
            _new_entries(incident, shown)
        if not wait or incident["state"] != "running":
            return incident
        try:
            time.sleep(_POLL if time.monotonic() - began < 60 else 3)
            [incident], failures = stack.ask("incidents", id=incident["id"]), 0
        except ServiceError:
            failures += 1
            if failures >= _FAILED_POLLS:
                raise
        except KeyboardInterrupt:
            output.fail(f"It goes on; to stop it: nodemedic close {incident['id']}", 0)
            raise


def _new_entries(incident: Incident, shown: set[str]) -> None:
    for entry in incident["timeline"]:
        if entry["text"] not in shown and entry["text"] != incident["reason"]:
            shown.add(entry["text"])
            say(f"  {entry['at'][11:19]} {entry['text']}")


def show_outcome(incident: Incident, *, with_pods: bool) -> None:
    if with_pods and incident["pods"]:
        output.table(
            "Pod",
            "Fate",
            rows=[[pod["pod"], pod["fate"]] for pod in incident["pods"]],
            wide=("Pod", "Fate"),
        )
    else:
        told = {entry["text"] for entry in incident["timeline"]}
        for line in incident["details"]:
            if line not in told:
                say(f"  {line}")
    state = incident["state"]
    # A guard's reason begins with "held by".
    lead = "" if state == "held" else f"{state.replace('_', ' ')}: "
    say(lead + incident["reason"], STYLES.get(state, ""))
    if state == "held":
        say(f"It goes ahead once it may; to drop it: nodemedic close {incident['id']}")
    if incident["command"]:
        say(f"Next: {incident['command']}")
    if incident["runbook"] and state == "needs_person":
        say(f"Runbook: docs/runbook.md#{incident['runbook']}")


def show_one(incident: Incident) -> None:
    say(f"Incident {incident['id']}: {incident['title']}", "bold")
    facts = {
        "Subject": incident["subject"],
        "Node": incident["node"],
        "Group": incident["group"],
        "Workloads": ", ".join(incident["workloads"]),
    }
    for name, value in facts.items():
        if value:
            say(f"{name}: {value}")
    _new_entries(incident, set())
    show_outcome(incident, with_pods=True)


def show_list(incidents: list[Incident]) -> None:
    if not incidents:
        say("No incidents.")
    for incident in incidents:
        state = incident["state"]
        where = incident["node"] or incident["group"] or incident["subject"]
        head = plain(f"{incident['id']}  ") + plain(f"{state:<12}", STYLES.get(state, ""))
        output.console.print(head + plain(f"  {incident['remedy']} {where}"), soft_wrap=True)
        say(f"  {incident['reason']}", "dim")
