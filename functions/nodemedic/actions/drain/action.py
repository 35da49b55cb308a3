"""The drain: cordon the node, evict its pods in parallel, and list again until it is empty.

`Drain.drain` lists the stages. Each step of the engine runs them from the top, so the cordon is
checked before every round of evictions, and a new worker needs nothing but the stored action.
A *forced* drain empties a node that AWS is taking away, and continues past every failure.
A *chosen* drain is our own or a person's decision, and stops for guards, blockers and errors.
"""

from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import ClassVar

from nodemedic.actions import protection
from nodemedic.actions.base import Again, Outcome, Stage, Step, Targets
from nodemedic.actions.cordon import cordon
from nodemedic.actions.drain import cordon_wave, eviction, last_replica, list_pods, losses
from nodemedic.actions.drain.eviction_pass import Evicting, Pass, annotations_of
from nodemedic.actions.drain.facts import DrainRefused, DrainTimedOut, Emptied, PodLeft
from nodemedic.actions.drain.jobs import notices
from nodemedic.actions.drain.options import Terms, expendable_volumes, gets_checkpoint
from nodemedic.actions.drain.plan import Planned
from nodemedic.actions.drain.pod_facts import PodLedger
from nodemedic.model.base import Text
from nodemedic.model.blocking import Intent
from nodemedic.model.clock import now, seconds, since, span
from nodemedic.model.endings import Conclusion
from nodemedic.model.incident import Incident
from nodemedic.model.losses import FLAGS, Loss
from nodemedic.model.nodes import Node
from nodemedic.model.requests import Emptying
from nodemedic.model.text import shell
from nodemedic.runtime.background import UNTIL_ANSWERED, Call
from nodemedic.world import Snapshot, World

_READ_NODE = Call[Node | None]("the node", reuse_for=1)
_BETWEEN_CORDONS = seconds(1)
# A forced drain enters `cordoned` after its first attempt to cordon, even if that has failed.
DRAIN_PHASES = ("cordoning", "cordoned", "waiting_for_storm", "evicting", "empty")


class Drain(Evicting):
    """The base of the actions that empty a node. Each defines `terms` and calls `drain`."""

    PHASES: ClassVar[tuple[str, ...]] = DRAIN_PHASES
    final = True
    paused_with: ClassVar[tuple[str, ...]] = ("drain",)

    reason: Text

    def terms(self, step: Step) -> Terms:
        raise NotImplementedError

    def chosen_terms(self, until: datetime, step: Step) -> Terms:
        return chosen_terms(self.reason, self.entered.get("cordoning", now()), until, step)

    def refusal(self, step: Step) -> Conclusion | None:
        """A chosen drain does not begin if the node has a pod that it may not evict."""
        if self.forced:
            return None
        if not step.rehearsing and (node := self.read_node(step)):
            # Nobody should be asked or paged about a node that is already on its way out.
            protection.stand_aside(node)
        plan = self._plan_ahead(step)
        blockers = [PodLeft(pod=p.pod.key, cause=p.move.why) for p in plan if p.is_to("blocked")]
        if not blockers:
            return None
        self._probe(plan, step)
        command = shell("nodemedic", "drain", self.node, "--dry-run")
        return DrainRefused(
            node=self.node, blockers=blockers[:20], total=len(blockers), command=command
        )

    def read_node(self, step: Step) -> Node | None:
        """One read is shared until the cordon, whose patch fails if the node has changed."""
        read = partial(step.world.nodes.get, self.node)
        if self.reached("cordoned") or self.revision > 1:
            return read()
        return step.world.calls.result(_READ_NODE.about(self.node), read, timeout=UNTIL_ANSWERED)

    def targets(self, step: Step) -> Targets:
        node = self.read_node(step)
        # Once the drain runs, each pass checks the annotations of the pods that it has listed.
        plan = [] if self.began_at else self._plan_ahead(step)
        return Targets([node] if node else [], out_of_service=True, marks=annotations_of(plan))

    def losses(self, step: Step) -> list[Loss]:
        node, world = None if self.forced else self.read_node(step), step.world
        if node is None:
            return []
        wants_no_downtime = last_replica.may_want_no_downtime(world)
        pods = list_pods.read(self.node, world, keep=True) if wants_no_downtime else []
        return [*losses.of_disrupting(node), *last_replica.losses(pods, world)]

    def preview(self, step: Step) -> list[Intent]:
        node, terms = step.world.nodes.get(self.node), self.terms(step)
        if node is None:
            return []
        if not (node.cordon and node.cordon.forced):
            step.world.nodes.cordon(node, cordon.describe(node, terms, step))
        plan = self._plan_ahead(step)
        notices.preview(plan, terms, step)
        surges = last_replica.preview((one.pod for one in plan if one.is_to("evict")), step)
        intents = [Intent(verb="cordon", target=node.name), *surges]
        if evictions := self._probe(plan, step):
            intents.append(Intent(verb="evict", target=node.name, at_present=evictions))
        return intents

    def undo(self, step: Step) -> None:
        try:
            cordon.lift(self.node, step)
        finally:
            self.put_workloads_back(step)

    def put_workloads_back(self, step: Step) -> None:
        """End the surges. If a chosen drain was called off, withdraw the jobs' notices too."""
        try:
            self.succession.undo(self.node, step)
        finally:
            if not (self.reached("empty") or self.forced):
                self.notices.take_back(self.node, step)
        # The drain may have been stopped between an eviction and the check for an outage.
        self.outages.note_stops(PodLedger(step.incident.facts))
        self.outages.look(self.terms(step), step, timeout=UNTIL_ANSWERED)

    def by_hand(self, step: Step) -> str | None:
        return shell("nodemedic", "drain", self.node, *options_of(step))

    def drain(self, node: Node, terms: Terms, step: Step) -> Outcome | None:
        """Take one step toward an empty node. Returns None once the node is empty."""
        this = Pass(node, terms, step)
        stages: list[Stage[[Pass]]] = [
            *self._cordon_stages(),
            Stage(self._check_timeout),
            Stage(self._list_pods),
            Stage(self._wait_for_room),
            Stage(self._check_protections),
            Stage(self._evict_pods),
            Stage(self._report),
            Stage(self._wait_until_empty),
            Stage(self._wait_until_reported),
        ]
        try:
            return self.run_stages(stages, this)
        finally:
            this.pods.save()

    def keep_cordoned(self, node: Node, terms: Terms, step: Step) -> Outcome | None:
        """Only the first stages of a drain, for a node whose pods cannot be evicted."""
        return self.run_stages(self._cordon_stages(), Pass(node, terms, step))

    def _cordon_stages(self) -> list[Stage[[Pass]]]:
        return [Stage(self._cordon), Stage(self._wait_for_wave, until="evicting")]

    def _cordon(self, this: Pass) -> None:
        node, terms, step = this.node, this.terms, this.step
        is_first = not self.reached("cordoned")
        if is_first:
            self.enter("cordoning")
        if terms.forced:
            if is_first:
                list_pods.read_ahead(node.name, step.world, cached=True)
            may_ask = not self.cordon_failed_at or since(self.cordon_failed_at) > _BETWEEN_CORDONS
            if cordon.attempt(node, terms, step, may_ask=may_ask):
                self.cordon_failed_at = None
            elif may_ask:
                self.cordon_failed_at = now()
        else:
            self.place_chosen_cordon(node, terms, step, is_first=is_first)
        if self.phase == "cordoning":
            self.enter("cordoned")

    def place_chosen_cordon(self, node: Node, terms: Terms, step: Step, *, is_first: bool) -> None:
        if not is_first:
            cordon.require_ours(node, terms, step)
        # The node may have been marked do-not-disrupt since the engine admitted this drain.
        if losses.of_disrupting(node):
            step.check_losses([])
        cordon.ensure(node, terms, step)

    def _wait_for_wave(self, this: Pass) -> Again | None:
        """Let the other warned nodes be cordoned first, so that no evicted pod lands on them."""
        terms, step = this.terms, this.step
        ends = cordon_wave.pause_ends(this.node.name, self.entered["cordoned"], terms, step.world)
        if ends is None:
            self.enter("evicting")
            return None
        if not self.in_wave:
            self._prepare_during_pause(this)
        self.enter("waiting_for_storm")
        return Again(ends - now(), is_routine=True)

    def _check_timeout(self, this: Pass) -> Conclusion | None:
        timeout, step = this.terms.timeout, this.step
        if not timeout or self.phase != "evicting":
            return None
        began_at = self.entered["cordoning"]
        worked = since(began_at) - step.incident.time_held(began_at)
        # An empty node does not time out while its Events are still being written.
        is_empty = step.incident.facts.of(Emptied, step.scope) and not this.pods.untold
        if worked <= timeout or is_empty:
            return None
        return _timed_out(this.node, timeout, this.pods)

    def _prepare_during_pause(self, this: Pass) -> None:
        """List the pods and notify their jobs, so a new node boots and jobs save meanwhile."""
        terms, step = this.terms, this.step
        listed = list_pods.read(self.node, step.world, cached=True)
        for pod in listed:
            this.pods.see(pod)
        this.pods.save()
        if terms.deadline:
            running = [pod for pod in listed if not pod.stops_at or notices.was_evicted_untold(pod)]
            self.notices.give(running, terms, step, in_wave=True)
            self.notices.collect(running, step)

    def _plan_ahead(self, step: Step) -> list[Planned]:
        pods = PodLedger(step.incident.facts)
        listed = list_pods.read(self.node, step.world, keep=True)
        plan = self._plan_from_fresh_list(listed, self.terms(step), pods, step)
        pods.save()
        return plan

    def _probe(self, plan: list[Planned], step: Step) -> int:
        pods, answers = PodLedger(step.incident.facts), eviction.probe(plan, step.world)
        for answer in answers:
            pods.note(answer.planned.pod_hash, answer.fate, answer.cause)
        pods.save()
        return len(answers)

    def retry_request(self) -> dict[str, str] | None:
        return {"command": "drain", "node": self.node}


def chosen_terms(reason: str, began: datetime, until: datetime, step: Step) -> Terms:
    """The terms of a chosen drain: the policy's, unless a person's request overrides them."""
    policy, request = step.world.policy.evacuate, step.incident.request
    terms = Terms(
        reason,
        until,
        timeout=policy.drain_timeout,
        expendable_volumes=partial(expendable_volumes, step.world.policy),
        passes_shield=partial(gets_checkpoint, step.world.policy),
    )
    if not isinstance(request, Emptying):
        return terms
    timeout = request.timeout or policy.drain_timeout
    # With --allow-outage, waiting for a replacement pod must not use up the whole timeout.
    return replace(
        terms,
        timeout=timeout,
        successors_until=began + timeout / 2 if request.allow_outage else None,
        destroy_unmanaged=request.force,
        destroy_local_data=request.delete_emptydir_data,
        ends_with_restart=False,
    )


def read_ahead(node: Node, world: World) -> None:
    """Start the reads of a chosen drain, so that they overlap with storing its incident."""
    world.calls.cache(_READ_NODE.about(node.name), node)
    list_pods.read_ahead(node.name, world, cached=False)
    protection.read_ahead(node, world)


def options_of(step: Step) -> list[str]:
    """The flags of the person's request, for a command that repeats it."""
    request = step.incident.request
    if not isinstance(request, Emptying):
        return []
    flags = {"--force": request.force, "--delete-emptydir-data": request.delete_emptydir_data}
    flags |= {flag: kind in request.accepted_losses for kind, flag in FLAGS.items()}
    timeout = ["--timeout", span(request.timeout)] if request.timeout else []
    return [*(flag for flag, given in flags.items() if given), *timeout]


def no_work_is_left(incident: Incident, snapshot: Snapshot) -> bool:
    """After a failed drain: whether the node has since gone, or is now cordoned and empty."""
    node = snapshot.nodes.get(incident.about.node or "")
    if node is None:
        return True
    return node.unschedulable and not any(p.is_work for p in snapshot.world.pods.on_node(node.name))


def pods_left(pods: PodLedger) -> list[PodLeft]:
    """A sample of the pods that have not been told to stop, each with what kept it."""
    named = sorted(
        (pods.names[pod_hash], pod_hash) for pod_hash in pods.untold if pod_hash in pods.names
    )
    return [PodLeft(pod=name, cause=pods.fate_of(pod_hash)[1]) for name, pod_hash in named[:8]]


def _timed_out(node: Node, timeout: timedelta, pods: PodLedger) -> Conclusion:
    return DrainTimedOut(
        node=node.name,
        timeout=timeout,
        left=pods_left(pods),
        total=len(pods.untold),
        command=shell("nodemedic", "drain", node.name, "--dry-run"),
    )
