"""Messages from the urgent queue: the follow-ups of forced work, and a copy of each warning.

Lambda invokes the events function once for each event, and retries one that it has throttled
ever more slowly. The copies come here in batches, so a wave needs only a few slots.
"""

import contextlib
from typing import Any

from nodemedic import upgrade
from nodemedic.engine.intake import Intake
from nodemedic.handlers.batches import seconds_left, work_through
from nodemedic.handlers.wiring import engine
from nodemedic.model.errors import BadInput
from nodemedic.model.messages import FollowUp
from nodemedic.model.signals import InstanceSignal
from nodemedic.runtime.telemetry import logger
from nodemedic.signals import parse_event
from nodemedic.world import services


@logger.inject_lambda_context(clear_state=True)
def handler(event: dict[str, Any], context: Any) -> Any:
    intake = Intake(engine(), seconds_left(context), capped=True)

    def take(body: Any) -> None:
        if "detail-type" not in body:
            intake.resume(FollowUp.model_validate(upgrade.follow_up(body)))
            return
        for signal in _signals_in(body):
            intake.accept_copy(signal)

    return work_through(event, services().settings.urgent_queue, take)


def _signals_in(event: Any) -> list[InstanceSignal]:
    # The events function keeps a malformed event as a dead letter, and once is enough.
    with contextlib.suppress(BadInput):
        return [signal for signal in parse_event(event) if isinstance(signal, InstanceSignal)]
    return []
