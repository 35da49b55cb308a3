"""Raise one step, watch the rollout, and raise again, put it back or finish."""

import json
from datetime import datetime, timedelta

from nodemedic.aws.table import Records
from nodemedic.cluster.workloads import memory_patch
from nodemedic.model.base import Stored
from nodemedic.model.clock import now, seconds, since, span
from nodemedic.model.cluster import Container, Pod, Workload
from nodemedic.model.gate import Write, is_ignored
from nodemedic.model.incident import Incident
from nodemedic.model.outcome import Again, Ending, Outcome, done, needs_person, notified
from nodemedic.model.signals import OutOfMemory
from nodemedic.model.text import shell
from nodemedic.model.units import quantity
from nodemedic.policy.sections import MemoryWorkload
from nodemedic.remedies.memory.detect import killed_in, limit_of
from nodemedic.remedies.memory.sizing import new_request, next_step
from nodemedic.world import World


class Raised(Stored):
    """A limit that nodemedic has raised. It outlives the incident, to notice a revert."""

    schema_version: int = 1
    workload: str
    container: str
    original: int
    limit: int


class Progress(Stored):
    container: str | None = None
    original: int = 0
    before: int = 0
    # Stored before the patch, so that a step that runs twice does not raise twice.
    wanted: int = 0
    raised_at: datetime | None = None
    putting_back: str | None = None
    # Pods evicted for the present limit.
    evicted: list[str] = []


def records(world: World) -> Records[Raised]:
    return world.records("raised", Raised)


def by_hand(incident: Incident, _: Progress) -> str:
    return shell("nodemedic", "raise-memory", incident.subject)


def step(incident: Incident, progress: Progress, world: World) -> Outcome:
    listed = next((w for w in world.policy.memory.workloads if w.key == incident.subject), None)
    if listed is None:
        namespace, _, name = incident.subject.partition("/")
        kind = next((kill.workload_kind for kill in incident.signals_of(OutOfMemory)), "pod")
        why = (
            f"{incident.timeline[0].text}. It is not among memory.workloads,"
            " so it was left as it is"
        )
        return notified(why, shell("kubectl", "-n", namespace, "describe", kind.lower(), name))
    workload = world.workloads.get(listed.key)
    if workload is None:
        return done("The workload has been removed")
    pods = [pod for pod in world.pods.of(workload) if not pod.stops_at]
    container = workload.spec.container(progress.container) if progress.container else None
    if container is None:
        return _begin(listed, workload, pods, incident, progress, world)
    if progress.putting_back:
        return _put_back(workload, container, pods, progress, world)
    if progress.raised_at is None:
        return _patch(workload, container, incident, progress, world)
    if limit_of(container) != progress.wanted:
        return _reverted(workload, container, progress.wanted)
    return _watch(listed, workload, container, pods, incident, progress, world)


def _begin(
    listed: MemoryWorkload,
    workload: Workload,
    pods: list[Pod],
    incident: Incident,
    progress: Progress,
    world: World,
) -> Outcome:
    container = killed_in(workload, pods)
    if container is None and incident.request:
        container = next(
            (c for c in workload.spec.containers if limit_of(c)), workload.spec.containers[0]
        )
    if container is None:
        incident.quiet = True
        return done("It is no longer being OOM-killed")
    limit = limit_of(container)
    if limit is None:
        why = (
            f"{container.name} of {workload.key} has no memory limit to raise;"
            " the node itself may be short of memory"
        )
        return needs_person("memory-at-limit", why, "kubectl top nodes")
    earlier = records(world).get(workload.key)
    if earlier and earlier.container != container.name:
        earlier = None
    if earlier and limit < earlier.limit and not incident.request:
        return _reverted(workload, container, earlier.limit)
    progress.original = earlier.original if earlier and earlier.limit == limit else limit
    return _plan(listed, workload, container, progress, world)


def _plan(
    listed: MemoryWorkload,
    workload: Workload,
    container: Container,
    progress: Progress,
    world: World,
) -> Outcome:
    limit, factor = int(container.limits["memory"]), world.policy.memory.factor
    room = world.workloads.quota_room(workload.namespace)
    raised = next_step(workload, container, factor, listed.ceiling, world.nodes.all(), room)
    if raised.limit <= limit:
        why = (
            f"{container.name} of {workload.key} is at {quantity(limit)},"
            f" and {raised.bound_by} allows no more"
        )
        return needs_person(
            "memory-at-limit", why, _patch_command(workload, container, int(limit * factor))
        )
    if workload.managed_by and not listed.change_owned:
        why = (
            f"{workload.key} is owned by {workload.managed_by}, which would put a change back."
            f" Raise the memory limit of {container.name} from {quantity(limit)} to"
            f" {quantity(raised.limit)} there"
        )
        return needs_person("memory-owned", why, _patch_command(workload, container, raised.limit))
    progress.container, progress.before, progress.wanted = container.name, limit, raised.limit
    progress.raised_at, progress.evicted = None, []
    return Again(timedelta(0), f"raising the limit to {quantity(raised.limit)}")


def _patch(
    workload: Workload, container: Container, incident: Incident, progress: Progress, world: World
) -> Outcome:
    if limit_of(container) != progress.wanted:
        if limit_of(container) != progress.before:
            return _reverted(workload, container, progress.wanted)
        world.gate.respect(workload.key, workload.annotations)
        if not world.workloads.set_memory(
            workload,
            container,
            progress.wanted,
            new_request(container, progress.wanted),
            Write.CHANGE,
        ):
            return Again(seconds(1), "raising the limit")
    _remember(workload, container, progress.wanted, progress, world)
    progress.raised_at = now()
    incident.note(
        f"Raised the memory limit of {container.name} from {quantity(progress.before)} to"
        f" {quantity(progress.wanted)}"
    )
    return Again(seconds(1), "waiting for the new pods")


def _watch(
    listed: MemoryWorkload,
    workload: Workload,
    container: Container,
    pods: list[Pod],
    incident: Incident,
    progress: Progress,
    world: World,
) -> Outcome:
    assert progress.raised_at
    policy = world.policy.memory
    new = [pod for pod in pods if limit_of(pod.spec.container(container.name)) == progress.wanted]
    if killed := killed_in(workload, new):
        incident.note(f"{killed.name} was OOM-killed at {quantity(limit_of(killed) or 0)} too")
        progress.container = None
        return (
            _plan(listed, workload, killed, progress, world)
            if limit_of(killed)
            else Again(seconds(1), "looking again")
        )
    # Behind a partition a pod comes back as it was, so each is evicted only once.
    outdated = [pod for pod in pods if pod not in new and pod.name not in progress.evicted]
    progress.evicted += _unblock_statefulset(workload, outdated, world)
    stranded = [
        pod
        for pod in new
        if pod.unschedulable_since and since(pod.unschedulable_since) >= policy.schedule_wait
    ]
    late = since(progress.raised_at) > policy.start_wait
    if stranded or (late and not new):
        progress.putting_back = (
            stranded[0].scheduler_message if stranded else "no new pod was created"
        )
        return Again(timedelta(0), "putting the limit back")
    steady = [pod for pod in new if pod.ready and since(pod.ready_changed_at) >= policy.stable_for]
    if len(steady) >= workload.replicas:
        change = f"from {quantity(progress.original)} to {quantity(progress.wanted)}"
        kept = "Make the same change where the workload is defined"
        return done(
            f"Raised the memory limit of {container.name} {change};"
            f" it has stayed up for {span(policy.stable_for)}. {kept}",
            _patch_command(workload, container, progress.wanted),
        )
    if late:
        why = (
            f"{workload.key} is not steadily Ready {span(policy.start_wait)} after its limit went"
            f" to {quantity(progress.wanted)}"
        )
        status = shell(
            "kubectl", "-n", workload.namespace, "describe", workload.kind.lower(), workload.name
        )
        return needs_person("memory-rollout", why, status)
    return Again.polling(
        progress.raised_at,
        f"confirming that it stays up at {quantity(progress.wanted)}",
        most=seconds(15),
    )


def _unblock_statefulset(workload: Workload, outdated: list[Pod], world: World) -> list[str]:
    """A StatefulSet's rollout waits for ever behind a pod that is not Ready. Returns who went."""
    stuck = next((p for p in outdated if not p.ready and not is_ignored(p.annotations)), None)
    if stuck and workload.kind == "StatefulSet" and not world.pods.evict(stuck).refused_by:
        return [stuck.name]
    return []


def _put_back(
    workload: Workload, container: Container, pods: list[Pod], progress: Progress, world: World
) -> Ending:
    if limit_of(container) == progress.wanted:
        world.workloads.set_memory(
            workload,
            container,
            progress.before,
            new_request(container, progress.before),
            Write.UNDO,
        )
    _remember(workload, container, progress.before, progress, world)
    _unblock_statefulset(workload, [pod for pod in pods if pod.unschedulable_since], world)
    why = (
        f"At {quantity(progress.wanted)} the new pod of {workload.key} could not be"
        " scheduled, so the"
        f" limit is back at {quantity(progress.before)}: {progress.putting_back}"
    )
    return needs_person("memory-rollout", why, _patch_command(workload, container, progress.wanted))


def _remember(
    workload: Workload, container: Container, limit: int, progress: Progress, world: World
) -> None:
    raised = Raised(
        workload=workload.key, container=container.name, original=progress.original, limit=limit
    )
    records(world).put(workload.key, raised)


def _reverted(workload: Workload, container: Container, wanted: int) -> Ending:
    who, limit = workload.managed_by or "somebody", limit_of(container)
    why = (
        f"The memory limit of {workload.key} was raised to {quantity(wanted)},"
        f" but {who} has reverted it to"
        f" {quantity(limit) if limit else 'none'}. nodemedic will not fight; make the change there"
    )
    return needs_person("memory-owned", why, _patch_command(workload, container, wanted))


def _patch_command(workload: Workload, container: Container, limit: int) -> str:
    request = new_request(container, limit) if limit_of(container) else None
    patch = json.dumps(memory_patch(container, limit, request), separators=(",", ":"))
    return shell(
        "kubectl",
        "-n",
        workload.namespace,
        "patch",
        workload.kind.lower(),
        workload.name,
        "-p",
        patch,
    )
