"""The move: a replacement whose new node comes from another pool.

The drain, the termination and the guards are those of `ReplaceNode`. What differs is that the move
is optional. Whatever goes wrong, the on-demand node goes back into service, and nobody is paged.
"""

from dataclasses import replace
from datetime import datetime

from nodemedic import pools
from nodemedic.actions.base import AT_ONCE, Again, Outcome, Share, Stage, Step, Targets
from nodemedic.actions.cordon import cordon
from nodemedic.actions.drain import eviction
from nodemedic.actions.drain.pod_facts import PodLedger
from nodemedic.actions.hold import hold
from nodemedic.actions.hold.record import Hold
from nodemedic.actions.replace import by_placeholder
from nodemedic.actions.replace.action import ReplaceNode
from nodemedic.actions.replace.new_node import Replacing
from nodemedic.model.base import Stored, Text
from nodemedic.model.blocking import Intent
from nodemedic.model.clock import minutes, now, seconds, since
from nodemedic.model.cluster import Requirement
from nodemedic.model.endings import Conclusion, NeedsPerson, Stopped, SubjectGone
from nodemedic.model.karpenter import CAPACITY_TYPE
from nodemedic.model.nodes import Node
from nodemedic.model.spot_returns import ReturnedToSpot
from nodemedic.pools import Pool
from nodemedic.pools.pool import LaunchFailure
from nodemedic.remedies.capacity.policy import Capacity
from nodemedic.remedies.capacity.spot import memory, staying
from nodemedic.remedies.capacity.spot.facts import (
    LeftOnDemand,
    NothingToReturn,
    Reason,
    SpotNodeReady,
    SpotNodeUnused,
    SpotStillDry,
)
from nodemedic.world import Snapshot, World

# A Job makes an evicted pod again only after a backoff, which starts at 10 s.
_OWNERS_TAKE = seconds(15)
# This is long enough for the scheduler to try a pod again several times.
_SCHEDULER_TAKES = minutes(2)
_MOST_STRAYED = 20


class Machine(Stored):
    """One end of the move. It is stored, since EC2 soon forgets a terminated instance."""

    id: str
    type: str | None
    zone: str | None
    started_at: datetime | None

    @classmethod
    def of(cls, instance_id: str, world: World) -> "Machine":
        one = world.instances.get(instance_id)
        return cls(id=one.id, type=one.type, zone=one.zone, started_at=one.started_at)


class MoveToSpot(ReplaceNode):
    """`asg` is the on-demand pool, and `new_node` the spot node."""

    counted_among = "returns to spot"

    spot: str
    spot_group: Text
    # The spot pool's desired size before the try, and the size that was asked for, if any.
    desired_before: int = 0
    asked: int = 0
    old: Machine | None = None
    new: Machine | None = None
    # The workloads whose pods the scheduler has put on a new on-demand node instead.
    strayed: list[str] = []

    def refusal(self, step: Step) -> Conclusion | None:
        """A budget that allows no eviction now would leave a paid spot node waiting."""
        answers = eviction.probe(self._plan_ahead(step), step.world)
        if refused := next((one for one in answers if one.fate == "would_be_refused"), None):
            name = refused.cause.name if refused.cause else ""
            return self._stays(Reason(why="budget", pod=refused.planned.pod.key, detail=name))
        return None

    def targets(self, step: Step) -> Targets:
        targets, world = super().targets(step), step.world
        spot = None if self.began_at else pools.get(self.spot, world)
        if spot is None:
            return targets
        holds = (one for record in hold.records(world).all() for one in record.holds)
        room = world.policy.section(Capacity).max_held_gpus - sum(h.gpus for h in holds if h.manual)
        gpus = 0 if self._has_room_already(spot, step) else self._gpus_of(spot)
        share = Share("max_held_gpus", gpus, room)
        marks = {**targets.marks, **spot.marks}
        return replace(targets, marks=marks, share=share, launches_in=lambda: spot)

    def preview(self, step: Step) -> list[Intent]:
        surges = [intent for intent in super().preview(step) if intent.verb == "surge"]
        spot = pools.get(self.spot, step.world)
        return [
            Intent(verb="add_node", target=self.spot_group, at_present=spot.desired if spot else 0),
            *surges,
            Intent(verb="drain_and_terminate", target=self.node, detail=self.instance_id),
        ]

    def by_hand(self, step: Step) -> str | None:
        return None

    def retry_request(self) -> dict[str, str] | None:
        return None

    def advance(self, step: Step) -> Outcome:
        stages = [
            Stage(self._note_the_sizes, until="adding_node"),
            Stage(self._make_way),
            Stage(self._end_if_instance_has_left),
            Stage(self._await_spot_node, until="cordoning"),
            Stage(self._stop_if_called_off, until="terminated"),
            Stage(self._move_the_work, until="terminating"),
            Stage(self._terminate),
        ]
        this = Replacing(step.world.nodes.get(self.node), self.asg, step)
        outcome = self.run_stages(stages, this) or Again(seconds(1))
        if isinstance(outcome, NeedsPerson) and not self.reached("terminated"):
            return self._stays(Reason(why="drain_failed", detail=step.say(outcome)))
        has_moved = self.reached("terminating") and self.new
        if isinstance(outcome, Conclusion) and outcome.state == "done":
            return self._returned(step) if has_moved else self._abandon(step)
        return outcome

    def wait_before_evicting(self, pods: PodLedger, step: Step) -> Again | None:
        """Check again now that the node is cordoned, since a job may have arrived just before."""
        node = step.world.nodes.get(self.node) if not pods.met("evicted") else None
        snapshot = Snapshot(step.world, [])
        # A pod in a surge has no owner for the moment, and the check has passed before that.
        if node is None or any(pod.surge for pod in snapshot.pods_on(node)):
            return None
        if reason := staying.of_the_work(node, snapshot):
            raise Stopped(self._stays(reason))
        return None

    # The stages

    def _note_the_sizes(self, this: Replacing) -> Outcome:
        """Store what the undo needs, before anything is changed."""
        step, world = this.step, this.step.world
        pool, spot = pools.of_node(this.node, world) if this.node else None, self._spot(step)
        if pool is None:
            return cordon.NODE_GONE
        self.asg, self.uses_placeholder = pool.key, spot.grows_for_pods
        self.old, self.desired_before = Machine.of(self.instance_id, world), spot.desired
        if not self._has_room_already(spot, step):
            self.asked = staying.size_to_ask(spot)
            memory.amend(self.spot, lambda one: setattr(one, "asked_at", now()), world)
        self.enter("adding_node")
        return AT_ONCE

    def _await_spot_node(self, this: Replacing) -> Outcome:
        step, spot, began_at = this.step, self._spot(this.step), self.entered["adding_node"]
        pods = staying.work_on(this.node, this.snapshot) if this.node else []
        if not (this.node and pods):
            return NothingToReturn()
        if reason := staying.of_the_pool(this.pool) or staying.of_the_work(
            this.node, this.snapshot
        ):
            return self._stays(reason)
        if self.uses_placeholder:
            self._free_the_room(this)
        if new := staying.spot_node_for(pods, spot, Snapshot(step.world, [])):
            step.check_losses([])
            self.new_node, self.new = new.name, Machine.of(new.instance_id or "", step.world)
            step.record(SpotNodeReady(node=new.name, is_new=bool(self.asked)))
            self.enter("cordoning")
            return AT_ONCE
        if not self.asked:
            return self._stays(Reason(why="spot_node_lost"))
        is_late = since(began_at) > this.node_wait
        failure = None if is_late else self._ask(this.node, spot, this)
        if failure or is_late:
            message = failure.message if failure else ""
            return SpotStillDry(spot_group=self.spot_group, message=message, waited=since(began_at))
        return Again.polling(began_at, least=seconds(2), most=seconds(10))

    def _stop_if_called_off(self, this: Replacing) -> Outcome | None:
        """The spot node may be reclaimed, or somebody may hold the on-demand pool, at any time."""
        new = this.step.world.nodes.get(self.new_node or "")
        if not (new and new.ready) or new.unschedulable or new.disrupted_by:
            return self._stays(Reason(why="spot_node_lost", detail=self.new_node or ""))
        reason = staying.of_the_pool(this.pool)
        return self._stays(reason) if reason else None

    def _move_the_work(self, this: Replacing) -> Outcome:
        """The on-demand node stays until every evicted pod has another, so they can come back."""
        step = this.step
        if this.node and (outcome := self.drain(this.node, self.terms(step), step)):
            return outcome
        emptied_at = self.entered.get("empty", self.entered["cordoning"])
        moved = set(PodLedger(step.incident.facts).workload_of.values())
        waiting = [
            pod
            for pod in step.world.pods.unscheduled()
            if pod.workload in moved
            and pod.created_at >= self.entered["cordoning"].replace(microsecond=0)
        ]
        if waiting and since(emptied_at) > _SCHEDULER_TAKES:
            said = waiting[0].scheduler_message
            return self._stays(Reason(why="not_scheduled", pod=waiting[0].key, detail=said))
        if waiting or since(emptied_at) < _OWNERS_TAKE:
            return Again(seconds(5))
        self.strayed = sorted(moved & self._arrivals_on_new_nodes(this))[:_MOST_STRAYED]
        self._withdraw_request(step)
        self.enter("terminating")
        return AT_ONCE

    def _arrivals_on_new_nodes(self, this: Replacing) -> set[str]:
        """The workloads that the drain has sent to nodes of the pool launched since a return.

        Pods that go to older nodes still let the pool shrink. But where something launches a node
        for each that a return has ended, the same pods would be moved for ever.
        """
        returns = memory.of(self.spot, this.step.world).returns
        first = min((at for at in returns if since(at) < memory.DAY), default=now())
        return {
            pod.workload
            for node in this.pool.nodes(this.snapshot)
            if node.created_at >= first.replace(microsecond=0)
            for pod in staying.work_on(node, this.snapshot)
            if pod.created_at >= self.entered["cordoning"].replace(microsecond=0)
        }

    # Asking for the spot node, and taking that back

    def _ask(self, old: Node, spot: Pool, this: Replacing) -> LaunchFailure | None:
        step, until = this.step, self._request_expires_at(this)
        began_at, owner = self.entered["adding_node"], step.incident.id
        if not self.uses_placeholder:
            wanted = Hold(
                id=owner,
                min=self.asked,
                owner=f"incident {owner}",
                reason=f"a spot node for the work on {self.node}",
                until=until,
                gpus=self._gpus_of(spot),
            )
            hold.place(step.world, spot, wanted)
            step.record(hold.Holding(group=spot.name, min=self.asked, for_new_node=True))
            return spot.launch_failure(began_at, self.asked)
        _, placeholder = by_placeholder.arrived(self._purpose(step), this.snapshot)
        if placeholder is None:
            like = by_placeholder.wanted_for(old, spot, this.snapshot, elsewhere=False)
            needs = [*like.requirements, Requirement(CAPACITY_TYPE, "In", ("spot",))]
            by_placeholder.ask(
                self._purpose(step), replace(like, requirements=needs), spot, until, step
            )
        if not (placeholder and placeholder.unschedulable_since):
            return None
        return spot.launch_failure(began_at, spot.desired + 1, placeholder)

    def _free_the_room(self, this: Replacing) -> None:
        """A placeholder that has got its node makes way for the pods that it stood for."""
        purpose = self._purpose(this.step)
        if new := by_placeholder.arrived(purpose, this.snapshot)[0]:
            until = self._request_expires_at(this)
            by_placeholder.free_the_room(purpose, new, until, this.step.world)

    def _withdraw_request(self, step: Step) -> None:
        if self.uses_placeholder:
            by_placeholder.withdraw(self._purpose(step), step.world)
            return
        hold.release_own(step.world, self.spot, step.incident.id)
        is_raised = self.asked > self.desired_before and not self.new
        spot = pools.get(self.spot, step.world) if is_raised else None
        # The end of a hold leaves the desired size, so the group would launch a node for nobody
        # hours later. With an instance in the group, lowering it might terminate a busy one.
        if spot and spot.desired == self.asked == spot.shortfall:
            if spot.is_updating:
                raise hold.Unsettled(f"EKS is updating {spot.name}")
            if spot.min <= self.desired_before:
                spot.cancel_launch(self.desired_before)

    def _put_back_in_service(self, step: Step) -> None:
        pool = pools.get(self.asg, step.world) if self.reached("terminating") else None
        if pool and pool.standing_of(self.instance_id) != "in_service":
            return
        cordon.lift(self.node, step)
        spot = pools.get(self.spot, step.world) if self.asked and not self.moved_at else None
        if spot and spot.desired > self.desired_before and len(spot.in_service) >= spot.desired:
            step.record(SpotNodeUnused(group=spot.name))

    # What the stages use

    def _spot(self, step: Step) -> Pool:
        if spot := pools.get(self.spot, step.world):
            return spot
        raise Stopped(SubjectGone(what="group"))

    def _has_room_already(self, spot: Pool, step: Step) -> bool:
        node, snapshot = step.world.nodes.get(self.node), Snapshot(step.world, [])
        return bool(node and staying.spot_node_for(staying.work_on(node, snapshot), spot, snapshot))

    @staticmethod
    def _gpus_of(spot: Pool) -> int:
        return spot.accelerators_in(spot.node_weight or 1)

    def _stays(self, reason: Reason) -> LeftOnDemand:
        return LeftOnDemand(node=self.node, reason=reason)

    def _abandon(self, step: Step) -> Conclusion:
        """The node or its work has gone by itself. The engine undoes no action that ends `done`."""
        self.undo(step)
        return NothingToReturn()

    def _returned(self, step: Step) -> ReturnedToSpot:
        old, new = self.old, self.new
        assert old
        assert new
        return ReturnedToSpot(
            instance_id=old.id,
            from_group=step.incident.about.group or self.asg,
            from_type=old.type,
            from_zone=old.zone,
            from_started_at=old.started_at,
            from_ended_at=self.terminated_at or self.entered["terminating"],
            new_node=self.new_node or "",
            to_instance_id=new.id,
            to_group=self.spot_group,
            to_type=new.type,
            to_zone=new.zone,
            to_started_at=new.started_at,
            is_new_node=bool(self.asked),
        )
