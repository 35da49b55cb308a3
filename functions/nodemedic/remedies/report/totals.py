"""Sums that can be added to each other, whatever stretch of time each is of. Pure."""

from collections import defaultdict
from datetime import datetime
from typing import Literal

from nodemedic.model.base import Stored
from nodemedic.model.text import clip

Table = Literal[
    # One row, whose name is empty.
    "cluster",
    "days",
    "namespaces",
    "workloads",
    "groups",
    "holds",
    "interruptions",
    "hit",
    "waits",
    "incidents",
    "repeats",
]
OTHERS = "(others)"
# So that a record stays far below DynamoDB's limit. The smallest rows beyond it become OTHERS.
_MOST_ROWS = 200


def key_of(*parts: str | None) -> str:
    """A row's name, from parts that `parts_in` gives back."""
    return "\t".join(clip((part or "unknown").replace("\t", " "), 120) for part in parts)


def parts_in(key: str, count: int) -> list[str]:
    return [OTHERS] * count if key == OTHERS else key.split("\t")


class Totals(Stored):
    schema_version: int = 1
    # By table, by row, and by the name of a figure.
    tables: dict[Table, dict[str, dict[str, float]]] = {}
    # The hours before this have been added to it, which keeps any from being added twice.
    through: datetime | None = None

    def add(self, table: Table, key: str = "", /, **figures: float) -> None:
        if figures := {name: value for name, value in figures.items() if value}:
            row = self.tables.setdefault(table, {}).setdefault(key, {})
            for name, value in figures.items():
                row[name] = round(row.get(name, 0) + value, 6)

    def add_cost(
        self, table: Table, key: str, name: str, hours: float, price: float | None
    ) -> None:
        """Hours without a price are counted apart, so that they never pass for free ones."""
        amount = {f"{name}_unpriced": hours} if price is None else {f"{name}_usd": hours * price}
        self.add(table, key, **amount)

    def absorb(self, other: "Totals", times: float = 1) -> None:
        for table, rows in other.tables.items():
            for key, figures in rows.items():
                self.add(table, key, **{name: one * times for name, one in figures.items()})

    def trim(self) -> None:
        for table, rows in self.tables.items():
            # The names of these two are dates and lengths, of which there are only so many.
            named = () if table in ("days", "waits") else rows.keys() - {OTHERS}
            ranked = sorted(named, key=lambda key: (-max(rows[key].values()), key))
            for key in ranked[_MOST_ROWS:]:
                self.add(table, OTHERS, **rows.pop(key))

    def rows(self, table: Table) -> dict[str, defaultdict[str, float]]:
        """A figure that a row lacks reads as 0."""
        return {key: defaultdict(float, row) for key, row in self.tables.get(table, {}).items()}

    def row(self, table: Table, key: str = "") -> defaultdict[str, float]:
        return defaultdict(float, self.tables.get(table, {}).get(key, {}))
