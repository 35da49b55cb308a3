"""The commands that look after the stack: `install-hooks`, `redrive` and `uninstall`."""

import time
from collections.abc import Callable, Iterator
from functools import partial

from nodemedic.actions.hold import hold
from nodemedic.aws.messaging import Queue
from nodemedic.commands import audit, controls
from nodemedic.engine.core import Engine
from nodemedic.engine.guards import EVERYTHING, Pause
from nodemedic.model import admin_requests as admin
from nodemedic.model.admin_requests import Undone
from nodemedic.model.answers import IncidentView
from nodemedic.model.clock import now
from nodemedic.model.cloud import OUR_HOOK, Group
from nodemedic.model.documents import load_json
from nodemedic.model.errors import BadInput, ServiceError, TemporaryError
from nodemedic.model.facts import Fact
from nodemedic.model.gate import FixedGate
from nodemedic.model.requests import Change
from nodemedic.model.signals import LifecycleHook
from nodemedic.runtime.background import Pending
from nodemedic.signals import parse_event
from nodemedic.world import Services, World

_MOST_REDRIVEN = 500
_UNINSTALL_WAIT = 60


def _world(request: Change, engine: Engine) -> World:
    # The stack's DryRun does not block these commands. A dry-run stack needs its hooks installed in
    # order to show what it would do on a scale-in.
    return World(engine.services, FixedGate(allows_writes=not request.dry_run))


def install_hooks(request: admin.InstallHooksRequest, engine: Engine) -> IncidentView:
    world, outcome = _world(request, engine), admin.HooksInstalled(groups={})
    for group in world.groups.ours():
        if not group.wants_hook:
            outcome.groups[group.name] = "managed" if group.managed else "control_plane"
        elif OUR_HOOK in world.hooks.on_terminate(group):
            outcome.groups[group.name] = "has_it"
        else:
            world.hooks.install(group)
            outcome.groups[group.name] = "added"
    return audit.record(request, outcome, engine)


def dead_letter_queues(services: Services) -> dict[str, tuple[Queue, Queue]]:
    """Each dead-letter queue, with the queue that its messages go back to."""
    settings = services.settings
    urls = {
        "event": (settings.event_dead_letters, settings.inbox_queue),
        # Some of these are copies of spot warnings, which only the urgent function can read. It can
        # read the other follow-ups too.
        "follow-up": (settings.follow_up_dead_letters, settings.urgent_queue),
        "notice": (settings.notice_dead_letters, settings.notice_queue),
    }
    return {
        name: (Queue(services.aws, dead), Queue(services.aws, live))
        for name, (dead, live) in urls.items()
    }


def redrive(request: admin.RedriveRequest, engine: Engine) -> IncidentView:
    """Replays the dead letters.

    A stale one does no harm: every step reads the cluster afresh, and an old notification never
    overwrites a newer one.
    """
    moved: dict[str, int] = {}
    faults = []
    for name, (dead, live) in dead_letter_queues(engine.services).items():
        waiting = min(dead.length(), _MOST_REDRIVEN)
        moved[name] = waiting if request.dry_run else 0
        for body in () if request.dry_run else dead.take(waiting):
            fault = _parse_fault(body) if name == "event" else None
            faults += [fault] if fault else []
            if not (fault and request.discard_unreadable):
                live.send(body)
                moved[name] += 1
    outcome = admin.Redriven(
        moved=moved,
        unreadable=len(faults),
        faults=faults[:50],
        discarded=request.discard_unreadable,
    )
    return audit.record(request, outcome, engine)


def _parse_fault(body: str) -> str | None:
    try:
        parse_event(load_json(body))
    except BadInput as error:
        return str(error)
    return None


def uninstall(request: admin.UninstallRequest, engine: Engine) -> IncidentView:
    world, running = _world(request, engine), engine.store.open_ones()
    items: list[Fact] = [
        Undone(what="incident", name=one.id, detail=f"{one.remedy} {one.subject}")
        for one in running
    ]
    items += [
        controls.cost_of_answering_hook(one, world)
        for group in _hooked(world)
        for one in _waiting(group)
    ]
    if not request.dry_run:
        # Without a pause, the next sweep would hold groups and cordon nodes again before the stack
        # is deleted.
        pause = Pause(by=request.requested_by, reason="uninstalled")
        engine.guards.amend(lambda ledger: ledger.pauses.update({EVERYTHING: pause}))
        for incident in running:
            controls.ask_to_close(incident, request.requested_by, "uninstalling", engine)
        _retry_while_pending(lambda: _require_closed({incident.id for incident in running}, engine))
    failures: list[ServiceError] = []
    items += [*_remove_hooks(world), *_release_holds(world, failures), *_uncordon(world)]
    if failures:
        raise failures[0]
    items += [fact for remedy in engine.remedies.values() for fact in remedy.leftovers(world)]
    return audit.record(request, admin.Uninstalled(items=items), engine)


def _require_closed(ids: set[str], engine: Engine) -> None:
    if left := ids.intersection(incident.id for incident in engine.store.open_ones()):
        raise Pending(f"incident {min(left)} has not stopped yet")


def _retry_while_pending(work: Callable[[], object]) -> None:
    give_up = time.monotonic() + _UNINSTALL_WAIT
    while True:
        try:
            work()
        except Pending as pending:
            if time.monotonic() > give_up:
                raise TemporaryError(f"{pending}; run uninstall again") from None
            time.sleep(0.5)
        else:
            return


def _hooked(world: World) -> list[Group]:
    self_managed = (group for group in world.groups.ours() if not group.managed)
    return [group for group in self_managed if OUR_HOOK in world.hooks.on_terminate(group)]


def _waiting(group: Group) -> list[str]:
    """The instances that wait on a terminate hook. `Pending:Wait` is the state of a launch hook."""
    return [m for m, s in group.members.items() if s.endswith(":Wait") and s != "Pending:Wait"]


def _remove_hooks(world: World) -> Iterator[Undone]:
    for group in _hooked(world):
        # Deleting a hook abandons the actions that wait on it, so they are answered first.
        for member in _waiting(group):
            waiting = LifecycleHook(
                at=now(), instance_id=member, transition="terminate", group=group.asg, hook=OUR_HOOK
            )
            world.hooks.complete(waiting)
        world.hooks.remove(group)
        yield Undone(what="hook", name=group.name)


def _release_holds(world: World, failures: list[ServiceError]) -> Iterator[Fact]:
    """A pool that cannot be released is added to `failures`, and the others go on."""
    for record in list(hold.records(world).all()):
        if record.original_min is None:
            continue
        try:
            _retry_while_pending(partial(hold.release, world, record.asg, lambda _: True))
        except ServiceError as error:
            failures.append(error)
            continue
        yield Undone(what="holds", name=record.name, detail=str(record.original_min))
        if left := hold.left_raised(hold.records(world).get(record.asg)):
            yield left


def _uncordon(world: World) -> Iterator[Undone]:
    for node in [node for node in world.nodes.all() if node.cordon or node.our_keep_annotations]:
        if (cordon := node.cordon) is None:
            world.nodes.set_kept(node, False)
            continue
        quarantine = cordon.quarantine_layer
        if quarantine:
            world.nodes.end_quarantine(node)
        for layer in cordon.layers:
            world.nodes.uncordon(node, layer.incident)
        yield Undone(what="cordon", name=node.name, detail=quarantine.reason if quarantine else "")
