"""The engine's entry points: accept a new signal, or resume an incident from a follow-up.

Both end by taking the incident's lease and running a worker in the same invocation, so the first
step costs no trip through a queue. Chosen work starts only once the table has granted the lease.
Forced work waits for the table only briefly, and then starts from its own copy of the incident.
"""

import contextlib
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from functools import partial

from nodemedic.actions.base import Again
from nodemedic.aws.table import Row
from nodemedic.engine import merging
from nodemedic.engine.core import Engine
from nodemedic.engine.follow_ups import follow_up_of
from nodemedic.engine.lease import Lease
from nodemedic.engine.slot import Slot
from nodemedic.engine.store import due, leased
from nodemedic.engine.worker import Worker
from nodemedic.kit.remedy import Case, Remedy
from nodemedic.model.clock import minutes, now, seconds, since
from nodemedic.model.errors import BadInput, MedicError, ServiceError, TemporaryError
from nodemedic.model.incident import Incident
from nodemedic.model.messages import FollowUp
from nodemedic.model.signals import Asked, Detected, InstanceSignal, Signal
from nodemedic.policy import SharedPolicy
from nodemedic.runtime.background import BackgroundCalls, Call, in_background, side_by_side
from nodemedic.runtime.telemetry import logger
from nodemedic.world import World
from nodemedic.world.policy_versions import NOW, RECENT

_RETRY = Again(seconds(0.5))
# Urgent events are delivered twice, and a watchdog message arrives even if its worker is alive.
# Reading the incident usually shows that such a message needs no work. This is how many seconds to
# wait for that read before handling the message anyway.
_TABLE_TIMEOUT = 3
_DEFER_AT_MOST = minutes(30)
_READ_INCIDENT = Call[Row[Incident]]("the incident")
_READ_INCIDENTS = Call[list[Incident | None]]("the signal's incidents")


class Intake:
    def __init__(
        self,
        engine: Engine,
        seconds_left: float,
        *,
        capped: bool = False,
        relief: Callable[[], bool] | None = None,
    ) -> None:
        """After `seconds_left`, unfinished incidents continue in follow-up messages.

        `capped` says that this function has a concurrency cap, so its slots are always scarce.
        `relief` is passed on to `Slot`.
        """
        self._engine, self._store = engine, engine.store
        self._versions = engine.services.policy_versions
        account = engine.services.account
        self._slot = Slot(seconds_left, None if capped else account.has_slots_to_spare, relief)
        self._batch: Future[dict[str, Row[Incident]]] | None = None

    def read_ahead(self, batch: Sequence[FollowUp | InstanceSignal]) -> None:
        """Read the incidents of a whole batch in one call."""
        keys = {key for one in batch for key in self._keys_of(one)}
        if len(keys) > 1:
            self._batch = in_background(partial(self._store.rows, keys))

    def accept(
        self, signal: Signal, calls: BackgroundCalls | None = None, *, may_put_off: bool = False
    ) -> list[Incident]:
        """Open or join the signal's incidents, and take their first steps in this invocation.

        With `may_put_off`, chosen work goes to the follow-up queue instead if Lambda slots are
        scarce. `calls` are those that the caller has started ahead for this signal.
        """
        if signal.at.year < 2000:
            # The sample events of AWS's consoles and documentation are dated 1970.
            logger.info("a stale signal is dropped", extra={"signal": signal.kind})
            return []
        calls = calls or BackgroundCalls()
        cases = self._admit_under_live_policy(signal, calls)
        if not cases:
            logger.debug("none of our business", extra={"signal": signal.kind})
        elif may_put_off and not any(case.forced for _, case in cases) and self._slot.is_scarce:
            self._engine.outbox.follow_up(FollowUp(signal=signal))
            return []
        runs = [partial(self._open, remedy, case, calls.copy()) for remedy, case in cases]
        return [incident for incident in side_by_side(runs) if incident]

    def accept_copy(self, signal: InstanceSignal) -> None:
        """Accept the second delivery of an event, unless the table shows that it was handled."""
        keys = self._keys_of(signal)
        with contextlib.suppress(ServiceError):
            incidents = BackgroundCalls().result(
                _READ_INCIDENTS,
                lambda: [self._row(key).value for key in keys],
                timeout=_TABLE_TIMEOUT,
            )
            if all(one and merging.has_heard(one, signal) and not due(one) for one in incidents):
                return
        self.accept(signal)

    def resume(self, message: FollowUp) -> None:
        """Handle a follow-up message, which carries a signal or names an incident."""
        if message.signal:
            self._accept_or_defer(message.signal)
            return
        key = message.key or ""
        remedy = self._engine.remedies.get(key.partition("/")[0])
        if remedy is None:
            raise BadInput(f'key: no remedy takes "{key[:80]}"')
        calls = BackgroundCalls()
        # The message may be the one that announces a new version, so chosen work reads afresh.
        self._versions.refresh(RECENT if message.unfinished else NOW)
        # Unfinished forced work can continue from the message's copy if the table is down. Once it
        # has concluded it only has to be stored, so it waits for the table.
        fallback, row = message.unfinished, None
        try:
            if fallback:
                timeout = _TABLE_TIMEOUT if message.watches else None
                row = calls.result(_READ_INCIDENT, lambda: self._row(key), timeout=timeout)
            else:
                row = self._row(key)
                # A batch read misses a record that an earlier release stored in the first
                # partition.
                row = self._store.row(key) if self._batch and row.version is None else row
        except ServiceError:
            if not fallback:
                raise
        else:
            if not self._should_run(message, row.value):
                return
        claim = partial(self._store.acquire, message, remedy, row)
        lease = Lease(self._store, claim, fallback, message.succeeds)
        self._work(lease, calls, forced=bool(fallback), message=message)

    def _accept_or_defer(self, signal: Signal) -> None:
        """Queue the signal again after a temporary error, instead of failing.

        Most events are about instances outside the cluster, so throttling is not worth an error
        yet.
        """
        try:
            self.accept(signal)
        except BadInput as error:
            if not (isinstance(signal, Asked) and signal.part_of):
                raise
            # Its node has gone meanwhile, which the larger incident sees for itself.
            logger.info("a part is dropped", extra={"error": str(error)})
        except TemporaryError as error:
            if (
                signal.is_urgent
                or isinstance(signal, Detected)
                or since(signal.at) > _DEFER_AT_MOST
            ):
                raise
            logger.warning("a signal is put off", extra={"error": str(error)})
            delay = min(max(since(signal.at) / 4, seconds(2)), seconds(60))
            self._engine.outbox.follow_up(FollowUp(signal=signal), delay)

    def _keys_of(self, message: FollowUp | InstanceSignal) -> list[str]:
        if isinstance(message, FollowUp):
            return [message.key] if message.key else []
        return [f"{remedy.name}/{message.instance_id}" for remedy in self._remedies_for(message)]

    def _row(self, key: str) -> Row[Incident]:
        known = self._batch.result().get(key) if self._batch else None
        return known or self._store.row(key)

    def _should_run(self, message: FollowUp, stored: Incident | None) -> bool:
        """Whether this message should start a worker.

        If another worker has the lease, this may send a watchdog message for that lease instead.
        """
        lease = stored.lease if stored and leased(stored) else None
        if lease and lease.owner in message.succeeds:
            return True
        # The lease holder may die, so check again when its lease expires. A watchdog does so for
        # its own worker, and a forced follow-up for a worker that it did not expect.
        if stored and lease and (message.watches == lease.owner or message.succeeds):
            again = follow_up_of(stored, watches=lease.owner, can_wait=message.can_wait)
            self._engine.outbox.follow_up(again, lease.until - now() + seconds(1))
            if message.watches:
                return False
        carried = message.incident
        if carried and (
            stored is None or stored.id != carried.id or merging.has_unknown_work(carried, stored)
        ):
            return True
        # If the incident is not due, a newer follow-up has replaced this one.
        return stored is not None and due(stored)

    def _depends_on_override(self, signal: Signal) -> bool:
        """Whether an override could change which remedies take this signal.

        Reading the overrides costs a call to the table. Most events are about instances outside the
        cluster, and are not worth that call.
        """
        services = self._engine.services
        wanting = self._engine.remedies_wanting(signal)
        modes = {one.mode(p) for one in wanting for p in (services.policy, services.live_policy)}
        is_chosen = not (signal.is_urgent or isinstance(signal, Asked))
        return is_chosen and (isinstance(signal, Detected) or "off" in modes)

    def _remedies_for(self, signal: Signal) -> list[Remedy]:
        """The remedies that take the signal in some scope. `_admit` then finds out which fits."""
        variants = self._engine.services.live_policy.variants
        wanting = self._engine.remedies_wanting(signal)
        return [one for one in wanting if any(_takes(one, signal, policy) for policy in variants)]

    def _admit_under_live_policy(
        self, signal: Signal, calls: BackgroundCalls
    ) -> list[tuple[Remedy, Case]]:
        """Admit the signal while the policy is being read, and again if the policy has changed.

        The read therefore adds no round trip to a drain.
        """
        services = self._engine.services
        assumed = services.policy
        reading = self._versions.refresh(NOW if isinstance(signal, Asked | Detected) else RECENT)

        def admit() -> list[tuple[Remedy, Case]]:
            if self._depends_on_override(signal):
                self._engine.guards.learn_policy(calls)
            return self._admit(signal, calls)

        def has_changed(*, is_forced: bool) -> bool:
            if is_forced:
                calls.await_briefly(reading)
            else:
                wait([reading], timeout=_TABLE_TIMEOUT)
            return services.policy is not assumed

        try:
            cases = admit()
        except BadInput:
            # A request may name something that only the new version has.
            if has_changed(is_forced=False):
                return admit()
            raise
        is_forced = signal.is_urgent or any(case.forced for _, case in cases)
        return admit() if has_changed(is_forced=is_forced) else cases

    def _admit(self, signal: Signal, calls: BackgroundCalls) -> list[tuple[Remedy, Case]]:
        world, remedies = World(self._engine.services, calls=calls), self._remedies_for(signal)
        while True:
            try:
                return [
                    (remedy.of_case(case), case)
                    for remedy in remedies
                    for case in remedy.admit(signal, world)
                    if _takes(remedy.of_case(case), signal, world.policy.about(case.about))
                ]
            except TemporaryError:
                # Retry here, because a retry through the queue takes seconds longer and needs SQS.
                if not (signal.has_short_deadline and self._slot.may_wait(_RETRY)):
                    raise
                time.sleep(_RETRY.after.total_seconds())

    def _open(self, remedy: Remedy, case: Case, calls: BackgroundCalls) -> Incident | None:
        policy = self._engine.services.live_policy.about(case.about)
        new = merging.draft(remedy, case, remedy.policy_hash(policy))
        claim = partial(self._store.open, new, remedy)
        lease = Lease(self._store, claim, new if case.forced else None)
        return self._work(lease, calls, forced=case.forced)

    def _work(
        self, lease: Lease, calls: BackgroundCalls, *, forced: bool, message: FollowUp | None = None
    ) -> Incident | None:
        if forced:
            # These two waits, and any before them, take at most one second together.
            reading = self._versions.refresh()
            calls.await_briefly(lease.first_try)
            calls.await_briefly(reading)
        else:
            # This read runs in parallel with the lease's write, and the guards then reuse it.
            self._engine.guards.learn_policy(calls)
            try:
                lease.first_try.result()
            except MedicError:
                lease.end()
                raise
        return Worker(self._engine, lease, calls, self._slot).run(message)


def _takes(remedy: Remedy, signal: Signal, policy: SharedPolicy) -> bool:
    return remedy.mode(policy) != "off" or isinstance(signal, Asked) or remedy.always(signal)
