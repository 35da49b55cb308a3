"""The events of zonal shifts, from Amazon Application Recovery Controller."""

from functools import partial
from typing import Annotated

from pydantic import Field

from nodemedic.model.signals import AnySignal, ZoneIssue, ZoneNews
from nodemedic.signals.fields import ZONE_ID, Envelope, Lower, Shape, read


class _Metadata(Shape):
    away_from: Annotated[str, Lower] = Field(alias="awayFrom", pattern=f"^{ZONE_ID.pattern}$")


class _Detail(Shape):
    metadata: _Metadata


def _shift(event: Envelope) -> list[AnySignal]:
    zone_id = read(_Detail, event.detail, "detail").metadata.away_from
    return [ZoneNews(at=event.time, zone_id=zone_id)]


def _autoshift(event: Envelope, *, closed: bool) -> list[AnySignal]:
    """AWS starts an autoshift only for an impaired zone, whichever resources it then shifts."""
    zone_id = read(_Detail, event.detail, "detail").metadata.away_from
    issue = {"issue": "autoshift", "code": "autoshift", "closed": closed}
    return [
        ZoneIssue.model_validate(
            {"at": event.time, "zone": zone_id, "region": event.region, **issue}
        )
    ]


PARSERS = {
    "Autoshift In Progress": partial(_autoshift, closed=False),
    "Autoshift Completed": partial(_autoshift, closed=True),
    **dict.fromkeys(
        (
            *("Manual Shift Started", "Manual Shift Updated", "Manual Shift Canceled"),
            *("Practice Run Started", "Practice Run Succeeded"),
            *("Practice Run Interrupted", "Practice Run Failed"),
            "FIS Experiment Autoshift In Progress",
            "FIS Experiment Autoshift Completed",
            "FIS Experiment Autoshift Canceled",
        ),
        _shift,
    ),
}
