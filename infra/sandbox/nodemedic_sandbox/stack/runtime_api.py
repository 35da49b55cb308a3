"""Lambda's Runtime API, for a worker that runs AWS's own runtime client, `awslambdaric`.

The client asks for its next invocation with a GET that stays open, and then posts the handler's
result or error. Each worker has a server of its own, as each of Lambda's environments does.
"""

import asyncio
import json
from typing import Self

from aiohttp import web

from nodemedic_sandbox.account import HOST, Json

_PREFIX = "/2018-06-01/runtime"
_LARGEST_RESPONSE = 6 * 2**20


class RuntimeApi:
    def __init__(self) -> None:
        self.invocations: asyncio.Queue[Json] = asyncio.Queue()
        self.replies: asyncio.Queue[Json] = asyncio.Queue()
        self._running = ""
        app = web.Application(client_max_size=_LARGEST_RESPONSE)
        app.router.add_get(f"{_PREFIX}/invocation/next", self._next)
        app.router.add_post(f"{_PREFIX}/invocation/{{id}}/{{outcome:response|error}}", self._ended)
        app.router.add_post(f"{_PREFIX}/init/error", self._ended)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)

    async def start(self) -> Self:
        await self._runner.setup()
        await web.TCPSite(self._runner, HOST, 0).start()
        return self

    @property
    def address(self) -> str:
        return f"{HOST}:{self._runner.addresses[0][1]}"

    async def stop(self) -> None:
        await self._runner.cleanup()

    async def _next(self, _: web.Request) -> web.Response:
        invocation = await self.invocations.get()
        self._running = invocation["id"]
        headers = {
            "Lambda-Runtime-Aws-Request-Id": invocation["id"],
            "Lambda-Runtime-Deadline-Ms": str(int(invocation["deadline"] * 1000)),
            "Lambda-Runtime-Invoked-Function-Arn": invocation["arn"],
            "Content-Type": "application/json",
        }
        return web.Response(body=json.dumps(invocation["event"]).encode(), headers=headers)

    async def _ended(self, request: web.Request) -> web.Response:
        if request.match_info.get("id", self._running) != self._running:
            return web.json_response({"errorType": "InvalidRequestID"}, status=400)
        key = "result" if request.match_info.get("outcome") == "response" else "error"
        # The client does not report what it has used.
        self.replies.put_nowait({key: await request.json(), "cpu_seconds": 0, "peak_rss": 0})
        return web.json_response({"status": "OK"}, status=202)
