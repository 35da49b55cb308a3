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

XML = {"ec2": "ec2"} | dict.fromkeys(("autoscaling", "elbv2", "iam", "sns", "sts"), "query")
_CLUSTER = "/clusters/(?P<clusterName>[^/]+)"
_NODE_GROUP = f"{_CLUSTER}/node-groups/(?P<nodegroupName>[^/]+)"
_FUNCTION = "/2015-03-31/functions/(?P<FunctionName>[^/]+)"
_CONCURRENCY = "functions/(?P<FunctionName>[^/]+)/concurrency"
_ROUTES = {
    "Invoke": f"POST {_FUNCTION}/invocations",
    "GetAccountSettings": "GET /2016-08-19/account-settings/?",
    "GetFunctionConcurrency": f"GET /2019-09-30/{_CONCURRENCY}",
    "PutFunctionConcurrency": f"PUT /2017-10-31/{_CONCURRENCY}",
    "DeleteFunctionConcurrency": f"DELETE /2017-10-31/{_CONCURRENCY}",
    "DescribeCluster": f"GET {_CLUSTER}",
    "ListNodegroups": f"GET {_CLUSTER}/node-groups",
    "DescribeNodegroup": f"GET {_NODE_GROUP}",
    "UpdateNodegroupConfig": f"POST {_NODE_GROUP}/update-config",
    "CreateNodegroup": f"POST {_CLUSTER}/node-groups",
    "GetManagedResource": "GET /managedresources/(?P<resourceIdentifier>[^/]+)",
    "ListClusters": "GET /clusters",
    "ListUpdates": f"GET {_CLUSTER}/updates",
    "DescribeUpdate": f"GET {_CLUSTER}/updates/(?P<updateId>[^/]+)",
    "ListFunctions": "GET /2015-03-31/functions/?",
    "GetFunction": f"GET {_FUNCTION}",
    "GetFunctionConfiguration": f"GET {_FUNCTION}/configuration",
    "ListEventSourceMappings": "GET /2015-03-31/event-source-mappings/?",
}


def load_models() -> None:
    """Preload the service models, so that a function's first call does not wait for them."""
    # Only the doctor calls IAM, and it can wait.
    for service in (*XML.keys() - {"iam"}, "secretsmanager"):
        get_service_model(service)


@functools.cache
def _model(service: str, name: str) -> Any:
    return get_service_model(service).operation_model(name)


def xml_protocol(service: str, request: web.Request) -> str | None:
    """Detect the protocol per request, since older SDKs use the query protocol for CloudWatch."""
    is_form = request.content_type == "application/x-www-form-urlencoded"
    return XML.get(service, "query" if is_form else None)


def read(service: str, xml: str | None, request: web.Request, body: bytes) -> tuple[str, Json]:
    """The operation's name and its parameters."""
    if xml:
        values = MultiDict(parse_qsl(body.decode(), keep_blank_values=True))
        parser: Any = PROTOCOL_PARSERS[xml]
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
            return name, dict(request.query) | parameters | json.loads(body or "{}")
    return line, {"Path": list(request.rel_url.parts)}


def answer(service: str, xml: str | None, name: str, result: Json) -> web.Response:
    if xml:
        written = SERIALIZERS[xml](_model(service, name)).serialize(result)
        return web.Response(body=written["body"], content_type="text/xml")
    if name == "Invoke":
        failed = {"X-Amz-Function-Error": "Unhandled"} if "FunctionError" in result else {}
        return web.Response(status=result["StatusCode"], text=result.get("Payload"), headers=failed)
    return _json(result, 200, {})


def as_json(service: str, name: str, result: object) -> Any:
    """moto's objects, as a service that speaks JSON would send them."""
    return json.loads(SERIALIZERS["json"](_model(service, name)).serialize(result)["body"] or "{}")


def refusal(xml: str | None, error: AwsError) -> web.Response:
    if not xml:
        body = {"__type": error.code, "message": str(error), **error.extra}
        return _json(body, error.status, {"x-amzn-ErrorType": error.code})
    text = f"<Error><Code>{error.code}</Code><Message>{escape(str(error))}</Message></Error>"
    if xml == "ec2":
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
