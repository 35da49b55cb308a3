"""The sandbox's background process.

It reads its settings as one line on stdin and answers with one line. If stdin closes before a
second line confirms that `up` succeeded, the daemon exits.
"""

import asyncio
import contextlib
import gc
import json
import logging
import mmap
import os
import resource
import secrets
import signal
import socket
import sys
from pathlib import Path

from nodemedic_sandbox.account import HOST, Json
from nodemedic_sandbox.cluster.control_plane import ControlPlane
from nodemedic_sandbox.errors import SandboxError
from nodemedic_sandbox.home import Home
from nodemedic_sandbox.processes import Processes
from nodemedic_sandbox.specs import Deployment


async def _start(settings: Json, home: Home, processes: Processes) -> None:
    main, kubelet = (socket.create_server((HOST, 0)) for _ in range(2))
    port, secret = main.getsockname()[1], secrets.token_hex(16)
    endpoint = f"http://{HOST}:{port}"
    plane = ControlPlane(home, Path(settings["binaries"]), processes)
    plane.launch(token_webhook=f"{endpoint}/{secret}/token-review")

    # Import these late: they take a second, during which the API server can start.
    from nodemedic_sandbox.aws import instance_types, wire
    from nodemedic_sandbox.aws.moto import Moto, MotoProcess
    from nodemedic_sandbox.commands import Commands
    from nodemedic_sandbox.prometheus.server import Prometheus
    from nodemedic_sandbox.server import Server
    from nodemedic_sandbox.simulation import Fixtures
    from nodemedic_sandbox.stack.workers import ProcessRuntime

    (home / "tmp").mkdir()
    (home / "flags").write_bytes(bytes(8))
    with (home / "flags").open("r+b") as file:
        flags = mmap.mmap(file.fileno(), 0)
    runtime = ProcessRuntime(
        home,
        processes,
        port,
        settings["artifact"],
        settings["python"],
        settings["worker_niceness"],
        settings["runtime_client"],
    )
    template, kubelet_port = Path(settings["template"]), kubelet.getsockname()[1]
    moto, prometheus = MotoProcess(home, processes), Prometheus(home, processes, endpoint)
    fixtures = Fixtures(
        home,
        plane,
        runtime,
        template,
        endpoint,
        flags,
        kubelet_port=kubelet_port,
        moto=lambda: Moto(moto),
        prometheus=prometheus,
        lock=settings["lock"],
    )
    commands = Commands(fixtures)
    await Server(commands, secret).listen(home, main, kubelet)
    instance_types.catalogue()
    wire.load_models()
    gc.freeze()

    first = Deployment(**settings["deployment"] | {"schedules": False})
    await asyncio.gather(plane.start_controllers(), commands.simulation.deploy(first))
    await commands.reset(**settings["deployment"])
    if not settings["empty"]:
        await commands.add_ml_cluster()
    if program := settings["prometheus"]:
        await commands.add_prometheus(program, lasting=True)
    address = {"pid": os.getpid(), "endpoint": endpoint, "secret": secret}
    address |= {"kubernetes": plane.url, "token": plane.admin_token}
    (home / "address.json").write_text(json.dumps(address | {"binaries": settings["binaries"]}))


async def _run(settings: Json) -> None:
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()
    home, processes = Home(Path(settings["directory"])), Processes(settings["lock"])

    def hear_launcher() -> None:
        loop.remove_reader(0)
        if not os.read(0, 64):
            stopping.set()

    def answer(start: asyncio.Task[None]) -> None:
        reply = {}
        if error := start.exception():
            logging.error("the start failed", exc_info=error)
            known = isinstance(error, SandboxError)
            reply["error"] = str(error) if known else f"{error!r}; see {home / 'daemon.log'}"
            stopping.set()
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps(reply), flush=True)

    loop.add_signal_handler(signal.SIGTERM, stopping.set)
    loop.add_reader(0, hear_launcher)
    starting = asyncio.create_task(_start(settings, home, processes))
    starting.add_done_callback(answer)
    await stopping.wait()
    processes.stop()
    # The workers die with the process group, and nothing here needs saving.
    os._exit(0)


if __name__ == "__main__":
    os.umask(0o077)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    # A storm opens more connections than the usual soft limit allows.
    with contextlib.suppress(ValueError):
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65536), hard))
    asyncio.run(_run(json.loads(sys.stdin.readline())))
