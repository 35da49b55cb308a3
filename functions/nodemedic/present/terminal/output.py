"""Printing. Text from a cluster or an event is never markup or a terminal's control code."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

FAILED, BAD_REQUEST, HELD = 1, 2, 3
STYLES = {
    "done": "green",
    "ok": "green",
    "running": "cyan",
    "held": "yellow",
    "needs_person": "bold red",
    "failed": "bold red",
    "skipped": "dim",
}
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")

console = Console(markup=False, highlight=False, emoji=False)


def plain(value: object, style: str = "") -> Text:
    return Text(_CONTROL.sub(" ", "" if value is None else str(value)), style)


def say(value: object = "", style: str = "") -> None:
    """Not wrapped, so that a command can be pasted."""
    console.print(plain(value, style), soft_wrap=True)


def as_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def complain(message: str) -> None:
    print(plain(message), file=sys.stderr)


def fail(message: str, status: int) -> int:
    complain(message)
    if "--json" in sys.argv:
        as_json({"error": message})
    return status


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """On standard error: one line that is replaced in a terminal, and a line each elsewhere."""
    errors = Console(stderr=True)
    if not errors.is_terminal:
        yield lambda step: complain(f"{step}...")
        return
    with errors.status("") as status:
        yield status.update


def table(*headings: str, rows: list[list[Any]], wide: tuple[str, ...] = ()) -> None:
    """Columns in `wide` wrap to fit the terminal; the others stay whole."""
    grid = Table(box=None, pad_edge=False, header_style="bold", padding=(0, 1))
    for heading in headings:
        grid.add_column(heading, no_wrap=heading not in wide, overflow="fold")
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in row))
    if console.is_terminal:
        console.print(grid)
        return
    # Into a pipe, a row stays one line.
    unbounded = Console(width=1000, markup=False, highlight=False, emoji=False)
    with unbounded.capture() as captured:
        unbounded.print(grid)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def lines(styled: Iterable[tuple[str, str]]) -> None:
    for line, style in styled:
        say(line, style)
