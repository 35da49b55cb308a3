"""Manual requests: what the CLI, or `aws lambda invoke`, sends to the manual function.

A request's docstring and field descriptions are also the help of its CLI command.
"""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    SerializeAsAny,
    StringConstraints,
    model_validator,
)

from nodemedic.model.base import Family, Strict
from nodemedic.model.losses import LossKind
from nodemedic.model.text import clip, redact
from nodemedic.model.units import Period

LONGEST_REMARK = 500


@dataclass(frozen=True)
class Positional:
    """Marks a field that the CLI takes as an argument, and not as an option."""

    metavar: str | None = None
    # The CLI takes several, and sends one request for each.
    many: bool = False


@dataclass(frozen=True)
class Hidden:
    """Marks a field that the CLI has no option for."""


def _namespaced(value: str) -> str:
    namespace, slash, name = value.partition("/")
    if not (namespace and slash and name) or "/" in name:
        raise ValueError("expected NAMESPACE/NAME")
    return value


def _one_line(text: str) -> str:
    """Redact and truncate until the text stops changing.

    Redacting a short secret lengthens the text, and truncating it may expose more to redact. The
    stored text must pass the length limit when it is read back, and must not change again.
    """
    while (clean := clip(redact(" ".join(text.split())), LONGEST_REMARK)) != text:
        text = clean
    return text


Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=320)]
Remark = Annotated[str, StringConstraints(max_length=LONGEST_REMARK), AfterValidator(_one_line)]
NodeName = Annotated[Name, Positional(), Field(description="A node's name or an instance id.")]
GroupName = Annotated[
    Name,
    Positional(),
    Field(description="The name of a node group, an Auto Scaling group or a NodePool."),
]
Namespaced = Annotated[Name, AfterValidator(_namespaced), Positional("NS/NAME")]


class Request(Strict):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    requested_by: Annotated[Remark, Hidden()] = "unknown"
    command: str

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        if "command" in cls.__annotations__:
            REQUESTS.add(cls.model_fields["command"].default, cls)


class Change(Request):
    """A request that changes something. It is kept in an incident, as the audit trail."""

    # The warning of the action that it leads to, for a button shown before that action exists.
    click_warning: ClassVar[str] = ""
    # It goes on for hours with nobody watching. Like automatic work, it therefore waits for
    # `guards.windows` and for a zone in trouble.
    is_unattended: ClassVar[bool] = False

    reason: Remark = Field("", description="Why, for the record and Slack.")
    dry_run: bool = Field(False, description="Say what would happen; change nothing.")

    @property
    def accepted_losses(self) -> set[LossKind]:
        return set()


class Paged(Request):
    """A question whose answer may take several pages."""

    after: Annotated[Name | None, Hidden()] = Field(
        None, description="The `next` of the page before."
    )


class Emptying(Change):
    """A request that drains nodes, with what the person allows each drain to do."""

    force: bool = Field(False, description="Destroy pods that nothing would make again.")
    delete_emptydir_data: bool = Field(False, description="Destroy emptyDir data.")
    allow_outage: bool = Field(
        False,
        description="Stop a service's last Ready pod, though the policy forbids downtime."
        " In a full NodePool, drain before the new node is there.",
    )
    timeout: Period | None = Field(None, description="Undo the drain after this long, such as 10m.")

    @property
    def accepted_losses(self) -> set[LossKind]:
        return {"outage", "no_room"} if self.allow_outage else set()


class Terminating(Emptying):
    """A request that may also terminate the nodes that it drains."""

    delete_local_volumes: bool = Field(
        False, description="Destroy the persistent volumes that are on a node's own disks."
    )

    @property
    def accepted_losses(self) -> set[LossKind]:
        volumes: set[LossKind] = {"local_volume"} if self.delete_local_volumes else set()
        return super().accepted_losses | volumes


class Selecting(Change):
    """A request for one node, or for all the nodes of a zone or with certain labels."""

    node: Annotated[Name | None, Positional()] = Field(
        None, description="A node's name or an instance id."
    )
    zone: Name | None = Field(None, description="Every node in this zone, such as us-east-1a.")
    selector: Name | None = Field(None, description="Every node with these labels, as in kubectl.")
    # The CLI sends the nodes that its user has confirmed, since more may match by now.
    only: Annotated[list[Name] | None, Hidden()] = Field(None, max_length=1000)

    @model_validator(mode="after")
    def _names_its_nodes(self) -> Self:
        if self.node and (self.zone or self.selector):
            raise ValueError("name a node, or give --zone or --selector, but not both")
        if not (self.node or self.zone or self.selector):
            raise ValueError("name a node, or give --zone or --selector")
        return self


REQUESTS: Family[Request] = Family("command")
AnyChange = Annotated[SerializeAsAny[Change], BeforeValidator(REQUESTS.read)]
