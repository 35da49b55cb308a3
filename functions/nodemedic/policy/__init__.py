"""The policy: what each remedy may do."""

from nodemedic.policy.keys import Mode
from nodemedic.policy.reader import read_policy
from nodemedic.policy.sections import SharedPolicy, whole_policy

__all__ = ["Mode", "SharedPolicy", "read_policy", "whole_policy"]


def __getattr__(name: str) -> type[SharedPolicy]:
    """`Policy` is built on first use, since it takes a section from each remedy."""
    if name == "Policy":
        return whole_policy()
    raise AttributeError(name)
