"""The gate that every write passes. The engine implements it; adapters ask it."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import Protocol

from nodemedic.model.cluster import Node

IGNORE = "nodemedic/ignore"


def is_ignored(marks: Mapping[str, str]) -> bool:
    return marks.get(IGNORE, "false").strip().lower() != "false"


class Write(Enum):
    # Disturbs something: guards apply, unless the incident is forced.
    CHANGE = auto()
    # Helps forced work but is not needed for it: obeys the pause switch, and no cap.
    EXTRA = auto()
    # Puts back what we changed, or answers our own hook: ignores every guard and mode.
    UNDO = auto()
    # Only tells (a Kubernetes Event): left out of a rehearsal.
    NOTE = auto()


class Gate(Protocol):
    def allows(self, change: str, kind: Write = Write.CHANGE) -> bool:
        """True: make the write. False: it was recorded as a rehearsal. Raises Held to defer."""

    def foresee(self, sequel: str) -> None:
        """A rehearsal ends at its first write. This says what would follow that."""

    def respect(self, subject: str, marks: Mapping[str, str]) -> None:
        """Raise Held if these annotations or tags ask nodemedic to keep off."""

    def claim(self, node: Node, *, out_of_service: bool = False) -> None:
        """Take the node for this incident alone. Raises Held or Displaced."""

    def claim_gpus(self, count: int, room: int) -> None:
        """Reserve `count` of the `room` GPUs that incidents may hold together. Raises Held."""

    def release(self) -> None:
        """Give up this incident's claims."""
