"""The drain: cordon, evict in parallel, and list again until the node is empty."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import TypeVar

from nodemedic.cluster.api import CONNECTIONS
from nodemedic.cluster.pods import Eviction
from nodemedic.model.clock import now, seconds, since, span
from nodemedic.model.cluster import Node, Pod
from nodemedic.model.errors import Held, ServiceError, TemporaryError
from nodemedic.model.incident import Incident
from nodemedic.model.outcome import Again, Ending, Outcome, done, needs_person
from nodemedic.model.text import count, shell, some
from nodemedic.operations import cordon
from nodemedic.operations.drain_plan import Move, Terms, decide, last_chance
from nodemedic.operations.drain_record import Drain, Tracked
from nodemedic.telemetry import measure, report_error
from nodemedic.world import World

T = TypeVar("T")
Plan = list[tuple[Pod, Tracked, Move]]
API_ERROR = "an API error"
# Calls at once when others need the API server too. It queues all of nodemedic as one user.
_GENTLY = 4
# Passes between fresh lists, so that a cache that has fallen far behind hides no pod for long.
_FRESH_EVERY = 10
_OUTSTANDING = ("blocked", "wait", "evict", "shorten", "leaving")


def advance(drain: Drain, node: Node, terms: Terms, incident: Incident, world: World) -> Outcome:
    """The caller lifts the cordon if a chosen drain does not end well."""
    if (
        not terms.forced
        and not drain.cordoned_at
        and (no := refusal(drain, node, terms, incident, world))
    ):
        return no
    try:
        if cordon.ensure(node, terms, incident, world, had_it=drain.cordoned_at is not None):
            drain.cordoned_at = drain.cordoned_at or now()
    except Held:
        drain.held_at = drain.held_at or now()
        raise
    if drain.held_at and drain.began_at:
        drain.held_for += since(drain.held_at)
    drain.began_at, drain.held_at = drain.began_at or now(), None
    worked = since(drain.began_at) - drain.held_for
    if terms.timeout and not drain.emptied_at and worked > terms.timeout:
        return _timed_out(drain, node, terms.timeout)
    if not drain.evicting and drain.cordoned_at:
        if ends := cordon.storm_pause_ends(node, drain.cordoned_at, terms, world):
            drain.in_storm = True
            return Again(ends - now(), "letting the other doomed nodes be cordoned first")
        drain.evicting = True
    try:
        return _pass(drain, node, terms, incident, world)
    finally:
        drain.show(incident)


def refusal(
    drain: Drain, node: Node, terms: Terms, incident: Incident, world: World
) -> Ending | None:
    """Before anything is touched: is there a pod that a chosen drain may not move?"""
    drain.pods = {}
    plan = _plan(drain, world.pods.on_node(node.name), terms)
    blockers = [f"{pod.key} {move.why}" for pod, _, move in plan if move.kind == "blocked"]
    # A request that is turned down spends none of the hourly cap.
    if not (blockers and incident.request):
        world.gate.claim(node, out_of_service=True)

    def probe(entry: tuple[Pod, Tracked, Move]) -> None:
        if refused_by := world.pods.probe_eviction(entry[0]).refused_by:
            entry[1].fate = f"would be refused for now by {refused_by}"

    _each(probe, [entry for entry in plan if entry[2].kind == "evict"])
    drain.show(incident)
    if not blockers:
        return None
    incident.about.details = blockers[:20]
    why = f"{node.name} was not drained: {some(blockers, 2)}"
    return needs_person("drain-refused", why, shell("nodemedic", "drain", node.name, "--dry-run"))


def _outstanding(drain: Drain, node: Node, terms: Terms, world: World) -> Plan:
    """Forced work acts on the API server's cache. Only a fresh list can say that it is done."""

    def look(*, cached: bool) -> Plan:
        pods = world.pods.on_node(node.name, cached=cached)
        return [entry for entry in _plan(drain, pods, terms) if entry[2].kind in _OUTSTANDING]

    if terms.forced and not drain.emptied_at and (drain.passes + 1) % _FRESH_EVERY:
        return look(cached=True) or look(cached=False)
    return look(cached=False)


def _plan(drain: Drain, pods: list[Pod], terms: Terms) -> Plan:
    moment = now()

    def move(pod: Pod, *, others_left: bool) -> Move:
        tracked = drain.track(pod)
        return decide(pod, terms, moment, came_back=tracked.came_back, others_left=others_left)

    ordinary = (move(pod, others_left=False).kind for pod in pods if not pod.critical)
    others_left = any(kind in _OUTSTANDING for kind in list(ordinary))
    plan = [(pod, drain.track(pod), move(pod, others_left=others_left)) for pod in pods]
    for _, tracked, decided in plan:
        tracked.stuck = decided.kind == "stuck"
        if tracked.stuck or not (tracked.told or tracked.refused_by):
            tracked.fate = (
                f"blocks the drain: it {decided.why}" if decided.kind == "blocked" else decided.why
            )
    for uid in drain.pods.keys() - {pod.uid for pod in pods}:
        tracked = drain.pods[uid]
        tracked.stuck, tracked.refused_by = False, None
        tracked.fate = tracked.fate if tracked.told and "still" not in tracked.fate else "gone"
    return plan


def _pass(drain: Drain, node: Node, terms: Terms, incident: Incident, world: World) -> Outcome:
    plan = _outstanding(drain, node, terms, world)
    drain.passes += 1
    drain.moved_at = drain.moved_at or now()
    if plan and terms.not_yet and not any(tracked.told for tracked in drain.pods.values()):
        incident.note(terms.not_yet.capitalize())
        return Again(seconds(2), terms.not_yet)
    due = _due(plan, drain.passes)
    at_once = _GENTLY if drain.in_storm else CONNECTIONS
    results = _each(lambda entry: _stop(*entry, terms, world), due, at_once)
    if any(results):
        drain.moved_at, drain.emptied_at = now(), None
        _note_progress(drain, plan, incident)
    else:
        # Events wait for a pass with nothing more urgent to do.
        _announce(drain, node, terms, incident, world)
    if not plan:
        return _emptied(drain, terms)
    if budgets := some(tracked.refused_by for _, tracked, _ in plan if tracked.refused_by):
        incident.note(f"Waiting for {budgets}")
    untold = [pod.key for pod, tracked, _ in plan if not (tracked.told or pod.stops_at)]
    if untold and terms.deadline and not terms.override_budgets and now() >= terms.deadline:
        why = (
            f"The deadline passed with {some(untold)} never told to stop; {budgets or 'it'} refused"
        )
        return needs_person("deadline-missed", why, "kubectl get pdb --all-namespaces")
    waiting = f"; waiting for {budgets}" if budgets else ""
    return Again(_interval(drain, plan, terms), f"{count(len(plan), 'pod')} left{waiting}")


def _due(plan: Plan, turn: int) -> Plan:
    """Of the pods that one budget has refused, one asks for all; they take turns."""
    due: Plan = []
    refused: dict[tuple[str, str], Plan] = {}
    for entry in plan:
        pod, tracked, move = entry
        if move.kind == "evict" and tracked.told:
            # The cache has yet to hear of it.
            continue
        if move.kind == "evict" and tracked.refused_by and not move.last_chance:
            refused.setdefault((pod.namespace, tracked.refused_by), []).append(entry)
        elif move.kind in ("evict", "shorten"):
            due.append(entry)
    return due + [entries[turn % len(entries)] for entries in refused.values()]


def _stop(pod: Pod, tracked: Tracked, move: Move, terms: Terms, world: World) -> bool:
    """True if the pod has now been told to stop."""
    try:
        eviction = _evict(pod, tracked, move, terms, world)
        if eviction.rehearsed:
            refused = f"would be refused for now by {eviction.refused_by}"
            tracked.fate = refused if eviction.refused_by else "would be evicted"
            return False
        if eviction.refused_by and not move.last_chance:
            tracked.refused_by, tracked.fate = (
                eviction.refused_by,
                f"refused by {eviction.refused_by}",
            )
            return False
        if eviction.refused_by:
            world.pods.delete(pod, move.grace or 1, terms.reason)
    except ServiceError as error:
        if not terms.forced:
            raise
        # One pod's bad luck must not keep the others' results from being recorded.
        tracked.fate = f"not yet evicted: {error}"
        return False
    tracked.told = not eviction.gone
    tracked.overrode = tracked.overrode or eviction.refused_by
    tracked.fate = (
        f"deleted at its last chance, past {tracked.overrode}" if tracked.overrode else "evicted"
    )
    return True


def _evict(pod: Pod, tracked: Tracked, move: Move, terms: Terms, world: World) -> Eviction:
    """To forced work an admission webhook or missing RBAC is one more refusal, like a budget."""
    try:
        return world.pods.evict(pod, move.grace)
    except ServiceError as error:
        if not terms.forced or (isinstance(error, TemporaryError) and not move.last_chance):
            raise
        if not tracked.refused_by:
            report_error("an eviction failed", error)
        return Eviction(refused_by=f"{API_ERROR} ({error.code or 'no answer'})")


def _note_progress(drain: Drain, plan: Plan, incident: Incident) -> None:
    yielded = {(pod.namespace, t.refused_by) for pod, t, _ in plan if t.told and not t.overrode}
    for pod, tracked, _ in plan:
        # A budget that let one pod go may let more go: they all ask again.
        if tracked.told or (pod.namespace, tracked.refused_by) in yielded:
            tracked.refused_by = None
    if deleted := [t.key for t in drain.pods.values() if t.overrode and not t.announced]:
        incident.note(f"Overrode a refusal: deleted {some(deleted, 8)} at the last chance")
    elif drain.passes == 1 or not any(t.announced for t in drain.pods.values()):
        incident.note(f"Evicting {some((t.workload for _, t, _ in plan), 8)}")


def _announce(drain: Drain, node: Node, terms: Terms, incident: Incident, world: World) -> None:
    def on_pod(uid: str) -> None:
        tracked = drain.pods[uid]
        verb = f"Deleted past {tracked.overrode}" if tracked.overrode else "Evicted"
        message = f"{verb} by nodemedic from {node.name}: {terms.reason} (incident {incident.id})"
        world.events.record("Pod", tracked.key, uid, "NodemedicEviction", message)
        tracked.announced = True

    if not drain.announced:
        message = f"Cordoned and draining: {terms.reason} (incident {incident.id})"
        world.events.record("Node", node.name, node.uid, "NodemedicDrain", message)
        drain.announced = True
    _each(on_pod, [uid for uid, t in drain.pods.items() if t.told and not t.announced], _GENTLY)


def _interval(drain: Drain, plan: Plan, terms: Terms) -> timedelta:
    """Quick while things move, slower while nothing does, and never past a last chance."""
    assert drain.moved_at
    asking = [pod for pod, t, move in plan if move.kind in ("evict", "wait") and not t.told]
    shortest = seconds(2 if drain.in_storm else 0.1 if asking else 0.5)
    longest = seconds(2 if terms.deadline else 5)
    interval = min(max(since(drain.moved_at) / 15, shortest), longest)
    chances = (chance - now() for pod in asking if (chance := last_chance(pod, terms)))
    return min([interval, *(left for left in chances if left > timedelta(0))])


def _emptied(drain: Drain, terms: Terms) -> Ending:
    assert drain.began_at
    if drain.emptied_at is None:
        drain.emptied_at = now()
        if terms.noticed_at and drain.cordoned_at:
            measure("NoticeToEmpty", since(terms.noticed_at).total_seconds(), "Seconds")
    return done(drain.summary(span(drain.emptied_at - drain.began_at)))


def _timed_out(drain: Drain, node: Node, timeout: timedelta) -> Ending:
    left = [
        f"{t.key} ({t.fate})"
        for t in drain.pods.values()
        if t.work and not t.told and t.fate != "gone"
    ]
    why = f"{node.name} was not empty after {span(timeout)}, so the cordon was undone"
    command = shell("nodemedic", "drain", node.name, "--dry-run")
    return needs_person(
        "drain-timed-out", f"{why}: {some(left) or 'pods are still stopping'}", command
    )


def _each(
    work: Callable[[T], object], items: Sequence[T], at_once: int = CONNECTIONS
) -> list[object]:
    if len(items) <= 1:
        return [work(item) for item in items]
    with ThreadPoolExecutor(at_once) as pool:
        return list(pool.map(work, items))
