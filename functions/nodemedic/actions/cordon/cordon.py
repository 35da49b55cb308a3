"""Places an incident's cordon on a node, keeps it in place, and lifts it.

The patch that cordons a node also writes the `nodemedic/cordon` annotation, which says who cordoned
it, why, and until when. No cordon can therefore exist without its undo, and the sweep can lift one
whose worker has died. A cordon that somebody else has placed is never lifted.
"""

import math
from collections.abc import Callable
from datetime import datetime
from functools import partial

from nodemedic.actions.base import Action, Outcome, Step, Targets
from nodemedic.actions.drain.options import Terms
from nodemedic.model.base import Text
from nodemedic.model.blocking import Intent
from nodemedic.model.clock import minutes, now, since
from nodemedic.model.endings import Conclusion, Displaced, SubjectGone, Superseded
from nodemedic.model.errors import ServiceError
from nodemedic.model.facts import Fact
from nodemedic.model.faults import Quarantine
from nodemedic.model.nodes import Cordon, Node
from nodemedic.model.pods import Cause
from nodemedic.model.text import redact
from nodemedic.runtime.background import Call, Pending
from nodemedic.runtime.telemetry import measure

NODE_GONE = SubjectGone(what="node")
_PATCH = Call[bool]("the cordon")
# In seconds, the bounds on how long a forced drain waits for the patch before it evicts anyway.
_SHORTEST_TIMEOUT, _LONGEST_TIMEOUT = 0.3, 3


class Cordoned(Fact):
    leaves_cordon = True

    node: str


class CordonFailed(Fact):
    incidental = {"error"}

    node: str
    cause: Cause
    error: Text = ""


class Uncordoned(Fact):
    leaves_cordon = False

    node: str


class StaysCordoned(Fact):
    """Our cordon is lifted, but an earlier one by another incident or a person remains."""

    leaves_cordon = False

    node: str
    incident: str | None = None


class StaysQuarantined(Fact):
    """A drain's cordon is lifted, and the quarantine that was beneath it applies again."""

    leaves_cordon = False

    node: str


class CordonPlaced(Conclusion):
    until: datetime


class CordonNode(Action):
    """A cordon that evicts nothing, and stays until it expires."""

    final = True

    node: str
    reason: Text
    until: datetime

    def targets(self, step: Step) -> Targets:
        node = step.world.nodes.get(self.node)
        return Targets([node] if node else [], out_of_service=True)

    def preview(self, step: Step) -> list[Intent]:
        return [Intent(verb="cordon", target=self.node)]

    def advance(self, step: Step) -> Outcome:
        node = step.world.nodes.get(self.node)
        if node is None:
            return NODE_GONE
        ensure(node, Terms(self.reason, self.until), step)
        return CordonPlaced(until=self.until)

    def undo(self, step: Step) -> None:
        lift(self.node, step)


def describe(node: Node, terms: Terms, step: Step) -> Cordon:
    request = step.incident.request
    return Cordon(
        incident=step.incident.id,
        by=f"nodemedic ({step.world.settings.stack})"
        + (f" for {request.requested_by}" if request else ""),
        reason=terms.reason,
        since=now(),
        until=terms.cordon_until,
        forced=terms.forced,
        boot_id=node.boot_id if terms.ends_with_restart else None,
        keeps_node=terms.keeps_node,
        keeps_serving=terms.keeps_serving,
    )


def is_ours(node: Node, step: Step) -> bool:
    cordon = node.cordon if node.unschedulable else None
    return bool(cordon and cordon.incident == step.incident.id and not cordon.quarantine)


def require_ours(node: Node, terms: Terms, step: Step) -> None:
    """Stop chosen work if its cordon has been lifted or replaced. It must not cordon again."""
    if is_ours(node, step):
        return
    if node.unschedulable and node.cordon and node.cordon.forced:
        raise Displaced.by_forced_work(node.name, node.cordon)
    expired = terms.cordon_until <= now()
    raise Displaced(Superseded(by="expiry" if expired else "uncordon", subject=node.name))


def ensure(node: Node, terms: Terms, step: Step) -> None:
    if not _is_in_place(node, terms, step) and _patch(node, terms, step)():
        _record(node, terms, step)


def attempt(node: Node, terms: Terms, step: Step, *, may_ask: bool) -> bool:
    """Cordon for forced work, which continues even on failure. True if the node is cordoned."""
    calls = step.world.calls
    if _is_in_place(node, terms, step):
        calls.forget(_PATCH)
        if not step.incident.facts.of(Cordoned, step.scope) and step.incident.has(CordonFailed):
            # An earlier worker's patch succeeded, but that worker ended before the answer came.
            _record(node, terms, step)
        return True
    if not (may_ask or calls.has(_PATCH)):
        return node.unschedulable
    has_failed = step.incident.facts.of(CordonFailed, step.scope)
    timeout = _SHORTEST_TIMEOUT if has_failed else _first_timeout(terms)
    try:
        if calls.result(_PATCH, _patch(node, terms, step), timeout=timeout):
            _record(node, terms, step)
    except Pending:
        if not has_failed:
            step.record(CordonFailed(node=node.name, cause=Cause(kind="no_answer")))
    except ServiceError as error:
        step.record(CordonFailed(node=node.name, cause=error.cause, error=redact(str(error))))
    else:
        return True
    return node.unschedulable


def _first_timeout(terms: Terms) -> float:
    """A pod evicted before the cordon may be rescheduled here, so the patch gets a short wait."""
    left = (terms.deadline - now()).total_seconds() if terms.deadline else math.inf
    return min(max(left / 30, _SHORTEST_TIMEOUT), _LONGEST_TIMEOUT)


def _is_in_place(node: Node, terms: Terms, step: Step) -> bool:
    present = node.cordon if node.unschedulable else None
    return bool(
        present
        and present.forced == terms.forced
        # Without a lease our incident id is only a guess, so any forced cordon counts as ours.
        and (is_ours(node, step) or (present.forced and not step.has_lease))
        and abs(present.until - terms.cordon_until) < minutes(1)
    )


def _patch(node: Node, terms: Terms, step: Step) -> Callable[[], bool]:
    return partial(step.world.nodes.cordon, node, describe(node, terms, step))


def _record(node: Node, terms: Terms, step: Step) -> None:
    if not step.incident.facts.of(Cordoned, step.scope):
        step.record(Cordoned(node=node.name))
        if terms.noticed_at:
            measure("NoticeToCordon", since(terms.noticed_at).total_seconds(), "Seconds")


def lift(node_name: str, step: Step) -> None:
    """Lift this incident's chosen cordon. A forced cordon ends only by expiry or a restart."""
    world, incident_id = step.world, step.incident.id
    node = world.nodes.get(node_name)
    if not (node and node.cordon and node.cordon.incident == incident_id) or node.cordon.forced:
        return
    if world.nodes.uncordon(node, incident_id):
        stays = StaysQuarantined(node=node.name) if node.quarantine else stays_cordoned(node)
        outcome = step.record(stays or Uncordoned(node=node.name))
        if isinstance(outcome, Uncordoned):
            message = f"Incident {incident_id}"
            world.events.record("Node", node.name, node.uid, "NodemedicUncordon", message)


def stays_cordoned(node: Node) -> StaysCordoned | None:
    """Whether the node would stay cordoned without the cordon that it has now."""
    if node.cordon is None or not node.unschedulable:
        return None
    if earlier := node.cordon.outlived_by(now()):
        return StaysCordoned(node=node.name, incident=earlier.incident)
    return None if node.cordon.set_unschedulable else StaysCordoned(node=node.name)


class QuarantineSeen(Fact):
    """A copy of the node's quarantine, which the incident needs if somebody else lifts it."""

    leaves_cordon = True

    quarantine: Quarantine
