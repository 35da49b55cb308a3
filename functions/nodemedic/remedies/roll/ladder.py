"""The roll's ladder: prove a canary, cordon the old nodes, and replace them batch by batch."""

from collections.abc import Iterator

from nodemedic.actions.base import Again
from nodemedic.actions.drain import many
from nodemedic.actions.load_test.facts import LoadTested
from nodemedic.kit.ladder import Ladder, Offer, Rung
from nodemedic.model.base import Sample
from nodemedic.model.clock import now, seconds
from nodemedic.model.endings import Conclusion
from nodemedic.model.facts import Fact
from nodemedic.model.nodes import Node, subject_of
from nodemedic.policy.health import Health
from nodemedic.remedies.roll import batches, limits, new_nodes
from nodemedic.remedies.roll.canary import EndCanary, GetCanary, LoadTestCanary
from nodemedic.remedies.roll.facts import (
    AwaitingDepartures,
    AwaitingJobs,
    AwaitingReplicas,
    BatchReplaced,
    CanaryFailed,
    CanaryLaunched,
    CanaryPassed,
    ImageChanged,
    Rolled,
    RolledInPart,
    RollStopped,
)
from nodemedic.remedies.roll.old_nodes import CordonOldNodes
from nodemedic.remedies.roll.replace_batch import ReplaceBatch
from nodemedic.remedies.roll.request import request_of
from nodemedic.remedies.roll.survey import Rolling, command_to_go_on, what_is_left


def get_a_canary(rolling: Rolling) -> Iterator[Offer]:
    """Another one, if AWS takes the canary away before its test is over."""
    tried = [one for one in rolling.step.incident.actions_of(GetCanary) if one.is_over]
    is_lost = tried and tried[-1].status == "done" and _canary(rolling) is None
    if not tried or is_lost:
        yield GetCanary(id=f"canary {len(tried)}")


def test_the_canary(rolling: Rolling) -> Iterator[Offer]:
    """A canary that has booted with the start-up taint has its result already."""
    node, test = _canary(rolling), rolling.step.world.policy.section(Health).test
    if node and test and _awaits_test(node, rolling) and not _failure(rolling):
        yield LoadTestCanary.of(node, test)


def stop_for_a_failed_canary(rolling: Rolling) -> Iterator[Offer]:
    if cause := _failure(rolling):
        canary, node = rolling.step.incident.facts.last(CanaryLaunched), _canary(rolling)
        pods = rolling.snapshot.pods_on(node) if node else []
        is_in_use = any(pod.is_work and not pod.stops_at for pod in pods)
        if canary and canary.is_new and not is_in_use:
            yield EndCanary(id="end canary", instance_id=canary.instance_id, cause=cause)
        yield CanaryFailed(cause=cause)


def _canary(rolling: Rolling) -> Node | None:
    canary = rolling.step.incident.facts.last(CanaryLaunched)
    if canary and rolling.is_staying(canary.instance_id):
        return rolling.snapshot.node_of(canary.instance_id)
    return None


def _awaits_test(node: Node, rolling: Rolling) -> bool:
    """A node without GPUs has nothing to test."""
    has_test = rolling.step.world.policy.section(Health).test is not None
    return has_test and node.has_plugins_accelerators and not node.has_passed_load_test


def _failure(rolling: Rolling) -> Fact | None:
    incident, node = rolling.step.incident, _canary(rolling)
    if cause := incident.actions_of(GetCanary)[-1].cause:
        return cause
    tested = incident.facts.last(LoadTested)
    if node and tested and tested.node == node.name and tested.result != "passed":
        return tested
    return new_nodes.fault_of(node) if node else None


def note_a_good_canary(rolling: Rolling) -> None:
    node = None if rolling.has_canary else _canary(rolling)
    if node and not (_failure(rolling) or _awaits_test(node, rolling)):
        gpus, was_tested = node.offered_accelerators, node.load_test is not None
        passed = CanaryPassed(node=node.name, accelerators=gpus, was_tested=was_tested)
        rolling.step.record(passed)


def cordon_the_old_nodes(rolling: Rolling) -> Iterator[Offer]:
    """Again whenever an old node takes pods, because another's cordon on it has ended."""
    incident = rolling.step.incident
    done = [one for one in incident.actions_of(CordonOldNodes) if one.is_over]
    is_first = not (done or incident.has(BatchReplaced))
    if is_first or any(not node.unschedulable for node in rolling.old_nodes):
        yield CordonOldNodes(id=f"cordon {done[-1].key if done else _last_batch(rolling)}")


def replace_a_batch(rolling: Rolling) -> Iterator[Offer]:
    step, waits = rolling.step, request_of(rolling.step).wait_for_jobs
    staying = [node for node in rolling.old_nodes if not node.is_leaving]
    if not (units := batches.units_of(staying, rolling.pods if staying else [])):
        if leaving := Sample.of(node.name for node in rolling.old_nodes):
            yield _wait(AwaitingDepartures(nodes=leaving), rolling)
        return
    canary = step.incident.facts.last(CanaryLaunched)
    if canary and canary.instance_id in rolling.pool.outdated():
        yield RollStopped(cause=ImageChanged(), command=command_to_go_on(step))
    jobs_may_run_until = step.incident.opened_at + waits if waits else now()
    if now() < jobs_may_run_until:
        running = [pod for unit in units for pod in unit.pods if batches.may_finish(pod)]
        units = [unit for unit in units if not any(map(batches.may_finish, unit.pods))]
        if not units:
            jobs = Sample.of(sorted(pod.job_or_workload for pod in running))
            yield _wait(AwaitingJobs(jobs=jobs, until=jobs_may_run_until), rolling)
    services = batches.Services(rolling.pods, now() - step.world.policy.evacuate.drain_timeout)
    if not (free := [unit for unit in units if not services.awaited_by(unit)]):
        awaited = sorted(name for unit in units for name in services.awaited_by(unit))
        yield _wait(AwaitingReplicas(workloads=Sample.of(awaited)), rolling)
    blocked = {pod.node for pod, _ in many.blockers(rolling.pods_on(staying), step)}
    batch = batches.next_batch(free, limits.batch_size(rolling), services, blocked)
    yield limits.obstacle_to(batch[0], rolling) or ReplaceBatch(
        id=f"batch {_last_batch(rolling)}",
        nodes={node.name: subject_of(node) for unit in batch for node in unit.nodes},
        jobs=Sample.of(job for unit in batch for job in unit.shared_jobs),
    )


def _last_batch(rolling: Rolling) -> str:
    """Gives each further action an id of its own."""
    last = rolling.step.incident.facts.last(BatchReplaced)
    return last.id if last else ""


def _wait(why: Fact, rolling: Rolling) -> Again:
    """Each look lists all the cluster's pods, so looks soon become rare."""
    began_at = rolling.step.incident.facts.kept[-1].at
    until = why.until if isinstance(why, AwaitingJobs) else None
    return Again.polling(began_at, why, until, least=seconds(2))


def how_it_ended(rolling: Rolling) -> Conclusion:
    replaced = len(rolling.plan.instance_ids) - len(rolling.left)
    if not rolling.left:
        return Rolled(count=replaced)
    names = (node.name if (node := rolling.snapshot.node_of(one)) else one for one in rolling.left)
    command = command_to_go_on(rolling.step)
    return RolledInPart(count=replaced, left=Sample.of(names), command=command)


def _has_canary(rolling: Rolling) -> bool:
    return rolling.has_canary


LADDER = Ladder(
    symptom=what_is_left,
    rungs=[
        Rung(get_a_canary, unless=_has_canary),
        Rung(test_the_canary, unless=_has_canary),
        Rung(stop_for_a_failed_canary, unless=_has_canary),
        Rung(cordon_the_old_nodes, record=note_a_good_canary),
        Rung(replace_a_batch),
    ],
    out_of_rungs=how_it_ended,
)
