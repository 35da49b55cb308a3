"""Shows that the simulation can fail: each of these takes one safety check out of nodemedic.

A target that has been moved or renamed is an error, so that no mutation quietly does nothing.
"""

from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from pkgutil import resolve_name
from typing import NamedTuple
from unittest.mock import patch

from nodemedic.remedies.reclaim.sparing import Idle
from tests.simulate import at_rest, principles, reclaim, scopes
from tests.simulate.run import THEMES, simulate

# How many seeds are tried, from the known one on. All have that one's theme.
MOST_TRIES = 200


class Mutation(NamedTuple):
    # Below the package `nodemedic`.
    target: str
    # Is given the real function, and returns the one to use in its place.
    change: Callable
    # The check that must notice.
    check: Callable
    red_seed: int


def returns(value):
    return lambda _: lambda *_, **__: value


def runs_but_returns(value):
    return lambda real: lambda *given, **named: (real(*given, **named), value)[1]


def called_with(**forced):
    return lambda real: lambda *given, **named: real(*given, **named | forced)


def gate_without(check):
    return lambda real: lambda gate, *kind: real(replace(gate, **{check: lambda: None}), *kind)


def only_by_mode(real):
    return lambda *given, by_mode, **named: by_mode and real(*given, by_mode=True, **named)


def without_uid(real):
    return lambda *given, **named: real(*given, **named) | {"preconditions": {}}


def only_evicting(_):
    return lambda self, planned: self._ask(planned)


def blind_to_edits(real):
    def observe(holds, live_min, now, **named):
        holds.applied = live_min
        real(holds, live_min, now, **named)

    return observe


def never(_):
    return property(lambda _: None)


_GATE, _CONSENT = "engine.gate.IncidentGate.allows", "engine.consent.require_to_start"
MUTATIONS = {
    "pause": Mutation("engine.guards.Ledger.pause_of", returns(None), principles.pauses_hold, 30),
    "pause-at-the-gate": Mutation(_GATE, gate_without("check_pause"), principles.pauses_hold, 226),
    "losses-at-the-start": Mutation(_CONSENT, only_by_mode, principles.local_volumes_survive, 71),
    "losses-at-the-gate": Mutation(
        _GATE, gate_without("check_losses"), principles.local_volumes_survive, 610
    ),
    "approval": Mutation(_CONSENT, called_with(by_mode=False), principles.modes_hold, 139),
    "max-nodes": Mutation(
        "engine.guards.Guards._claim_nodes", runs_but_returns(None), principles.caps_hold, 17
    ),
    "max-per-hour": Mutation(
        "engine.guards.Guards._record_start", runs_but_returns([]), principles.caps_hold, 76
    ),
    "max-sick": Mutation("engine.guards._claim_share", returns(None), principles.caps_hold, 293),
    "breaker": Mutation(
        "remedies.health.breaker.check", returns(None), principles.the_breaker_holds, 45
    ),
    "lease": Mutation("engine.lease.Lease.check", returns(None), principles.one_worker_acts, 1056),
    "do-not-disrupt": Mutation(
        "actions.drain.plan.obstacle", returns(None), principles.marks_are_respected, 78
    ),
    "ignore": Mutation(
        "actions.protection.ignored", returns(None), principles.marks_are_respected, 176
    ),
    "last-replica": Mutation(
        "actions.drain.last_replica.needs_successor",
        returns(False),
        principles.last_replicas_stay,
        116,
    ),
    "uid": Mutation("cluster.pods._options", without_uid, principles.pods_are_named_by_uid, 13),
    "override": Mutation(
        "engine.step_context.StepContext.brake_on",
        returns(None),
        principles.milder_repairs_come_first,
        919,
    ),
    "dismissal": Mutation(
        "model.incident.Incident.close_request", never, principles.dismissals_hold, 135
    ),
    "others-cordon": Mutation(
        "cluster.cordons.taken_off",
        called_with(whoever_made_it=True),
        principles.others_keep_what_is_theirs,
        144,
    ),
    "others-uncordon": Mutation(
        "actions.cordon.cordon.require_ours", returns(None), principles.uncordons_stand, 1143
    ),
    "others-min": Mutation(
        "actions.hold.record.Holds.observe", blind_to_edits, at_rest.groups_are_given_back, 193
    ),
    "undo-of-holds": Mutation(
        "actions.hold.hold.release_own", returns(None), principles.unfinished_work_is_undone, 4
    ),
    "undo-of-cordons": Mutation(
        "actions.cordon.cordon.lift", returns(None), principles.unfinished_work_is_undone, 138
    ),
    "undo-of-placeholders": Mutation(
        "actions.replace.by_placeholder.withdraw",
        returns(None),
        principles.unfinished_work_is_undone,
        15,
    ),
    "stand-aside": Mutation(
        "actions.protection.stand_aside",
        returns(None),
        principles.karpenters_work_is_left_to_it,
        39,
    ),
    "undo-of-suspensions": Mutation(
        "actions.repair.suspension.release", returns(True), at_rest.groups_are_given_back, 91
    ),
    "last-chance": Mutation(
        "actions.drain.eviction.Round._evict_or_delete",
        only_evicting,
        principles.pods_are_told_in_time,
        103,
    ),
    "empty-before-done": Mutation(
        "actions.drain.eviction_pass.Evicting._outstanding", returns([]), principles.done_is_true, 5
    ),
    "scope": Mutation("policy.scopes.Scope.fits", returns(False), scopes.scopes_hold, 276),
    "window": Mutation("engine.windows.closed_to", returns(None), scopes.windows_hold, 288),
    "measure-again": Mutation(
        "remedies.reclaim.stopping.judge",
        lambda real: lambda *given: [Idle(1, timedelta(0)) for _ in real(*given)],
        reclaim.no_busy_workload_is_stopped,
        10,
    ),
    "all-clear": Mutation(
        "engine.outbox.Outbox.send_all_clears", returns(None), at_rest.pages_are_cleared, 45
    ),
}


@contextmanager
def taken_out(name):
    target = f"nodemedic.{MUTATIONS[name].target}"
    with patch(target, MUTATIONS[name].change(resolve_name(target))):
        yield


def first_red(name):
    """The outcome of the first seed in which the mutation's own check fails, or None."""
    mutation = MUTATIONS[name]
    with taken_out(name):
        for tries in range(MOST_TRIES):
            outcome = simulate(mutation.red_seed + tries * len(THEMES), days=1)
            if own := [one for one in outcome.failures if one[0] == mutation.check.__doc__]:
                return outcome._replace(failures=own)
    return None
