"""Holds up a group's min size until the pods that wait for it are running."""

from datetime import timedelta

from nodemedic import pools
from nodemedic.actions.base import Action, Again, Outcome, Result, Share, Step, Targets
from nodemedic.actions.hold import hold
from nodemedic.actions.hold.record import Hold
from nodemedic.model.base import Sample
from nodemedic.model.blocking import Intent
from nodemedic.model.clock import minutes, now, seconds, since, span
from nodemedic.model.endings import Conclusion, SubjectGone
from nodemedic.model.pods import Pod
from nodemedic.model.text import shell, some
from nodemedic.remedies.capacity import eligibility, launch_failures, unhelped
from nodemedic.remedies.capacity.facts import (
    HoldReleased,
    LaunchesFail,
    NoLongerPending,
    PodsStarted,
    StillPending,
)
from nodemedic.remedies.capacity.policy import Capacity


class HoldForPods(Action):
    PHASES = ("placing", "holding")

    asg: str
    group: str
    min: int
    gpus: int
    pods: list[str]
    # How many of the pods fit on the nodes that the hold adds.
    room_for: int
    lasts: timedelta

    def targets(self, step: Step) -> Targets:
        world = step.world
        pool = None if self.phase == "holding" else pools.get(self.asg, world)
        if pool is None:
            return Targets()
        holds = (one for record in hold.records(world).all() for one in record.holds)
        room = world.policy.section(Capacity).max_held_gpus - sum(h.gpus for h in holds if h.manual)
        share = Share("max_held_gpus", self.gpus, room)
        # While launches fail, each new pod needs a hold of its own: first on the group, to see
        # whether it still fails, and then on the fallback. A cooldown would leave it Pending.
        may_fall_back = step.incident.has(LaunchesFail) or eligibility.fallbacks_of(pool, world)
        return Targets(
            marks=dict(pool.marks),
            share=share,
            is_capped_apart=bool(may_fall_back),
            launches_in=lambda: pool,
        )

    def preview(self, step: Step) -> list[Intent]:
        pool = pools.get(self.asg, step.world)
        present = pool.min if pool else 0
        return [Intent(verb="hold", target=self.group, amount=self.min, at_present=present)]

    def by_hand(self, step: Step) -> str | None:
        return shell("nodemedic", "hold", self.group, "--min", self.min, "--for", span(self.lasts))

    def advance(self, step: Step) -> Outcome:
        pool = pools.get(self.asg, step.world)
        if pool is None:
            return SubjectGone(what="group")
        pods = list(filter(None, map(step.world.pods.get, self.pods)))
        waiting = [pod for pod in pods if pod.phase == "Pending"]
        if len(self.pods) - len(waiting) >= self.room_for:
            self.undo(step)
            return self._pods_no_longer_wait([pod for pod in pods if pod.phase != "Pending"], step)
        held_at = self.entered.get("holding", now())
        if since(held_at) > self.lasts:
            unhelped.remember(waiting, step.world)
            return StillPending(
                group=self.group,
                held_for=self.lasts,
                pods=Sample.of(pod.key for pod in waiting),
                scheduler_message=waiting[0].scheduler_message,
                command=shell("nodemedic", "why-pending", waiting[0].key),
            )
        wanted = Hold(
            id=step.incident.id,
            min=self.min,
            owner=f"incident {step.incident.id}",
            reason=f"for {some(self.pods)}",
            # If this incident is lost, the sweep ends the hold shortly after the incident would
            # have.
            until=held_at + self.lasts + minutes(2),
            gpus=self.gpus,
        )
        hold.place(step.world, pool, wanted)
        step.record(hold.Holding(group=self.group, min=self.min))
        self.enter("holding")
        if launch_failures.of_hold(pool, self.entered["placing"], self.min, step):
            return Result.FAILED
        return Again.polling(held_at, most=seconds(15))

    def undo(self, step: Step) -> None:
        fails = any(one.asg == self.asg for one in step.incident.facts.of(LaunchesFail))
        why = "its launches fail" if fails else "it was released"
        if hold.release_own(step.world, self.asg, step.incident.id, why):
            step.record(HoldReleased(group=self.group, launches_fail=fails))

    def _pods_no_longer_wait(self, running: list[Pod], step: Step) -> Conclusion:
        if not self.reached("holding"):
            return NoLongerPending()
        failures = step.incident.facts.of(LaunchesFail)
        return PodsStarted(
            group=self.group,
            min=self.min,
            held_for=since(self.entered["holding"]),
            is_fallback=bool(failures),
            pods=Sample.of(pod.key for pod in running),
            command=failures[0].fix if failures else None,
        )
