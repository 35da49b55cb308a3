"""How a command's answer is summed up in one row of the table of several stacks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    # Imported only for typing. Every remedy imports this module, and a drain must start fast.
    from nodemedic.present.blocks import Blocks


class Column(NamedTuple):
    # Its name in the `figures` and `totals` of `--json`.
    key: str
    heading: str
    # Reads the figure from one stack's answer. None is unknown.
    figure: Callable[[Any], float | None]
    words: Callable[[float], str] = "{:g}".format
    # If it is given, the total is the mean with these weights, and not the sum.
    weight: Callable[[Any], float] | None = None


@dataclass(frozen=True)
class InFleet:
    columns: Sequence[Column]
    # What the reader must know of one stack besides its row. It is shown below the table.
    notes: Callable[[Any], "Blocks"] = lambda _: ()
