"""Who asked the API server for what, from its audit log."""

import json
from datetime import datetime
from pathlib import Path

from nodemedic_sandbox.account import Json

POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived", "ResponseStarted"],
    "rules": [
        {"level": "None", "userGroups": ["sandbox:machinery"]},
        {"level": "None", "users": ["system:apiserver"]},
        {"level": "Metadata"},
    ],
}


def read_calls(log: Path) -> list[Json]:
    # The last piece is empty, or a line that is still being written.
    return [_call(json.loads(line)) for line in log.read_bytes().split(b"\n")[:-1]]


def _call(entry: Json) -> Json:
    user = entry["user"]
    path, _, query = entry["requestURI"].partition("?")
    return {
        "time": datetime.fromisoformat(entry["stageTimestamp"]).timestamp(),
        "verb": entry["verb"],
        "path": path,
        "query": query,
        "status": entry.get("responseStatus", {}).get("code"),
        "who": user.get("extra", {}).get("function", [user.get("username", "unauthenticated")])[0],
    }
