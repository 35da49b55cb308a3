"""The report of several stacks as a file: the table of them all, and then each one's own report."""

import csv
import io
from collections.abc import Sequence

from nodemedic.cli.fleet import table
from nodemedic.cli.fleet.replies import Reply
from nodemedic.kit.fleet import InFleet
from nodemedic.kit.remedy import Question
from nodemedic.present import html
from nodemedic.present.blocks import Heading


def as_html(replies: Sequence[Reply], question: Question, summary: InFleet) -> str:
    shown = [*table.view(replies, summary)]
    for reply in (one for one in replies if one.state == "answered"):
        shown += [Heading(f"The report of {reply.title}"), *question.view(reply.answer, None)]
    return html.page("nodemedic report for several clusters", shown)


def as_csv(replies: Sequence[Reply], question: Question, summary: InFleet) -> str:
    """Each cluster's own rows, with two columns in front. The totals have neither."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(("cluster", "stack", "section", "name", "figure", "value"))
    for reply in replies:
        whose = reply.stack.cluster or table.UNKNOWN, reply.stack.address.label
        writer.writerow((*whose, "stack", "", "state", reply.state))
        if reply.state == "answered":
            _, *rows = csv.reader(io.StringIO(question.exports["csv"](reply.answer)))
            writer.writerows((*whose, *row) for row in rows)
    for column in summary.columns:
        value, is_complete = table.total_of(replies, column)
        name, cell = "" if is_complete else "incomplete", table.UNKNOWN if value is None else value
        writer.writerow(("", "", "totals", name, column.key, cell))
    return text.getvalue()
