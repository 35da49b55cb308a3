"""The guards that limit chosen work: pauses, overrides, caps, and claims on nodes.

All of their state is in one DynamoDB record, the ledger. Checking a cap and reserving room under it
are therefore one conditional write, and two workers cannot both take the last place.
"""

import contextlib
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from nodemedic.actions import protection
from nodemedic.actions.base import Action, Share, Targets
from nodemedic.aws.table import Row
from nodemedic.engine import windows, zones
from nodemedic.kit.remedy import Remedy, remedy_of
from nodemedic.model.base import Sample, Stored
from nodemedic.model.blocking import PAUSE, Held, HeldBy
from nodemedic.model.clock import now, since
from nodemedic.model.endings import Displaced
from nodemedic.model.errors import ServiceError, TemporaryError, Unreadable
from nodemedic.model.incident import Incident
from nodemedic.model.nodes import Node
from nodemedic.policy.overrides import Override
from nodemedic.runtime.background import UNTIL_ANSWERED, BackgroundCalls, Call, in_background
from nodemedic.world import Services, World

EVERYTHING = "all"
_HOUR = timedelta(hours=1)
# The name of the record.
_LEDGER = "ledger"
# In seconds, how long a worker waits for the read of the overrides.
_OVERRIDES_TIMEOUT = 6
# How long a released share is remembered. It must be longer than any step takes between counting a
# pool's free room and claiming a share of it.
_RELEASED_KEPT = timedelta(minutes=3)
_MOST_RELEASED = 200


class Pause(Stored):
    by: str
    reason: str
    until: datetime | None = None

    def outlasts(self, other: "Pause") -> bool:
        return other.until is not None and (self.until is None or self.until > other.until)


class Start(Stored):
    """When an incident first passed the guards. `max_per_hour` and `cooldown` count these."""

    at: datetime
    subject: str
    # As `Action.counted_among`.
    among: str = ""


class Claim(Stored):
    """An incident's exclusive claim on a node, or its share of a capped pool."""

    incident: str
    at: datetime
    node: str | None = None
    out_of_service: bool = False
    pool: str | None = None
    amount: int = 0


class Ledger(Stored):
    schema_version: int = 2
    # By remedy name, by action name such as `reboot`, or EVERYTHING.
    pauses: dict[str, Pause] = {}
    # By incident id.
    starts: dict[str, Start] = {}
    claims: list[Claim] = []
    # Shares that were released recently. Here `at` is the time of the release.
    released: list[Claim] = []
    # The time of the newest release that was dropped from `released` to keep that list short.
    released_dropped_at: datetime | None = None
    # By policy key.
    overrides: dict[str, Override] = {}
    # As the sweep last saw it. Karpenter disrupts a node without cordoning it, so counting those
    # nodes takes one more call, which this spares a cluster without Karpenter.
    has_node_pools: bool = False

    def overrides_in_force(self) -> dict[str, Override]:
        return {key: one for key, one in self.overrides.items() if one.until > now()}

    def in_force(self) -> dict[str, Pause]:
        return {k: p for k, p in self.pauses.items() if p.until is None or p.until > now()}

    def pause_of(self, remedy: Remedy, action: Action | None) -> HeldBy | None:
        of_action = action.paused_with if action and not action.forced else ()
        names = (EVERYTHING, remedy.name, *remedy.paused_with, *of_action)
        in_force = self.in_force()
        if (name := next((one for one in names if one in in_force), None)) is None:
            return None
        pause, subject = in_force[name], "" if name == EVERYTHING else name
        return HeldBy(
            guard=PAUSE, subject=subject, by=pause.by, reason=pause.reason, until=pause.until
        )


# Within one worker, the checks of half a second share one read.
_READ_LEDGER = Call[Row[Ledger]]("the guards' record", reuse_for=0.5)


def _paused_for_safety(error: Unreadable) -> Ledger:
    """An unreadable ledger may have had a pause in it, so pause everything until `resume`."""
    return Ledger(pauses={EVERYTHING: Pause(by="nodemedic", reason=str(error))})


class Guards:
    def __init__(
        self, services: Services, remedies: Mapping[str, Remedy], upgrade: Callable[[Any], Any]
    ) -> None:
        self._services, self._remedies = services, remedies
        self._records = services.records(
            "guards", Ledger, upgrade=upgrade, if_unreadable=_paused_for_safety
        )

    def ledger(self) -> Ledger:
        return self._read().value or Ledger()

    def amend(self, change: Callable[[Ledger], object]) -> Ledger:
        return self._records.update(_LEDGER, partial(_changed, change)).value or Ledger()

    def learn_policy(self, calls: BackgroundCalls) -> None:
        """Refresh `live_policy`: read the version in force and the overrides, in parallel.

        A failed read is ignored, because chosen work cannot proceed without the table anyway.
        """
        versions = self._services.policy_versions
        versions.refresh()
        with contextlib.suppress(ServiceError):
            calls.result(_READ_LEDGER, self._read, timeout=_OVERRIDES_TIMEOUT)
            versions.current()

    def check_pause(self, remedy: Remedy, action: Action | None, calls: BackgroundCalls) -> None:
        _raise_if_blocked((self._recent(calls).value or Ledger()).pause_of(remedy, action))

    def admit(
        self,
        incident: Incident,
        action: Action,
        targets: Targets,
        calls: BackgroundCalls,
        *,
        reserve: bool = True,
    ) -> None:
        """Claim all the targets in one write, or raise Held or Displaced and claim none.

        The action may exceed the caps that its approvers were shown. With `reserve=False` the
        guards are only checked, and nothing is written.
        """
        world = World(self._services, calls=calls, about=incident.about)
        starting = not action.began_at
        approved = incident.approved_guards(action.key)
        _check_protections(incident, targets, world, starting=starting)
        waits = [
            zones.block_of(incident, targets, world),
            windows.closed_to(incident, action, targets, world),
        ]

        def claim(ledger: Ledger) -> None:
            _raise_if_blocked(ledger.pause_of(remedy_of(incident, self._remedies), action))
            caps = [*waits]
            # The larger incident has claimed the nodes of all its parts, under the caps.
            is_capped = incident.part_of is None
            if is_capped and not targets.is_capped_apart:
                caps += self._record_start(ledger, incident, action) if starting else []
                caps += [self._claim_nodes(ledger, incident, targets, world)]
            if is_capped and targets.share:
                caps.append(_claim_share(ledger, incident, targets.share))
            _raise_if_blocked(
                next((cap for cap in caps if cap and cap.guard not in approved), None)
            )

        recent = self._recent(calls)
        claimed = _changed(claim, recent.value)
        if reserve and claimed:
            # The write is conditional. If the ledger has changed meanwhile, check and claim again.
            def apply(stored: Ledger | None) -> Ledger | None:
                return claimed if stored is recent.value else _changed(claim, stored)

            calls.cache(_READ_LEDGER, self._records.update(_LEDGER, apply, guess=recent))

    def note_node_pools(self, nodes: Iterable[Node], known: Ledger) -> None:
        if (has_any := any(node.node_pool for node in nodes)) != known.has_node_pools:
            self.amend(lambda ledger: setattr(ledger, "has_node_pools", has_any))

    def release(
        self, gone: Callable[[Claim], bool], calls: BackgroundCalls | None = None
    ) -> Ledger:
        """Drop the claims for which `gone` is true."""

        def drop(ledger: Ledger) -> None:
            shares = [claim for claim in ledger.claims if claim.pool and gone(claim)]
            ledger.released = [one for one in ledger.released if since(one.at) < _RELEASED_KEPT]
            ledger.released += [claim.model_copy(update={"at": now()}) for claim in shares]
            if dropped := ledger.released[:-_MOST_RELEASED]:
                ledger.released_dropped_at = dropped[-1].at
                del ledger.released[: len(dropped)]
            ledger.claims = [claim for claim in ledger.claims if not gone(claim)]

        ledger = self.amend(drop)
        if calls:
            calls.forget(_READ_LEDGER)
        return ledger

    def _read(self) -> Row[Ledger]:
        row = self._records.row(_LEDGER)
        self._services.overrides = dict(row.value.overrides) if row.value else {}
        return row

    def _recent(self, calls: BackgroundCalls) -> Row[Ledger]:
        return calls.result(_READ_LEDGER, self._read, timeout=UNTIL_ANSWERED)

    def _record_start(self, ledger: Ledger, incident: Incident, action: Action) -> list[HeldBy]:
        """Record the incident's start in the ledger. Returns the caps that this start exceeds."""
        if incident.id in ledger.starts or any(
            not one.is_capped_apart for one in _admitted_actions(incident)
        ):
            return []
        policy = self._services.live_policy.about(incident.about)
        limits, kept = policy.guards, max(_HOUR, *(one.guards.cooldown for one in policy.variants))
        others = {key: start for key, start in ledger.starts.items() if since(start.at) < kept}
        this = Start(at=now(), subject=incident.subject, among=action.counted_among)
        ledger.starts = others | {incident.id: this}
        alike = (start for start in others.values() if start.among == this.among)
        recent = sorted(start.at for start in alike if since(start.at) < _HOUR)
        caps = []
        if len(recent) >= limits.max_per_hour:
            room_at = recent[-limits.max_per_hour] + _HOUR if limits.max_per_hour else None
            caps.append(
                HeldBy(guard="max_per_hour", is_cap=True, amount=len(recent), until=room_at)
            )
        earlier = [start.at for start in others.values() if start.subject == incident.subject]
        if earlier and since(max(earlier)) < limits.cooldown and incident.request is None:
            until = max(earlier) + limits.cooldown
            caps.append(HeldBy(guard="cooldown", is_cap=True, period=limits.cooldown, until=until))
        return caps

    def _claim_nodes(
        self, ledger: Ledger, incident: Incident, targets: Targets, world: World
    ) -> HeldBy | None:
        """Add claims on the target nodes. Returns the `max_nodes` cap if they exceed it."""
        names = {node.name for node in targets.nodes}
        on_them = [claim for claim in ledger.claims if claim.node in names]
        if rival := next((claim for claim in on_them if claim.incident != incident.id), None):
            raise Held(HeldBy(guard="claim", subject=rival.node or "", by=rival.incident))
        new = names - {c.node for c in on_them if c.out_of_service >= targets.out_of_service}
        cap = None
        if new and targets.out_of_service:
            # List the cordons after reading the ledger. If another incident cordons a node and
            # releases its claim in between, the ledger has changed, so our write fails and this
            # runs again.
            claimed = (claim.node for claim in ledger.claims if claim.out_of_service and claim.node)
            counting = in_background(world.nodes.count)
            cordons = world.nodes.cordoned().items()
            out = {name for name, one in cordons if not (one and one.is_capped_apart)}
            out.update(claimed)
            if ledger.has_node_pools or any(node.node_pool for node in targets.nodes):
                out.update(node.name for node in world.nodes.of_node_pools() if node.disrupted_by)
            out.difference_update(targets.replaced)
            most = self._services.live_policy.guards.node_cap(counting.result())
            if new - out and len(out | new) > most:
                # A zonal shift cordons a whole zone, which must not stop the repairs in the others.
                out -= zones.shifted_nodes(world)
            if new - out and len(out | new) > most:
                nodes = Sample.of(sorted(out))
                cap = HeldBy(
                    guard="max_nodes",
                    is_cap=True,
                    subjects=nodes,
                    amount=len(new - out),
                    limit=most,
                )
        ledger.claims += [
            Claim(incident=incident.id, at=now(), node=name, out_of_service=targets.out_of_service)
            for name in sorted(new)
        ]
        return cap


def _changed(change: Callable[[Ledger], object], stored: Ledger | None) -> Ledger | None:
    """A changed copy of the ledger, or None if `change` leaves it as it is."""
    ledger = (stored or Ledger()).model_copy(deep=True)
    change(ledger)
    return None if ledger == (stored or Ledger()) else ledger


def has_passed_guards(incident: Incident) -> bool:
    return bool(_admitted_actions(incident))


def _admitted_actions(incident: Incident) -> list[Action]:
    return [one for one in incident.actions_of(Action) if one.began_at and one.reached("approved")]


def _check_protections(
    incident: Incident, targets: Targets, world: World, *, starting: bool
) -> None:
    """Raise if other work has taken over a target, or if its owner has protected it."""
    for node in targets.nodes:
        taken = node.cordon
        if taken and taken.forced and taken.incident != incident.id and taken.until > now():
            raise Displaced.by_forced_work(node.name, taken)
        _raise_if_blocked(protection.of_node(node))
        protection.stand_aside(node)
        if starting:
            _raise_if_blocked(protection.of_machine(node, world))
    protection.respect(targets.marks)


def _claim_share(ledger: Ledger, incident: Incident, share: Share) -> HeldBy | None:
    """Add a claim on a share of a pool. Returns the pool's cap if the share exceeds it."""
    pooled = [claim for claim in ledger.claims if claim.pool == share.pool]
    if not share.amount or any(claim.incident == incident.id for claim in pooled):
        return None
    if counted_at := share.counted_at:
        if ledger.released_dropped_at and ledger.released_dropped_at >= counted_at:
            raise TemporaryError(f"what {share.pool} has room for must be counted again")
        # Another incident may have used a share and released its claim since the room was counted.
        pooled += [
            one for one in ledger.released if one.pool == share.pool and one.at >= counted_at
        ]
    left = max(share.room - sum(c.amount for c in pooled if c.incident not in share.counted), 0)
    ledger.claims.append(
        Claim(incident=incident.id, at=now(), pool=share.pool, amount=share.amount)
    )
    over = share.amount > left
    return HeldBy(guard=share.pool, is_cap=True, amount=share.amount, limit=left) if over else None


def _raise_if_blocked(hold: HeldBy | None) -> None:
    if hold:
        raise Held(hold)
