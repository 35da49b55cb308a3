"""Names and formats that every part of the sandbox agrees on."""

import time
import uuid
from datetime import UTC, datetime
from typing import Any

Json = dict[str, Any]

HOST = "127.0.0.1"
ACCOUNT = "111122223333"
REGION = "us-east-1"
CLUSTER = "sandbox"
STACK = "nodemedic"
ADMIN_KEY = "SANDBOXADMIN00000000"
SECRET_KEY = "sandbox-dummy-secret"

# Keeps an SDK from looking for real credentials or going through a proxy.
ISOLATION = {
    "AWS_REGION": REGION,
    "AWS_DEFAULT_REGION": REGION,
    "AWS_CONFIG_FILE": "/dev/null",
    "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
    "AWS_EC2_METADATA_DISABLED": "true",
    "SAM_CLI_TELEMETRY": "0",
    "NO_PROXY": HOST,
    "no_proxy": HOST,
}


def arn(service: str, resource: str) -> str:
    return f"arn:aws:{service}:{'' if service == 'iam' else REGION}:{ACCOUNT}:{resource}"


def new_id() -> str:
    return str(uuid.uuid4())


def moment(at: float | None = None) -> datetime:
    return datetime.fromtimestamp(time.time() if at is None else at, UTC)


def timestamp(at: float | None = None, precision: str = "seconds") -> str:
    return moment(at).isoformat(timespec=precision).replace("+00:00", "Z")
