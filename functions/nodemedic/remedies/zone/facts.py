"""The facts and conclusions of a zone in trouble."""

from datetime import datetime, timedelta

from nodemedic.model.endings import Conclusion, NothingToDo, Notified
from nodemedic.model.facts import Fact


class ShiftSeen(Fact):
    zone: str
    began_at: datetime
    # None for an autoshift.
    until: datetime | None


class ZoneAvoided(Fact):
    zone: str


class AwaitingUncordons(Fact):
    """The shift is over, and EKS has yet to lift its cordons."""


class ZoneRecovered(Conclusion):
    zone: str


class ZoneIssueLapsed(Notified):
    """AWS has sent no end to its issue, and events can be lost."""

    zone: str
    silent_for: timedelta


class ZoneIsWell(NothingToDo):
    pass
