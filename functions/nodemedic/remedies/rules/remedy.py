"""Assembles the remedies `rules` and `unclaimed`, and each rule as a member of the first."""

from dataclasses import replace

from nodemedic.kit.remedy import Remedy
from nodemedic.model.alerts import Alert
from nodemedic.model.signals import Alarm
from nodemedic.remedies.rules.admit import admit
from nodemedic.remedies.rules.checks import CHECKS
from nodemedic.remedies.rules.detect import cause_is_gone, detect
from nodemedic.remedies.rules.edits import still_standing
from nodemedic.remedies.rules.ladder import LADDER
from nodemedic.remedies.rules.signals import (
    RuleFired,
    RuleFiredWidely,
    RuleQuarantineMayEnd,
    RunRequest,
)
from nodemedic.remedies.rules.unclaimed import UNCLAIMED

__all__ = ["RULES", "UNCLAIMED"]


def _rule_named(name: str) -> Remedy:
    """It exists even if the policy has lost the rule, whose incidents must still come to an end."""
    return replace(
        RULES,
        name=name,
        family=RULES.name,
        paused_with=(RULES.name,),
        own_settings=lambda policy: policy.rule(name),
    )


RULES = Remedy(
    name="rules",
    takes=(Alarm, Alert, RuleFired, RuleQuarantineMayEnd, RuleFiredWidely, RunRequest),
    admit=admit,
    ladder=LADDER,
    detect=detect,
    cause_is_gone=cause_is_gone,
    checks=CHECKS,
    always=lambda signal: signal.is_undo,
    still_standing=still_standing,
    member=_rule_named,
    member_names=lambda policy: [rule.name for rule in policy.rules],
)
