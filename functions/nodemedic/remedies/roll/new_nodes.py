"""What the canary and the batches share in getting new nodes.

As in a replacement, a pool that grows for pods is asked with placeholders, and any other by a hold
on its min size.
"""

from datetime import datetime

from nodemedic.actions.base import Action, Step
from nodemedic.actions.hold import hold
from nodemedic.actions.hold.record import Hold
from nodemedic.actions.load_test.facts import LoadTested
from nodemedic.actions.replace import by_min_size, by_placeholder
from nodemedic.actions.replace.new_node import wait_for_new_node
from nodemedic.model.clock import minutes, now, since
from nodemedic.model.facts import Fact
from nodemedic.model.nodes import Node
from nodemedic.model.placeholders import PLACEHOLDER
from nodemedic.model.pods import Pod
from nodemedic.remedies.roll.facts import LaunchRefused, NewNodeIsSick
from nodemedic.remedies.roll.request import expiry_of, reason_of
from nodemedic.remedies.roll.survey import Rolling


class GettingNewNodes(Action):
    """Its first two phases are `counting_members` and `adding_nodes`."""

    # The pool's desired size before the action.
    size_before: int = 0
    # The size that its hold asks for.
    size: int = 0

    def count_members(self, rolling: Rolling) -> None:
        """A new node is recognised as one that is not among these. Store the action afterwards."""
        members = by_min_size.Members(instance_ids=rolling.pool.instance_ids)
        by_min_size.records(rolling.step.world).put(self.name(rolling.step), members)
        self.size_before = rolling.pool.desired
        self.enter("adding_nodes")

    def newcomers(self, rolling: Rolling) -> list[str]:
        """If the record is lost, all present members count as old, so nothing is drained."""
        stored = by_min_size.records(rolling.step.world).get(self.name(rolling.step))
        before = {*(stored or rolling.pool).instance_ids, *rolling.plan.instance_ids}
        return [one for one in rolling.pool.in_service if one not in before]

    def hold_more(self, more: int, rolling: Rolling) -> None:
        step, pool = rolling.step, rolling.pool
        wanted = Hold(
            id=self.name(step),
            min=pool.desired + more * (pool.node_weight or 1),
            owner=f"incident {step.incident.id}",
            reason=reason_of(step),
            until=expiry_of(step),
        )
        held = hold.place(step.world, pool, wanted, more=more)
        assert held
        self.size = held.min

    def purpose(self, number: int, step: Step) -> str:
        """Names one of its placeholders."""
        return by_placeholder.purpose_of(step.incident.id, f"{self.key}x{number}")

    def launch_failure(self, rolling: Rolling, placeholder: Pod | None = None) -> Fact | None:
        pool = rolling.pool
        size = pool.desired + 1 if pool.grows_for_pods else self.size
        failure = pool.launch_failure(self.entered["adding_nodes"], size, placeholder)
        return LaunchRefused(message=failure.message) if failure else None

    def is_late(self, step: Step) -> bool:
        began_at = self.entered["adding_nodes"]
        waited = since(began_at) - step.incident.time_held(began_at)
        return waited > wait_for_new_node(step.world)

    def name(self, step: Step) -> str:
        """The name of its hold, and of its record of the members."""
        return f"{step.incident.id} {self.key}"


def placeholder_expiry(step: Step) -> datetime:
    world = step.world
    return now() + wait_for_new_node(world) + world.policy.evacuate.drain_timeout + minutes(5)


def fault_of(node: Node) -> Fact | None:
    """What is known to be wrong with a new node."""
    if (test := node.load_test) and test.result == "failed":
        found = test.model_dump(include={"result", "exit_code", "message"})
        return LoadTested(node=node.name, **found)
    placed = node.quarantine
    return (
        NewNodeIsSick(node=node.name, faults=[one.name for one in placed.faults])
        if placed
        else None
    )


def release_holds(step: Step) -> None:
    """All of the roll's, since the canary's stays until the first batch has ended."""
    incident = step.incident
    record = hold.records(step.world).get(incident.subject)

    def is_ours(held: Hold) -> bool:
        return held.id.startswith(f"{incident.id} ")

    # A release that was cut off has removed the holds, and has yet to lower the min.
    if record and (
        not record.holds or record.pending is not None or any(map(is_ours, record.holds))
    ):
        hold.release(step.world, incident.subject, is_ours)


def withdraw_placeholders(step: Step) -> None:
    placeholders = step.world.placeholders
    placeholders.delete(
        pod
        for pod in placeholders.pods()
        if by_placeholder.incident_of(pod.labels[PLACEHOLDER]) == step.incident.id
    )
