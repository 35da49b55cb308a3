"""How a remedy adds its own part to the answers of `status`, `check-policy` and `preview`.

A part's `read` adds top-level fields to the command's JSON. Its `model` declares the fields of that
JSON which its `view` shows, so the command needs to know none of them.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

from pydantic import BaseModel, ValidationError

from nodemedic import __version__
from nodemedic.kit.fleet import Column
from nodemedic.model.errors import PermanentError
from nodemedic.model.facts import Fact
from nodemedic.policy import SharedPolicy
from nodemedic.world import Snapshot

if TYPE_CHECKING:
    # Imported only for typing. Every remedy imports this module, and a drain must start fast.
    from nodemedic.kit.checks import NextStep
    from nodemedic.present.blocks import Blocks
    from nodemedic.world.next_nodes import Prospect

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)
# Top-level fields of the command's `--json`. A value may be a model, or a list of models.
Fields = dict[str, Any]


def read_answer(model: type[M], answer: Any) -> M:
    """Validates JSON from the stack, which may run another release than the command does."""
    try:
        return model.model_validate(answer)
    except ValidationError as error:
        field = ".".join(map(str, error.errors()[0]["loc"])) or "the top level"
        raise PermanentError(
            f"the stack answered, but nodemedic {__version__} cannot read its answer (at {field})."
            " Upgrade the stack or the command, so that both are of the same release"
        ) from None


@dataclass(frozen=True)
class Part:
    model: type[BaseModel]
    view: Callable[[Any], "Blocks"]

    def blocks(self, whole_answer: Fields) -> "Blocks":
        return self.view(read_answer(self.model, whole_answer))


@dataclass(frozen=True)
class StatusPart(Part):
    # The second argument is False while the cluster is unreachable.
    read: Callable[[Snapshot, bool], Fields]
    # If True, the lines are shown after the cordons instead of before them.
    is_about_nodes: bool = False
    # Its figures in the status of several stacks. Each is read from the `model`.
    columns: Sequence[Column] = ()


@dataclass(frozen=True)
class PolicyPart(Part):
    """A part of `check-policy`, which is derived from the policy alone, without a cluster."""

    read: Callable[[SharedPolicy], Fields]


class Attempt(Protocol):
    def __call__(self, what: str, read: Callable[[], T]) -> T | None:
        """Returns None if `what` cannot be read. The preview then lists it as unknown."""


class Previewing(NamedTuple):
    snapshot: Snapshot
    # The node that each group would launch next, where its configuration could be read.
    prospects: list["Prospect"]
    attempt: Attempt
    say: Callable[[Fact], str]


@dataclass(frozen=True)
class PreviewPart(Part):
    # The parts are read and shown in ascending order of this number.
    place: int
    read: Callable[[Previewing], Fields]
    # Extra fields for a group's row.
    describe_group: Callable[["Prospect", Snapshot], Fields] = lambda _, __: {}
    # What is worth doing about what it has found, from the `model`. preview/next_steps.py ranks it.
    next_steps: Callable[[Any], Iterable["NextStep"]] = lambda _: ()
