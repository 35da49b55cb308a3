"""Assembles the remedies `health`, `quarantine`, `reboot`, `suspension` and `keeping`."""

from nodemedic.actions.load_test.facts import FailedUnderLoad
from nodemedic.kit.remedy import Remedy
from nodemedic.policy.health import Health
from nodemedic.remedies.health.autoscaler_protection import KEEPING, finish
from nodemedic.remedies.health.ladder import LADDER
from nodemedic.remedies.health.manual import QUARANTINE, REBOOT
from nodemedic.remedies.health.overview import CHECKS
from nodemedic.remedies.health.signals import (
    FaultReported,
    ManyNodesSick,
    NodeMayBeWell,
    NodeSick,
    admit,
    cause_is_gone,
    detect,
)
from nodemedic.remedies.health.suspension import SUSPENSION
from nodemedic.remedies.health.symptom import trouble_of
from nodemedic.remedies.health.views import IN_PREVIEW, IN_STATUS

__all__ = ["HEALTH", "KEEPING", "QUARANTINE", "REBOOT", "SUSPENSION"]

HEALTH = Remedy(
    name="health",
    section=Health,
    takes=(NodeSick, FaultReported, NodeMayBeWell, ManyNodesSick, FailedUnderLoad),
    admit=admit,
    ladder=LADDER,
    detect=detect,
    cause_is_gone=cause_is_gone,
    checks=CHECKS,
    trouble_of=trouble_of,
    in_status=IN_STATUS,
    in_preview=IN_PREVIEW,
    finish=finish,
    always=lambda signal: signal.is_undo,
)
