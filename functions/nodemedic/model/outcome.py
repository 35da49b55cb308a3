"""What a step returns."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from nodemedic.model.base import Stored
from nodemedic.model.clock import now, seconds, since

_MINUTE = seconds(60)


@dataclass(frozen=True)
class Again:
    after: timedelta
    note: str

    @classmethod
    def polling(
        cls, began: datetime, note: str, until: datetime | None = None, most: timedelta = _MINUTE
    ) -> "Again":
        """Look often at first and less often as the wait grows, but never past `until`."""
        after = min(max(since(began) / 5, seconds(1)), most)
        if until and until > now():
            after = min(after, until - now())
        return cls(after, note)


class Ending(Stored):
    state: Literal["done", "notified", "superseded", "needs_person"]
    reason: str
    command: str | None = None
    runbook: str | None = None


Outcome = Again | Ending


def done(reason: str, command: str | None = None) -> Ending:
    return Ending(state="done", reason=reason, command=command)


def notified(reason: str, command: str | None = None) -> Ending:
    return Ending(state="notified", reason=reason, command=command)


def superseded(reason: str) -> Ending:
    return Ending(state="superseded", reason=reason)


def needs_person(runbook: str, reason: str, command: str | None) -> Ending:
    """`runbook` is the heading in docs/runbook.md that says what to do."""
    return Ending(state="needs_person", reason=reason, command=command, runbook=runbook)
