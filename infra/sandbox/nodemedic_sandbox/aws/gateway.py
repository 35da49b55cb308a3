"""The one AWS endpoint: who is calling, whether they may, and any fault in their way.

Operations run on the event loop's one thread, which is what makes conditional writes atomic.
"""

import inspect
import logging
import re
import time
from collections.abc import Mapping

from aiohttp import web

from nodemedic_sandbox.account import ACCOUNT, ADMIN_KEY, Json
from nodemedic_sandbox.aws import wire
from nodemedic_sandbox.aws.service import CHAIN, AwsError, Service
from nodemedic_sandbox.faults import Faults
from nodemedic_sandbox.stack.functions import Functions
from nodemedic_sandbox.stack.workers import Worker

_CREDENTIAL = re.compile(r"Credential=([^/]+)/\d+/[^/]+/([^/]+)/")
_BOTO3_NAMES = {
    "monitoring": "cloudwatch",
    "elasticloadbalancing": "elbv2",
    "servicequotas": "service-quotas",
}
_READS = ("Get", "Describe", "List", "Query", "Scan", "Receive", "BatchGet")


class Gateway:
    def __init__(
        self, services: Mapping[str, Service], functions: Functions, faults: Faults
    ) -> None:
        self.services, self._functions, self._faults = services, functions, faults
        self.calls: list[Json] = []

    async def serve(self, request: web.Request) -> web.Response:
        if not (credential := _CREDENTIAL.search(request.headers.get("Authorization", ""))):
            return web.Response(status=403, text="Missing Authentication Token")
        key, service = credential[1], _BOTO3_NAMES.get(credential[2], credential[2])
        try:
            name, parameters = wire.read(service, request, await request.read())
            worker = self._functions.by_access_key.get(key)
            if not worker and key != ADMIN_KEY:
                raise AwsError("InvalidClientTokenId", "The security token is invalid.", 403)
            return wire.answer(service, name, await self._call(worker, service, name, parameters))
        except AwsError as error:
            return wire.refusal(service, error)
        except ConnectionError:
            return web.Response(status=400)
        except Exception as error:
            logging.exception("a call to %s failed", service)
            return wire.refusal(service, AwsError("SandboxFailure", repr(error)))

    async def _call(self, worker: Worker | None, service: str, name: str, request: Json) -> Json:
        handler = self.services[service].handler(name) if service in self.services else None
        if not handler:
            raise AwsError("InvalidAction", f"the sandbox does not simulate {service} {name}")
        CHAIN.set(worker.chain if worker else 0)
        if worker:
            await self._admit(worker, service, name, request)
        result = handler(request)
        result = await result if inspect.isawaitable(result) else result
        if worker and not name.startswith(_READS):
            self._faults.wrote(worker.function.logical_id, worker.kill)
        return result or {}

    async def _admit(self, worker: Worker, service: str, name: str, request: Json) -> None:
        function = worker.function
        call = {"time": time.time(), "function": function.logical_id, "denied": False}
        self.calls.append(call := call | {"service": service, "operation": name})
        if fault := self._faults.on(service):
            raise _throttled(service) if fault.kind == "throttle" else _failed(await fault.strike())
        target = self.services[service]
        for access in target.access(f"{target.prefix}:{name}", request):
            if not function.role.allows(access):
                call["denied"] = True
                user = f"arn:aws:sts::{ACCOUNT}:assumed-role/{function.role.name}/{function.name}"
                raise _denied(
                    service,
                    f"User: {user} is not authorized to perform: {access.action} on resource: "
                    f"{access.resource} because no identity-based policy allows the action",
                )


def _denied(service: str, message: str) -> AwsError:
    codes = {"ec2": "UnauthorizedOperation", "sns": "AuthorizationError", "sqs": "AccessDenied"}
    usual = "AccessDenied" if service in wire.XML else "AccessDeniedException"
    return AwsError(codes.get(service, usual), message, 403)


def _throttled(service: str) -> AwsError:
    if service == "ec2":
        return AwsError("RequestLimitExceeded", "Request limit exceeded.", 503)
    return AwsError("Throttling" if service in wire.XML else "ThrottlingException", "Rate exceeded")


def _failed(status: int) -> AwsError:
    code = "ServiceUnavailable" if status == 503 else "InternalFailure"
    return AwsError(code, "The request processing has failed.", status)
