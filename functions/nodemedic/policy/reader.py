"""Reads a policy file."""

import json
from typing import NamedTuple

from nodemedic.model.base import fingerprint
from nodemedic.policy.whole import SharedPolicy, whole_policy
from nodemedic.policy.yaml_file import read_yaml


class PolicyFile(NamedTuple):
    policy: SharedPolicy
    text: str = ""
    # Of the keys and values as they are written. Comments and layout do not count, and unlike the
    # policy's hash it stays the same in a release that adds a key or changes a default.
    fingerprint: str = ""


def read_policy(raw: bytes, name: str) -> SharedPolicy:
    """Raises BadInput with one line per fault."""
    return read_policy_file(raw, name).policy


def read_policy_file(raw: bytes, name: str) -> PolicyFile:
    policy, file = read_yaml(raw, name, whole_policy())
    return PolicyFile(policy, file.text, fingerprint(json.dumps(file.document), 16))
