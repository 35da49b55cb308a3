"""`nodemedic report`, which has more ways to print its answer than the other commands."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from nodemedic.cli import output
from nodemedic.cli.addresses import Address, chosen
from nodemedic.cli.files import write_file
from nodemedic.cli.fleet import exports, table
from nodemedic.cli.fleet.commands import replies_to
from nodemedic.cli.fleet.replies import exit_status
from nodemedic.cli.stack import AsJson, Profile, Region, Stack, StackNames
from nodemedic.commands.registry import blocks_of
from nodemedic.kit.remedy import Question, question_named
from nodemedic.kit.views import read_answer
from nodemedic.model.errors import BadInput
from nodemedic.present import terminal
from nodemedic.present.blocks import Blocks
from nodemedic.remedies.registry import REMEDIES


def report(
    since: Annotated[
        str | None,
        typer.Option(help="The start, as in 30d or 2026-03-01; 7d before the end if left out."),
    ] = None,
    until: Annotated[
        str | None, typer.Option(help="The end, as in 7d or 2026-04-01; now if left out.")
    ] = None,
    month: Annotated[
        str | None, typer.Option(metavar="YYYY-MM", help="A calendar month in UTC.")
    ] = None,
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a web page with charts.")
    ] = None,
    stack: StackNames = None,
    profile: Profile = None,
    region: Region = None,
    as_json: AsJson = False,
) -> None:
    """Show a period in figures: interruptions, incidents, GPU-hours and money."""
    if csv and as_json:
        raise BadInput("give --csv or --json, and not both")
    question = question_named("report", REMEDIES.values())
    assert question
    period = {"since": since, "until": until, "month": month}
    addresses, is_fleet = chosen(stack)
    ask = _of_several if is_fleet else _of_one
    found = ask(addresses, question, period)
    if html:
        write_file(html, found.as_html())
    if as_json:
        output.as_json(found.result)
    elif csv:
        print(found.as_csv(), end="")
    elif html:
        terminal.say(f"Wrote {html}")
    else:
        terminal.show(found.blocks())
    for remark in found.remarks if csv or html else ():
        output.complain(remark)
    raise typer.Exit(found.status)


class _Found(NamedTuple):
    result: Any
    blocks: Callable[[], Blocks]
    as_csv: Callable[[], str]
    as_html: Callable[[], str]
    # Of the stacks that have failed. A file hides them, so they are also printed.
    remarks: Sequence[str] = ()
    status: int = 0


def _of_one(addresses: list[Address], question: Question, period: dict[str, Any]) -> _Found:
    request, page = Stack(addresses[0]).ask("report", **period)

    def export(kind: str) -> str:
        return question.exports[kind](read_answer(question.model, page.result))

    blocks = partial(blocks_of, request, page)
    return _Found(page.result, blocks, partial(export, "csv"), partial(export, "html"))


def _of_several(addresses: list[Address], question: Question, period: dict[str, Any]) -> _Found:
    _, replies = replies_to(addresses, "report", period)
    summary = question.in_fleet
    assert summary
    return _Found(
        table.as_json(replies, summary.columns),
        partial(table.view, replies, summary),
        partial(exports.as_csv, replies, question, summary),
        partial(exports.as_html, replies, question, summary),
        [f"{one.title}: {remark}" for one in replies for remark in one.remarks()],
        exit_status(replies),
    )
