"""Shows the replies of several stacks as one answer: a table, a list of incidents or a pause."""

from collections.abc import Sequence
from typing import Any

from nodemedic.cli import output
from nodemedic.cli.addresses import Address
from nodemedic.cli.fleet import table
from nodemedic.cli.fleet.replies import Reply, exit_status, gather
from nodemedic.cli.stack import request_for
from nodemedic.commands import listing
from nodemedic.commands.registry import COMMANDS, Command, parse_request
from nodemedic.model.admin_requests import PauseRequest, ResumeRequest
from nodemedic.model.requests import Change, Request
from nodemedic.present import terminal
from nodemedic.present.blocks import Blocks, Heading, Paragraph, Table

# A pause only holds work back, and a resume undoes that. Any other change names one cluster's node,
# group or incident, or could do harm in a cluster that was not meant.
_SWITCHES = (PauseRequest, ResumeRequest)


def takes_several(command: Command) -> bool:
    return bool(command.in_fleet) or command.request in (listing.IncidentsRequest, *_SWITCHES)


def ask(addresses: Sequence[Address], name: str, given: dict[str, Any], *, as_json: bool) -> int:
    """Prints the answer, and returns the exit status."""
    request, replies = replies_to(addresses, name, given)
    summary = COMMANDS[name].in_fleet
    if isinstance(request, listing.IncidentsRequest):
        _show_incidents(replies, request, as_json=as_json)
    elif as_json:
        output.as_json(table.as_json(replies, summary.columns if summary else ()))
    else:
        terminal.show(table.view(replies, summary) if summary else _switched(replies))
    return exit_status(replies)


def replies_to(
    addresses: Sequence[Address], name: str, given: dict[str, Any]
) -> tuple[Request, list[Reply]]:
    payload = request_for(name, **given)
    request = parse_request(payload)
    replies = gather(addresses, payload, COMMANDS[name])
    # An incident, a node or a rule belongs to one cluster, so the others refuse to look it up.
    is_lookup = not isinstance(request, Change) and payload.keys() & {"id", "node", "remedy"}
    if is_lookup and any(reply.state == "answered" for reply in replies):
        replies = [reply for reply in replies if reply.state != "refused"]
    return request, replies


def _switched(replies: Sequence[Reply]) -> Blocks:
    rows = [(one.title, one.answer.reason if one.answer else one.state) for one in replies]
    yield Table(("Cluster", "Result"), rows)
    for reply in replies:
        if remarks := [*table.remarks(reply)]:
            yield from (Heading(reply.title), *remarks)
    yield from (Paragraph(), table.tally(replies))


def _show_incidents(
    replies: Sequence[Reply], request: listing.IncidentsRequest, *, as_json: bool
) -> None:
    """The JSON is a list, as it is for one stack, so failed stacks go to standard error."""
    answered = [reply for reply in replies if reply.state == "answered"]
    found = [
        (one, row, reply)
        for reply in answered
        for one, row in zip(reply.answer.root, reply.result, strict=True)
    ]
    found.sort(key=lambda entry: (entry[0].closed_at is None, entry[0].opened_at), reverse=True)
    if limit := listing.limit_of(request):
        found = found[: max(limit, sum(one.closed_at is None for one, _, _ in found))]
    if as_json:
        output.as_json([row | {"stack": reply.stack.address.label} for _, row, reply in found])
    elif answered and not found and all(reply.note for reply in answered):
        terminal.show(Paragraph(f"{reply.title}: {reply.note}") for reply in answered)
    elif answered:
        titled = [one.model_copy(update={"cluster": reply.title}) for one, _, reply in found]
        terminal.show(listing.view(listing.IncidentList(titled), request, with_clusters=True))
        counts = (f"{sum(its is one for _, _, its in found)} in {one.title}" for one in answered)
        terminal.show([Paragraph(), Paragraph(f"Total: {len(found)}; {', '.join(counts)}.")])
    for reply in replies:
        for remark in reply.remarks():
            output.complain(f"{reply.title}: {remark}")
