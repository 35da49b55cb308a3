"""The Slack app of this stack: its manifest, its doctor's checks, and the cap on its function."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from nodemedic.aws.messaging import invoke_patiently
from nodemedic.commands.paging import Page
from nodemedic.engine.core import Engine
from nodemedic.kit.checks import Check, judged
from nodemedic.model.errors import BadInput, PermanentError
from nodemedic.model.requests import Name, Request
from nodemedic.model.text import shell
from nodemedic.slack import slash_commands
from nodemedic.world import Services

# Each request takes some tens of milliseconds, so this is far more than people can click.
RESERVED_SLOTS = 5
_SCOPES = ("chat:write", "channels:history", "groups:history", "channels:read", "groups:read")
ASK_FOR_SLOTS = shell(
    *("aws", "service-quotas", "request-service-quota-increase", "--service-code", "lambda"),
    *("--quota-code", "L-B99A9384", "--desired-value", 1000),
)


class ManifestRequest(Request):
    """Print the manifest from which Slack makes this stack's app."""

    command: Literal["slack-manifest"] = "slack-manifest"
    name: Annotated[Name, AfterValidator(slash_commands.checked)] | None = Field(
        None, description="The slash command; by default one that no other stack has."
    )


def manifest(request: ManifestRequest, engine: Engine) -> Page:
    settings = engine.services.settings
    url = settings.slack_url
    features: dict[str, Any] = {"bot_user": {"display_name": "nodemedic"}}
    options: dict[str, Any] = {"socket_mode_enabled": False, "token_rotation_enabled": False}
    scopes = [*_SCOPES]
    if request.name and not url:
        raise BadInput("the stack takes no slash command; deploy it with SlackInteractive=true")
    if url:
        name = request.name or slash_commands.of_stack(settings)
        command = {"command": name, "url": url, "description": f"Look after {settings.cluster}"}
        features["slash_commands"] = [command | {"usage_hint": "help", "should_escape": False}]
        options["interactivity"] = {"is_enabled": True, "request_url": url}
        scopes += ["commands", "usergroups:read"]
    # Slack allows 35 characters for the name, and 140 for the description.
    about = {
        "name": f"nodemedic {settings.cluster}"[:35],
        "description": f"Looks after the nodes of {settings.cluster}"[:140],
    }
    scoped = {"scopes": {"bot": scopes}}
    return Page(
        {
            "display_information": about,
            "features": features,
            "oauth_config": scoped,
            "settings": options,
        }
    )


def keep_capped(services: Services) -> int | None:
    """Sets the reserved concurrency of the function behind Slack's URL, which also caps it.

    The template does not set it, because that would fail the deploy in an account with a low
    concurrency limit. Returns the reserved concurrency, or None if Lambda refuses.
    """
    function, account = f"{services.settings.stack}-slack", services.account
    reserved = account.reserved_for(function)
    if reserved is None:
        try:
            account.reserve(function, RESERVED_SLOTS)
        except PermanentError as error:
            if error.code != "InvalidParameterValueException":
                raise
            return None
    return RESERVED_SLOTS if reserved is None else reserved


def cap_check(services: Services) -> Iterator[Check]:
    if not services.settings.slack_interactive:
        return
    reserved, name = keep_capped(services), "Slack's concurrency cap"
    if reserved == 0:
        unreserve = ("aws", "lambda", "delete-function-concurrency", "--function-name")
        fix = shell(*unreserve, f"{services.settings.stack}-slack")
        yield Check(name, "failed", "it is 0, so no click or command arrives", fix)
        return
    too_low = (
        f"the account's Lambda limit of {services.account.slots()} is too low to reserve"
        f" {RESERVED_SLOTS} slots, so a flood of requests to the Slack URL could starve a drain."
        " Raise the limit, or deploy with SlackInteractive=false"
    )
    yield judged(name, f"{reserved} at once", too_low if reserved is None else None, ASK_FOR_SLOTS)


def checks(services: Services) -> Iterator[Check]:
    """The notifier runs these checks, since it has the Slack secret and a route to Slack."""
    answer = invoke_patiently(services.aws, f"{services.settings.stack}-notifier", {"check": "all"})
    if not answer["configured"]:
        fix = "docs/slack.md#set-up"
        yield Check("Slack", "skipped", "no SlackSecretArn was given", fix, is_advised=True)
    yield from (Check(*row) for row in answer["checks"])
