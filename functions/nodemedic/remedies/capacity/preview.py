"""The pods that wait for a node, and whether each group can be raised, for `preview`."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

from nodemedic.kit.checks import NextStep
from nodemedic.kit.views import Fields, Previewing, PreviewPart
from nodemedic.model.base import Stored
from nodemedic.model.pods import Pod
from nodemedic.model.text import count
from nodemedic.present.blocks import Blocks, Code, Paragraph
from nodemedic.remedies.capacity import advice, eligibility, views
from nodemedic.remedies.capacity.explain import WhyPending, explain, picture_of
from nodemedic.views.sections import section
from nodemedic.world import Snapshot
from nodemedic.world.next_nodes import Prospect

# Explaining a pod costs several API calls.
MOST_EXPLAINED = 10
_MOST_GROUPS = 3


def stuck_pods(snapshot: Snapshot) -> list[Pod]:
    """The longest waiting first."""
    stuck = (p for p in snapshot.world.pods.unscheduled() if p.is_work and p.unschedulable_since)
    return sorted(stuck, key=lambda pod: (pod.created_at, pod.key))


def _explained(previewing: Previewing) -> Iterator[WhyPending]:
    """One pod for each of the first few workloads that have such pods."""
    snapshot = previewing.snapshot
    first_of: dict[str, Pod] = {}
    for pod in stuck_pods(snapshot):
        first_of.setdefault(pod.workload, pod)
    for pod in islice(first_of.values(), MOST_EXPLAINED):
        with snapshot.unknown.about("pod", pod.key):
            yield explain(pod, previewing.prospects, snapshot, previewing.say)


def _read(previewing: Previewing) -> Fields:
    stuck = previewing.attempt("the stuck pods", partial(stuck_pods, previewing.snapshot))
    return {
        "stuck_pods": previewing.attempt("the stuck pods", lambda: list(_explained(previewing))),
        "stuck_pods_total": None if stuck is None else len(stuck),
    }


def _describe_group(prospect: Prospect, snapshot: Snapshot) -> Fields:
    return {
        "new_node": picture_of(prospect.real),
        "may_be_raised": eligibility.may_raise(prospect.group, snapshot),
        "missing_tags": advice.missing_tags(prospect) if prospect.group.min == 0 else {},
    }


class Shown(Stored):
    stuck_pods: list[WhyPending] | None
    stuck_pods_total: int | None


def _stuck(pods: list[WhyPending]) -> Blocks:
    for pod in pods:
        yield Paragraph(views.wants(pod), "accent", 1)
        yield Paragraph(pod.left_alone or f"Scheduler: {pod.scheduler}", depth=2)
        groups = [row for row in pod.groups if row.kind == "nodepool" or not pod.left_alone]
        for row in groups[:_MOST_GROUPS]:
            yield Paragraph(f"{row.group}: {row.reason}", views.tone_of(row), 2)
            if row.fix and row.fits:
                yield Code(f"fix: {row.fix}", depth=3)
        if rest := groups[_MOST_GROUPS:]:
            yield Paragraph(f"and {count(len(rest), 'more group')}", "muted", 2)


def _view(shown: Shown) -> Blocks:
    total, pods = shown.stuck_pods_total, shown.stuck_pods
    yield from section("Stuck pods", pods, _stuck, "" if total else "No pod waits for a node.")
    if total and total > len(pods or []):
        where = "see nodemedic why-pending once it is deployed"
        yield Paragraph(f"{count(total, 'pod')} waiting in all; {where}.", depth=1)


def _next_steps(shown: Shown) -> Iterator[NextStep]:
    fixable = (
        NextStep(kind="stuck_pods", why=f"Get {pod.pod} a node from {row.group}.", do=row.fix)
        for pod in shown.stuck_pods or ()
        for row in pod.groups
        if row.fix and row.fits and not pod.left_alone
    )
    return islice(fixable, 1)


IN_PREVIEW = PreviewPart(
    Shown, _view, place=10, read=_read, describe_group=_describe_group, next_steps=_next_steps
)
