"""Talks to a deployed stack by invoking its manual function."""

import getpass
import json
import os
import time
from typing import Annotated, Any

import typer
from botocore.exceptions import BotoCoreError, ClientError, NoRegionError

from nodemedic.aws.clients import CREDENTIAL_PROCESS_ERRORS
from nodemedic.cli.addresses import FLAGS, Address, chosen, hint_for
from nodemedic.cli.lambda_clients import lambda_client
from nodemedic.commands.paging import Page, whole_answer
from nodemedic.commands.registry import parse_request
from nodemedic.model.errors import BadInput, PermanentError, TemporaryError
from nodemedic.model.requests import Request
from nodemedic.model.text import redact, some

StackName = Annotated[
    list[str] | None,
    typer.Option(
        "--stack",
        envvar="NODEMEDIC_STACK",
        metavar="NAME[@REGION][/PROFILE]",
        help="The stack, or its name in the fleet file.",
        show_default=False,
    ),
]
StackNames = Annotated[
    list[str] | None,
    typer.Option(
        "--stack",
        envvar="NODEMEDIC_STACK",
        metavar="NAME[@REGION][/PROFILE],...",
        help="One stack or several, or all that the fleet file names.",
        show_default=False,
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
_THROTTLED_FOR = 30


def _use_profile(profile: str | None) -> str | None:
    """Sets the profile in the environment, for the AWS SDK and a kubeconfig's exec plugin."""
    if profile:
        os.environ["AWS_PROFILE"] = os.environ[FLAGS["profile"]] = profile
        # Keys in the environment would win, and they may be another account's.
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
            os.environ.pop(name, None)
    return profile


def _use_region(region: str | None) -> str | None:
    if region:
        os.environ["AWS_REGION"] = os.environ[FLAGS["region"]] = region
    return region


Profile = Annotated[
    str | None, typer.Option(help="The AWS profile.", callback=_use_profile, show_default=False)
]
Region = Annotated[
    str | None, typer.Option(help="The AWS region.", callback=_use_region, show_default=False)
]


def _caller() -> str:
    try:
        return os.environ.get("NODEMEDIC_USER") or getpass.getuser()
    except (OSError, KeyError):
        return "unknown"


def request_for(command: str, **fields: Any) -> dict[str, Any]:
    """A field that is None is unset."""
    given = {key: value for key, value in fields.items() if value is not None}
    # For these options an empty value means the default. A pause's default is "for ever", which
    # an unset variable in a script must not bring about, so there it is refused.
    for key in () if command in ("pause", "override") else ("for", "timeout", "path"):
        if given.get(key) == "":
            del given[key]
    return {"command": command, "requested_by": _caller(), **given}


class Stack:
    def __init__(self, address: Address) -> None:
        self.address = address
        self._client: Any = None
        # What the stack has said of itself. Earlier releases say none of it.
        self.id: str | None = None
        self.cluster: str | None = None
        self.version: str | None = None
        self.has_replied = False

    @classmethod
    def only(cls, given: list[str] | None, command: str) -> "Stack":
        """For a command that is no fleet's, since it would be wrong to guess which is meant."""
        addresses, is_fleet = chosen(given)
        if is_fleet:
            labels = some((one.label for one in addresses), 6)
            raise BadInput(f"{command} takes exactly one stack; give --stack one of {labels}")
        return cls(addresses[0])

    def ask(self, command: str, **fields: Any) -> tuple[Request, Page]:
        """The request as it was understood, and the whole answer."""
        request = request_for(command, **fields)
        return parse_request(request), self.send(request)

    def send(self, request: dict[str, Any]) -> Page:
        return whole_answer(request, self._invoke)

    def _invoke(self, request: dict[str, Any]) -> Any:
        name = self.address.stack
        function = f"{name}-manual"
        profile = self.address.profile or os.environ.get("AWS_PROFILE")
        with_profile = f' with the profile "{profile}"' if profile else ""
        try:
            self._client = self._client or lambda_client(self.address)
            reply = self._invoke_despite_throttling(function, json.dumps(request))
            answer = json.load(reply["Payload"])
        except NoRegionError:
            raise BadInput("name the stack's region with --region or AWS_REGION") from None
        except ClientError as error:
            if error.response["Error"]["Code"] == "ResourceNotFoundException":
                where = f"{self._client.meta.region_name}{with_profile}"
                missing = f"there is no function {function}{hint_for(self.address)}"
                raise BadInput(f'no stack "{name}" in {where}: {missing}') from None
            refused = f"{function} could not be invoked{with_profile}: {redact(str(error))}"
            raise PermanentError(refused) from None
        except (BotoCoreError, *CREDENTIAL_PROCESS_ERRORS) as error:
            cause = " ".join(redact(str(error)).split())
            raise TemporaryError(
                f"{function} could not be invoked{with_profile}: {cause}"
            ) from None
        if reply.get("FunctionError"):
            cause = " ".join(str(answer.get("errorMessage", "")).split())[:200]
            raise TemporaryError(f"{function} failed: {cause}; see the log group /nodemedic/{name}")
        if isinstance(answer, dict):
            self.has_replied, self.id = True, answer.get("stack_id")
            self.cluster, self.version = answer.get("cluster"), answer.get("version")
        return answer

    def _invoke_despite_throttling(self, function: str, payload: str) -> Any:
        """A request that Lambda has throttled was not carried out, so it is safe to repeat."""
        give_up = time.monotonic() + _THROTTLED_FOR
        while time.monotonic() < give_up:
            try:
                return self._client.invoke(FunctionName=function, Payload=payload)
            except self._client.exceptions.TooManyRequestsException:
                time.sleep(0.5)
        raise TemporaryError(
            f"Lambda had no free slot for {function} in {_THROTTLED_FOR} s, and nothing was done;"
            " try again, or raise the account's concurrency limit"
        )
