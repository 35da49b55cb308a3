"""Lambda's processes, as simulated threads that run the real handlers."""

import asyncio
import json
import time
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from pkgutil import resolve_name
from typing import Any, TextIO

from nodemedic.aws.clients import own_aws
from nodemedic.cluster.api import Api
from nodemedic.policy.packed import Packed
from nodemedic.policy.reader import PolicyFile, read_policy_file
from nodemedic.runtime.process import begin_simulated_process
from nodemedic.runtime.settings import Settings, own_settings
from nodemedic.world import Services, services
from nodemedic_sandbox.account import ISOLATION, Json
from nodemedic_sandbox.errors import NotInMemoryError
from nodemedic_sandbox.memory.network import KubernetesConnection, MemoryAws, Network, Route
from nodemedic_sandbox.memory.scheduler import Scheduler
from nodemedic_sandbox.stack.bootstrap import marshalled
from nodemedic_sandbox.stack.resources import Function
from nodemedic_sandbox.stack.workers import Worker


@dataclass
class _Context:
    function_name: str
    memory_limit_in_mb: int
    invoked_function_arn: str
    aws_request_id: str
    deadline: float

    def get_remaining_time_in_millis(self) -> int:
        return max(0, int((self.deadline - time.time()) * 1000))


class MemoryWorker(Worker):
    def __init__(self, function: Function, scheduler: Scheduler, log: TextIO) -> None:
        super().__init__(function)
        self._scheduler, self.process = scheduler, scheduler.new_process(log)
        self._reply: asyncio.Future[Json | None] | None = None

    @property
    def alive(self) -> bool:
        return not self.process.is_dead

    async def invoke(self, request: Json) -> Json | None:
        reply = self._reply = self._scheduler.loop.create_future()
        event = json.loads(json.dumps(request["event"]))
        name, memory = self.function.name, self.function.memory
        context = _Context(name, memory, request["arn"], request["id"], request["deadline"])
        self._scheduler.thaw(self.process)
        self._scheduler.spawn(lambda: self._handle(event, context), self.process)
        return await reply if self.alive else None

    def pause(self) -> None:
        self._scheduler.freeze(self.process)

    def resume(self) -> None:
        if self.busy:
            self._scheduler.thaw(self.process)

    def kill(self) -> None:
        self._scheduler.kill(self.process)
        self._answer(None)

    def _handle(self, event: object, context: _Context) -> None:
        try:
            result = _handler(self.function.handler)(event, context)
            reply: Json = {"result": marshalled(result)}
        except Exception as error:  # noqa: BLE001 (Lambda reports whatever a handler raises)
            self._scheduler.check_alive()
            print(traceback.format_exc())
            reply = {"error": {"errorType": type(error).__name__, "errorMessage": str(error)}}
        # As on Lambda, threads that the handler left running are frozen until its next invocation.
        self._scheduler.freeze(self.process)
        self._answer(reply | {"cpu_seconds": 0, "peak_rss": 0})

    def _answer(self, reply: Json | None) -> None:
        if self._reply and not self._reply.done():
            self._reply.set_result(reply)


class MemoryRuntime:
    def __init__(self, scheduler: Scheduler, network: Network, log: TextIO) -> None:
        self._scheduler, self._network, self._log = scheduler, network, log
        # A test may put an earlier pair back, as CloudFormation does when it rolls back. One
        # with no time of its build stands for a release's zip.
        self.package = "", datetime.min.replace(tzinfo=UTC)
        # A test may replace some of a process's values, such as its engine.
        self.given: Callable[[Services], Mapping[Any, Any]] = lambda _: {}

    def pack(self, policy: str, is_custom: bool, code: str = "") -> None:
        if code:
            raise NotInMemoryError("another version's code")
        # The simulated clock may not have moved since the last build.
        self.package = policy, max(datetime.now(UTC), self.package[1] + timedelta(microseconds=1))

    async def preload(self, functions: list[Function]) -> None:
        """All code is loaded already."""

    async def spawn(self, function: Function, fresh_interpreter: bool) -> Worker:
        worker = MemoryWorker(function, self._scheduler, self._log)
        worker.process.context.run(self.connect, function, worker)
        return worker

    def clear_log(self) -> None:
        self._log.seek(0)
        self._log.truncate()

    def connect(self, function: Function, worker: Worker | None) -> Route:
        """Give the current context a function's settings, and the in-memory cluster and account.

        Without a `worker`, it has an admin's rights, and no fault reaches it.
        """
        route, aws = Route(self._network, worker), MemoryAws()
        route.make_current()
        settings = Settings.from_environment(function.environment | ISOLATION)
        given = Services(settings, aws, Api(KubernetesConnection(route)))
        policy, built_at = self.package
        given.policy_versions.pack(Packed(_read(policy), built_at, is_release=not built_at))
        values: dict[Any, Any] = {own_settings: settings, own_aws: aws, services: given}
        begin_simulated_process({**values, **self.given(given)})
        return route


@lru_cache(maxsize=16)
def _handler(name: str) -> Any:
    return resolve_name(":".join(name.rsplit(".", 1)))


@lru_cache(maxsize=16)
def _read(policy: str) -> PolicyFile:
    return read_policy_file(policy.encode(), "policy.yaml")
