"""What the registry knows of a remedy before importing its code.

Importing every remedy would delay the cordon after a spot warning. Each package's __init__.py
therefore has a light `MANIFEST` of listings, from which the registry decides which remedy to load
for a signal or a command.
"""

from typing import NamedTuple

from nodemedic.policy.sections import Section


class Listing(NamedTuple):
    """Describes one remedy. The registry refuses to load a remedy that differs from its listing."""

    # The package's remedy.py defines the `Remedy` under this name in upper case, with `_` for `-`.
    name: str
    # The `kind` of each signal that the remedy handles, and the `command` of each request.
    signals: tuple[str, ...] = ()
    commands: tuple[str, ...] = ()
    section: type[Section] | None = None
    # The name of a feed to which the engine adds each incident that ends (world/ended_feed.py).
    ended_feed: str = ""
