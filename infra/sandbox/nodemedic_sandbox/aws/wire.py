"""AWS's wire protocols. moto reads and writes the XML ones from botocore's service models."""

import base64
import functools
import json
import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any
from urllib.parse import parse_qsl, unquote
from xml.sax.saxutils import escape

from aiohttp import web
from moto.core.parse import PROTOCOL_PARSERS
from moto.core.serialize import SERIALIZERS
from moto.core.utils import get_service_model
from werkzeug.datastructures import MultiDict

from nodemedic_sandbox.account import Json, new_id
from nodemedic_sandbox.aws.service import AwsError

XML = {"ec2": "ec2", "autoscaling": "query", "elbv2": "query", "sns": "query", "sts": "query"}
_CLUSTER = "/clusters/(?P<clusterName>[^/]+)"
_NODE_GROUP = f"{_CLUSTER}/node-groups/(?P<nodegroupName>[^/]+)"
_ROUTES = {
    "Invoke": "POST /2015-03-31/functions/(?P<FunctionName>[^/]+)/invocations",
    "DescribeCluster": f"GET {_CLUSTER}",
    "ListNodegroups": f"GET {_CLUSTER}/node-groups",
    "DescribeNodegroup": f"GET {_NODE_GROUP}",
    "UpdateNodegroupConfig": f"POST {_NODE_GROUP}/update-config",
}


def load_models() -> None:
    """So that no function's first call has to wait for one."""
    for service in XML:
        get_service_model(service)


@functools.cache
def _model(service: str, name: str) -> Any:
    return get_service_model(service).operation_model(name)


def read(service: str, request: web.Request, body: bytes) -> tuple[str, Json]:
    """The operation's name and its parameters."""
    if service in XML:
        values = MultiDict(parse_qsl(body.decode(), keep_blank_values=True))
        parser: Any = PROTOCOL_PARSERS[XML[service]]
        return values["Action"], parser(_model(service, values["Action"])).parse({"values": values})
    if target := request.headers.get("X-Amz-Target"):
        return target.rpartition(".")[2], json.loads(body or "{}")
    line = f"{request.method} {request.rel_url.raw_path}"
    for name, route in _ROUTES.items():
        if match := re.fullmatch(route, line):
            parameters: Json = {key: unquote(value) for key, value in match.groupdict().items()}
            if name == "Invoke":
                kind = request.headers.get("X-Amz-Invocation-Type")
                return name, parameters | {"Payload": body, "InvocationType": kind}
            return name, parameters | json.loads(body or "{}")
    return line, {}


def answer(service: str, name: str, result: Json) -> web.Response:
    if service in XML:
        written = SERIALIZERS[XML[service]](_model(service, name)).serialize(result)
        return web.Response(body=written["body"], content_type="text/xml")
    if name == "Invoke":
        failed = {"X-Amz-Function-Error": "Unhandled"} if "FunctionError" in result else {}
        return web.Response(status=result["StatusCode"], text=result.get("Payload"), headers=failed)
    return _json(result, 200, {})


def refusal(service: str, error: AwsError) -> web.Response:
    if service not in XML:
        body = {"__type": error.code, "message": str(error), **error.extra}
        return _json(body, error.status, {"x-amzn-ErrorType": error.code})
    text = f"<Error><Code>{error.code}</Code><Message>{escape(str(error))}</Message></Error>"
    if service == "ec2":
        text = f"<Response><Errors>{text}</Errors><RequestID>{new_id()}</RequestID></Response>"
    else:
        text = f"<ErrorResponse>{text}<RequestId>{new_id()}</RequestId></ErrorResponse>"
    return web.Response(status=error.status, text=text, content_type="text/xml")


def _json(body: Mapping[str, object], status: int, headers: dict[str, str]) -> web.Response:
    text, kind = json.dumps(body, default=_plain), "application/x-amz-json-1.0"
    return web.Response(status=status, text=text, headers=headers, content_type=kind)


def _plain(value: Any) -> object:
    if isinstance(value, datetime):
        return value.timestamp()
    return base64.b64encode(value).decode() if isinstance(value, bytes) else value.to_json()
