"""The policy: what each remedy may do."""

from nodemedic.policy.reader import read_policy
from nodemedic.policy.sections import Mode, Policy

__all__ = ["Mode", "Policy", "read_policy"]
