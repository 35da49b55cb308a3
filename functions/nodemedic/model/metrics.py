"""CloudWatch series and their data."""

from datetime import datetime
from typing import NamedTuple

from nodemedic.model.base import Stored

CONTAINER_INSIGHTS = "ContainerInsights"
AGENT = "CWAgent"


class Series(Stored):
    namespace: str
    name: str
    dimensions: dict[str, str] = {}
    stat: str = "Maximum"


class Query(Stored):
    """One entry of an alarm: a series, or metric math over the other entries."""

    id: str
    series: Series | None = None
    expression: str | None = None
    is_result: bool = True


class Point(NamedTuple):
    at: datetime
    value: float
