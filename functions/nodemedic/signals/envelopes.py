"""Takes an event out of its envelopes (SQS, SNS, a list) and hands it to its family's parser."""

from collections.abc import Callable
from typing import Any

from nodemedic.model import published
from nodemedic.model.documents import load_json, shallow
from nodemedic.model.errors import BadInput
from nodemedic.model.signals import AnySignal
from nodemedic.signals import alarms, alerts, autoscaling, ec2, health, zonal_shift
from nodemedic.signals.fields import Envelope, folded, pick, read

_MAX_ENVELOPES = 6
_PARSERS: dict[str, Callable[[Envelope], list[AnySignal]]] = {
    folded(detail_type): parser
    for family in (ec2, autoscaling, health, alarms, zonal_shift)
    for detail_type, parser in family.PARSERS.items()
}


def split_batch(event: Any) -> list[Any]:
    """The parts of a delivery that succeed or fail on their own."""
    records = event.get("Records") if isinstance(event, dict) else event
    return records if isinstance(records, list) else [event]


def parse_event(event: Any) -> list[AnySignal]:
    """The event's signals. Empty for an irrelevant event. Raises BadInput for a malformed one."""
    return _parse(shallow(event), _MAX_ENVELOPES)


def _parse(event: Any, envelopes_left: int) -> list[AnySignal]:
    if not envelopes_left:
        raise BadInput(f"wrapped in more than {_MAX_ENVELOPES} envelopes")
    if isinstance(event, list):
        return [signal for part in event for signal in _parse(part, envelopes_left)]
    if not isinstance(event, dict):
        raise BadInput("an event must be a JSON object")
    # A user's rule may forward our own events to the inbox, whole or only their detail.
    if event.get("source") == published.SOURCE or event.get("schema_name") == published.SCHEMA:
        return []
    if (inner := _contents(event)) is not None:
        return _parse(inner, envelopes_left - 1)
    if (detail_type := pick(event, "detail-type")) is not None:
        if not isinstance(detail_type, str):
            raise BadInput("detail-type: expected text")
        parser = _PARSERS.get(folded(detail_type))
        return parser(read(Envelope, event)) if parser else []
    if pick(event, "alarmData") is not None:
        return alarms.from_action(event)
    if pick(event, "AlarmName") is not None:
        return alarms.from_sns(event)
    if pick(event, "AutoScalingGroupName") is not None:
        return autoscaling.from_message(event)
    if pick(event, "alerts") is not None:
        return alerts.from_notification(event)
    raise BadInput("detail-type: is missing, and it is no alarm, alert or Auto Scaling message")


def _contents(event: dict[str, Any]) -> Any:
    for key in ("Records", "Sns"):
        if (inner := pick(event, key)) is not None:
            return inner
    for key in ("body", "Message"):
        if isinstance(text := pick(event, key), str):
            try:
                return [load_json(text)]
            except BadInput as error:
                raise BadInput(f"{key}: {error}{_likely_cause(event, key)}") from None
    return None


def _likely_cause(event: dict[str, Any], key: str) -> str:
    attributes = pick(event, "MessageAttributes")
    if isinstance(attributes, dict) and "truncated" in attributes:
        return "; the sender cut it off at the size limit of SNS, so group its alerts by node"
    return "; an alert needs the template in docs/prometheus.md#alerts" if key == "Message" else ""
