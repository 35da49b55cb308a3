"""Replaces one batch: get its new nodes, drain its old ones at once, and terminate those.

Each drain is a part of the roll's incident (actions/parts/). They begin together, so all the ranks
of a job get their notice together, and the job saves one checkpoint.
"""

import itertools
import math

from nodemedic.actions.base import AT_ONCE, Again, Outcome, Result, Stage, Step, Targets
from nodemedic.actions.drain import losses, many
from nodemedic.actions.drain.pod_facts import PodLedger, hash_of
from nodemedic.actions.parts import cordons
from nodemedic.actions.parts.action import Part, WithParts
from nodemedic.actions.parts.facts import PartFailed
from nodemedic.actions.replace import by_placeholder, obstacles, stranded_pods, terminations
from nodemedic.actions.replace.new_node import wait_for_new_node
from nodemedic.model.base import Sample
from nodemedic.model.blocking import Intent
from nodemedic.model.clock import now, since, span
from nodemedic.model.endings import Conclusion
from nodemedic.model.facts import Fact
from nodemedic.model.incident import Incident
from nodemedic.model.losses import Loss
from nodemedic.model.nodes import Node
from nodemedic.model.pods import Pod
from nodemedic.model.text import some
from nodemedic.remedies.roll import new_nodes, old_nodes
from nodemedic.remedies.roll.facts import (
    BatchBegan,
    BatchReplaced,
    NewNodesLate,
    PodsKeepArriving,
    RollStopped,
)
from nodemedic.remedies.roll.new_nodes import GettingNewNodes
from nodemedic.remedies.roll.planning import is_spared
from nodemedic.remedies.roll.request import LONGEST_ROLL, reason_of
from nodemedic.remedies.roll.survey import GROUP_GONE, Rolling, command_to_go_on

# A node on which pods keep arriving is drained this often, and then left.
_MOST_DRAINS = 3
_MOST_STAYING = 200


class ReplaceBatch(GettingNewNodes, WithParts):
    click_warning = "This drains and terminates the nodes of the roll's next batch."
    PHASES = ("counting_members", "adding_nodes", "draining", "terminating")
    paused_with = ("replace", "drain")

    each: str = "drain"
    # By node name, its instance's id.
    nodes: dict[str, str]
    jobs: Sample = Sample()
    # How many new nodes it asks for. The other old nodes have a spare one, or need none.
    more: int = 0
    # The pool's extra nodes, as in `Rolling.extra`, but with this batch's changes so far.
    extra: int = 0
    # The hashes of pods that a drain has left, such as those that come back despite any cordon.
    staying: list[str] = []
    terminated: list[str] = []
    # Nodes that were drained, but that a person has since uncordoned or protected.
    kept: list[str] = []

    def refusal(self, step: Step) -> Conclusion | None:
        """Half a job is worse than none, so no node is drained if one of them cannot be."""
        refusal = many.refusal(self._pods(self._read_nodes(step), step), None, step)
        return refusal and _stopped(refusal, step)

    def targets(self, step: Step) -> Targets:
        """Once the drains have begun, each of them checks its own node."""
        if self.reached("draining") or (rolling := Rolling.of(step)) is None:
            return Targets()
        pool, will_launch = rolling.pool, not self.reached("adding_nodes")
        return Targets(
            self._read_nodes(step),
            out_of_service=True,
            marks=pool.marks,
            replaced=rolling.replaced,
            launches_in=(lambda: pool) if will_launch else None,
        )

    def losses(self, step: Step) -> list[Loss]:
        if self.reached("terminating"):
            # The gate asks before each termination, which concerns only the next node.
            node = step.world.nodes.get(self._to_terminate[0]) if self._to_terminate else None
            return losses.of_terminating(node, step.world) if node else []
        nodes, world = self._read_nodes(step), step.world
        of_drains = many.losses(nodes, self._pods(nodes, step), world)
        return [*of_drains, *losses.of_terminating_all(nodes, world)]

    def preview(self, step: Step) -> list[Intent]:
        return [Intent(verb="replace_batch", target=some(self.nodes, 8))]

    def by_hand(self, step: Step) -> str | None:
        return command_to_go_on(step)

    def options_of_parts(self, step: Step) -> dict[str, object]:
        # The cordon must outlast any pause. The roll lifts it if the node is not terminated.
        return {"reason": reason_of(step), "for": span(LONGEST_ROLL)}

    def part_has_ended(self, part: Part, incident: Incident) -> None:
        left = PodLedger(incident.facts).met("came_back", "stuck")
        self.staying = sorted({*self.staying, *left})[:_MOST_STAYING]

    def advance(self, step: Step) -> Outcome:
        if old_nodes.some_may_be_open(step) and (rolling := Rolling.of(step)):
            old_nodes.cordon_old_nodes(rolling)
        if self.reached("draining") and (wait := self.await_parts(step)):
            return wait
        if (rolling := Rolling.of(step)) is None:
            return GROUP_GONE
        stages = [
            Stage(self._count_members, until="adding_nodes"),
            Stage(self._await_new_nodes, until="draining"),
            Stage(self._make_room_to_shrink, until="terminating"),
            Stage(self._terminate_one),
        ]
        return self.run_stages(stages, rolling) or self._finish(rolling)

    # The stages

    def _count_members(self, rolling: Rolling) -> Outcome:
        old = self._read_nodes(rolling.step)
        self.more = len(old) - min(rolling.spare_for(old), len(old))
        self.extra = rolling.extra + self.more
        self.count_members(rolling)
        rolling.step.record(BatchBegan(nodes=Sample.of(self.nodes), jobs=self.jobs))
        return AT_ONCE

    def _await_new_nodes(self, rolling: Rolling) -> Outcome:
        step, old = rolling.step, self._read_nodes(rolling.step)
        joined = [n for n in map(rolling.snapshot.node_of, self.newcomers(rolling)) if n]
        if fault := next(filter(None, map(new_nodes.fault_of, joined)), None):
            return _stopped(fault, step)
        ask = self._ask_by_placeholders if rolling.pool.grows_for_pods else self._ask_by_min_size
        lacking, obstacle = ask(old, joined, rolling)
        if lacking and not obstacle and self.is_late(step):
            obstacle = NewNodesLate(count=lacking, waited=wait_for_new_node(step.world))
        if obstacle:
            return _stopped(obstacle, step)
        if lacking:
            return Again.closely(self.entered["adding_nodes"])
        # A blocker or a loss may have appeared during the wait. Find out before any eviction.
        if refusal := self.refusal(step):
            return refusal
        step.check_losses([])
        self._free_the_room(rolling)
        for node in old:
            self.add_part(node.name, step)
        self.enter("draining")
        return AT_ONCE

    def _ask_by_min_size(
        self, old: list[Node], joined: list[Node], rolling: Rolling
    ) -> tuple[int, Fact | None]:
        """Returns how many new nodes are still lacking, and what keeps them from coming."""
        if self.more:
            self.hold_more(self.more, rolling)
        open_ones = list(filter(rolling.is_open, joined))
        # Other work may have raised the size too, and its nodes look like ours.
        awaited = math.ceil((self.size - self.size_before) / (rolling.pool.node_weight or 1))
        if (lacking := awaited - len(open_ones)) > 0:
            return lacking, self.launch_failure(rolling)
        new = (open_ones or rolling.empty_new_nodes)[:1]
        return self._check_fit(list(itertools.product(new, old)), rolling)

    def _ask_by_placeholders(
        self, old: list[Node], _: list[Node], rolling: Rolling
    ) -> tuple[int, Fact | None]:
        step, pool, snapshot = rolling.step, rolling.pool, rolling.snapshot
        pairs, lacking, failure = [], 0, None
        for node in (one for one in old if by_placeholder.is_node_wanted(one, pool, snapshot)):
            purpose = self._purpose_for(node.name, step)
            new, placeholder = by_placeholder.arrived(purpose, snapshot)
            if new:
                pairs.append((new, node))
                continue
            lacking += 1
            if placeholder is None:
                wanted = by_placeholder.wanted_for(node, pool, snapshot, elsewhere=False)
                step.world.placeholders.ask_for_node(
                    purpose, wanted, new_nodes.placeholder_expiry(step)
                )
            elif placeholder.unschedulable_since:
                failure = failure or self.launch_failure(rolling, placeholder)
        return (lacking, failure) if lacking else self._check_fit(pairs, rolling)

    def _check_fit(
        self, pairs: list[tuple[Node, Node]], rolling: Rolling
    ) -> tuple[int, Fact | None]:
        """Each pair is a new node and an old one, whose pods must fit that one or another."""
        for new, old in pairs:
            if stranded := stranded_pods.stranded_by(new, old, rolling.snapshot):
                # Agents may yet add a label or a resource, but a node stays in its zone.
                is_final = stranded.misfit.kind == "zone" or self.is_late(rolling.step)
                return 1, obstacles.pod_is_stranded(
                    stranded, old, rolling.pool
                ) if is_final else None
        return 0, None

    def _free_the_room(self, rolling: Rolling) -> None:
        step = rolling.step
        for name in self.nodes if rolling.pool.grows_for_pods else ():
            purpose = self._purpose_for(name, step)
            new, _ = by_placeholder.arrived(purpose, rolling.snapshot)
            if new:
                by_placeholder.free_the_room(
                    purpose, new, new_nodes.placeholder_expiry(step), step.world
                )

    def _make_room_to_shrink(self, rolling: Rolling) -> Outcome:
        """The hold has kept an autoscaler from removing the new nodes while they were empty."""
        if not rolling.pool.may_end_at_min:
            new_nodes.release_holds(rolling.step)
        self.enter("terminating")
        return AT_ONCE

    def _terminate_one(self, rolling: Rolling) -> Outcome | None:
        """One in each step, so that the pool's sizes are fresh for each."""
        if not self._to_terminate:
            return None
        step, pool, name = rolling.step, rolling.pool, self._to_terminate[0]
        node, instance_id = step.world.nodes.get(name), self.nodes[name]
        if not rolling.is_in_service(instance_id):
            # A worker may have died just after it had terminated the instance.
            if terminations.terminated_by(instance_id, now(), step.world):
                self.extra -= 1
            self.terminated = [*self.terminated, name]
            return AT_ONCE
        if node and not _is_to_go(node):
            if is_spared(node):
                cordons.lift([node], step, of_parts={part.id for part in self.parts})
            self.kept = [*self.kept, name]
            return AT_ONCE
        # A termination cannot be undone, and a pod may have arrived since the drain.
        if any(map(self._is_undrained, step.world.pods.on_node(name))):
            return self._drain_again(name, step)
        waiting_since = self.entered["terminating"]
        shrinks = pool.can_shrink
        if not shrinks and since(waiting_since) < wait_for_new_node(step.world):
            return Again.polling(waiting_since)
        terminations.terminate(instance_id, node, pool, step)
        if shrinks:
            self.extra -= 1
        self.terminated = [*self.terminated, name]
        return AT_ONCE

    def _drain_again(self, name: str, step: Step) -> Outcome:
        if sum(part.node == name for part in self.parts) >= _MOST_DRAINS:
            return _stopped(PodsKeepArriving(node=name), step)
        self.add_part(name, step)
        return AT_ONCE

    def _finish(self, rolling: Rolling) -> Outcome:
        step = rolling.step
        if rolling.pool.grows_for_pods:
            new_nodes.withdraw_placeholders(step)
        elif rolling.pool.may_end_at_min:
            # Only now, or a static pool would choose by itself which of its nodes to remove.
            new_nodes.release_holds(step)
        after = Rolling.of(step) or rolling
        gone = len(after.plan.instance_ids) - len(after.left)
        # A placeholder finds a spare node by itself, and Karpenter removes an empty one.
        spare = 0 if after.pool.grows_for_pods else max(self.extra, 0)
        step.record(BatchReplaced(nodes=Sample.of(self.terminated), gone=gone, spare=spare))
        failure = step.incident.facts.last(PartFailed, self.key)
        # A person who uncordons a node during its drain only takes that node out of the roll.
        is_stopped = any(
            not one.has_worked and one.node in {n.name for n in after.old_nodes}
            for one in self.parts
        )
        return _stopped(failure, step) if failure and is_stopped else Result.DONE

    # What the stages use

    @property
    def _to_terminate(self) -> list[str]:
        last_parts = {part.node: part for part in self.parts}
        drained = (name for name, part in last_parts.items() if part.has_worked)
        return [name for name in drained if name not in (*self.terminated, *self.kept)]

    def _is_undrained(self, pod: Pod) -> bool:
        return pod.is_work and hash_of(pod) not in self.staying

    def _purpose_for(self, name: str, step: Step) -> str:
        return self.purpose(list(self.nodes).index(name), step)

    def _read_nodes(self, step: Step) -> list[Node]:
        found = filter(None, map(step.world.nodes.get, self.nodes))
        return [n for n in found if n.instance_id == self.nodes[n.name] and _is_to_go(n)]

    def _pods(self, nodes: list[Node], step: Step) -> list[Pod]:
        return [pod for node in nodes for pod in step.world.pods.on_node(node.name)]


def _is_to_go(node: Node) -> bool:
    """False once a person has uncordoned or protected it, or something else takes it away."""
    is_cordoned = node.unschedulable or node.was_uncordoned_by_shift
    return is_cordoned and not (node.is_leaving or is_spared(node))


def _stopped(cause: Fact, step: Step) -> RollStopped:
    return RollStopped(cause=cause, command=command_to_go_on(step))
