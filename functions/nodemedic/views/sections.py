"""The rows and blocks that `preview` shares with `doctor`, `why-pending` and the remedies."""

from collections.abc import Callable, Sequence
from typing import Literal, TypeVar

from nodemedic.kit.checks import NextStep
from nodemedic.model.base import Stored
from nodemedic.model.karpenter import NodePool
from nodemedic.model.units import LARGEST_COUNT
from nodemedic.present.blocks import Blocks, Code, Heading, Items, Paragraph, Tone

T = TypeVar("T")
# How many pods or nodes a preview names below one line.
MOST_NOTES = 6
_TONES: dict[str, Tone] = {"ok": "good", "failed": "bad", "skipped": "muted"}


class CheckRow(Stored):
    name: str
    status: Literal["ok", "failed", "skipped"]
    detail: str
    fix: str | None


class NodePicture(Stored):
    resources: dict[str, float] = {}
    labels: dict[str, str] = {}
    taints: list[str] = []
    # Where each of those is known from, and why there may be more labels and taints.
    sources: dict[str, str] = {}
    gap: str | None = None
    # For a NodePool: what the labels that Karpenter chooses must meet.
    requirements: list[str] = []


def picture_of_node_pool(pool: NodePool) -> NodePicture:
    """Its size depends on the pods that it is launched for, so it has no `resources`."""
    rules = (f"{key} {operator} {', '.join(values)}" for key, operator, values in pool.requirements)
    return NodePicture(
        labels=dict(pool.labels),
        taints=[*map(str, pool.taints)],
        requirements=[rule.strip() for rule in rules],
    )


def sizes_words(least: int, desired: int, most: int) -> str:
    """A NodePool without a limit on its nodes has no max."""
    return f"min {least}, desired {desired}" + (f", max {most}" if most < LARGEST_COUNT else "")


def node_pool_lines(node: NodePicture, depth: int = 0) -> Blocks:
    labels = [f"{key}={value}" for key, value in node.labels.items()]
    for name, values in (
        ("Requirements", node.requirements),
        ("Labels", labels),
        ("Taints", node.taints),
    ):
        if values:
            yield Paragraph(f"{name}: {'; '.join(values)}", depth=depth)


def section(title: str, found: T | None, view: Callable[[T], Blocks], if_empty: str = "") -> Blocks:
    """`found` is None if it could not be read, which must never look like an empty section."""
    yield Heading(title)
    if found is None:
        yield Paragraph("Unknown: it could not be read.", "warning", 1)
    elif found:
        yield from view(found)
    elif if_empty:
        yield Paragraph(if_empty, depth=1)


def checks(rows: Sequence[CheckRow]) -> Blocks:
    """A long fix is spelled out only for the first check that needs it."""
    first_with: dict[str, str] = {}

    def item(row: CheckRow) -> list[Paragraph | Code]:
        line = f"{row.status:<8}{row.name}: {row.detail}"
        head = Paragraph(line, _TONES[row.status], highlight=row.status)
        if not row.fix:
            return [head]
        first = first_with.setdefault(row.fix, row.name)
        is_repeat = first != row.name and len(row.fix) > 80
        return [head, Code(f"fix: {f'the same as for {first}' if is_repeat else row.fix}", depth=4)]

    yield Items([*map(item, rows)])


def next_steps(steps: Sequence[NextStep]) -> Blocks:
    yield Heading("What to do next")
    for number, step in enumerate(steps, start=1):
        yield from (Paragraph(f"{number}. {step.why}", "accent", 1), Code(step.do, depth=2))
