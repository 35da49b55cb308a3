"""A row of figures for each cluster, and their totals. An unknown figure never counts as zero."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from nodemedic.cli.fleet.replies import Reply
from nodemedic.kit.fleet import Column, InFleet
from nodemedic.model.text import count
from nodemedic.present.blocks import Block, Blocks, Heading, Paragraph, Table

UNKNOWN = "unknown"


class Total(NamedTuple):
    # Of the figures that are known. None if none is.
    value: float | None
    is_complete: bool


def total_of(replies: Sequence[Reply], column: Column) -> Total:
    known = [(one, value) for one in replies if (value := one.figures.get(column.key)) is not None]
    values, is_complete = [value for _, value in known], len(known) == len(replies)
    weights = [column.weight(one.answer) for one, _ in known] if column.weight else None
    if not (values and (weights is None or any(weights))):
        return Total(None, is_complete=False)
    return Total(round(fmean(values, weights) if weights else sum(values), 6), is_complete)


def as_json(replies: Sequence[Reply], columns: Sequence[Column]) -> dict[str, Any]:
    totals = {column.key: total_of(replies, column) for column in columns}
    return {
        "stacks": [
            reply.as_json() | {"figures": {one.key: reply.figures.get(one.key) for one in columns}}
            for reply in replies
        ],
        "totals": {key: total.value for key, total in totals.items()},
        "incomplete": [key for key, total in totals.items() if not total.is_complete],
    }


def view(replies: Sequence[Reply], summary: InFleet) -> Blocks:
    columns = summary.columns
    totals = [total_of(replies, column) for column in columns]
    rows = [
        [reply.title, *(_cell(reply.figures.get(c.key), c) for c in columns)] for reply in replies
    ]
    last = [
        _cell(total.value, column) + ("" if total.is_complete or total.value is None else "*")
        for total, column in zip(totals, columns, strict=True)
    ]
    yield Table(["Cluster", *(one.heading for one in columns)], [*rows, ["Total", *last]])
    if any(total.value is not None and not total.is_complete for total in totals):
        yield Paragraph("* This leaves out what is unknown.", "muted")
    for reply in replies:
        notes = summary.notes(reply.answer) if reply.state == "answered" else ()
        if blocks := [*remarks(reply), *notes]:
            yield from (Heading(reply.title), *blocks)
    yield from (Paragraph(), tally(replies))


def _cell(value: float | None, column: Column) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return UNKNOWN if value is None else column.words(value)


def remarks(reply: Reply) -> Iterator[Block]:
    return (Paragraph(text, "bad" if reply.error else "warning") for text in reply.remarks())


def tally(replies: Sequence[Reply]) -> Paragraph:
    states = Counter(reply.state for reply in replies)
    text = f"{len(replies) - states['unknown']} of {count(len(replies), 'stack')} answered"
    text += f", and {states['refused']} refused." if states["refused"] else "."
    return Paragraph(text, "muted" if states["answered"] == len(replies) else "bad")
