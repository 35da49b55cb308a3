"""What a simulated service is: operations on dictionaries shaped like the AWS API's."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

from botocore import xform_name

from nodemedic_sandbox.account import Json
from nodemedic_sandbox.errors import SandboxError
from nodemedic_sandbox.stack.iam import Access

T = TypeVar("T")
Method = TypeVar("Method", bound=Callable[..., Any])

# How many invocations led to the call being served, for Lambda's loop detection.
CHAIN: ContextVar[int] = ContextVar("chain", default=0)


class AwsError(SandboxError):
    def __init__(self, code: str, message: str, status: int = 400, **extra: object) -> None:
        super().__init__(message)
        self.code, self.status, self.extra = code, status, extra


def operation(method: Method) -> Method:
    vars(method)["is_operation"] = True
    return method


class Service:
    # The service's name in IAM actions.
    prefix: str

    def handler(self, name: str) -> Callable[[Json], Any] | None:
        method = getattr(self, xform_name(name), None)
        return method if hasattr(method, "is_operation") else None

    def access(self, action: str, request: Json) -> list[Access]:
        """Everything that the caller's role must allow."""
        return [Access(action)]


def page(items: Sequence[T], request: Json, size: int) -> tuple[Sequence[T], Json]:
    """One page, and the fields that lead to the next."""
    start = int(request.get("NextToken") or 0)
    more = {"NextToken": str(start + size)} if start + size < len(items) else {}
    return items[start : start + size], more


def tag_context(tags: dict[str, str], *prefixes: str) -> dict[str, str]:
    return {f"{one}:ResourceTag/{key}": value for one in prefixes for key, value in tags.items()}
