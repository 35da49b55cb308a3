"""Auto Scaling events: lifecycle actions and the results of activities."""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field

from nodemedic.model.cloud import launch_cause
from nodemedic.model.signals import AnySignal, Launched, LaunchFailed, LifecycleHook, Terminated
from nodemedic.model.text import clip
from nodemedic.signals.fields import Envelope, InstanceId, Lower, Moment, Shape, pick, read

_Parser = Callable[[datetime, Any, str], list[AnySignal]]
_TERMINATING = "autoscaling:ec2_instance_terminating"


class _Group(Shape):
    group: str = Field(alias="AutoScalingGroupName", max_length=255)


class _Activity(_Group):
    instance_id: InstanceId = Field(alias="EC2InstanceId")
    origin: str | None = None
    destination: str | None = None
    cause: str = ""


class _Hook(_Activity):
    hook: str = Field(alias="LifecycleHookName", max_length=255)
    token: str = Field(alias="LifecycleActionToken", min_length=36, max_length=36)
    transition: Annotated[
        Literal["autoscaling:ec2_instance_terminating", "autoscaling:ec2_instance_launching"], Lower
    ] = Field(alias="LifecycleTransition")
    action: str | None = None


class _Place(Shape):
    availability_zone: str | None = None


class _Failure(_Group):
    message: str = Field(alias="StatusMessage")
    details: _Place = Field(default_factory=_Place)


class _Timed(Shape):
    time: Moment = Field(alias="Time")


def _hook(at: datetime, data: Any, within: str) -> list[AnySignal]:
    hook = read(_Hook, data, within)
    transition = "terminate" if hook.transition == _TERMINATING else "launch"
    return [LifecycleHook.model_validate({**dict(hook), "at": at, "transition": transition})]


def _launched(at: datetime, data: Any, within: str) -> list[AnySignal]:
    return [Launched.model_validate({**dict(read(_Activity, data, within)), "at": at})]


def _terminated(at: datetime, data: Any, within: str) -> list[AnySignal]:
    seen = read(_Activity, data, within)
    reclaim = "spot instance interruption" in seen.cause.lower()
    return [Terminated(at=at, instance_id=seen.instance_id, group=seen.group, spot_reclaim=reclaim)]


def _launch_failed(at: datetime, data: Any, within: str) -> list[AnySignal]:
    failure = read(_Failure, data, within)
    return [
        LaunchFailed(
            at=at,
            group=failure.group,
            cause=launch_cause(failure.message),
            message=clip(failure.message, 500),
            zone=failure.details.availability_zone,
        )
    ]


_NOTIFICATIONS: dict[str, _Parser] = {
    "autoscaling:ec2_instance_launch": _launched,
    "autoscaling:ec2_instance_launch_error": _launch_failed,
    "autoscaling:ec2_instance_terminate": _terminated,
}


def from_message(message: dict[str, Any]) -> list[AnySignal]:
    """What Auto Scaling sends straight to SQS or SNS, with no EventBridge envelope."""
    kind = str(pick(message, "Event") or pick(message, "LifecycleTransition")).strip().lower()
    if kind == "autoscaling:test_notification":
        return []
    parser = _NOTIFICATIONS.get(kind) if pick(message, "Event") else _hook
    return parser(read(_Timed, message).time, message, "") if parser else []


def _enveloped(parser: _Parser) -> Callable[[Envelope], list[AnySignal]]:
    return lambda event: parser(event.time, event.detail, "detail")


PARSERS = {
    "EC2 Instance-terminate Lifecycle Action": _enveloped(_hook),
    "EC2 Instance-launch Lifecycle Action": _enveloped(_hook),
    "EC2 Instance Launch Successful": _enveloped(_launched),
    "EC2 Instance Launch Unsuccessful": _enveloped(_launch_failed),
    "EC2 Instance Terminate Successful": _enveloped(_terminated),
}
