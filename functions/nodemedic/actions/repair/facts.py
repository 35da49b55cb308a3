"""The facts and conclusions of quarantines, reboots and the breaker."""

from datetime import datetime
from typing import Literal

from nodemedic.actions.repair.breaker import Wave
from nodemedic.model.endings import Conclusion, Ending, NeedsPerson, Notified
from nodemedic.model.facts import Fact


class Quarantined(Fact):
    leaves_cordon = True

    node: str


class RebootRequested(Fact):
    instance_id: str
    # An earlier request may have been lost, and the node showed no sign of rebooting.
    is_repeat: bool = False


class Booted(Fact):
    boot_id: str


class NotWellYet(Fact):
    lacks: Literal["reboot", "ready", "gpus", "agent", "sight", "metrics", "status_checks", "quiet"]


class LeftInQuarantine(Notified):
    """The policy allows no further repair, or leaves it to a person."""

    node: str


class NodeExpires(Fact):
    """Its pool will remove the node for its age before the work on it could be over."""

    node: str
    expires_at: datetime


class LeftToExpire(Notified):
    """The node expires too soon for a reboot, and the policy allows no replacement."""

    node: str
    expires_at: datetime


class RebootSkipped(Fact):
    """A fault calls for a reboot, which the node's pool does not allow."""


class NoReboot(Notified):
    """The node's pool lets nobody reboot its instances."""

    node: str


class QuarantineLifted(Notified):
    """A person uncordoned the node before it was proved healthy."""

    leaves_cordon = False
    is_overruling = True

    node: str


class SickNodeLeft(Conclusion):
    leaves_cordon = False

    state: Ending = "superseded"
    node: str
    # None if the Node is gone, or if another instance now has its name.
    instance_state: str | None


class StillSick(NeedsPerson):
    severity = "warning"
    impact = "one node is out of service, and still paid for"

    runbook: str | None = "still-sick"
    node: str
    # `local_volume` is only in the records of earlier releases.
    cause: Literal[
        "returned",
        "load_test",
        "never_booted",
        "unproven",
        "blind",
        "local_volume",
        "no_instance",
        "not_asked",
    ]
    lacks: NotWellYet | None = None

    @property
    def may_be_retried(self) -> bool:
        return self.cause not in ("local_volume", "no_instance")

    @property
    def shared_cause(self) -> str | None:
        """Incidents on one node share a page, because each further fault opens a new incident."""
        return self.node


class BreakerTripped(NeedsPerson):
    severity = "critical"
    impact = "many nodes are sick, and none is being repaired"

    runbook: str | None = "many-sick-nodes"
    command: str | None = "nodemedic status"
    wave: Wave
