"""The name of a stack's slash command.

Slack sends a command to the app that was installed last. If two stacks had the same one, a `pause`
or a `drain` would go to a cluster that was not meant.
"""

import re

from nodemedic.model.base import fingerprint
from nodemedic.runtime.settings import Settings

# How the manual writes any stack's command.
USUAL = "/nodemedic"
# Slack's limit, with the slash.
_LONGEST = 32


def of_stack(settings: Settings) -> str:
    """Clusters in two accounts or regions may have the same name, but never the same URL."""
    ending = f"-{fingerprint(settings.slack_url, 4)}"
    named = re.sub(r"[^a-z0-9_/-]", "-", f"{USUAL}-{settings.cluster}".lower())
    return named[: _LONGEST - len(ending)].rstrip("-") + ending


def checked(typed: str) -> str:
    name = "/" + typed.lower().removeprefix("/")
    if not re.fullmatch(r"/[a-z0-9_-]+", name) or len(name) > _LONGEST:
        raise ValueError(f"expected up to {_LONGEST - 1} letters, digits, hyphens and underscores")
    return name
