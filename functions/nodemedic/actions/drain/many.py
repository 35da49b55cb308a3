"""What a drain would meet on many nodes, found from one list of pods before any is touched."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress

from nodemedic.actions.base import Step
from nodemedic.actions.drain import last_replica
from nodemedic.actions.drain.action import chosen_terms
from nodemedic.actions.drain.blockers import obstacle
from nodemedic.actions.drain.facts import DrainRefused, PodLeft
from nodemedic.actions.drain.losses import of_disrupting
from nodemedic.model.clock import now
from nodemedic.model.errors import PermanentError
from nodemedic.model.gate import IGNORE, is_ignored
from nodemedic.model.losses import Loss
from nodemedic.model.nodes import Node
from nodemedic.model.pods import Cause, Pod
from nodemedic.model.text import some
from nodemedic.world import World


def blockers(pods: Iterable[Pod], step: Step) -> list[tuple[Pod, Cause]]:
    """The pods that a chosen drain may not evict, each with the reason."""
    terms, ignored = chosen_terms("", now(), now(), step), Cause(kind="marked", name=IGNORE)
    moving = [pod for pod in pods if pod.is_work and not pod.stops_at]
    failing = set() if terms.destroy_unmanaged else _jobs_that_would_fail(moving, step.world)

    def why_not(pod: Pod) -> Cause | None:
        if is_ignored(pod.annotations):
            return ignored
        no_retries = Cause(kind="no_retries") if pod.workload in failing else None
        return obstacle(pod, terms, now()) or no_retries

    return [(pod, why) for pod in moving if (why := why_not(pod))]


def _jobs_that_would_fail(pods: Iterable[Pod], world: World) -> set[str]:
    """A Job counts each evicted pod as a failure, so evicting many can end it for good."""
    by_job: dict[str, list[Pod]] = defaultdict(list)
    for pod in pods:
        if pod.owner and pod.owner.kind == "Job":
            by_job[pod.workload].append(pod)

    def would_fail(key: str) -> bool:
        # The right to read Jobs is optional.
        with suppress(PermanentError):
            retries = world.batch_jobs.retries(*key.split("/"))
            return retries is not None and retries.is_failed_by(by_job[key])
        return False

    return set(filter(would_fail, by_job))


def refusal(pods: Iterable[Pod], command: str | None, step: Step) -> DrainRefused | None:
    if not (found := blockers(pods, step)):
        return None
    return DrainRefused(
        node=some(sorted({pod.node or "" for pod, _ in found})),
        blockers=[PodLeft(pod=pod.key, cause=why) for pod, why in found[:20]],
        total=len(found),
        command=command and f"{command} --dry-run",
    )


def losses(nodes: Sequence[Node], pods: Iterable[Pod], world: World) -> list[Loss]:
    marked = (loss for node in nodes for loss in of_disrupting(node))
    return [*marked, *last_replica.losses(pods, world)]
