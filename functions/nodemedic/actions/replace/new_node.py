"""The stages of a replacement that get the new node, and the state that they keep.

How a node is asked for depends on the pool: see by_min_size.py and by_placeholder.py. If the pool
has no room for one more, the old node may be drained first. That is a loss, which a person has to
accept.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from nodemedic import pools
from nodemedic.actions.base import AT_ONCE, Again, Outcome, Step
from nodemedic.actions.cordon import cordon
from nodemedic.actions.drain.action import Drain
from nodemedic.actions.drain.pod_facts import PodLedger
from nodemedic.actions.hold import hold
from nodemedic.actions.replace import (
    by_min_size,
    by_placeholder,
    obstacles,
    stranded_pods,
    successors,
)
from nodemedic.actions.replace.facts import (
    NewNodeReady,
    NoReplacement,
    PodsLeftWaiting,
    RoomFound,
)
from nodemedic.model.base import Sample
from nodemedic.model.clock import minutes, now, seconds, since
from nodemedic.model.losses import Loss
from nodemedic.model.nodes import Node
from nodemedic.model.text import shell
from nodemedic.policy.health import Health
from nodemedic.pools import Pool
from nodemedic.pools.pool import LaunchFailure
from nodemedic.world import Snapshot, World

# The new node once it is open for pods, and otherwise a lasting failure to launch it, if any.
_Progress = tuple[Node | None, LaunchFailure | None]


def wait_for_new_node(world: World) -> timedelta:
    """A node that boots with the start-up taint takes no pod before its load test is over."""
    return world.policy.evacuate.node_wait + world.policy.section(Health).time_for_test


@dataclass
class Replacing:
    """What the stages of one step work on. `node` is the old node, unless it has been deleted."""

    node: Node | None
    pool_key: str
    step: Step

    @cached_property
    def pool_if_any(self) -> Pool | None:
        return pools.get(self.pool_key, self.step.world)

    @property
    def pool(self) -> Pool:
        assert self.pool_if_any, "the action ends when its pool has gone"
        return self.pool_if_any

    @cached_property
    def snapshot(self) -> Snapshot:
        return Snapshot(self.step.world, [])

    @property
    def node_wait(self) -> timedelta:
        return wait_for_new_node(self.step.world)


class GettingNewNode(Drain):
    """`ReplaceNode.advance` puts these stages in order."""

    # The node's spot capacity is at risk, so a NodePool should not buy the same again.
    goes_elsewhere: bool = False
    # The pool's key.
    asg: str = ""
    uses_placeholder: bool = False
    count_before: int = 0
    # Only in the records of earlier releases, which had no record of `Members`.
    members_before: list[str] = []
    # Set once it is known that the pool has no room for a new node while the old one exists.
    no_room: Loss | None = None
    new_node: str | None = None
    # The waits for a placeholder's node, and its expiry, count from here once this is set.
    asked_again_at: datetime | None = None

    @property
    def _asked_at(self) -> datetime:
        return self.asked_again_at or self.entered["adding_node"]

    def _choose_the_way(self, this: Replacing) -> Outcome:
        """Decide how to get the new node, and store that before anything is changed."""
        node, step = this.node, this.step
        if node is None:
            return cordon.NODE_GONE
        pool = pools.of_node(node, step.world)
        if pool is None:
            return NoReplacement(node=self.node, cause="no_group")
        comes_first = obstacles.may_come_first(node, pool, this.snapshot)
        if not comes_first:
            # The pool may have filled up since the engine asked for the losses.
            step.check_losses([])
            self.no_room = obstacles.loss_of_room(node, step.world)
        else:
            # The new node is recognized as the one that is not among these.
            members = by_min_size.Members(instance_ids=pool.instance_ids)
            by_min_size.records(step.world).put(self._record_name(step), members)
        self.asg, self.count_before = pool.key, len(pool.instance_ids)
        self.uses_placeholder = pool.grows_for_pods
        self.enter("adding_node")
        if not comes_first:
            self.enter("cordoning")
        return AT_ONCE

    def _await_new_node(self, this: Replacing) -> Outcome:
        old, pool = this.node, this.pool
        ask = self._ask_by_placeholder if self.uses_placeholder else self._ask_by_min_size
        new, failure = ask(this)
        began_at = self._asked_at
        is_late = since(began_at) > this.node_wait
        if new:
            stranded = stranded_pods.stranded_by(new, old, this.snapshot) if old else None
            if stranded is None:
                return self._accept(new, this)
            # Agents may yet add a label or a resource, but a node stays in its zone.
            if old and (is_late or stranded.misfit.kind == "zone"):
                self.new_node = new.name
                return obstacles.pod_is_stranded(stranded, old, pool)
        if failure and failure.is_lack_of_room and not self.no_room:
            self.no_room = obstacles.loss_from(failure, self.node, pool)
        if self.no_room:
            if is_late and self.uses_placeholder:
                # An approval may take hours, and neither the cordon nor the request may expire.
                self._withdraw_request(this.step)
                self.asked_again_at = now()
            return self._drain_first(self.no_room, this)
        if failure or is_late:
            return NoReplacement(
                node=self.node,
                cause="launch_failed" if failure else "not_ready",
                message=failure.message if failure else "",
                waited=this.node_wait,
                command=failure.command if failure else pool.launch_command,
            )
        return Again.closely(began_at)

    def _await_another_if_lost(self, this: Replacing) -> Outcome | None:
        """Evict no more pods while the node that was meant for them is out of service."""
        if self.phase != "awaiting_placeholder":
            if not (self.uses_placeholder and self.new_node and this.node):
                return None
            new = this.step.world.nodes.get(self.new_node)
            is_open = new and new.ready and not (new.unschedulable or new.disrupted_by)
            if is_open or not stranded_pods.movable(this.node, this.snapshot):
                return None
            self.new_node, self.asked_again_at = None, now()
        return self._await_new_node(this)

    def _ask_by_min_size(self, this: Replacing) -> _Progress:
        pool, step = this.pool, this.step
        size = by_min_size.ask(self.node, pool, self._request_expires_at(this), step)
        before = self._old_members(pool, step)
        new = by_min_size.arrived(this.node, pool, size, before, this.snapshot)
        return new, None if new else pool.launch_failure(self.entered["adding_node"], size)

    def _ask_by_placeholder(self, this: Replacing) -> _Progress:
        old, pool, step = this.node, this.pool, this.step
        if old:
            # Without the cordon, the placeholder might be scheduled onto the old node itself.
            self.place_chosen_cordon(
                old, self.terms(step), step, is_first=not self.reached("awaiting_placeholder")
            )
        self.enter("awaiting_placeholder")
        new, placeholder = by_placeholder.arrived(self._purpose(step), this.snapshot)
        if old and not placeholder:
            if now() >= self._request_expires_at(this):
                # The sweep has deleted it during a long pause.
                self.asked_again_at = now()
            wanted = by_placeholder.wanted_for(
                old, pool, this.snapshot, elsewhere=self.goes_elsewhere
            )
            until = self._request_expires_at(this)
            by_placeholder.ask(self._purpose(step), wanted, pool, until, step)
        if not (placeholder and placeholder.unschedulable_since):
            return new, None
        # Whatever has been launched so far has gone to other pods, or has yet to start.
        size = pool.desired + 1
        return None, pool.launch_failure(self._asked_at, size, placeholder)

    def _accept(self, new: Node, this: Replacing) -> Outcome:
        step = this.step
        # A loss may have appeared during the wait. Find out before any pod is evicted.
        step.check_losses([])
        if self.uses_placeholder:
            until = self._request_expires_at(this)
            by_placeholder.free_the_room(self._purpose(step), new, until, step.world)
        is_old = new.instance_id in self._old_members(this.pool, step)
        step.record(RoomFound(node=new.name) if is_old else NewNodeReady(node=new.name))
        if self.uses_placeholder and self.goes_elsewhere and not is_old:
            successors.note(new, step.world)
        self.new_node, self.no_room = new.name, None
        return self._go_on_to_drain()

    def _go_on_to_drain(self) -> Outcome:
        self.enter("evicting" if self.reached("evicting") else "cordoning")
        return AT_ONCE

    def _drain_first(self, loss: Loss, this: Replacing) -> Outcome:
        has_pods = this.node and stranded_pods.movable(this.node, this.snapshot)
        this.step.check_losses([loss] if has_pods else [])
        # The request would compete with the evicted pods for the room that the old node leaves.
        self._withdraw_request(this.step)
        return self._go_on_to_drain()

    def _await_late_node(self, this: Replacing) -> Outcome | None:
        """After draining first, the work is done only once the evicted pods have a node."""
        self.enter("awaiting_late_node")
        pool, began_at = this.pool, self.entered["awaiting_late_node"]
        moved = set(PodLedger(this.step.incident.facts).workload_of.values())
        waiting = [pod.key for pod in this.step.world.pods.unscheduled() if pod.workload in moved]
        if not waiting:
            since_drain = self.entered["terminating"].replace(microsecond=0)
            newer = (one for one in pool.nodes(this.snapshot) if one.created_at >= since_drain)
            self.new_node = next((one.name for one in newer), None)
            return None
        if since(began_at) <= this.node_wait:
            return Again.polling(began_at, most=seconds(10))
        failure = pool.launch_failure(began_at, pool.desired + 1)
        return PodsLeftWaiting(
            pool=pool.name,
            pods=Sample.of(waiting),
            waited=this.node_wait,
            message=failure.message if failure else "",
            command=shell("nodemedic", "why-pending", waiting[0]),
        )

    def _withdraw_request(self, step: Step) -> None:
        if self.uses_placeholder:
            by_placeholder.withdraw(self._purpose(step), step.world)
        else:
            hold.release_own(step.world, self.asg, step.incident.id)

    def _old_members(self, pool: Pool, step: Step) -> set[str]:
        """If the record is lost, all present members count as old, so the node is not drained."""
        if self.members_before:
            return set(self.members_before)
        stored = by_min_size.records(step.world).get(self._record_name(step))
        return set(stored.instance_ids if stored else pool.instance_ids)

    def _record_name(self, step: Step) -> str:
        return f"{step.incident.id} {self.key}"

    def _purpose(self, step: Step) -> str:
        return by_placeholder.purpose_of(step.incident.id, self.key)

    def _request_expires_at(self, this: Replacing) -> datetime:
        return self._asked_at + this.node_wait + self._timeout(this.step) + minutes(5)

    def _timeout(self, step: Step) -> timedelta:
        return self.chosen_terms(now(), step).timeout or timedelta(0)
