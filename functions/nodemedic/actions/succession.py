"""Keeps a service's last Ready pod running until a successor is Ready on a node that stays.

This holds for system-critical services, and with `surge_single_replicas` for every Deployment.
It needs no disruption budget, and it never costs a pod its last chance.
"""

import contextlib
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from typing import NamedTuple

from nodemedic.actions import surge, wave
from nodemedic.actions.base import Step
from nodemedic.actions.drain_plan import Planned, last_chance
from nodemedic.actions.surge import NotSurged, Surged, SurgeStays
from nodemedic.actions.terms import Terms
from nodemedic.model.base import Stored, fingerprint
from nodemedic.model.clock import now, seconds, since
from nodemedic.model.errors import PermanentError, ServiceError, TemporaryError
from nodemedic.model.holding import Held, Intent
from nodemedic.model.pods import Pod
from nodemedic.model.text import redact
from nodemedic.runtime.background import UNTIL_ANSWERED, Pending
from nodemedic.world import World

# In seconds, how long forced work waits for each look and each undo.
_SHARE = 2
_KEEPS_TRYING = seconds(6)
# For this long after a chosen cordon, that node's drain may be about to evict its replica.
_ABOUT_TO_EVICT = seconds(15)
# Less time than this before its last chance would not let a second pod start.
_TIME_TO_START = seconds(5)


class _Look(NamedTuple):
    # The UID of the pod that has to stay for now.
    stays: str | None = None
    surge: Surged | NotSurged | None = None


class Succession(Stored):
    # The Deployments that this drain has surged and not yet put back.
    surged: list[str] = []
    # Hashes of the workloads that are drained like any other after all.
    given_up: list[str] = []
    # By workload, since when its look or its undo has failed.
    failing_since: dict[str, datetime] = {}

    def concerned(self, plan: Sequence[Planned], terms: Terms, world: World) -> list[Planned]:
        """The pods that may leave only after a look at their workload's other pods."""
        if terms.successors_until and now() >= terms.successors_until:
            return []
        return [
            one
            for one in plan
            if one.is_to("evict")
            and needs_successor(one.pod, world)
            and not one.move.out_of_time
            and fingerprint(one.pod.workload, 6) not in self.given_up
        ]

    def free_to_go(
        self, plan: Sequence[Planned], terms: Terms, step: Step, uncordoned_since: datetime | None
    ) -> list[Planned]:
        """Of the pods that are `concerned`. This is where a surge begins."""
        world, share = step.world, _SHARE if terms.forced else UNTIL_ANSWERED
        pod_of = {one.pod.workload: one.pod for one in plan}
        looks = {
            key: partial(_look, pod, terms, step, uncordoned_since) for key, pod in pod_of.items()
        }
        for key, look in looks.items():
            world.calls.start(f"replicas of {key}", look)
        found: dict[str, _Look | None] = {}
        for key, look in looks.items():
            try:
                found[key] = world.calls.result(f"replicas of {key}", look, share=share)
                self.failing_since.pop(key, None)
            except (Held, ServiceError) as error:
                if not (terms.forced or isinstance(error, PermanentError)):
                    raise
                found[key] = self._despite(error, pod_of[key], world)
            self._take(key, found[key], step)
        return [p for p in plan if (seen := found[p.pod.workload]) and seen.stays != p.pod.uid]

    def end_surges(self, still_needed: set[str], step: Step) -> None:
        """Put back each surged Deployment whose pod is seen to be stopping."""
        world = step.world
        ends = {
            key: partial(surge.end, key, step.incident.id, world)
            for key in self.surged
            if key not in still_needed
        }
        for key, end in ends.items():
            world.calls.start(f"end the surge of {key}", end)
        for key, end in ends.items():
            try:
                if ended := world.calls.result(f"end the surge of {key}", end, share=_SHARE):
                    step.record(ended)
            except ServiceError as error:
                failing = since(self.failing_since.setdefault(key, now()))
                if isinstance(error, TemporaryError) and failing < _KEEPS_TRYING:
                    continue
                step.record(SurgeStays(deployment=key, cause=error.cause))
            self.surged.remove(key)

    def undo(self, step: Step) -> None:
        """Raises Pending until each surge has ended, or is known to stay."""
        self.end_all_surges(step)
        if self.surged:
            raise Pending(f"still scaling {self.surged[0]} back")

    def end_all_surges(self, step: Step) -> None:
        """Also one that a worker began just before it died."""
        world = step.world
        if world.policy.evacuate.surge_single_replicas:
            find = partial(surge.of_incident, step.incident.id, world)
            failed = {one.deployment for one in step.incident.facts.of(SurgeStays)}
            # What the table does not tell now, the sweep finds later.
            with contextlib.suppress(ServiceError):
                found = set(world.calls.result("surges", find, share=_SHARE))
                self.surged = sorted({*self.surged, *(found - failed)})
        self.end_surges(set(), step)

    def _despite(self, error: Held | ServiceError, pod: Pod, world: World) -> _Look | None:
        """What to make of a look that has failed or hangs. None to look again."""
        key = pod.workload
        failing = since(self.failing_since.setdefault(key, now()))
        if isinstance(error, TemporaryError) and (failing < _KEEPS_TRYING or key in self.surged):
            return None
        if not may_surge(pod, world):
            return _Look()
        if isinstance(error, Held):
            return _Look(surge=NotSurged(deployment=key, why="paused"))
        return _Look(surge=NotSurged(deployment=key, why="error", detail=redact(str(error))))

    def _take(self, key: str, look: _Look | None, step: Step) -> None:
        if look is None or look.surge is None:
            return
        step.record(look.surge)
        if isinstance(look.surge, NotSurged):
            self.given_up.append(fingerprint(key, 6))
        elif key not in self.surged:
            self.surged.append(key)


def preview(plan: Sequence[Planned], step: Step) -> list[Intent]:
    """The surges that a drain would make."""
    world, intents = step.world, []
    for pod in (one.pod for one in plan if one.is_to("evict") and may_surge(one.pod, world)):
        deployment = world.workloads.get(pod.workload, "Deployment") if pod.ready else None
        if deployment and deployment.replicas == 1:
            if unsafe := surge.obstacle(deployment, pod, world):
                step.record(unsafe)
            else:
                intents.append(Intent(verb="surge", target=deployment.key))
    return intents


def may_surge(pod: Pod, world: World) -> bool:
    is_deployed = pod.owner is not None and pod.owner.kind == "Deployment"
    return is_deployed and world.policy.evacuate.surge_single_replicas


def needs_successor(pod: Pod, world: World) -> bool:
    is_replica = pod.owner is not None and pod.owner.kind in ("Deployment", "StatefulSet")
    is_critical_service = pod.critical and is_replica and not pod.is_helper
    return pod.ready and (is_critical_service or may_surge(pod, world))


def _look(pod: Pod, terms: Terms, step: Step, uncordoned_since: datetime | None) -> _Look:
    """Runs in a thread, so it leaves the incident alone."""
    world = step.world
    assert pod.owner
    workload = world.workloads.get(pod.workload, pod.owner.kind)
    if workload is None:
        return _Look()
    replicas = [one for one in world.pods.of(workload) if not one.finished]
    serving = [one for one in replicas if one.ready and not one.stops_at]
    if uncordoned_since:
        last = _last_without_cordons(serving, pod.node, uncordoned_since)
    else:
        last = _last_to_go(serving, pod.node, terms, world)
    if last is None or last.node != pod.node:
        return _Look()
    surging = None
    if may_surge(pod, world) and workload.replicas in (1, 2):
        chance = last_chance(last, terms)
        if workload.replicas == 1 and chance and chance - now() < _TIME_TO_START:
            return _Look(surge=NotSurged(deployment=workload.key, why="no_time"))
        surging = surge.advance(workload, replicas, last, step.incident.id, world)
    if isinstance(surging, NotSurged):
        return _Look(surge=surging)
    return _Look(last.uid if surging or workload.replicas > 1 else None, surging)


def _last_to_go(serving: Sequence[Pod], node: str | None, terms: Terms, world: World) -> Pod | None:
    """The replica that keeps the service up, if all that serve are on nodes that are leaving.

    The drains of several nodes each work this out, and all choose the same pod.
    """
    cordons = wave.our_cordons(world) if any(one.node != node for one in serving) else {}
    # A node under a chosen cordon outlasts a doomed one.
    lasts = {
        name: (not cordon.forced, cordon.until)
        for name, cordon in cordons.items()
        if cordon.forced or since(cordon.since) < _ABOUT_TO_EVICT
    }
    lasts.setdefault(node or "", (not terms.forced, terms.cordon_until))
    if any(one.node not in lasts for one in serving):
        return None
    return max(serving, key=lambda one: (lasts[one.node or ""], one.uid), default=None)


def _last_without_cordons(serving: Sequence[Pod], node: str | None, began: datetime) -> Pod | None:
    """Where nodes cannot be cordoned, any may be doomed. Only a new replica counts as safe."""
    if any(one.node != node and one.created_at >= began.replace(microsecond=0) for one in serving):
        return None
    return max(serving, key=lambda one: one.uid, default=None)
