"""Manual requests: what the CLI, or `aws lambda invoke`, sends to the manual function."""

from datetime import timedelta
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, ConfigDict, Field, StringConstraints, ValidationError

from nodemedic.model.base import Strict
from nodemedic.model.documents import HOST_PATH, complaint, field_path
from nodemedic.model.errors import BadInput
from nodemedic.model.text import clip, redact, suggestion
from nodemedic.model.units import Duration

CORDON_LASTS = timedelta(hours=24)


def _namespaced(value: str) -> str:
    namespace, slash, name = value.partition("/")
    if not (namespace and slash and name) or "/" in name:
        raise ValueError("expected NAMESPACE/NAME")
    return value


def _positive(length: timedelta) -> timedelta:
    if not length:
        raise ValueError("must be longer than zero")
    return length


def _one_line(text: str) -> str:
    return redact(" ".join(text.split()))


Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=320)]
Namespaced = Annotated[Name, AfterValidator(_namespaced)]
Period = Annotated[Duration, AfterValidator(_positive)]
Remark = Annotated[str, StringConstraints(max_length=500), AfterValidator(_one_line)]


class Request(Strict):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    requested_by: Remark = "unknown"


class Change(Request):
    reason: Remark = ""
    dry_run: bool = False


class Drain(Change):
    command: Literal["drain"] = "drain"
    node: Name
    force: bool = False
    delete_emptydir_data: bool = False
    timeout: Period | None = None
    lasts: Period = Field(CORDON_LASTS, alias="for")


class Uncordon(Change):
    command: Literal["uncordon"] = "uncordon"
    node: Name


class Replace(Change):
    command: Literal["replace"] = "replace"
    node: Name
    force: bool = False
    delete_emptydir_data: bool = False
    timeout: Period | None = None


class CleanDisk(Change):
    command: Literal["clean-disk"] = "clean-disk"
    node: Name
    path: str = Field("/", pattern=HOST_PATH, max_length=255)


class RestartMonitor(Change):
    command: Literal["restart-monitor"] = "restart-monitor"
    daemonset: Namespaced
    node: Name | None = None


class RaiseMemory(Change):
    command: Literal["raise-memory"] = "raise-memory"
    workload: Namespaced


class Hold(Change):
    command: Literal["hold"] = "hold"
    group: Name
    min: int = Field(ge=1, strict=True)
    lasts: Period = Field(alias="for")


class Release(Change):
    command: Literal["release"] = "release"
    group: Name


class Pause(Change):
    command: Literal["pause"] = "pause"
    remedy: Name | None = None
    lasts: Period | None = Field(None, alias="for")


class Resume(Change):
    command: Literal["resume"] = "resume"
    remedy: Name | None = None


class Close(Change):
    command: Literal["close"] = "close"
    id: Name


class InstallHooks(Change):
    command: Literal["install-hooks"] = "install-hooks"


class Redrive(Change):
    command: Literal["redrive"] = "redrive"
    discard_unreadable: bool = False


class Uninstall(Change):
    command: Literal["uninstall"] = "uninstall"


class Drill(Request):
    command: Literal["drill"] = "drill"
    node: Name


class Incidents(Request):
    command: Literal["incidents"] = "incidents"
    id: Name | None = None
    open: bool = False
    limit: int = Field(100, ge=1, le=200)


class Status(Request):
    command: Literal["status"] = "status"


class WhyPending(Request):
    command: Literal["why-pending"] = "why-pending"
    pod: Namespaced


class Gpus(Request):
    command: Literal["gpus"] = "gpus"
    node: Name | None = None


class Doctor(Request):
    command: Literal["doctor"] = "doctor"
    announce: bool = False


# These start a remedy, and are kept in its incident.
Remediation = Drain | Uncordon | Replace | CleanDisk | RestartMonitor | RaiseMemory | Hold | Release
Administration = Pause | Resume | Close | InstallHooks | Redrive | Uninstall
Question = Drill | Incidents | Status | WhyPending | Gpus | Doctor

COMMANDS: dict[str, type[Request]] = {
    kind.model_fields["command"].default: kind
    for kind in get_args(Remediation | Administration | Question)
}


def parse_request(payload: Any) -> Request:
    command = payload.get("command") if isinstance(payload, dict) else None
    if not isinstance(command, str):
        raise BadInput('a request is a JSON object with a "command", such as {"command": "status"}')
    kind = COMMANDS.get(command)
    if kind is None:
        raise BadInput(f'unknown command "{clip(command, 60)}"{suggestion(command, COMMANDS)}')
    try:
        return kind.model_validate(payload)
    except ValidationError as error:
        # A mistyped key also leaves the right one missing; the typo is the cause.
        fault = min(error.errors(), key=lambda f: f["type"] != "extra_forbidden")
        key = field_path(fault)
        if fault["type"] == "extra_forbidden":
            known = [field.alias or name for name, field in kind.model_fields.items()]
            raise BadInput(f'{command}: unknown key "{key}"{suggestion(key, known)}') from None
        raise BadInput(f"{command}: {key}: {complaint(fault)}") from None
