"""The request for a roll, and how long a roll may last."""

from datetime import datetime, timedelta
from typing import Literal

from pydantic import Field, field_validator

from nodemedic.actions.base import Step
from nodemedic.actions.drain.action import options_of
from nodemedic.model.clock import span
from nodemedic.model.requests import GroupName, Terminating
from nodemedic.model.text import shell
from nodemedic.model.units import Period

# As long as an instance refresh may last.
LONGEST_ROLL = timedelta(days=14)
_LONGEST_WAIT = timedelta(days=7)


class RollRequest(Terminating):
    """Replace a group's nodes: a canary first, and then batches that move each job once."""

    click_warning = "This terminates the group's nodes, with all data on their disks."
    is_unattended = True

    command: Literal["roll"] = "roll"
    group: GroupName
    outdated: bool = Field(
        False, description="Only the nodes that differ from what the group would launch now."
    )
    wait_for_jobs: Period | None = Field(
        None, description="Let running jobs finish first, for at most this long, such as 12h."
    )

    @field_validator("wait_for_jobs")
    @classmethod
    def _leaves_time_to_roll(cls, wait: timedelta | None) -> timedelta | None:
        if wait and wait > _LONGEST_WAIT:
            raise ValueError(f"must be at most {span(_LONGEST_WAIT)}")
        return wait


def request_of(step: Step) -> RollRequest:
    request = step.incident.request
    assert isinstance(request, RollRequest)
    return request


def reason_of(step: Step) -> str:
    """For cordons, holds and Events."""
    return request_of(step).reason or f"roll of {step.incident.about.group}"


def expiry_of(step: Step) -> datetime:
    """When its cordons and holds lapse. No step can renew them during a pause."""
    return step.incident.opened_at + LONGEST_ROLL + timedelta(hours=1)


def command_for(step: Step, *, outdated: bool) -> str:
    """The command for another roll with the same options."""
    request = request_of(step)
    waits = ["--wait-for-jobs", span(request.wait_for_jobs)] if request.wait_for_jobs else []
    flags = [*["--outdated"] * outdated, *waits, *options_of(step)]
    return shell("nodemedic", "roll", request.group, *flags)
