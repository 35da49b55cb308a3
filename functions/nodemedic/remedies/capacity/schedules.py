"""The `schedule` remedy, which places a hold for each open window of a schedule.

A window needs no code to end it. Its hold expires like any other, so a pause or an outage of this
remedy cannot leave a min size raised.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from nodemedic import pools
from nodemedic.actions.base import Action, Again, Outcome, Result, Step, Targets
from nodemedic.actions.hold import hold
from nodemedic.actions.hold.record import Hold
from nodemedic.kit.ladder import Ladder, Offer, Rung
from nodemedic.kit.remedy import Case
from nodemedic.model.base import Text
from nodemedic.model.blocking import HeldBy, Intent
from nodemedic.model.clock import now, seconds
from nodemedic.model.endings import Conclusion, NothingToDo, Notified, SubjectGone
from nodemedic.model.facts import Fact
from nodemedic.model.incident import About, Incident
from nodemedic.model.text import shell
from nodemedic.pools import Pool
from nodemedic.remedies.capacity import launch_failures
from nodemedic.remedies.capacity.due_windows import ScheduleDue, differences
from nodemedic.remedies.capacity.facts import HoldPlaced
from nodemedic.remedies.capacity.holds import PlaceHold
from nodemedic.remedies.capacity.policy import Capacity
from nodemedic.remedies.capacity.windows import Window
from nodemedic.world import Snapshot, World


class AwaitingWindowsNodes(Fact):
    min: int


class WindowFilled(Conclusion):
    min: int


class WindowUnfilled(Notified):
    """A window lacks nodes.

    This only notifies; if pods wait, the capacity remedy calls a person.
    """

    min: int
    ready: int
    max: int
    # What the pool gives as the cause, of its failed launches or of its max.
    why: Text = ""


class NoWindowOpen(NothingToDo):
    pass


class HoldWindow(PlaceHold):
    """Places a window's hold. The policy asks for it explicitly, so no cap blocks or counts it."""

    is_capped_apart = True

    def targets(self, step: Step) -> Targets:
        return replace(super().targets(step), is_capped_apart=True)


class WithdrawWindows(Action):
    is_undo = True

    asg: str
    group: str
    holds: list[str]
    down_to: int = 0

    def preview(self, step: Step) -> list[Intent]:
        return [Intent(verb="lower_window" if self.down_to else "end_window", target=self.group)]

    def advance(self, step: Step) -> Outcome:
        hold.withdraw(step.world, self.asg, self.holds, self.down_to)
        return Result.DONE


def admit(signal: ScheduleDue, _: World) -> list[Case]:
    return [Case(signal.asg, signal, About(group=signal.group))]


@dataclass(frozen=True)
class Timetable:
    step: Step
    group: Pool
    opening: list[Window]
    outdated: list[str]
    # The highest min among the open windows that have their hold.
    held_min: int
    outdated_min: int


def read_the_timetable(step: Step) -> Timetable | Conclusion:
    group = pools.get(step.incident.subject, step.world)
    if group is None:
        return SubjectGone(what="group")
    ambiguous = step.incident.signals_of(ScheduleDue)[-1].ambiguous
    windows = step.world.policy.section(Capacity).open_windows(group, now(), ambiguous)
    record = hold.records(step.world).get(group.key)
    held_min = max((one.min for one in windows if record and record.hold(one.id)), default=0)
    opening, outdated = differences(windows, record, now())
    outdated_min = (
        max((h.min for h in record.holds if h.id in outdated), default=0) if record else 0
    )
    return Timetable(step, group, opening, outdated, held_min, outdated_min)


def lower_outdated_windows(timetable: Timetable) -> Iterator[Offer]:
    """Lower the hold of an edited window. As an undo, this runs even during a pause."""
    group, ids = timetable.group, timetable.outdated
    size = max((one.min for one in timetable.opening), default=0)
    if 0 < size < timetable.outdated_min:
        yield WithdrawWindows(
            id=f"lower {ids} {size}", asg=group.key, group=group.name, holds=ids, down_to=size
        )


def open_windows(timetable: Timetable) -> Iterator[Offer]:
    group = timetable.group
    for window in timetable.opening:
        wanted = Hold(
            id=window.id,
            min=window.min,
            owner="a schedule",
            reason="From capacity.schedules",
            starts=window.starts,
            until=window.ends,
        )
        left = f"{int((window.ends - window.starts).total_seconds() // 60)}m"
        command = shell("nodemedic", "hold", window.group, "--min", window.min, "--for", left)
        # If an edit is reverted within one incident, the same window needs a new action id.
        tries = len(timetable.step.incident.actions_of(WithdrawWindows))
        yield HoldWindow(
            id=f"{window.id} {tries}", asg=group.key, group=group.name, hold=wanted, command=command
        )


def withdraw_outdated_windows(timetable: Timetable) -> Iterator[Offer]:
    """Runs after the edited window has its hold, so that the min does not dip in between."""
    if ids := timetable.outdated:
        group, placed = timetable.group, len(timetable.step.incident.actions_of(HoldWindow))
        yield WithdrawWindows(
            id=f"withdraw {ids} {placed}", asg=group.key, group=group.name, holds=ids
        )


def wait_for_the_nodes(timetable: Timetable) -> Iterator[Offer]:
    step, group, wanted = timetable.step, timetable.group, timetable.held_min
    placed = step.incident.facts.last(HoldPlaced)
    if not (wanted and placed):
        return
    ready = group.ready_size(Snapshot(step.world, []))
    if ready >= wanted:
        yield WindowFilled(min=wanted)
        return
    failure = launch_failures.of_window(group, wanted, step)
    until = placed.at + step.world.policy.evacuate.node_wait
    if failure or ready >= group.max or now() >= until:
        why, command = "", group.launch_command
        if failure:
            why, command = failure.message, failure.command
        elif wanted > group.max:
            why, command = group.ceiling(wanted)
        yield WindowUnfilled(min=wanted, ready=ready, max=group.max, why=why, command=command)
    else:
        yield Again.polling(placed.at, AwaitingWindowsNodes(min=wanted), until, most=seconds(30))


LADDER = Ladder(
    symptom=read_the_timetable,
    rungs=[
        Rung(lower_outdated_windows),
        Rung(open_windows),
        Rung(withdraw_outdated_windows),
        Rung(wait_for_the_nodes),
    ],
    out_of_rungs=lambda _: NoWindowOpen(),
)


def is_routine(incident: Incident) -> bool:
    return not incident.has(HeldBy) and all(one.state == "done" for one in incident.conclusions)


def cause_is_gone(incident: Incident, snapshot: Snapshot) -> bool:
    return snapshot.no_longer_finds(incident)
