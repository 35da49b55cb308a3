"""How a detector tells a person something that nodemedic can do nothing about."""

from typing import Literal

from nodemedic.model.base import Text
from nodemedic.model.endings import Conclusion, Notified
from nodemedic.model.facts import AnyFact
from nodemedic.model.signals import Detected


class CannotRead(Notified):
    """nodemedic leaves this object alone, since it cannot tell what it is."""

    what: str
    name: Text
    why: Text


class Finding(Detected):
    kind: Literal["finding"] = "finding"
    subject: str
    found: AnyFact

    @property
    def conclusion(self) -> Conclusion:
        assert isinstance(self.found, Conclusion)
        return self.found

    @property
    def symptom(self) -> str:
        return f"{self.kind} {self.subject} {self.conclusion.runbook} {self.conclusion.command}"
