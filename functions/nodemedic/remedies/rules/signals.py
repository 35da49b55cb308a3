"""The signals that start a rule's incident, and the command `nodemedic run`."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from nodemedic.actions.repair.breaker import Wave
from nodemedic.model.requests import Name, NodeName, Positional, Terminating
from nodemedic.model.signals import Detected, Signal
from nodemedic.policy.keys import lower_case


class OfARule(Detected):
    rule: str
    node: str
    # The instance id, since a later instance may get the same node name.
    subject: str


class RuleFired(OfARule):
    kind: Literal["rule_fired"] = "rule_fired"


class RuleStopped(Signal):
    """A change of the rule ended the node's last incident at this step (edits.py)."""

    kind: Literal["rule_stopped"] = "rule_stopped"
    step: str


class RuleQuarantineMayEnd(OfARule):
    """A rule's quarantine has lost its reason, and no incident is watching the node."""

    is_undo = True

    kind: Literal["rule_quarantine_may_end"] = "rule_quarantine_may_end"


class RuleFiredWidely(Detected):
    incidental = {"at", "wave"}

    kind: Literal["rule_fired_widely"] = "rule_fired_widely"
    rule: str
    wave: Wave


class RunRequest(Terminating):
    """Run a rule's first step on a node, and the next ones while its symptom stays."""

    click_warning = "This runs the rule's steps on {node}, and asks no approval for them."

    command: Literal["run"] = "run"
    rule: Annotated[Name, BeforeValidator(lower_case), Positional()] = Field(
        description="The name of a rule in the policy."
    )
    node: NodeName
