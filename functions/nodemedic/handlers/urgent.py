"""Messages from the urgent queue: the follow-ups of forced work, and a copy of each warning.

Lambda invokes the events function once for each event, and retries one that it has throttled
ever more slowly. The copies come here in batches, so a wave needs only a few slots.
"""

import contextlib
from typing import Any

from nodemedic.handlers.resuming import Message, read_follow_up, work_through
from nodemedic.model.errors import BadInput
from nodemedic.model.signals import InstanceSignal
from nodemedic.runtime.telemetry import logger
from nodemedic.signals import parse_event
from nodemedic.world import services


@logger.inject_lambda_context(clear_state=True)
def handler(event: dict[str, Any], context: Any) -> Any:
    return work_through(event, context, services().settings.urgent_queue, _read)


def _read(body: Any) -> list[Message]:
    if "detail-type" not in body:
        return read_follow_up(body)
    # The events function keeps a malformed event as a dead letter, and once is enough.
    with contextlib.suppress(BadInput):
        return [signal for signal in parse_event(body) if isinstance(signal, InstanceSignal)]
    return []
