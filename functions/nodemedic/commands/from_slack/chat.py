"""Answers one click or command from Slack: who may ask, what to run, and what to say."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from nodemedic.aws.messaging import invoke_patiently
from nodemedic.commands.from_slack import team_changes, team_questions, typed
from nodemedic.commands.from_slack.clicks import ClickAnswer, earlier_claim
from nodemedic.commands.listing import MOST_IN_SLACK, IncidentList
from nodemedic.commands.paging import Page, whole_answer
from nodemedic.commands.registry import blocks_of, parse_request
from nodemedic.kit.views import read_answer
from nodemedic.model.answers import IncidentView
from nodemedic.model.chat import Message
from nodemedic.model.clock import minutes, now, seconds, since
from nodemedic.model.errors import BadInput, ServiceError
from nodemedic.model.requests import Change
from nodemedic.model.text import redact
from nodemedic.policy.sections import Slack
from nodemedic.present.blocks import Block, Blocks, Heading, Paragraph
from nodemedic.present.slack import answer_message
from nodemedic.slack.approvers import require_approver
from nodemedic.slack.channel import Channel
from nodemedic.slack.checks import note_signature
from nodemedic.slack.inbound import LONGEST_TEXT, SlackRequest
from nodemedic.slack.readers import namespaces_of_channel, readable_namespaces
from nodemedic.views import incident_blocks
from nodemedic.world import Services
from nodemedic.world.policy_versions import NOW

Json = dict[str, Any]
# After this long, the sender has most likely given up, or done the job another way.
_TOO_LATE = minutes(5)
# The channel is not told of a dry run, so the answer waits this long for its outcome.
_DRY_RUN_WAIT = seconds(20)


def answer_to(
    request: SlackRequest, services: Services, channel: Callable[[], Channel]
) -> Message | None:
    """The reply, which only the sender sees. None for a duplicate delivery of a request."""
    by = f"{request.user_name} ({request.user})" if request.user_name else request.user

    ask = partial(_ask, by=by, services=services)

    def slack_policy() -> Slack:
        """Read for each request, so that an approver who has been removed is refused at once."""
        return services.policy_versions.current(NOW).file.policy.slack

    def require_permission(wanted: Json) -> None:
        try:
            require_approver(request.user, slack_policy().approvers, channel)
        except (BadInput, ServiceError):
            if not team_changes.is_open_to_teams(wanted):
                raise
            namespaces = namespaces_of_channel(request, slack_policy(), channel)
            if not namespaces:
                raise
            team_changes.require_own(wanted, namespaces, ask)

    try:
        if earlier_claim(f"request {request.id}", by, services):
            return None
        note_signature(request.signed_with, services.records)
        if since(request.at) > _TOO_LATE:
            raise BadInput(
                "Nothing was done: this request waited over five minutes. Send it again."
            )
        if request.is_click:
            require_permission(click := _click_in(request.text))
            return answer_message(_text(read_answer(ClickAnswer, ask(click).result).text))
        if len(request.text) > LONGEST_TEXT:
            raise BadInput(f"a command has at most {LONGEST_TEXT} characters")
        wanted = typed.requests_in(request.text, request.command)
        is_change = isinstance(parse_request(wanted[0]), Change)
        # A drill changes nothing, but it posts in the on-call's channel or pages them.
        if is_change or wanted[0]["command"] == "drill":
            require_permission(wanted[0])
        elif namespaces := readable_namespaces(request, slack_policy(), channel):
            return answer_message(team_questions.answer(wanted[0], namespaces, ask))
        return answer_message(block for one in wanted for block in _carry_out(one, ask))
    except typed.Help as wanted_help:
        return answer_message(_text(str(wanted_help)))
    except (BadInput, ServiceError) as error:
        return answer_message(_text(redact(str(error))))


def _click_in(value: str) -> Json:
    parts = value.split()
    if len(parts) != 3:
        raise BadInput("this button is none of nodemedic's")
    return {"command": "click", **dict(zip(("id", "label", "state"), parts, strict=True))}


def _text(text: str) -> list[Block]:
    return [Paragraph(line) for line in text.splitlines()]


def _carry_out(request: Json, ask: team_questions.Ask) -> list[Block]:
    if request["command"] == "incidents":
        request = {"limit": MOST_IN_SLACK} | request
    try:
        parsed = parse_request(request)
        if isinstance(parsed, Change):
            return list(_change(parsed, read_answer(IncidentView, ask(request).result), ask))
        return blocks_of(parsed, ask(request))
    except (BadInput, ServiceError) as error:
        return _text(redact(str(error)))


def _change(request: Change, incident: IncidentView, ask: team_questions.Ask) -> Blocks:
    began = now()
    while request.dry_run and incident.state == "running" and since(began) <= _DRY_RUN_WAIT:
        time.sleep(0.5)
        page = ask({"command": "incidents", "id": incident.id})
        [incident] = read_answer(IncidentList, page.result).root
    yield Heading(f"Incident {incident.id}")
    yield from incident_blocks.timeline(incident, set())
    yield from incident_blocks.outcome(incident, with_pods=request.dry_run)
    if incident.state in ("running", "held") and not request.dry_run:
        yield Paragraph("The channel shows its progress.")


def _ask(request: Json, by: str, services: Services) -> Page:
    invoke = partial(invoke_patiently, services.aws, f"{services.settings.stack}-manual")
    return whole_answer(request | {"requested_by": by}, invoke)
