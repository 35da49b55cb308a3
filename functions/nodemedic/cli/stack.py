"""Talks to a deployed stack by invoking its manual function."""

import getpass
import json
import os
from typing import Annotated, Any

import typer

from nodemedic.model.errors import BadInput, PermanentError, TemporaryError
from nodemedic.model.requests import parse_request

StackName = Annotated[
    str | None,
    typer.Option("--stack", envvar="NODEMEDIC_STACK", help="The stack's name.", show_default=False),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def _caller() -> str:
    try:
        return os.environ.get("NODEMEDIC_USER") or getpass.getuser()
    except (OSError, KeyError):
        return "unknown"


class Stack:
    def __init__(self, name: str | None) -> None:
        self._name = name
        self._client: Any = None

    def ask(self, command: str, **fields: Any) -> Any:
        given = {
            key: value
            for key, value in fields.items()
            if value not in (None, "") and value is not False
        }
        # An empty name is a mistake to report, not an option to leave out.
        given |= {key: "" for key in ("node", "id", "remedy") if fields.get(key) == ""}
        request = {"command": command, "requested_by": _caller(), **given}
        parse_request(request)
        answer = self._invoke(request)
        if not answer["ok"]:
            raise (BadInput if answer["kind"] == "bad_request" else TemporaryError)(answer["error"])
        return answer["result"]

    def _invoke(self, request: dict[str, Any]) -> Any:
        if not self._name:
            raise BadInput("name the stack with --stack or NODEMEDIC_STACK")
        # Imported here, so that --help and the offline commands start quickly.
        import boto3
        from botocore.config import Config
        from botocore.exceptions import BotoCoreError, ClientError, NoRegionError

        function = f"{self._name}-manual"
        try:
            if self._client is None:
                # No retries: a request that timed out may have been carried out.
                config = Config(
                    read_timeout=130, connect_timeout=10, retries={"total_max_attempts": 1}
                )
                self._client = boto3.client("lambda", os.environ.get("AWS_REGION"), config=config)
            reply = self._client.invoke(FunctionName=function, Payload=json.dumps(request))
            answer = json.load(reply["Payload"])
        except NoRegionError:
            raise BadInput("name the stack's region with --region or AWS_REGION") from None
        except ClientError as error:
            if error.response["Error"]["Code"] == "ResourceNotFoundException":
                region = self._client.meta.region_name
                raise BadInput(
                    f'no stack "{self._name}" in {region}: there is no function {function}'
                ) from None
            raise PermanentError(str(error)) from None
        except BotoCoreError as error:
            raise TemporaryError(f"{function} could not be invoked: {error}") from None
        if reply.get("FunctionError"):
            cause = " ".join(str(answer.get("errorMessage", "")).split())[:200]
            raise TemporaryError(
                f"{function} failed: {cause}; see the log group /nodemedic/{self._name}"
            )
        return answer
