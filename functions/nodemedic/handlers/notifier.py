"""Delivers notifications from the queue to Slack. It also runs the doctor's checks of Slack."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from pydantic import ValidationError

from nodemedic.aws.messaging import read_secret
from nodemedic.handlers.batches import dead_letter, failures, retry_soon
from nodemedic.kit.checks import Check
from nodemedic.model.errors import PermanentError, ServiceError
from nodemedic.model.messages import Notice
from nodemedic.policy.sections import Slack
from nodemedic.runtime.telemetry import logger, report_error
from nodemedic.slack import checks
from nodemedic.slack.channel import Channel, Wait
from nodemedic.slack.notifier import Notifier
from nodemedic.world import services
from nodemedic.world.policy_versions import NOW

# Stop with this much time left, which is enough for one more round of calls to Slack.
_RESERVE_MS = 18_000


@logger.inject_lambda_context(clear_state=True)
def handler(event: dict[str, Any], context: Any) -> dict[str, Any]:
    settings = services().settings
    if "Records" not in event:
        return _check(event)
    # Powertools' batch processor handles records one by one. Here the notifications for one Slack
    # post are combined into one call.
    left = list(event["Records"]) if settings.slack_secret else []
    try:
        if left:
            _deliver(left, context)
    except ServiceError as error:
        logger.warning("Slack will be tried again", extra={"error": str(error)})
        for record in left:
            retry_soon(
                settings.notice_queue, record, error.seconds if isinstance(error, Wait) else 0
            )
    return failures(left)


def _channel() -> Channel:
    return Channel(read_secret(services().aws, services().settings.slack_secret))


def _slack_policy() -> Slack:
    return services().policy_versions.current(NOW).file.policy.slack


def _check(event: dict[str, Any]) -> dict[str, Any]:
    settings = services().settings
    results: list[Check] = []
    try:
        if settings.slack_secret and event.get("check"):
            secret = read_secret(services().aws, settings.slack_secret)
            results += checks.run(secret, _slack_policy(), services())
    except ServiceError as error:
        results.append(Check("Slack", "failed", str(error), checks.PUT_SECRET))
    # Lambda's runtime would write a named tuple as an object.
    return {"configured": bool(settings.slack_secret), "checks": [*map(list, results)]}


def _deliver(left: list[Any], context: Any) -> None:
    """Remove each record from `left` once it is delivered or moved to the dead-letter queue."""
    settings = services().settings
    notifier = Notifier(services().records, _channel(), settings, _slack_policy().channels)
    by_post: dict[str, list[Any]] = {}

    def take(record: Any) -> None:
        by_post.setdefault(notifier.take(Notice.model_validate_json(record["body"])), []).append(
            record
        )

    def attempt(work: Callable[[], None], records: list[Any]) -> bool:
        try:
            _with_retry_after(work, context)
        except (ValidationError, PermanentError) as error:
            # The queue is FIFO, so retrying this record would block every notification behind it.
            cause = error if isinstance(error, PermanentError) else PermanentError("not a notice")
            report_error("a notice cannot be delivered", cause)
            for record in records:
                dead_letter(settings.notice_dead_letters, record, cause)
                left.remove(record)
            return False
        return True

    for record in list(left):
        attempt(partial(take, record), [record])
    for post_id, records in by_post.items():
        if attempt(partial(notifier.flush, post_id), records):
            left[:] = [record for record in left if record not in records]


def _with_retry_after(work: Callable[[], None], context: Any) -> None:
    """Run `work`, and sleep through Slack's Retry-After if this invocation has time for that."""
    while True:
        spare = (context.get_remaining_time_in_millis() - _RESERVE_MS) / 1000
        if spare < 0:
            raise Wait("out of time", 0)
        try:
            return work()
        except Wait as wait:
            if wait.seconds > spare:
                raise
            time.sleep(wait.seconds)
