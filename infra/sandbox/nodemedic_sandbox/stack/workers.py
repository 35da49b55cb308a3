"""Worker processes: forked from a preloaded parent, or started cold."""

import asyncio
import contextlib
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from datetime import UTC, datetime
from pathlib import Path
from typing import Protocol

from nodemedic_sandbox.account import HOST, ISOLATION, SECRET_KEY, Json
from nodemedic_sandbox.errors import SandboxError
from nodemedic_sandbox.home import Home
from nodemedic_sandbox.processes import Processes
from nodemedic_sandbox.stack import bootstrap
from nodemedic_sandbox.stack.resources import Function
from nodemedic_sandbox.stack.runtime_api import RuntimeApi

_PAYLOAD_LIMIT = 2**24


class Worker(ABC):
    """One of Lambda's processes. The gateway knows it by its credentials."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.access_key = f"ASIA{secrets.token_hex(8).upper()}"
        self.session_token = secrets.token_urlsafe(32)
        self.chain = 0
        self.busy = self.used = self.retired = False

    @property
    @abstractmethod
    def alive(self) -> bool: ...

    @abstractmethod
    async def invoke(self, request: Json) -> Json | None:
        """The handler's result or error. None if the worker has died."""

    @abstractmethod
    def pause(self) -> None: ...

    @abstractmethod
    def resume(self) -> None: ...

    @abstractmethod
    def kill(self) -> None: ...


class Runtime(Protocol):
    """Where workers come from."""

    def pack(self, policy: str, is_custom: bool, code: str = "") -> None: ...

    async def preload(self, functions: list[Function]) -> None: ...

    async def spawn(self, function: Function, fresh_interpreter: bool) -> Worker: ...

    def clear_log(self) -> None: ...


class _Process(Worker):
    def __init__(
        self,
        function: Function,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        pid: int,
    ) -> None:
        super().__init__(function)
        self._reader, self._writer, self.pid = reader, writer, pid
        self._killed = False

    @property
    def alive(self) -> bool:
        return not self._killed and not self._reader.at_eof()

    def send(self, message: Json) -> None:
        self._writer.write(json.dumps(message).encode() + b"\n")

    async def invoke(self, request: Json) -> Json | None:
        self.send(request)
        with contextlib.suppress(ConnectionError):
            if (line := await self._reader.readline()).endswith(b"\n"):
                return dict(json.loads(line))
        return None

    def pause(self) -> None:
        self._signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._signal(signal.SIGCONT)

    def kill(self) -> None:
        self._signal(signal.SIGKILL)
        self._killed = True
        self._writer.close()

    def _signal(self, number: signal.Signals) -> None:
        if self.alive:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)


class _ProcessWithRuntimeClient(_Process):
    """Its socket carries only the set-up, and closes when the process ends."""

    async def serve(self) -> str:
        """Returns the address of its Runtime API."""
        self._api = await RuntimeApi().start()
        self._life = asyncio.create_task(self._live())
        return self._api.address

    async def _live(self) -> None:
        with contextlib.suppress(ConnectionError):
            await self._reader.read()
        await self._api.stop()

    async def invoke(self, request: Json) -> Json | None:
        self._api.invocations.put_nowait(request)
        reply = asyncio.create_task(self._api.replies.get())
        try:
            await asyncio.wait([reply, self._life], return_when=asyncio.FIRST_COMPLETED)
            return reply.result() if reply.done() else None
        finally:
            reply.cancel()


class ProcessRuntime:
    """Runs workers as processes. It survives resets, because preloading is slow."""

    def __init__(
        self,
        home: Home,
        processes: Processes,
        port: int,
        artifact: str | None,
        python: str | None,
        niceness: int,
        runtime_client: str | None,
    ) -> None:
        self._niceness, self._runtime_client = niceness, runtime_client
        self._home, self._processes, self._port = home, processes, port
        self._artifact, self._python = artifact and Path(artifact), python or sys.executable
        self._root = self._artifact or home / "task"
        self._parent: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._preloaded: object = None
        self._preloaded_at = 0.0
        self._sources: list[str] = []
        self._code = ""
        (home / "task").mkdir()

    def pack(self, policy: str, is_custom: bool, code: str = "") -> None:
        """Put the policy where a build would. An artifact keeps its own unless given another."""
        task = self._home / "task"
        if code and not Path(code, "nodemedic").is_dir():
            raise SandboxError(f"{code} holds no package nodemedic")
        self._code = code
        for name, text in {
            "policy.yaml": policy,
            "built-at": datetime.now(UTC).isoformat(),
        }.items():
            (task / "file.new").write_bytes(text.encode())
            (task / "file.new").replace(task / name)
        if self._artifact:
            self._root = task if is_custom else self._artifact
            for entry in self._artifact.iterdir():
                if not (task / entry.name).exists():
                    (task / entry.name).symlink_to(entry)

    async def preload(self, functions: list[Function]) -> None:
        if self._runtime_client:
            # It loads the handler itself, in a new interpreter.
            return
        handlers = sorted({function.handler for function in functions})
        shared = {
            name: value
            for name, value in functions[0].environment.items()
            if all(other.environment.get(name) == value for other in functions)
        }
        # Powertools reads its variables at import; the product reads its own later.
        early = {name: value for name, value in shared.items() if "POWERTOOLS" in name}
        wanted = self._code, handlers, early
        if self._parent:
            process, channel = self._parent
            if process.poll() is None and wanted == self._preloaded and not self._code_changed():
                return
            process.kill()
            channel.close()
        self._preloaded, self._preloaded_at = wanted, time.time()
        channel, theirs = socket.socketpair()
        with theirs:
            self._parent = self._start("parent", theirs, handlers, shared), channel
        channel.setblocking(False)
        if not (ready := await asyncio.get_running_loop().sock_recv(channel, 65536)):
            raise SandboxError(f"the workers cannot start; see {self._home / 'workers.log'}")
        channel.setblocking(True)
        self._sources = json.loads(ready)

    async def spawn(self, function: Function, fresh_interpreter: bool) -> Worker:
        ours, theirs = socket.socketpair()
        with theirs:
            if fresh_interpreter or not self._parent:
                self._start("worker", theirs, [], {})
            else:
                socket.send_fds(self._parent[1], [b"f"], [theirs.fileno()])
        reader, writer = await asyncio.open_connection(sock=ours, limit=_PAYLOAD_LIMIT)
        kind = _ProcessWithRuntimeClient if self._runtime_client else _Process
        worker = kind(function, reader, writer, json.loads(await reader.readline())["pid"])
        environment = self._environment(function.environment) | {
            "_HANDLER": function.handler,
            "AWS_ACCESS_KEY_ID": worker.access_key,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_SESSION_TOKEN": worker.session_token,
            "AWS_LAMBDA_FUNCTION_NAME": function.name,
            "AWS_LAMBDA_FUNCTION_VERSION": "$LATEST",
            "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": str(function.memory),
            "AWS_LAMBDA_LOG_GROUP_NAME": f"/aws/lambda/{function.name}",
            "AWS_LAMBDA_LOG_STREAM_NAME": f"[$LATEST]{worker.pid}",
        }
        if isinstance(worker, _ProcessWithRuntimeClient):
            environment["AWS_LAMBDA_RUNTIME_API"] = await worker.serve()
            environment["AWS_EXECUTION_ENV"] = f"AWS_Lambda_{function.runtime}"
        setup: Json = {"environment": environment, "niceness": self._niceness}
        setup["runtime_client"] = self._runtime_client
        worker.send(setup | {"flags": str(self._home / "flags"), "host": HOST, "port": self._port})
        return worker

    def clear_log(self) -> None:
        (self._home / "workers.log").write_bytes(b"")

    def _environment(self, variables: dict[str, str]) -> dict[str, str]:
        return {
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "TZ": "UTC",
            "HOME": str(self._home / "tmp"),
            "TMPDIR": str(self._home / "tmp"),
            "LAMBDA_TASK_ROOT": str(self._root),
            "AWS_LAMBDA_INITIALIZATION_TYPE": "on-demand",
            **variables,
            **ISOLATION,
            "AWS_ENDPOINT_URL": f"http://{HOST}:{self._port}",
            "PROMETHEUS_URL": f"http://{HOST}:{self._port}/prometheus",
        }

    def _start(
        self, role: str, channel: socket.socket, handlers: list[str], variables: dict[str, str]
    ) -> subprocess.Popen[bytes]:
        flags = ["-I", "-S", "-B"] if self._artifact else ["-P"]
        code = self._code or self._artifact or self._root
        inherited = {name: os.environ[name] for name in ("PYTHONPATH",) if name in os.environ}
        return self._processes.start(
            [
                self._python,
                *flags,
                bootstrap.__file__,
                role,
                str(channel.fileno()),
                code,
                *handlers,
            ],
            log=self._home / "workers.log",
            env=self._environment(variables) | inherited,
            fds=[channel.fileno()],
        )

    def _code_changed(self) -> bool:
        files = (file for folder in self._sources for file in Path(folder).rglob("*.py"))
        return any(file.stat().st_mtime > self._preloaded_at for file in files)
