"""The `hold` remedy: the commands `hold` and `release`, and the end of expired holds."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from pydantic import Field

from nodemedic import pools
from nodemedic.actions.base import Action, Again, Outcome, Result, Step, Targets
from nodemedic.actions.hold import hold
from nodemedic.actions.hold.record import Hold
from nodemedic.kit.ladder import Ladder, Offer, Rung
from nodemedic.kit.remedy import Case
from nodemedic.model.base import fingerprint
from nodemedic.model.blocking import Intent
from nodemedic.model.clock import minutes, now, seconds, since, span
from nodemedic.model.endings import Conclusion, SubjectGone
from nodemedic.model.errors import BadInput, PermanentError
from nodemedic.model.incident import About, Incident
from nodemedic.model.requests import Change, GroupName
from nodemedic.model.signals import Asked
from nodemedic.model.text import shell
from nodemedic.model.units import LARGEST_COUNT, Period
from nodemedic.pools import Pool
from nodemedic.remedies.capacity.expiry import HoldDue
from nodemedic.remedies.capacity.facts import HoldPlaced, HoldsEnded, HoldsSettled
from nodemedic.remedies.capacity.policy import Capacity
from nodemedic.world import World

# How long Kubernetes may take to create a hold's placeholders.
_TAKES_EFFECT_WITHIN = minutes(2)


class HoldRequest(Change):
    """Give a group a min size that expires."""

    command: Literal["hold"] = "hold"
    group: GroupName
    min: int = Field(ge=1, le=LARGEST_COUNT, strict=True, description="The min size.")
    lasts: Period = Field(alias="for", description="How long, such as 2h.")


class ReleaseRequest(Change):
    """End every hold on a group, and the open window of its schedule."""

    command: Literal["release"] = "release"
    group: GroupName


class PlaceHold(Action):
    asg: str
    group: str
    hold: Hold
    command: str

    def targets(self, step: Step) -> Targets:
        group = pools.get(self.asg, step.world)
        if group is None:
            return Targets()
        grows = self.hold.min > group.desired
        return Targets(marks=group.marks, launches_in=(lambda: group) if grows else None)

    def preview(self, step: Step) -> list[Intent]:
        group = pools.get(self.asg, step.world)
        present = group.min if group else 0
        return [Intent(verb="hold", target=self.group, amount=self.hold.min, at_present=present)]

    def by_hand(self, step: Step) -> str | None:
        return self.command

    def advance(self, step: Step) -> Outcome:
        group, wanted = pools.get(self.asg, step.world), self.hold
        if group is None:
            return SubjectGone(what="group")
        hold.place(step.world, group, wanted)
        size, began_at = min(wanted.min, group.max), self.began_at or now()
        if not group.has_taken_min(size):
            if since(began_at) > _TAKES_EFFECT_WITHIN:
                late = f"Kubernetes did not create the placeholders that hold {self.group}"
                raise PermanentError(f"{late} within {span(_TAKES_EFFECT_WITHIN)}")
            return Again.polling(began_at, most=seconds(10))
        step.record(
            HoldPlaced(group=self.group, min=size, until=wanted.until, or_more=group.min > size)
        )
        return Result.DONE

    def undo(self, step: Step) -> None:
        hold.release_own(step.world, self.asg, self.hold.id)


class EndHolds(Action):
    """Ends the expired holds. For a `release`, also ends all that were requested before it."""

    is_undo = True

    asg: str
    group: str
    original_min: int
    on_request: bool
    spared: list[str] = []
    # Slack gets no message, because only scheduled windows are ending, and on time, or because a
    # min that was left raised is coming down.
    is_routine: bool = False
    # A person's release ends a window before its time.
    cuts_a_window_short: bool = False

    def preview(self, step: Step) -> list[Intent]:
        release = Intent(verb="release", target=self.group, amount=self.original_min)
        window = Intent(verb="end_window", target=self.group)
        return [release, window] if self.cuts_a_window_short else [release]

    def by_hand(self, step: Step) -> str | None:
        return shell("nodemedic", "release", self.group)

    def advance(self, step: Step) -> Outcome:
        def is_released(held: Hold) -> bool:
            return self.on_request and held.id not in self.spared

        record = hold.release(step.world, self.asg, is_released)
        # A worker that has died may have released them already.
        if record := record or hold.records(step.world).get(self.asg):
            why = next(reversed(record.ended.values()), "")
            step.record(
                HoldsEnded(
                    why=why,
                    holds_left=len(record.holds),
                    cut_a_window_short=self.cuts_a_window_short,
                )
            )
        if left := hold.left_raised(record):
            step.record(left)
        return Result.DONE


class SkipWindows(Action):
    """Ends an open window that has no hold yet, as during a pause, when a person runs `release`."""

    is_undo = True

    asg: str
    group: str
    windows: list[str]

    def preview(self, step: Step) -> list[Intent]:
        return [Intent(verb="end_window", target=self.group)]

    def advance(self, step: Step) -> Outcome:
        if group := pools.get(self.asg, step.world):
            hold.forgo(step.world, group, self.windows)
            step.record(HoldsEnded(why="", holds_left=0, cut_a_window_short=True))
        return Result.DONE


def admit(signal: Asked | HoldDue, world: World) -> list[Case]:
    if isinstance(signal, HoldDue):
        record = hold.records(world).get(signal.group)
        return [Case(signal.group, signal, About(group=record.name if record else signal.group))]
    request = signal.request
    assert isinstance(request, HoldRequest | ReleaseRequest)
    group = pools.named(request.group, world)
    if isinstance(request, HoldRequest):
        if request.min > group.max:
            above = f"min {request.min} is above the max of {group.name}, which is {group.max}"
            why, fix = group.ceiling(request.min)
            raise BadInput(f"{above}: {why}. To allow it: {fix}" if why else above)
        if group.is_control_plane:
            raise BadInput(f"{group.name} runs the control plane, which nodemedic never changes")
    return [Case(group.key, signal, About(group=group.name))]


@dataclass(frozen=True)
class HoldRequests:
    step: Step
    group: Pool | None
    released_at: datetime | None
    # The `hold` requests since the last release, by the id that each hold gets.
    holds: dict[str, Asked]


def what_was_asked(step: Step) -> HoldRequests:
    asked = step.incident.signals_of(Asked)
    released_at = max((a.at for a in asked if isinstance(a.request, ReleaseRequest)), default=None)
    holds = {
        f"{step.incident.id}/{one.at:%M%S%f}": one
        for one in asked
        if isinstance(one.request, HoldRequest) and not (released_at and one.at < released_at)
    }
    return HoldRequests(step, pools.get(step.incident.subject, step.world), released_at, holds)


def skip_windows(requests: HoldRequests) -> Iterator[Offer]:
    group, world = requests.group, requests.step.world
    if not (group and requests.released_at):
        return
    near = world.policy.section(Capacity).open_windows(group, requests.released_at)
    windows = [one for one in near if one.starts <= requests.released_at]
    record = hold.records(world).get(group.key) if windows else None
    settled = set(record.ended) if record else set()
    if record and not requests.step.incident.actions_of(EndHolds):
        # The previous rung has not run, as in a dry run. It will end the windows that have a hold.
        settled |= {held.id for held in record.holds}
    if ids := [one.id for one in windows if one.id not in settled]:
        yield SkipWindows(id=f"skip {ids}", asg=group.key, group=group.name, windows=ids)


def end_holds(requests: HoldRequests) -> Iterator[Offer]:
    incident = requests.step.incident
    record = hold.records(requests.step.world).get(incident.subject)
    if record is None or record.original_min is None:
        return
    expired = [held.id for held in record.holds if held.until <= now()]
    concerned = [held for held in record.holds if held.id in expired] or record.holds
    is_as_set = requests.group is not None and requests.group.min in (
        record.applied,
        record.pending,
    )
    has_a_window = any(held.is_scheduled and held.id not in expired for held in record.holds)
    if requests.released_at or expired or incident.signals_of(HoldDue):
        ids = [f"end at {requests.released_at}", *([fingerprint(repr(expired))] if expired else [])]
        for action_id in ids:
            yield EndHolds(
                id=action_id,
                asg=record.asg,
                group=record.name,
                original_min=record.original_min,
                on_request=requests.released_at is not None,
                spared=list(requests.holds),
                is_routine=is_as_set and all(held.is_scheduled for held in concerned),
                cuts_a_window_short=has_a_window and requests.released_at is not None,
            )


def place_holds(requests: HoldRequests) -> Iterator[Offer]:
    step, group = requests.step, requests.group
    for hold_id, asked in requests.holds.items():
        request = asked.request
        if group is None or step.incident.tried(hold_id) or not isinstance(request, HoldRequest):
            continue
        wanted = Hold(
            id=hold_id,
            min=request.min,
            owner=request.requested_by,
            reason=request.reason,
            until=asked.at + request.lasts,
            gpus=group.accelerators_in(request.min),
            manual=True,
        )
        options = ("--min", request.min, "--for", span(request.lasts))
        command = shell("nodemedic", "hold", request.group, *options)
        yield PlaceHold(id=hold_id, asg=group.key, group=group.name, hold=wanted, command=command)


def report_the_sizes(requests: HoldRequests) -> Conclusion:
    group = requests.group
    if group is None:
        return SubjectGone(what="group")
    # The name as it was typed, since the bare name may be another pool's too.
    asked = (one.request for one in requests.holds.values())
    name = next((one.group for one in asked if isinstance(one, HoldRequest)), None)
    command = shell("nodemedic", "release", name) if name else None
    return HoldsSettled(group=group.name, min=group.min, desired=group.desired, command=command)


def is_routine(incident: Incident) -> bool:
    """True if nobody asked, nothing went wrong, and at most a scheduled window ended."""
    went_well = all(one.state == "done" for one in incident.conclusions)
    endings = incident.actions_of(EndHolds)
    return went_well and not incident.request and all(one.is_routine for one in endings)


LADDER = Ladder(
    symptom=what_was_asked,
    # Undo comes first, so that a guard which blocks a new hold cannot delay the end of an old one.
    rungs=[Rung(end_holds), Rung(skip_windows), Rung(place_holds)],
    out_of_rungs=report_the_sizes,
)
