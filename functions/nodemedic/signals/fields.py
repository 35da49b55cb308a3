"""What the event parsers share: field types, and errors that name the field at fault."""

import re
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from nodemedic.model.documents import complaint, field_path
from nodemedic.model.errors import BadInput
from nodemedic.model.signals import AnySignal

INSTANCE_ID = re.compile(r"i-[0-9a-f]{8,32}")
# Such as use1-az4, or usw2-lax1-az1 for a Local Zone.
ZONE_ID = re.compile(r"\b[a-z]{3,6}\d{1,2}(-[a-z]{3}\d)?-az\d{1,2}\b")


class PartlyBad(BadInput):
    """Some parts of an event cannot be read. `signals` come from the parts that can."""

    def __init__(self, message: str, signals: list[AnySignal]) -> None:
        super().__init__(message)
        self.signals = signals


def _moment(value: object) -> datetime:
    """AWS uses ISO 8601 with several offsets, and RFC 1123 in Health events."""
    text = value.strip() if isinstance(value, str) else ""
    try:
        if text[:4].isdigit():
            moment = datetime.fromisoformat(re.sub(r" ?(UTC|GMT)$", "Z", text.upper()))
        else:
            moment = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        raise ValueError("expected a time such as 2026-03-10T14:00:00Z") from None
    if moment.tzinfo is None:
        raise ValueError("has no time zone; write it as 2026-03-10T14:00:00Z")
    if not 1969 <= moment.year < 3000:
        raise ValueError(f"the year {moment.year} is out of range")
    return moment.astimezone(UTC)


def _instance_id(value: object) -> str:
    text = value.strip().lower() if isinstance(value, str) else ""
    if not INSTANCE_ID.fullmatch(text):
        raise ValueError("expected an instance id such as i-0a1b2c3d4e5f00001")
    return text


Moment = Annotated[datetime, BeforeValidator(_moment)]
InstanceId = Annotated[str, BeforeValidator(_instance_id)]
Lower = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Upper = BeforeValidator(lambda value: value.strip().upper() if isinstance(value, str) else value)


def folded(key: str) -> str:
    return re.sub(r"[\s_-]", "", key).lower()


def pick(event: dict[str, Any], key: str) -> Any:
    return next((value for name, value in event.items() if folded(name) == folded(key)), None)


class Shape(BaseModel):
    """Part of an event. AWS spells keys in several ways, so case, - and _ are ignored."""

    model_config = ConfigDict(defer_build=True, str_strip_whitespace=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _respell(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        names = {folded(name): field.alias or name for name, field in cls.model_fields.items()}
        names |= {folded(alias): alias for alias in names.values()}
        given = ((names.get(folded(key)), value) for key, value in data.items())
        return {name: value for name, value in given if name and value not in (None, "")}


T = TypeVar("T", bound=Shape)


def read(shape: type[T], data: Any, within: str = "") -> T:
    try:
        return shape.model_validate(data)
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(filter(None, (within, field_path(fault))))
        raise BadInput(f"{where}: {complaint(fault)}") from None


class Envelope(Shape):
    source: str
    time: Moment
    region: str = ""
    detail: dict[str, Any]
