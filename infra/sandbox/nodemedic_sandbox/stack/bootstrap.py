"""What runs in a worker process in place of Lambda's runtime.

It is run by path and needs only the standard library, so that a built artifact can be tried
with nothing else importable. `parent` preloads the handlers and forks a worker for each socket
that it is sent; `worker` is one brand-new interpreter. Both speak lines of JSON.
"""

import contextlib
import gc
import importlib
import json
import mmap
import os
import resource
import runpy
import signal
import socket
import struct
import sys
import time
import traceback
from typing import Any

# Offsets of the flags that the daemon shares with every worker.
DIVERT, COUNT_WRITES, LATENCY_AT = 0, 1, 4
LATENCY = struct.Struct("f")
_IMPORTED_LATE = (
    "nodemedic.upgrade.v1_incident.convert",
    "kubernetes.utils.quantity.parse_quantity",
    "aws_lambda_powertools.utilities.parameters.SecretsProvider",
)
_USUAL_SERVICES = (
    *("autoscaling", "cloudwatch", "dynamodb", "ec2", "eks", "lambda"),
    *("pricing", "secretsmanager", "sns", "sqs", "ssm", "sts"),
)


class Context:
    def __init__(self, request: dict[str, Any]) -> None:
        self.function_name = os.environ["AWS_LAMBDA_FUNCTION_NAME"]
        self.function_version = "$LATEST"
        self.memory_limit_in_mb = os.environ["AWS_LAMBDA_FUNCTION_MEMORY_SIZE"]
        self.log_group_name = os.environ["AWS_LAMBDA_LOG_GROUP_NAME"]
        self.log_stream_name = os.environ["AWS_LAMBDA_LOG_STREAM_NAME"]
        self.invoked_function_arn = request["arn"]
        self.aws_request_id = request["id"]
        self.identity = self.client_context = self.tenant_id = None
        self._deadline: float = request["deadline"]

    def get_remaining_time_in_millis(self) -> int:
        return max(0, int((self._deadline - time.time()) * 1000))


def _intercept_kubernetes(flags_file: str, host: str, port: int) -> None:
    """Let faults and latency reach open connections. Only the API server is reached over TLS."""
    try:
        urllib3: Any = importlib.import_module("urllib3")
    except ImportError:
        return
    with open(flags_file, "rb") as file:
        flags = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    real = urllib3.HTTPSConnectionPool._make_request

    def travel() -> None:
        if latency := LATENCY.unpack_from(flags, LATENCY_AT)[0]:
            time.sleep(latency / 2)

    def make_request(*arguments: Any, **options: Any) -> Any:
        travel()
        response = deliver(*arguments, **options)
        travel()
        return response

    def deliver(pool: Any, connection: Any, method: str, url: str, **options: Any) -> Any:
        if flags[DIVERT]:
            plain = urllib3.HTTPConnectionPool(host, port)
            response = plain._make_request(plain._new_conn(), method, "/faulty", **options)
            # The connection that was set aside must go back to the pool that it came from.
            response._pool = pool
            return response
        response = real(pool, connection, method, url, **options)
        if flags[COUNT_WRITES] and method != "GET" and response.status < 300:
            rehearsal = "dryRun" in url or "accessreviews" in url
            if not rehearsal:
                with urllib3.HTTPConnectionPool(host, port) as plain:
                    plain.request("POST", f"/wrote/{os.environ['AWS_ACCESS_KEY_ID']}")
        return response

    urllib3.HTTPSConnectionPool._make_request = make_request


def _stay_on_loopback() -> None:
    """Block lookups of other hosts, since a policy under test may name a real Prometheus."""
    look_up = socket.getaddrinfo

    def loopback_only(host: str | None, *arguments: Any, **options: Any) -> Any:
        if host not in ("127.0.0.1", "localhost", "::1"):
            raise socket.gaierror(f"the sandbox reaches no other host, such as {host}")
        return look_up(host, *arguments, **options)

    setattr(socket, "getaddrinfo", loopback_only)  # noqa: B010 - mypy refuses the assignment


def marshalled(result: Any) -> Any:
    """A handler's result as its caller gets it.

    Lambda's runtime client uses simplejson, which writes a named tuple as an object and not a list.
    """

    def with_objects(value: Any) -> Any:
        if isinstance(value, tuple) and hasattr(value, "_asdict"):
            value = value._asdict()
        if isinstance(value, dict):
            return {key: with_objects(one) for key, one in value.items()}
        return [*map(with_objects, value)] if isinstance(value, list | tuple) else value

    return json.loads(json.dumps(with_objects(result)))


def _load(name: str) -> Any:
    module, _, function = name.rpartition(".")
    return getattr(importlib.import_module(module.replace("/", ".")), function)


def _work(channel: socket.socket) -> None:
    stream = channel.makefile("rw")
    print(json.dumps({"pid": os.getpid()}), file=stream, flush=True)
    setup = json.loads(stream.readline())
    os.nice(setup["niceness"])
    os.environ.clear()
    os.environ.update(setup["environment"])
    os.chdir(os.environ["LAMBDA_TASK_ROOT"])
    _intercept_kubernetes(setup["flags"], setup["host"], setup["port"])
    _stay_on_loopback()
    if setup["runtime_client"]:
        sys.path.append(setup["runtime_client"])
        sys.argv[1:] = [os.environ["_HANDLER"]]
        runpy.run_module("awslambdaric", run_name="__main__")
        return
    spent = 0.0
    for line in stream:
        request = json.loads(line)
        try:
            result = _load(os.environ["_HANDLER"])(request["event"], Context(request))
            reply: dict[str, Any] = {"result": marshalled(result)}
        except Exception as error:  # noqa: BLE001 (Lambda reports whatever a handler raises)
            traceback.print_exc()
            reply = {"error": {"errorType": type(error).__name__, "errorMessage": str(error)}}
        now = time.process_time()
        reply["cpu_seconds"], reply["peak_rss"], spent = now - spent, _peak_rss(), now
        print(json.dumps(reply), file=stream, flush=True)


def _peak_rss() -> int:
    # On Linux getrusage counts the daemon that started this interpreter too.
    with contextlib.suppress(OSError), open("/proc/self/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _share_results(kind: type, method: str) -> None:
    compute, known = getattr(kind, method), {}

    def shared(self: Any, *arguments: Any, **options: Any) -> Any:
        key = (*arguments, *options.values())
        if key not in known:
            known[key] = compute(self, *arguments, **options)
        return known[key]

    setattr(kind, method, shared)


def _preload_validators() -> None:
    """Build the validators before forking, so that each worker need not build them on first use."""
    models = sys.modules["pydantic"].BaseModel.__subclasses__() if "pydantic" in sys.modules else []
    while models:
        model = models.pop()
        models += model.__subclasses__()
        if model.__module__.startswith("nodemedic."):
            model.model_rebuild(raise_errors=False)


def _preload_service_models() -> None:
    """Load botocore's models before forking, since they are most of a new client's cost."""
    if "botocore.session" not in sys.modules:
        return
    loaders, hooks = sys.modules["botocore.loaders"], sys.modules["botocore.hooks"]
    _share_results(loaders.JSONFileLoader, "load_file")
    _share_results(loaders.Loader, "list_available_services")
    _share_results(hooks.EventAliaser, "_alias_event_name")
    session = sys.modules["botocore.session"].Session()
    for service in _USUAL_SERVICES:
        unused = {"aws_access_key_id": "unused", "aws_secret_access_key": "unused"}
        client = session.create_client(service, **unused)
        # This loads the service's paginators, whichever operation it is asked about.
        client.can_paginate(next(iter(client.meta.method_to_api_mapping)))


def _fork_on_demand(channel: socket.socket, handlers: list[str]) -> None:
    for handler in (*handlers, *_IMPORTED_LATE):
        # As on Lambda, a handler that cannot be imported fails its own invocations.
        with contextlib.suppress(Exception):
            _load(handler)
    # The functions import remedies and words on demand, which each forked worker would repeat.
    with contextlib.suppress(Exception):
        _load("nodemedic.model.loading.load_everything")()
    _preload_service_models()
    _preload_validators()
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    packages = [sys.modules.get(handler.partition(".")[0]) for handler in handlers]
    sources = {folder for package in packages for folder in getattr(package, "__path__", [])}
    channel.sendall(json.dumps(sorted(sources)).encode() + b"\n")
    while descriptors := socket.recv_fds(channel, 1, 1)[1]:
        if os.fork() == 0:
            channel.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            try:
                _work(socket.socket(fileno=descriptors[0]))
            finally:
                os._exit(0)
        os.close(descriptors[0])


def main(role: str, descriptor: str, code: str, *handlers: str) -> None:
    sys.path.insert(0, code)
    # Line buffering keeps the workers' output from interleaving in the shared log.
    sys.stdout = sys.stderr = open(1, "w", buffering=1, encoding="utf-8")  # noqa: SIM115
    channel = socket.socket(fileno=int(descriptor))
    if role == "parent":
        _fork_on_demand(channel, list(handlers))
    else:
        _work(channel)


if __name__ == "__main__":
    main(*sys.argv[1:])
