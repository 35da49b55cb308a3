"""Messages from the follow-up queue: chosen work, and whatever else can wait."""

from typing import Any

from nodemedic import upgrade
from nodemedic.engine.intake import Intake
from nodemedic.handlers.batches import seconds_left, work_through
from nodemedic.handlers.wiring import engine
from nodemedic.model.messages import FollowUp
from nodemedic.runtime.telemetry import logger
from nodemedic.world import services


@logger.inject_lambda_context(clear_state=True)
def handler(event: dict[str, Any], context: Any) -> Any:
    intake = Intake(engine(), seconds_left(context), capped=True)

    def follow_up(body: Any) -> None:
        intake.resume(FollowUp.model_validate(upgrade.follow_up(body)))

    return work_through(event, services().settings.follow_up_queue, follow_up)
