"""AWS Health events: scheduled maintenance, one signal per instance, and issues in a zone."""

from typing import Annotated

from pydantic import Field

from nodemedic.model.signals import AnySignal, Maintenance, ZoneIssue
from nodemedic.model.text import clip
from nodemedic.signals.fields import (
    INSTANCE_ID,
    ZONE_ID,
    Envelope,
    Lower,
    Moment,
    Shape,
    Upper,
    read,
)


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


class _Description(Shape):
    latest_description: str = ""


class _Issue(_Change):
    zone: Annotated[str, Lower] = Field("", alias="availabilityZone")
    descriptions: list[_Description] = Field([], alias="eventDescription")


def _issue(event: Envelope) -> list[AnySignal]:
    """An issue of a whole region, or of single instances, names no zone and is left alone."""
    issue = read(_Issue, event.detail, "detail")
    # EventBridge's schema has no field for the zone, so its id is usually only in the description.
    # An issue is about the zone that it names first. A later sentence may recommend others.
    texts = (
        *(one.value for one in issue.entities),
        *(one.latest_description for one in issue.descriptions),
    )
    named = ZONE_ID.search(" ".join(texts).lower())
    is_of_instances = issue.code.startswith("AWS_EC2_INSTANCE_")
    if is_of_instances or not (zone := issue.zone or (named and named[0])):
        return []
    return [
        ZoneIssue(
            at=event.time,
            zone=clip(zone, 60),
            region=issue.region or event.region,
            issue=clip(issue.arn, 300),
            code=clip(issue.code, 100),
            closed=issue.status == "closed",
        )
    ]


def _health(event: Envelope) -> list[AnySignal]:
    kind = read(_Kind, event.detail, "detail")
    if (kind.service, kind.category) == ("ec2", "issue"):
        return _issue(event)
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
