"""Commands that read a file and need no stack."""

from typing import Annotated

import typer
from pydantic_core import to_jsonable_python

from nodemedic.cli import output
from nodemedic.cli.files import read_file
from nodemedic.cli.stack import AsJson
from nodemedic.model.clock import clock_time, now
from nodemedic.model.documents import load_json
from nodemedic.model.errors import BadInput
from nodemedic.model.text import some
from nodemedic.policy import read_policy
from nodemedic.policy.windows import next_open
from nodemedic.present import terminal
from nodemedic.remedies.registry import REMEDIES
from nodemedic.signals import parse_event

app = typer.Typer()
File = Annotated[str, typer.Argument(help="A file, or - for standard input.")]


@app.command(rich_help_panel="Without AWS")
def parse(file: File, as_json: AsJson = False) -> None:
    """Show the signals in an event."""
    raw = read_file(file)
    try:
        signals = [signal.model_dump(mode="json") for signal in parse_event(load_json(raw))]
    except BadInput as error:
        raise BadInput(f"{file}: {error}") from None
    if as_json:
        output.as_json(signals)
        return
    if not signals:
        terminal.say("No signals: the event is none of nodemedic's business.")
    for signal in signals:
        terminal.say(signal.pop("kind").replace("_", " "), "strong")
        for name, value in signal.items():
            if value not in (None, "", [], {}):
                terminal.say(f"  {name}: {value}")


@app.command(rich_help_panel="Without AWS")
def check_policy(file: File, as_json: AsJson = False) -> None:
    """Show the faults in a policy, or its hash, modes and next windows."""
    policy = read_policy(read_file(file), file)
    parts = [remedy.in_check_policy for remedy in REMEDIES.values() if remedy.in_check_policy]
    found = to_jsonable_python({k: v for part in parts for k, v in part.read(policy).items()})
    if as_json:
        whole = policy.model_dump(mode="json")
        output.as_json({"ok": True, "hash": policy.hash, "policy": whole, **found})
        return
    terminal.say(f"The policy is valid; its hash is {policy.hash}.", "good")
    terminal.say(", ".join(f"{name}: {mode}" for name, mode in policy.modes_with_rules.items()))
    for index, scope in enumerate(policy.scopes):
        keys = some((f"{section}.{name}" for section, name in scope.written()), 10) or "nothing"
        terminal.say(f"scopes.{index} ({scope.selector}) sets {keys}.")
    if policy.guards.windows:
        opens = next_open([policy.guards.windows], at := now())
        when = f"the next opens at {clock_time(opens)}" if opens and opens > at else "one is open"
        terminal.say(f"guards.windows: {when}.")
    for part in parts:
        terminal.show(part.blocks(found))
