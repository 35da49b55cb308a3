"""The view of `preview`. `--json` has whatever is cut short here."""

from pathlib import Path

from nodemedic.kit.remedy import preview_parts
from nodemedic.model.pool_launches import use_of_limit
from nodemedic.model.text import count, some
from nodemedic.present.blocks import Blocks, Code, Heading, Items, Paragraph, Tone
from nodemedic.present.nodes import resources_words
from nodemedic.preview.answer import (
    FindingRow,
    FoundPrometheus,
    GroupRow,
    JobRow,
    Karpenter,
    NodeRow,
    Preview,
    Rehearsal,
    Unread,
)
from nodemedic.remedies.registry import REMEDIES
from nodemedic.views.sections import (
    MOST_NOTES,
    checks,
    next_steps,
    node_pool_lines,
    section,
    sizes_words,
)

_MOST_ROWS = 40
_TONES: dict[str, Tone] = {"drains": "good", "refused": "bad", "misses": "bad"}


def view(preview: Preview, written_to: Path | None, *, has_policy: bool) -> Blocks:
    where = f"Kubernetes {preview.kubernetes}, {preview.region}, context {preview.context}"
    yield Heading(f"Preview of {preview.cluster} ({where})")
    yield Paragraph("It only reads. Nothing in the cluster or in AWS was changed.", "muted")
    no_group = f"No Auto Scaling group has the tag kubernetes.io/cluster/{preview.cluster}."
    yield from section("Groups", preview.groups, _groups, no_group)
    if preview.karpenter:
        yield from section("Karpenter", preview.karpenter, _karpenter)
    yield from section("Drains", preview.nodes, _nodes, "The cluster has no node.")
    yield from section("Training jobs", preview.jobs, _jobs, "No distributed job is running.")
    whole = preview.model_dump(mode="json", exclude={"nodes"})
    for part in preview_parts(REMEDIES.values()):
        yield from part.blocks(whole)
    nothing = "None, in what could be read." if preview.unreadable else "None."
    title = "Incidents that the first sweep would open"
    yield from section(title, preview.findings, _findings, nothing)
    if preview.prometheus:
        yield from (Heading("Prometheus"), _prometheus(preview.prometheus))
    yield from section("Metrics and set-up", preview.checks, checks, nothing)
    if preview.unreadable:
        yield from section("Could not be read, so it is unknown", preview.unreadable, _unread)
    yield Heading(
        "A starting policy" + ("; copy what you want into your own" if has_policy else "")
    )
    yield Code(preview.starting_policy.rstrip())
    if written_to:
        yield Paragraph(f"Wrote it to {written_to}.", "good")
    yield from next_steps(preview.next_steps)


def _prometheus(found: FoundPrometheus) -> Paragraph:
    if found.is_used:
        return Paragraph(f"Found {found.service}, and read the metrics from it.", "good", 1)
    why = found.problem or "CloudWatch has metrics too, or your policy chooses it"
    return Paragraph(f"Found {found.service}, but did not use it: {why}.", "warning", 1)


def _groups(groups: list[GroupRow]) -> Blocks:
    for group in groups:
        if group.kind == "nodepool":
            yield from _node_pool(group)
            continue
        kind = filter(None, [some(group.types), group.market, "managed" if group.managed else None])
        sizes = sizes_words(group.min, group.desired, group.max)
        about = "; ".join(filter(None, [", ".join(kind), sizes, some(group.zones)]))
        yield Paragraph(f"{group.group}: {about}", "accent", 1)
        node = group.new_node
        if node is None:
            yield Paragraph("A new node: unknown", "warning", 2)
            continue
        # Most labels from these two sources are the kubelet's own, which nobody has configured.
        configured = [
            f"{key}={value}"
            for key, value in node.labels.items()
            if node.sources.get(f"label {key}") not in ("instance type", "last node")
        ]
        yield Paragraph(f"A new node: {resources_words(node.resources) or 'size unknown'}", depth=2)
        for name, values in {"Labels": configured, "Taints": node.taints}.items():
            if values:
                yield Paragraph(f"{name}: {some(values, 8)}", depth=2)
        if node.gap:
            yield Paragraph(f"It may have more labels and taints: {node.gap}", "warning", 2)
        if group.min == 0 and not group.may_be_raised:
            yield Paragraph("nodemedic would not raise it from zero: see capacity.groups", depth=2)


def _node_pool(pool: GroupRow) -> Blocks:
    kind = "static NodePool" if pool.is_static else "NodePool"
    about = ", ".join(filter(None, [kind, some(pool.types), pool.market]))
    parts = filter(None, [about, sizes_words(pool.min, pool.desired, pool.max), some(pool.zones)])
    yield Paragraph(f"{pool.group}: {'; '.join(parts)}", "accent", 1)
    yield from node_pool_lines(pool.new_node, 2) if pool.new_node else ()
    if pool.limits:
        uses = (use_of_limit(name, pool.used, pool.limits) for name in pool.limits)
        yield Paragraph(f"Limits: {', '.join(uses)}", depth=2)


def _karpenter(found: Karpenter) -> Blocks:
    who = "EKS Auto Mode" if found.auto_mode else "Karpenter"
    yield Paragraph(f"{who} provides the nodes of {some(found.node_pools, 8)}.", depth=1)
    needs = "To replace, hold and explain these, a stack needs these rights (docs/karpenter.md):"
    yield from (Paragraph(needs, depth=1), Code(found.setup, depth=2))


def _nodes(nodes: list[NodeRow]) -> Blocks:
    def trouble(node: NodeRow) -> tuple[int, int]:
        drains = _possible_drains(node).values()
        hindered = sum(one.outcome != "drains" for one in drains)
        return hindered, sum(len(one.losing) + len(one.in_turn) for one in drains)

    ordered = sorted(nodes, key=trouble, reverse=True)
    for node in ordered[:_MOST_ROWS]:
        yield Paragraph(node.node + (f" ({node.group})" if node.group else ""), "accent", 1)
        for title, rehearsal in _possible_drains(node).items():
            yield from _rehearsal(title, rehearsal)
    if rest := ordered[_MOST_ROWS:]:
        troubled = sum(any(trouble(node)) for node in rest)
        more = f"{count(len(rest), 'more node')}, of which {troubled} would block or lose something"
        yield Paragraph(f"And {more}; --json has them all.", depth=1)
    unchecked = "Webhooks are not asked, and whether the pods find room is not checked."
    yield Paragraph(unchecked, "muted", 1)


def _possible_drains(node: NodeRow) -> dict[str, Rehearsal]:
    forced = {} if node.market == "on-demand" else {"On a spot warning": node.spot_warning}
    return forced | {"In a chosen drain": node.chosen_drain}


def _rehearsal(title: str, rehearsal: Rehearsal) -> Blocks:
    yield Paragraph(f"{title}: {rehearsal.reason}", _TONES.get(rehearsal.outcome, "warning"), 2)
    notes = [*rehearsal.blocking, *rehearsal.losing, *rehearsal.in_turn]
    yield from (Paragraph(f"{note.pod}: {note.why}", depth=3) for note in notes[:MOST_NOTES])
    if len(notes) > MOST_NOTES:
        yield Paragraph(f"and {len(notes) - MOST_NOTES} more", "muted", 3)


def _jobs(jobs: list[JobRow]) -> Blocks:
    yield Items([*map(_job, jobs)], _MOST_ROWS)
    if not all(job.hears_notice for job in jobs):
        yield Paragraph("docs/training.md shows what a job needs.", "muted", 1)


def _job(job: JobRow) -> list[Paragraph]:
    where = f"{count(job.nodes, 'node')}, {job.spot_nodes or 'none'} of them spot"
    head = Paragraph(
        f"{job.kind} {job.job}: {count(job.ranks, 'rank')} on {where}".lstrip(), "accent", 1
    )
    if not job.hears_notice:
        problems = f"It would not hear the notice: {'; '.join(job.problems)}"
        is_at_risk = job.spot_nodes or job.fix
        fix = [Paragraph(f"Fix: {job.fix}", depth=2)] if job.fix else []
        return [head, Paragraph(problems, "bad" if is_at_risk else "muted", 2), *fix]
    then = "; its surviving ranks are then restarted" if job.restarts_peers else ""
    wait = f"{job.checkpoint_wait_seconds}s to checkpoint"
    return [head, Paragraph(f"It hears the notice, and is given {wait}{then}", "good", 2)]


def _findings(findings: list[FindingRow]) -> Blocks:
    for one in findings:
        yield Paragraph(f"{one.remedy} ({one.mode}), {one.subject}: {one.found}", "warning", 1)


def _unread(unreadable: list[Unread]) -> Blocks:
    for one in unreadable:
        yield from (Paragraph(one.what, "warning", 1), Paragraph(one.why, depth=2))
