"""Passes queued Slack clicks and commands to the manual function, and posts each answer.

A request is tried only once. The person who made it is waiting, and decides whether to retry.
"""

from typing import Any

from nodemedic.aws.messaging import read_secret
from nodemedic.commands.from_slack.chat import answer_to
from nodemedic.model.errors import MedicError
from nodemedic.runtime.telemetry import logger, report_error
from nodemedic.slack.channel import Channel, respond
from nodemedic.slack.inbound import SlackRequest
from nodemedic.world import services


@logger.inject_lambda_context(clear_state=True)
def handler(event: dict[str, Any], _: Any) -> None:
    def channel() -> Channel:
        return Channel(read_secret(services().aws, services().settings.slack_secret))

    for record in event["Records"]:
        request = SlackRequest.model_validate_json(record["body"])
        try:
            if message := answer_to(request, services(), channel):
                respond(request.response_url, message)
        except MedicError as error:
            report_error("a person in Slack got no answer", error)
