"""The sweep function, which a schedule invokes every minute."""

from typing import Any

from nodemedic.commands.live_policy.policy_changes import store_deployed
from nodemedic.commands.slack_app import keep_capped
from nodemedic.engine.sweep import sweep
from nodemedic.handlers.batches import seconds_left
from nodemedic.handlers.standby import Standby
from nodemedic.handlers.wiring import engine
from nodemedic.model.errors import ServiceError
from nodemedic.runtime.telemetry import logger, report_error
from nodemedic.world import services
from nodemedic.world.policy_versions import NOW


@logger.inject_lambda_context(clear_state=True)
def handler(event: Any, context: Any) -> dict[str, int]:
    services().policy_versions.refresh(NOW)
    with Standby(engine(), seconds_left(context)) as standby:
        try:
            return sweep(engine(), standby, seconds_left(context))
        finally:
            _store_a_deployed_policy()
            _cap_the_slack_function()


def _store_a_deployed_policy() -> None:
    """It is in force in the new functions already. This gives it its number, and tells Slack."""
    try:
        store_deployed(engine())
    except ServiceError as error:
        report_error("the deployed policy was not checked", error)


def _cap_the_slack_function() -> None:
    try:
        if services().settings.slack_interactive:
            keep_capped(services())
    except ServiceError as error:
        report_error("the Slack function's cap was not checked", error)
