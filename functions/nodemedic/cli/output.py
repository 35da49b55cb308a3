"""What the CLI prints besides blocks: JSON, errors and progress. The exit statuses are here too."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console

from nodemedic.model.errors import BadInput, MedicError
from nodemedic.present.terminal import plain

FAILED, BAD_REQUEST, HELD, SOME_UNKNOWN = 1, 2, 3, 4


def status_of(error: MedicError) -> int:
    return BAD_REQUEST if isinstance(error, BadInput) else FAILED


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
    """Shows each step on standard error. In a terminal, a step replaces the one before it."""
    errors = Console(stderr=True)
    if not errors.is_terminal:
        yield lambda step: complain(f"{step}...")
        return
    with errors.status("") as status:
        yield status.update


def has_failed(result: Any) -> bool:
    """Whether the answer of a command that checks something, such as `doctor`, is a failure."""
    return isinstance(result, dict) and result.get("ok") is False
