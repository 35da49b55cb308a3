"""Sends one request to several stacks in parallel. No stack's failure stops another's answer."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from nodemedic import __version__
from nodemedic.cli import output
from nodemedic.cli.addresses import Address
from nodemedic.cli.stack import Stack
from nodemedic.commands.registry import Command
from nodemedic.kit.views import read_answer
from nodemedic.model.answers import IncidentView
from nodemedic.model.errors import BadInput, MedicError
from nodemedic.model.text import redact, some
from nodemedic.runtime.background import in_background

# In seconds, how long the command waits before it names the stacks that it is waiting for.
_QUIET_FOR = 5


@dataclass
class Reply:
    stack: Stack
    # A stack that has `refused` did understand the request, and has said what is wrong with it.
    state: Literal["answered", "refused", "unknown"]
    error: str | None = None
    # The answer as the stack sent it, and as its model.
    result: Any = None
    answer: Any = None
    note: str | None = None
    # By the key of their column. One that is missing or None is unknown.
    figures: dict[str, float | None] = field(default_factory=dict)

    @property
    def title(self) -> str:
        """Two clusters may have the same name, so it also has what `--stack` takes."""
        label, cluster = self.stack.address.label, self.stack.cluster
        return label if cluster in (None, label) else f"{cluster} ({label})"

    @property
    def is_of_another_release(self) -> bool:
        return self.stack.has_replied and self.stack.version != __version__

    def remarks(self) -> list[str]:
        lead = "Refused" if self.state == "refused" else "Unknown"
        its = f"nodemedic {self.stack.version}" if self.stack.version else "an earlier release"
        other = f"It runs {its}, and this command is {__version__}."
        return [
            *([f"{lead}: {self.error}"] if self.error else []),
            *([other] if self.is_of_another_release else []),
        ]

    def as_json(self) -> dict[str, Any]:
        return {
            "stack": self.stack.address.label,
            "cluster": self.stack.cluster,
            "version": self.stack.version,
            "state": self.state,
            "error": self.error,
            "result": self.result,
        }


def gather(addresses: Sequence[Address], request: dict[str, Any], command: Command) -> list[Reply]:
    """In the order of the addresses. After Ctrl-C, those that have not answered yet are unknown."""
    asking = {in_background(partial(_ask, s, request, command)): s for s in map(Stack, addresses)}
    with suppress(KeyboardInterrupt):
        if late := wait(asking, timeout=_QUIET_FOR).not_done:
            labels = some(stack.address.label for one, stack in asking.items() if one in late)
            output.complain(f"Waiting for {labels}; Ctrl-C shows the other answers.")
            wait(late)
    replies = (
        one.result() if one.done() else Reply(stack, "unknown", "it had not answered yet")
        for one, stack in asking.items()
    )
    return list(_each_stack_once(replies))


def _each_stack_once(replies: Iterable[Reply]) -> Iterator[Reply]:
    """Two profiles may lead to one account. The cluster that was meant has then not been asked."""
    first_with: dict[str | None, Stack] = {}
    for reply in replies:
        first = first_with.setdefault(reply.stack.id, reply.stack)
        if reply.stack.id and first is not reply.stack:
            same = f"it leads to the same stack as {first.address.label}"
            yield Reply(reply.stack, "unknown", f"{same}; check its region and its profile")
        else:
            yield reply


def _ask(stack: Stack, request: dict[str, Any], command: Command) -> Reply:
    try:
        page = stack.send(request)
        answer = read_answer(command.model or IncidentView, page.result)
        # Reading a figure can fail too, if it comes from a remedy's part of the answer.
        columns = command.in_fleet.columns if command.in_fleet else ()
        figures = {column.key: column.figure(answer) for column in columns}
    except MedicError as error:
        # Another release may refuse a request only because it does not know one of its keys.
        is_refused = isinstance(error, BadInput) and stack.version == __version__
        return Reply(stack, "refused" if is_refused else "unknown", str(error))
    except Exception as error:  # noqa: BLE001 - one broken profile must not hide the other answers
        return Reply(stack, "unknown", redact(f"{type(error).__name__}: {error}"))
    return Reply(stack, "answered", None, page.result, answer, page.note, figures)


def exit_status(replies: Sequence[Reply]) -> int:
    states = {reply.state for reply in replies}
    if "unknown" in states:
        return output.SOME_UNKNOWN
    if "refused" in states:
        return output.BAD_REQUEST
    return output.FAILED if any(output.has_failed(one.result) for one in replies) else 0
