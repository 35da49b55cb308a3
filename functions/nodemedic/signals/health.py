"""AWS Health events: scheduled maintenance and retirement, one signal per instance."""

from typing import Annotated

from pydantic import Field

from nodemedic.model.signals import AnySignal, Maintenance
from nodemedic.signals.fields import INSTANCE_ID, Envelope, Lower, Moment, Shape, Upper, read


class _Kind(Shape):
    service: Annotated[str, Lower]
    category: Annotated[str, Lower] = Field(alias="eventTypeCategory")


class _Entity(Shape):
    value: Annotated[str, Lower] = Field(alias="entityValue")
    status: Annotated[str, Lower] = ""
    status_code: Annotated[str, Lower] = ""


class _Change(Shape):
    arn: str = Field(alias="eventArn")
    code: Annotated[str, Upper] = Field(alias="eventTypeCode")
    start: Moment = Field(alias="startTime")
    end: Moment | None = Field(None, alias="endTime")
    status: Annotated[str, Lower] = Field("", alias="statusCode")
    region: Annotated[str, Lower] = Field("", alias="eventRegion")
    backup: bool = Field(False, alias="backupEvent")
    entities: list[_Entity] = Field([], alias="affectedEntities")


def _health(event: Envelope) -> list[AnySignal]:
    kind = read(_Kind, event.detail, "detail")
    if (kind.service, kind.category) != ("ec2", "scheduledchange"):
        return []
    change = read(_Change, event.detail, "detail")
    return [
        Maintenance(
            at=event.time,
            instance_id=entity.value,
            event_arn=change.arn,
            code=change.code,
            region=change.region or event.region,
            start=change.start,
            end=change.end,
            closed=change.status == "closed" or "resolved" in (entity.status, entity.status_code),
            backup_copy=change.backup,
        )
        for entity in change.entities
        if INSTANCE_ID.fullmatch(entity.value)
    ]


PARSERS = {"AWS Health Event": _health}
