"""The report as CSV, with one figure in each row."""

import csv
import io
from collections.abc import Iterator
from typing import Any

from nodemedic.remedies.report.amounts import UNKNOWN
from nodemedic.remedies.report.answer import PeriodReport

# The fields that say what an entry of a list is about.
_NAMES = ("name", "id", "namespace", "remedy", "group", "by", "change", "subject", "day")
# These are text, which is absent rather than unknown.
_OPTIONAL = ("command", "policy", "ends_at", "unused_since")


def as_csv(report: PeriodReport) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(("section", "name", "figure", "value"))
    writer.writerows(map(_cell, row) for row in _rows(report))
    return text.getvalue()


def _rows(report: PeriodReport) -> Iterator[tuple[str, str, str, Any]]:
    for key, value in report.model_dump(mode="json").items():
        is_section = isinstance(value, dict | list)
        yield from _within(key if is_section else "report", "", "" if is_section else key, value)


def _within(
    section: str, name: str, figure: str, value: Any
) -> Iterator[tuple[str, str, str, Any]]:
    if isinstance(value, list):
        for entry in value:
            about = " ".join(entry[key] for key in _NAMES if entry.get(key))
            figures = {key: one for key, one in entry.items() if key not in _NAMES}
            yield from _within(f"{section}.{figure}".rstrip("."), about, "", figures)
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield from _within(section, name, f"{figure}.{key}".lstrip("."), inner)
    elif value is not None or figure not in _OPTIONAL:
        yield section, name, figure, UNKNOWN if value is None else value


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that begins with one of these as a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
