"""boto3 clients with short timeouts, and errors sorted by whether a retry can help."""

import threading
from collections.abc import Iterator
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, ParamValidationError

from nodemedic.model.errors import PermanentError, TemporaryError

# The runner retries, and knows the deadline; boto3's defaults would wait for minutes.
_CONFIG = Config(
    connect_timeout=2,
    read_timeout=5,
    retries={"mode": "standard", "total_max_attempts": 2},
    # A batch runs ten incidents side by side, each with several threads.
    max_pool_connections=40,
)
# For calls that must not be repeated blindly, or that wait for another function.
_ONCE = Config(connect_timeout=2, read_timeout=20, retries={"total_max_attempts": 1})
_NOT_IDEMPOTENT = {"terminate_instance_in_auto_scaling_group", "send_command", "invoke"}
_BUSY = (
    "Throttl",
    "RequestLimitExceeded",
    "TooManyRequests",
    "ThroughputExceeded",
    "ResourceContention",
    "ResourceInUse",
    "ScalingActivityInProgress",
    "RequestTimeout",
    "RequestExpired",
)


class Aws:
    def __init__(self, region: str) -> None:
        self.region = region
        self.session = boto3.Session(region_name=region)
        self._clients: dict[tuple[str, bool], Any] = {}
        # A client may be shared between threads; making one may not.
        self._making = threading.Lock()

    def client(self, service: str, *, once: bool = False) -> Any:
        if (service, once) not in self._clients:
            with self._making:
                if (service, once) not in self._clients:
                    config = _ONCE if once else _CONFIG
                    self._clients[service, once] = self.session.client(service, config=config)
        return self._clients[service, once]

    def call(self, service: str, operation: str, **arguments: Any) -> dict[str, Any]:
        what = f"{service}:{operation.title().replace('_', '')}"
        try:
            client = self.client(service, once=operation in _NOT_IDEMPOTENT)
            answer: dict[str, Any] = getattr(client, operation)(**arguments)
        except ClientError as error:
            fault = error.response.get("Error", {})
            code = fault.get("Code") or ""
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
            passing = status >= 500 or status == 429 or any(word in code for word in _BUSY)
            kind = TemporaryError if passing else PermanentError
            raise kind(f"{what} failed: {code}: {fault.get('Message', '')}", code) from None
        except ParamValidationError as error:
            raise PermanentError(f"{what} failed: {' '.join(str(error).split())}") from None
        except BotoCoreError as error:
            raise TemporaryError(f"{what} failed: {type(error).__name__}") from None
        return answer

    def items(self, service: str, operation: str, key: str, **arguments: Any) -> Iterator[Any]:
        """Every item under `key`, a page at a time."""
        while True:
            page = self.call(service, operation, **arguments)
            yield from page.get(key, [])
            if not page.get("NextToken"):
                return
            arguments["NextToken"] = page["NextToken"]


def tags_of(resource: dict[str, Any]) -> dict[str, str]:
    return {tag["Key"]: tag.get("Value", "") for tag in resource.get("Tags", [])}
