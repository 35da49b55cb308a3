"""A real Kubernetes control plane with simulated kubelets, AWS and Slack, on loopback only."""

import os
from typing import TYPE_CHECKING

from nodemedic_sandbox.errors import FunctionError, KubeError, SandboxError
from nodemedic_sandbox.specs import SandboxNode

if TYPE_CHECKING:
    from nodemedic_sandbox.client import Sandbox

__all__ = ["FunctionError", "KubeError", "Sandbox", "SandboxError", "SandboxNode"]


def __getattr__(name: str) -> object:
    # Every `nodemedic` command imports this package, and few of them need the client.
    if name != "Sandbox":
        raise AttributeError(name)
    if os.name != "posix":
        raise SandboxError("the sandbox does not run on Windows; use WSL")
    from nodemedic_sandbox.client import Sandbox

    return Sandbox
