"""The Xids that dcgm-exporter has shown.

Its gauge holds a GPU's last Xid until the exporter or the driver starts again. So a value alone
says nothing of when the fault was, and a harmless Xid may overwrite the fatal one that caused it.
The gauge's history answers both.
"""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta

from nodemedic.metrics.prometheus.labels import NODE_LABELS, Labels, NodeFinder
from nodemedic.metrics.prometheus.server import Server, fresh, marked, moment, parts_of
from nodemedic.metrics.questions import ShownXid
from nodemedic.model.clock import now, seconds
from nodemedic.model.nodes import Node

LAST_XID = "DCGM_FI_DEV_XID_ERRORS"
# The exporter collects this often.
_STEP = 30
_GPU = ",".join((*NODE_LABELS, "gpu"))
# A node's name, one of its GPUs, and an Xid.
_Key = tuple[str, str, int]


def shown(
    server: Server, nodes: Sequence[Node], within: timedelta, witness: str
) -> dict[str, list[ShownXid]]:
    """`witness` is a metric that every GPU has. Newer exporters have no gauge until an Xid."""
    finder, gauge = server.finder(nodes), server.select(LAST_XID)
    # DCGM writes a huge number where it has no value.
    codes = f"({gauge} > 0 < 1000)"
    by_code = f'count_values by ({_GPU}) ("xid", {codes})'
    seen_before = f"{server.select(witness)} offset {_STEP}s or min_over_time({gauge}[1m]) == 0"
    watched = f"{by_code} and on({_GPU}) ({seen_before})"
    query = f"{marked(by_code, 'shown')} or {marked(watched, 'watched')}"
    start = now() - within
    times: defaultdict[_Key, defaultdict[str, set[datetime]]] = defaultdict(
        lambda: defaultdict(set)
    )
    for labels, points in server.over_time(query, start, _STEP):
        if key := _key(labels, float(labels["xid"]), finder):
            times[key][labels["part"]].update(point.at for point in points)
    if not times:
        return {}

    # A point may be later than its sample, and so seem to be from after a reboot.
    sampled: dict[_Key, datetime] = {}
    query = f"{marked(codes, 'xid')} or {marked(f'{fresh(gauge)} and {codes}', 'at')}"
    for labels, parts in parts_of(server.instant(query)):
        if len(parts) == 2 and (key := _key(labels, parts["xid"], finder)):
            sampled[key] = max(moment(parts["at"]), sampled.get(key, start))

    found = defaultdict(list)
    for key, at in times.items():
        (node, device, number), since = key, _start_of_last_run(at["shown"])
        heard_at = sampled.get(key, since)
        has_appeared = since in at["watched"] and since > start + seconds(_STEP)
        found[node].append(ShownXid(number, device, min(since, heard_at), heard_at, has_appeared))
    return found


def _key(labels: Labels, number: float, finder: NodeFinder) -> _Key | None:
    node = finder.node_in(labels)
    return (node.name, f"GPU {labels.get('gpu', '?')}", int(number)) if node else None


def _start_of_last_run(times: set[datetime]) -> datetime:
    return max(at for at in times if at - seconds(_STEP) not in times)
