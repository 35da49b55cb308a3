"""Lambda's Function URLs: an HTTP request becomes an event of payload format 2.0."""

import base64
import time
from collections.abc import Mapping

from aiohttp import web

from nodemedic_sandbox.stack.functions import Functions

_MOST_BYTES = 6 * 2**20


class FunctionUrls:
    def __init__(self, functions: Functions) -> None:
        self._functions = functions

    def names(self) -> list[str]:
        return [name for name, one in self._functions.deployed.items() if one.has_url]

    async def call(
        self, name: str, headers: Mapping[str, str], body: bytes, method: str = "POST"
    ) -> web.Response:
        if name not in self.names():
            return web.json_response({"Message": None}, status=403)
        function, encoded = self._functions.deployed[name], base64.b64encode(body).decode()
        if len(encoded) > _MOST_BYTES:
            return web.json_response({"Message": "Request is too large"}, status=413)
        if self._functions.is_throttled(function):
            return web.json_response({"Message": "Rate Exceeded."}, status=429)
        event = {
            "version": "2.0",
            "rawPath": "/",
            "headers": {key.lower(): value for key, value in headers.items()},
            "requestContext": {"http": {"method": method}, "timeEpoch": int(time.time() * 1000)},
            **({"body": encoded} if body else {}),
            "isBase64Encoded": bool(body),
        }
        record = await self._functions.start(function, event)
        if record.error or not isinstance(record.result, dict):
            return web.Response(status=502, text="Internal Server Error")
        return web.Response(status=record.result["statusCode"], text=record.result.get("body", ""))
