"""Runs one command on each node that `--zone` or `--selector` has matched."""

from typing import ClassVar

from nodemedic.actions import protection
from nodemedic.actions.base import AT_ONCE, Outcome, Step
from nodemedic.actions.drain.action import options_of
from nodemedic.actions.parts.action import WithParts
from nodemedic.actions.parts.facts import DoneOnEach, FailedOnSome, PartFailed
from nodemedic.model.base import Sample
from nodemedic.model.blocking import Intent
from nodemedic.model.gate import IGNORE
from nodemedic.model.nodes import Node
from nodemedic.model.requests import Selecting
from nodemedic.model.text import shell


class OnEachNode(WithParts):
    """A subclass gives the `targets` that its command has for all the nodes together."""

    PHASES = ("preparing", "working")
    final = True
    # Why `applies_to` leaves a node out.
    left_out_as: ClassVar[str] = f"control-plane nodes, marked {IGNORE}, or being taken away"

    nodes: list[str]

    @classmethod
    def applies_to(cls, node: Node) -> bool:
        """One protected node must not keep all the others waiting."""
        return not (protection.of_node(node) or node.is_leaving)

    def read_nodes(self, step: Step) -> list[Node]:
        """Empty once the parts have begun, since each of them then checks its own node."""
        wanted = () if self.reached("working") else set(self.nodes)
        found = step.world.nodes.all() if wanted else ()
        return [node for node in found if node.name in wanted and self.applies_to(node)]

    def prepare(self, step: Step) -> None:
        """What has to be done for all the nodes before any part begins."""

    def preview(self, step: Step) -> list[Intent]:
        return [Intent(verb="on_each", target=self.each, amount=len(self.nodes))]

    def by_hand(self, step: Step) -> str | None:
        request = step.incident.request
        assert isinstance(request, Selecting)
        options = {"--zone": request.zone, "--selector": request.selector}
        words = (word for flag, value in options.items() if value for word in (flag, value))
        return shell("nodemedic", self.each, *words, *options_of(step))

    def advance(self, step: Step) -> Outcome:
        if not self.reached("working"):
            self.prepare(step)
            for node in self.nodes:
                self.add_part(node, step)
            self.enter("working")
            return AT_ONCE
        if wait := self.await_parts(step):
            return wait
        if failed := Sample.of(part.node for part in self.parts if not part.has_worked):
            first = step.incident.facts.of(PartFailed)[0]
            command = shell("nodemedic", "incidents", first.incident)
            return FailedOnSome(nodes=failed, total=len(self.nodes), command=command)
        return DoneOnEach(count=len(self.nodes))
