"""The drain: cordon, evict in parallel, and list again until the node is empty."""

from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import ClassVar

from nodemedic.actions import (
    cordon,
    eviction,
    listing,
    pacing,
    protection,
    refusals,
    succession,
    suspects,
    wave,
)
from nodemedic.actions.aftermath import Aftermath
from nodemedic.actions.base import Action, Again, Step, Targets
from nodemedic.actions.drain_facts import DrainRefused, DrainTimedOut, Emptied, PodLeft, PodsRemain
from nodemedic.actions.drain_plan import Planned
from nodemedic.actions.eviction import NO_ANSWER, Answer
from nodemedic.actions.listing import OUTSTANDING
from nodemedic.actions.pod_facts import PodLedger
from nodemedic.actions.succession import Succession
from nodemedic.actions.terms import Terms
from nodemedic.model.base import Text
from nodemedic.model.clock import now, seconds, since, span
from nodemedic.model.cluster import Cause, Node, Pod
from nodemedic.model.endings import Conclusion
from nodemedic.model.holding import Intent
from nodemedic.model.incident import Incident
from nodemedic.model.requests import Emptying
from nodemedic.model.text import shell
from nodemedic.runtime.background import UNTIL_ANSWERED
from nodemedic.runtime.fanout import Pace
from nodemedic.runtime.telemetry import measure
from nodemedic.world import Snapshot, World

# Passes between fresh lists, so that a cache that has fallen far behind hides no pod for long.
_FRESH_EVERY = 10
_BETWEEN_CORDONS = seconds(1)
_LAST_REPLICA = Cause(kind="last_replica")
# Forced work enters `cordoned` once the cordon has had its turn, also if it has failed.
DRAIN_PHASES = ("cordoning", "cordoned", "waiting_for_storm", "evicting", "empty")


class Drain(Action):
    """The base of every action that empties a node. Each gives its `terms`, and calls `drain`."""

    PHASES: ClassVar[tuple[str, ...]] = DRAIN_PHASES
    final = True

    node: str
    reason: Text
    passes: int = 0
    moved_at: datetime | None = None
    # For each pod that is being refused, by its mark, a hash of what refuses it.
    refused: dict[str, str] = {}
    # The marks of the pods that this drain does not chase.
    came_back: list[str] = []
    # Set while a forced drain has no cordon, to when it last tried.
    cordon_failed_at: datetime | None = None
    succession: Succession = Succession()
    aftermath: Aftermath = Aftermath()

    def terms(self, step: Step) -> Terms:
        raise NotImplementedError

    def chosen_terms(self, until: datetime, step: Step) -> Terms:
        """The policy's, unless a person has asked for others."""
        policy, request = step.world.policy.evacuate, step.incident.request
        terms = Terms(
            self.reason,
            until,
            timeout=policy.drain_timeout,
            expendable_volumes=policy.expendable_volumes,
        )
        if not isinstance(request, Emptying):
            return terms
        return replace(
            terms,
            timeout=request.timeout or terms.timeout,
            destroy_unmanaged=request.force,
            destroy_local_data=request.delete_emptydir_data,
            ends_with_restart=False,
        )

    def refusal(self, step: Step) -> Conclusion | None:
        """Is there a pod that a chosen drain may not move?"""
        plan = [] if self.forced else self._look_ahead(step)
        blockers = [PodLeft(pod=p.pod.key, cause=p.move.why) for p in plan if p.is_to("blocked")]
        if not blockers:
            return None
        self._probe(plan, step)
        command = shell("nodemedic", "drain", self.node, "--dry-run")
        return DrainRefused(
            node=self.node, blockers=blockers[:20], total=len(blockers), command=command
        )

    def read_node(self, step: Step) -> Node | None:
        """Until the cordon, which holds only if the node has not changed, one read serves all."""
        read = partial(step.world.nodes.get, self.node)
        if self.reached("cordoned") or self.revision > 1:
            return read()
        name = f"node {self.node}"
        return step.world.calls.result(name, read, reuse_for=1, share=UNTIL_ANSWERED)

    def targets(self, step: Step) -> Targets:
        node = self.read_node(step)
        # Once it runs, each pass checks the pods that it has listed anyway.
        plan = [] if self.began_at else self._look_ahead(step)
        return Targets([node] if node else [], out_of_service=True, marks=_marks(plan))

    def preview(self, step: Step) -> list[Intent]:
        node, terms = step.world.nodes.get(self.node), self.terms(step)
        if node is None:
            return []
        if not (node.cordon and node.cordon.forced):
            step.world.nodes.cordon(node, cordon.describe(node, terms, step))
        plan = self._look_ahead(step)
        intents = [Intent(verb="cordon", target=node.name), *succession.preview(plan, step)]
        if evictions := self._probe(plan, step):
            intents.append(Intent(verb="evict", target=node.name, at_present=evictions))
        return intents

    def undo(self, step: Step) -> None:
        try:
            cordon.lift(self.node, step)
        finally:
            self.succession.undo(step)

    def by_hand(self, step: Step) -> str | None:
        return shell("nodemedic", "drain", self.node, *options_of(step))

    def drain(self, node: Node, terms: Terms, step: Step) -> Again | Conclusion | None:
        """One step toward an empty node. None once it is empty."""
        if again := self.keep_cordoned(node, terms, step):
            return again
        began_at = self.entered["cordoning"]
        worked = since(began_at) - step.incident.time_held(began_at)
        if terms.timeout and self.phase == "evicting" and worked > terms.timeout:
            return _timed_out(node, terms.timeout, PodLedger(step.incident.facts))
        pods = PodLedger(step.incident.facts)
        try:
            return self._pass(node, terms, pods, step)
        finally:
            pods.save()

    def keep_cordoned(self, node: Node, terms: Terms, step: Step) -> Again | None:
        is_first = not self.reached("cordoned")
        if is_first:
            self.enter("cordoning")
        if terms.forced:
            if is_first:
                listing.read_ahead(node.name, step.world, cached=True)
            may_ask = not self.cordon_failed_at or since(self.cordon_failed_at) > _BETWEEN_CORDONS
            if cordon.attempt(node, terms, step, may_ask=may_ask):
                self.cordon_failed_at = None
            elif may_ask:
                self.cordon_failed_at = now()
        else:
            if not is_first:
                cordon.require_ours(node, terms, step)
            cordon.ensure(node, terms, step)
        if self.phase == "cordoning":
            self.enter("cordoned")
        if not self.reached("evicting"):
            if ends := wave.pause_ends(node.name, self.entered["cordoned"], terms, step.world):
                if not self._in_wave:
                    self._see_pods(step)
                self.enter("waiting_for_storm")
                return Again(ends - now(), is_routine=True)
            self.enter("evicting")
        return None

    def wait_before_evicting(self, pods: PodLedger, step: Step) -> Again | None:
        """A subclass's reason not to evict yet."""
        return None

    @property
    def _in_wave(self) -> bool:
        return self.reached("waiting_for_storm")

    @property
    def _uncordoned_since(self) -> datetime | None:
        return self.entered["cordoning"] if self.cordon_failed_at else None

    @property
    def _pace(self) -> Pace:
        return eviction.IN_A_WAVE if self._in_wave else eviction.ALONE

    def _see_pods(self, step: Step) -> None:
        """Once the node is known to have work on it, its replacement can start during the pause."""
        pods = PodLedger(step.incident.facts)
        for pod in listing.read(self.node, step.world, cached=True):
            pods.see(pod)
        pods.save()

    def _look_ahead(self, step: Step) -> list[Planned]:
        pods = PodLedger(step.incident.facts)
        listed = listing.read(self.node, step.world, keep=True)
        plan = self._plan_afresh(listed, self.terms(step), pods, step)
        pods.save()
        return plan

    def _probe(self, plan: list[Planned], step: Step) -> int:
        pods, answers = PodLedger(step.incident.facts), eviction.probe(plan, step.world)
        for answer in answers:
            pods.note(answer.planned.mark, answer.fate, answer.cause)
        pods.save()
        return len(answers)

    def _plan(self, listed: list[Pod], terms: Terms, pods: PodLedger, step: Step) -> list[Planned]:
        is_cordoned = self.cordon_failed_at is None
        if self.passes:
            placed = step.incident.facts.last(cordon.Cordoned, step.scope)
            cordoned_at = placed.at if placed else self.entered.get("cordoned")
            listing.note_arrivals(
                listed, pods, self.came_back, cordoned_at if is_cordoned else None
            )
        return listing.plan(listed, terms, pods, self.came_back, cordoned=is_cordoned)

    def _plan_afresh(
        self, listed: list[Pod], terms: Terms, pods: PodLedger, step: Step
    ) -> list[Planned]:
        plan = self._plan(listed, terms, pods, step)
        for mark in (pods.untold | pods.met("stuck")).difference(one.mark for one in plan):
            pods.note(mark, "gone" if self.began_at else "left_before")
        return plan

    def _outstanding(self, terms: Terms, pods: PodLedger, step: Step) -> list[Planned]:
        """A list that may be stale is good for evicting. Only a fresh one can say what is gone."""
        may_use_cache = not self.reached("empty") and (self.passes + 1) % _FRESH_EVERY
        if (terms.forced and may_use_cache) or not self.passes:
            listed = listing.read(self.node, step.world, cached=terms.forced)
            plan = self._plan(listed, terms, pods, step)
            outstanding = [one for one in plan if one.is_to(*OUTSTANDING)]
            if outstanding and pods.untold <= {one.mark for one in plan}:
                return outstanding
        plan = self._plan_afresh(step.world.pods.on_node(self.node), terms, pods, step)
        return [one for one in plan if one.is_to(*OUTSTANDING)]

    def _pass(self, node: Node, terms: Terms, pods: PodLedger, step: Step) -> Again | None:
        plan = self._outstanding(terms, pods, step)
        self.passes += 1
        self.moved_at = self.moved_at or now()
        untold = _untold(plan, pods)
        if untold and (wait := self.wait_before_evicting(pods, step)):
            return wait
        if not terms.forced:
            protection.respect(_marks(untold))
        has_moved = self._evict(plan, terms, pods, step)
        untold = _untold(plan, pods)
        running = {one.pod.workload for one in plan if not one.pod.stops_at}
        self.succession.end_surges(running, step)
        # Events wait for a pass with nothing more urgent to do.
        pace = self._pace._replace(at_once=min(self._pace.at_once, eviction.FIRST_TO_ASK))
        has_events = not has_moved and self.aftermath.write_events(
            node, terms.reason, step, pace, share=0 if plan else 1
        )
        knows_outages = self.aftermath.look_for_outages(step)
        refusers = list(dict.fromkeys(refusals.standing(self.refused, pods).values()))
        suspects.look_up(pods, step, share=0 if plan else 1)
        if plan:
            if self.phase != "evicting":
                self.enter("evicting")
            after = pacing.next_look(untold, refusers, since(self.moved_at), terms, self._in_wave)
            if has_moved and self._has_unasked(untold, pods):
                after = seconds(0.05)
            remain = PodsRemain(count=len(plan), refused_by=refusers[:3])
            # A wave shares one message, which shows only a line for each node.
            return Again(after, remain, is_routine=self._in_wave and not _is_trouble(refusers))
        if not self.reached("empty"):
            self._record_emptied(terms, step)
            self.succession.end_all_surges(step)
        is_tidy = has_events and knows_outages and not self.succession.surged
        if self._awaits_answer(pods, step) or not is_tidy:
            soon = Again.polling(self.moved_at, least=seconds(0.2), most=seconds(2))
            return replace(soon, is_routine=self._in_wave, can_wait=not self.cordon_failed_at)
        if self.phase == "evicting":
            self.enter("empty")
        return None

    def _evict(self, plan: list[Planned], terms: Terms, pods: PodLedger, step: Step) -> bool:
        """True if any pod has now been told to stop."""
        untold = _untold(plan, pods)
        asking = [*untold, *(one for one in plan if one.is_to("shorten"))]
        # The other pods do not wait for the looks that these take.
        concerned = self.succession.concerned(untold, terms, step.world)
        marks = {one.mark for one in concerned}
        answers = self._ask(
            [one for one in asking if one.mark not in marks], untold, terms, pods, step
        )
        if concerned:
            free = self.succession.free_to_go(concerned, terms, step, self._uncordoned_since)
            for mark in marks.difference(one.mark for one in free):
                pods.note(mark, "waits", _LAST_REPLICA)
            answers += self._ask(free, _untold(plan, pods), terms, pods, step)
        return any(one.fate in ("evicted", "deleted", "gone") for one in answers)

    def _ask(
        self,
        asking: list[Planned],
        untold: list[Planned],
        terms: Terms,
        pods: PodLedger,
        step: Step,
    ) -> list[Answer]:
        due = eviction.due(asking, self.refused, self.passes)
        round_ = eviction.Round(
            terms, refusals.standing(self.refused, pods), self._pace, step.world
        )
        answers = round_.ask(due, pacing.time_to_ask(untold, terms))
        refusals.record(answers, pods, step)
        unanswered = eviction.unanswered(step.world)
        for mark in unanswered:
            pods.note(mark, "not_evicted", NO_ANSWER if mark in self.refused else None)
        self.refused = refusals.after_round(self.refused, untold, answers, unanswered)
        self.aftermath.take(answers)
        if any(one.fate in ("evicted", "deleted", "gone") for one in answers):
            self.moved_at = now()
        if error := next((one.error for one in answers if one.error), None):
            raise error
        return answers

    @staticmethod
    def _has_unasked(untold: list[Planned], pods: PodLedger) -> bool:
        """The round ran out of time before it came to some pods."""
        asked = pods.met("refused", "not_evicted", "waits")
        return any(
            one.move.last_chance or (one.is_to("evict") and one.mark not in asked) for one in untold
        )

    def _awaits_answer(self, pods: PodLedger, step: Step) -> bool:
        """Evictions hang, and the answer that will name the webhook has yet to come."""
        causes = [*pods.causes_of("refused"), *pods.causes_of("deleted")]
        is_named = any(cause.kind == "webhook_failed" for cause in causes)
        return not is_named and bool(eviction.unanswered(step.world))

    def _record_emptied(self, terms: Terms, step: Step) -> None:
        if not step.incident.facts.of(Emptied, step.scope):
            step.record(Emptied(took=since(self.entered["cordoning"])))
            if terms.noticed_at:
                measure("NoticeToEmpty", since(terms.noticed_at).total_seconds(), "Seconds")


def read_ahead(node: Node, world: World) -> None:
    """Begin the reads of a chosen drain, so that they travel while its incident is stored."""
    world.calls.remember(f"node {node.name}", node)
    listing.read_ahead(node.name, world, cached=False)
    protection.read_ahead(node, world)


def options_of(step: Step) -> list[str]:
    """The flags that a person gave, to give again."""
    request = step.incident.request
    if not isinstance(request, Emptying):
        return []
    flags = {"--force": request.force, "--delete-emptydir-data": request.delete_emptydir_data}
    timeout = ["--timeout", span(request.timeout)] if request.timeout else []
    return [*(flag for flag, given in flags.items() if given), *timeout]


def no_work_is_left(incident: Incident, snapshot: Snapshot) -> bool:
    """The node of a drain that did not succeed has gone since, or is cordoned and empty."""
    node = snapshot.nodes.get(incident.about.node or "")
    if node is None:
        return True
    return node.unschedulable and not any(p.is_work for p in snapshot.world.pods.on_node(node.name))


def pods_left(pods: PodLedger) -> list[PodLeft]:
    """A sample of the pods that have not been told to stop, each with what kept it."""
    named = sorted((pods.names[mark], mark) for mark in pods.untold if mark in pods.names)
    return [PodLeft(pod=name, cause=pods.fate_of(mark)[1]) for name, mark in named[:8]]


def _timed_out(node: Node, timeout: timedelta, pods: PodLedger) -> Conclusion:
    return DrainTimedOut(
        node=node.name,
        timeout=timeout,
        left=pods_left(pods),
        total=len(pods.untold),
        command=shell("nodemedic", "drain", node.name, "--dry-run"),
    )


def _untold(plan: list[Planned], pods: PodLedger) -> list[Planned]:
    # The cache may have yet to hear of an eviction.
    told = pods.met("evicted", "deleted")
    return [one for one in plan if one.mark not in told and not one.pod.stops_at]


def _is_trouble(refusers: list[Cause]) -> bool:
    """In a wave, an answer that is slow to come is none."""
    return any(cause != NO_ANSWER for cause in refusers)


def _marks(plan: list[Planned]) -> dict[str, dict[str, str]]:
    return {p.pod.key: dict(p.pod.annotations) for p in plan if p.is_to("evict", "wait")}
