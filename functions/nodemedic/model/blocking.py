"""Why chosen work is blocked: by a guard, or by a proposal that needs a person's approval.

While it is blocked, an incident's state is `held`. The stored names here (`HeldBy`, `hold`) refer
to that state, and have nothing to do with the temporary min size that the manual calls a hold.
"""

from datetime import datetime, timedelta
from typing import Literal

from nodemedic.model.base import Sample, Stored, Text
from nodemedic.model.facts import Fact
from nodemedic.model.losses import Losses

PAUSE = "pause"
APPROVAL = "approval"
OVERRIDE = "override"
REPEATS = "repeats"
SCOPE = "scope"
WINDOWS = "windows"
IMPAIRED_ZONE = "zone"


class HeldBy(Fact):
    """A guard blocks the work. Each guard fills in the fields that apply to it."""

    # These can change while the block lasts, and it still counts as one fact.
    incidental = {"subjects", "amount", "limit", "until"}

    guard: str
    # The guard is a cap, which a person's approval lets the work exceed.
    is_cap: bool = False
    for_good: bool = False
    subject: Text = ""
    subjects: Sample = Sample()
    amount: int = 0
    limit: int = 0
    period: timedelta | None = None
    until: datetime | None = None
    by: Text = ""
    reason: Text = ""

    @property
    def yields_to_approval(self) -> bool:
        return self.is_cap or self.guard == APPROVAL


class Held(Exception):
    """Raised anywhere in a step to make the incident wait."""

    def __init__(self, hold: HeldBy) -> None:
        self.hold = hold


class Resumed(Fact):
    """Nothing blocks the work any more."""


class Intent(Stored):
    """One change that an action would make."""

    verb: str
    target: Text
    detail: Text = ""
    amount: int = 0
    # The current value, for display only. An approval stays valid when it changes.
    at_present: int = 0


class Plan(Stored):
    """What one action would do."""

    intents: list[Intent]
    losses: Losses = Losses()
    # The mode of its rung, or `approve` where it has losses.
    mode: Literal["notify", "approve", "auto"] = "auto"
    # The guard that would block it now.
    hold: HeldBy | None = None
    # The command that does it by hand.
    command: str | None = None

    def covers(self, other: "Plan") -> bool:
        """Whether approving this plan also approves every change and loss in the other."""

        def essence(plan: Plan) -> list[object]:
            return [one.model_dump(exclude={"at_present"}) for one in plan.intents]

        return essence(self) == essence(other) and set(other.losses.keys) <= set(self.losses.keys)


class Proposed(HeldBy):
    """An action waits for approval until `until`. Its scope is the action's key."""

    incidental = set()

    guard: str = APPROVAL
    plan: Plan
    # The id of the previous proposal, if the action has changed since.
    replaces: str = ""


class Withdrawn(Fact):
    """A proposal is no longer needed."""

    proposal: str


class Approved(Fact):
    """A person lets the action go ahead. Its scope is the action's key."""

    incidental = {"by", "reason"}

    # The id of the Proposed or HeldBy fact that the person saw.
    hold: str
    guard: str
    by: Text
    reason: Text = ""


class Suggested(Fact):
    """A rung in `notify` mode: its action is left to a person."""

    action: str
    command: str | None
