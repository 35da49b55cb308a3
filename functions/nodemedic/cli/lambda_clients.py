"""Makes the Lambda client for a stack. Several threads may do so at once, one for each stack."""

import os
import threading
from functools import cache
from typing import Any

import boto3
import botocore.session
from botocore.config import Config
from botocore.loaders import Loader

from nodemedic.cli.addresses import Address

# No retries: a request that timed out may have been carried out.
_CONFIG = Config(read_timeout=130, connect_timeout=10, retries={"total_max_attempts": 1})
# boto3's sessions are not thread-safe.
_ONE_AT_A_TIME = threading.Lock()


@cache
def _shared_loader() -> Loader:
    """Otherwise each profile's session would parse botocore's data files again."""
    return Loader()


def lambda_client(address: Address) -> Any:
    session = _signed_in(address.profile) if address.profile else None
    # The shell's region may belong to another cluster, so that of the stack's own profile wins.
    of_profile = session.get_scoped_config().get("region") if session else None
    region = address.region or of_profile or os.environ.get("AWS_REGION") or None
    with _ONE_AT_A_TIME:
        make = session.create_client if session else boto3.client
        return make("lambda", region, config=_CONFIG)


def _signed_in(profile: str) -> botocore.session.Session:
    """A session that is given a profile ignores any keys in the environment."""
    with _ONE_AT_A_TIME:
        session = botocore.session.Session(profile=profile)
        session.register_component("data_loader", _shared_loader())
        # Two prompts at once would take each other's codes.
        if "mfa_serial" in session.get_scoped_config() and (keys := session.get_credentials()):
            keys.get_frozen_credentials()
    # This may run the profile's credential process, which must hold up no other stack.
    session.get_credentials()
    return session
