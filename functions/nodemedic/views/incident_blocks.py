"""Incidents as blocks: a list of them, one in full, and a team's own part of them."""

from collections.abc import Collection, Sequence
from itertools import groupby

from nodemedic.model.answers import IncidentView
from nodemedic.model.text import some
from nodemedic.present.blocks import Blocks, Code, Facts, Heading, Items, Paragraph, Table, Tone
from nodemedic.present.nodes import short_node_name
from nodemedic.views.owners import is_in

_TONES: dict[str, Tone] = {
    "done": "good",
    "running": "accent",
    "held": "warning",
    "needs_person": "bad",
}
_MOST_TEAM_PODS = 15


def _state(incident: IncidentView) -> tuple[str, Tone]:
    if incident.resolved_at:
        return "resolved", "plain"
    return incident.state.replace("_", " "), _TONES.get(incident.state, "plain")


def timeline(incident: IncidentView, shown: set[str]) -> Blocks:
    """The entries that are not in `shown`, which they are added to.

    The last entry is left out where the outcome will say the same.
    """
    for entry in incident.timeline:
        is_last = incident.state != "running" and entry is incident.timeline[-1]
        is_outcome = is_last and entry.text in incident.reason
        if entry.at.isoformat() not in shown and not is_outcome:
            shown.add(entry.at.isoformat())
            yield Paragraph(f"{entry.at:%H:%M:%S} {entry.text}", depth=1)


def outcome(incident: IncidentView, *, with_pods: bool) -> Blocks:
    """How the incident stands, and what to do next. It follows the timeline."""
    in_timeline = {entry.text for entry in incident.timeline}
    details = [line for line in incident.details if line not in in_timeline]
    has_table = with_pods and incident.pods
    # A detail that the reason has too would be said a third time by the table.
    details = [line for line in details if not (has_table and line in incident.reason)]
    yield from (Code(line, depth=1) for line in details)
    if has_table:
        yield Table(("Pod", "Fate"), [(one.pod, one.fate) for one in incident.pods])
    state, tone = _state(incident)
    if incident.state == "held":
        # Its reason says already that it is held.
        yield Paragraph(incident.reason, tone)
        when = "it is approved" if incident.held_by == "approval" else "it may"
        yield Code(f"It goes ahead once {when}; to drop it: nodemedic close {incident.id}")
    else:
        yield Paragraph(f"{state}: {incident.reason}", tone)
    if incident.command:
        yield Code(f"Next: {incident.command}")
    if incident.runbook and incident.state != "done" and not incident.resolved_at:
        yield Code(f"Runbook: docs/runbook.md#{incident.runbook}")


def in_full(incident: IncidentView, *, with_cluster: bool = False) -> Blocks:
    yield Heading(f"Incident {incident.id}: {incident.title}")
    where = {"Cluster": incident.cluster if with_cluster else None, "Subject": incident.subject}
    where |= {"Node": incident.node, "Group": incident.group}
    yield Facts(where | {"Workloads": ", ".join(incident.workloads)})
    yield from timeline(incident, set())
    yield from outcome(incident, with_pods=True)


def _head(incident: IncidentView, about: str) -> Paragraph:
    state, tone = _state(incident)
    return Paragraph(f"{incident.id}  {state:<12}  {about}", tone, highlight=state)


def _cluster_column(incidents: Sequence[IncidentView], is_shown: bool) -> dict[str | None, str]:
    """By cluster, its cell with the space that follows it."""
    names = {one.cluster for one in incidents}
    width = max((len(name or "") for name in names), default=0) + 2
    return {name: f"{name or '':<{width}}" if is_shown else "" for name in names}


def listed(incidents: Sequence[IncidentView], *, with_clusters: bool = False) -> Blocks:
    cell = _cluster_column(incidents, with_clusters)

    def item(one: IncidentView) -> list[Paragraph]:
        where = one.node or one.instance_id or one.group or one.subject
        head = _head(one, f"{cell[one.cluster]}{one.remedy} {where}")
        return [head, Paragraph(one.reason, "muted", 1)]

    yield Items([*map(item, incidents)]) if incidents else Paragraph("No incidents.")


def merged_timeline(incidents: Sequence[IncidentView], *, with_clusters: bool = False) -> Blocks:
    """One line for each entry of any of them, for a post-mortem."""
    cell = _cluster_column(incidents, with_clusters)
    entries = sorted(
        ((entry, one) for one in incidents for entry in one.timeline), key=lambda pair: pair[0].at
    )
    if not entries:
        yield Paragraph("nodemedic has recorded nothing in that time.")
    for day, its in groupby(entries, key=lambda pair: pair[0].at.date()):
        yield Heading(f"{day:%Y-%m-%d}, in UTC")
        for entry, one in its:
            where = short_node_name(one.node) if one.node else one.group or one.subject
            about = f"{cell[one.cluster]}{one.remedy} {where}"
            yield Code(f"{entry.at:%H:%M:%S}  {one.id}  {about}: {entry.text}")


def for_team(incidents: Sequence[IncidentView], namespaces: Collection[str]) -> Blocks:
    """An incident's reason may name anybody's pods, so it is shown only to its subject's team."""

    def item(one: IncidentView) -> list[Paragraph]:
        fates = [f"{pod.pod}: {pod.fate}" for pod in one.pods if is_in(pod.pod, namespaces)]
        lines = [
            some((name for name in one.workloads if is_in(name, namespaces)), 6),
            one.reason if is_in(one.subject, namespaces) else "",
            *fates[: _MOST_TEAM_PODS if len(incidents) == 1 else 0],
        ]
        about = f"{one.title}: {short_node_name(one.node)}" if one.node else one.title
        return [_head(one, about), *(Paragraph(line, depth=1) for line in lines if line)]

    yield Items([*map(item, incidents)]) if incidents else Paragraph("No incidents.")
