"""Calls that run beside a step, so that one which hangs holds up nothing else.

A spot drain has two minutes. Each call that it can do without runs in a thread and is waited
for only briefly. After that the step goes on without the answer, and a later step picks it up.
"""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

from nodemedic.model.errors import TemporaryError
from nodemedic.runtime.fanout import Fanout

T = TypeVar("T")
# What the calls without a share of their own are waited for, all of them together.
PATIENCE = 1.0
# The share of a call that the step cannot do without.
UNTIL_ANSWERED = 3600.0


class Pending(TemporaryError):
    """The call is still under way."""

    retry_after = timedelta(seconds=0.1)


def in_background(call: Callable[[], T]) -> Future[T]:
    """A daemon thread, because a hung call must not keep the function from returning."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:  # noqa: BLE001 - raised again by whoever reads the result
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def side_by_side(jobs: Sequence[Callable[[], Any]]) -> list[Any]:
    """Run them all at once and to their ends, then raise the first error if there was one."""
    if len(jobs) == 1:
        return [jobs[0]()]
    futures = [in_background(job) for job in jobs]
    for future in futures:
        future.exception()
    return [future.result() for future in futures]


@dataclass
class _Call:
    future: Future[Any]
    began: float
    ended: float | None = None

    def is_older_than(self, age: float) -> bool:
        return self.ended is not None and time.monotonic() - self.ended > age


class BackgroundCalls:
    """Those of one worker. Each has a name, by which a later step finds it."""

    def __init__(self) -> None:
        self._patience = PATIENCE
        self._calls: dict[str, _Call] = {}
        self._fanouts: dict[str, Fanout[Any]] = {}
        self._lock = threading.Lock()

    def copy(self) -> "BackgroundCalls":
        """For one of several incidents that a signal has opened, which must not share names."""
        other = BackgroundCalls()
        other._patience, other._calls = self._patience, dict(self._calls)
        return other

    def await_briefly(self, future: Future[Any]) -> bool:
        began = time.monotonic()
        wait([future], timeout=max(self._patience, 0))
        self._patience -= time.monotonic() - began
        return future.done()

    def start(self, name: str, call: Callable[[], Any], *, reuse_for: float = 0) -> None:
        """Begin a call whose `result` will be needed soon."""
        self._started(name, call, reuse_for)

    def result(
        self, name: str, call: Callable[[], T], *, reuse_for: float = 0, share: float | None = None
    ) -> T:
        """The answer of the call `name`, started unless it is under way. Raises Pending.

        The call is waited for until it is `share` seconds old. An answer is given once, or else
        to all who ask within `reuse_for` seconds of it.
        """
        running = self._started(name, call, reuse_for)
        if share is None:
            self.await_briefly(running.future)
        else:
            wait([running.future], timeout=max(running.began + share - time.monotonic(), 0))
        if not running.future.done():
            raise Pending(f"still waiting for an answer ({name})")
        if not reuse_for or running.future.exception():
            self.forget(name)
        answer: T = running.future.result()
        return answer

    def remember(self, name: str, answer: object) -> None:
        """As if the call `name` had just given this answer."""
        known = _Call(Future(), began=time.monotonic(), ended=time.monotonic())
        known.future.set_result(answer)
        self._calls[name] = known

    def forget(self, name: str) -> None:
        self._calls.pop(name, None)

    def has(self, name: str) -> bool:
        """The call is under way, or its answer has yet to be picked up."""
        return name in self._calls

    def fanout(self, name: str) -> Fanout[Any]:
        return self._fanouts.setdefault(name, Fanout())

    def await_stragglers(self, patience: float) -> bool:
        """Before a worker ends. True if an answer has come that no step has seen."""
        under_way = [call.future for call in list(self._calls.values()) if not call.future.done()]
        return bool(wait(under_way, timeout=patience).done)

    def _started(self, name: str, call: Callable[[], Any], reuse_for: float) -> _Call:
        with self._lock:
            known = self._calls.get(name)
            if known and not (reuse_for and known.is_older_than(reuse_for)):
                return known
            new = self._calls[name] = _Call(in_background(call), time.monotonic())
        new.future.add_done_callback(lambda _: setattr(new, "ended", time.monotonic()))
        return new
