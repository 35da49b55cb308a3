"""The GPUs that are allocated and those that are idle, for `preview`."""

from collections.abc import Iterator
from functools import partial

from nodemedic.kit.checks import NextStep
from nodemedic.kit.views import Fields, Previewing, PreviewPart
from nodemedic.model.base import Stored
from nodemedic.model.text import count, some
from nodemedic.present.blocks import Blocks, Paragraph
from nodemedic.remedies.gpus import idle
from nodemedic.remedies.gpus.checks import METRICS_CHECK
from nodemedic.views.sections import MOST_NOTES, CheckRow, section
from nodemedic.world import Snapshot
from nodemedic.world.gpu_nodes import gpu_nodes


class Idle(Stored):
    gpus: float
    allocated_gpus: float
    # The nodes that have GPUs and no pod that holds one.
    empty_nodes: list[str]
    # The lines of the idle digest. None if the metrics could not be read.
    idle: list[str] | None


def _allocated(snapshot: Snapshot) -> Idle:
    nodes = gpu_nodes(snapshot.nodes.values(), snapshot.world, snapshot.unknown)
    return Idle(
        gpus=sum(node.count for node in nodes),
        allocated_gpus=round(sum(node.allocated.gpus for node in nodes), 2),
        empty_nodes=[node.node.name for node in nodes if not node.allocated.gpus],
        idle=None,
    )


def _idle(previewing: Previewing) -> list[str]:
    offenders = (one for signal in idle.find(previewing.snapshot) for one in signal.offenders)
    return [previewing.say(one.about) for one in offenders if one.about]


def _read(previewing: Previewing) -> Fields:
    if gpus := previewing.attempt("the GPUs", partial(_allocated, previewing.snapshot)):
        gpus.idle = previewing.attempt("the GPUs' use", partial(_idle, previewing))
    return {"gpus": gpus}


class Shown(Stored):
    gpus: Idle | None
    checks: list[CheckRow]


def _gpus(gpus: Idle, has_metrics: bool) -> Blocks:
    if not gpus.gpus:
        yield Paragraph("No node has a GPU.", depth=1)
        return
    yield Paragraph(f"{gpus.allocated_gpus:g} of {count(gpus.gpus, 'GPU')} allocated", depth=1)
    if gpus.empty_nodes:
        yield Paragraph(f"No pod holds a GPU on {some(gpus.empty_nodes, MOST_NOTES)}", "warning", 1)
    yield from (Paragraph(f"Idle: {line}", "warning", 1) for line in gpus.idle or [])
    if gpus.idle == [] and has_metrics:
        yield Paragraph("The GPU metrics show none to be idle.", depth=1)
    elif not gpus.idle:
        unknown = "None is known to be idle. It takes GPU metrics to tell, which are checked below."
        yield Paragraph(unknown, depth=1)


def _view(shown: Shown) -> Blocks:
    has_metrics = any(one.name == METRICS_CHECK and one.status == "ok" for one in shown.checks)
    return section("GPUs", shown.gpus, partial(_gpus, has_metrics=has_metrics))


def _next_steps(shown: Shown) -> Iterator[NextStep]:
    if shown.gpus and shown.gpus.idle:
        why = f"Ask who needs the idle GPUs, {count(len(shown.gpus.idle), 'case')} in all."
        do = "docs/gpus.md#reclaim-idle-gpus  # a stack can warn the owners, and then stop them"
        yield NextStep(kind="idle_gpus", why=why, do=do)


IN_PREVIEW = PreviewPart(Shown, _view, place=40, read=_read, next_steps=_next_steps)
