"""The monitors and their broken pods, for `preview`."""

from collections.abc import Iterator
from functools import partial

from nodemedic.actions.restart_pod.words import ailment_words
from nodemedic.kit.checks import NextStep
from nodemedic.kit.views import Fields, Previewing, PreviewPart
from nodemedic.model.base import Stored
from nodemedic.model.text import count, shell
from nodemedic.present.blocks import Blocks, Paragraph
from nodemedic.remedies.monitors.detect import condition_of, watched
from nodemedic.views.sections import MOST_NOTES, section
from nodemedic.world import Snapshot


class MonitorRow(Stored):
    daemonset: str
    pods: int
    # What is wrong with its pod, by node.
    broken: dict[str, str]


def monitor_rows(snapshot: Snapshot) -> list[MonitorRow]:
    """Also with the pods that have not been broken for long enough to be restarted."""
    rows = []
    for workload, duty in watched(snapshot):
        found = None
        with snapshot.unknown.about("metrics of", workload.key):
            found = condition_of(workload, duty, snapshot)
        # Without AWS, the pods' own state still shows something.
        found = found or condition_of(workload, "nothing", snapshot)
        ailments = (found.ailing | found.unscheduled).items()
        broken = {node: ailment_words(what) for node, (what, _) in ailments}
        pods = found.pods + len(found.unscheduled)
        rows.append(MonitorRow(daemonset=workload.key, pods=pods, broken=broken))
    return rows


def _read(previewing: Previewing) -> Fields:
    rows = previewing.attempt("the monitors", partial(monitor_rows, previewing.snapshot))
    return {"monitors": rows}


class Shown(Stored):
    monitors: list[MonitorRow] | None
    context: str


def _monitors(monitors: list[MonitorRow]) -> Blocks:
    for monitor in monitors:
        broken = list(monitor.broken.items())
        of_all = f"{len(broken) or 'none'} of {count(monitor.pods, 'pod')} broken"
        yield Paragraph(f"{monitor.daemonset}: {of_all}", "warning" if broken else "good", 1)
        yield from (Paragraph(f"{node}: {what}", depth=2) for node, what in broken[:MOST_NOTES])


def _view(shown: Shown) -> Blocks:
    none = "No DaemonSet matches monitors.daemonsets."
    return section("Monitors", shown.monitors, _monitors, none)


def _next_steps(shown: Shown) -> Iterator[NextStep]:
    if one := next((row for row in shown.monitors or () if row.broken), None):
        namespace, name = one.daemonset.split("/")
        why = f"Find out why {one.daemonset} is broken on {count(len(one.broken), 'node')}."
        do = shell("kubectl", "--context", shown.context, "-n", namespace, "describe", "ds", name)
        yield NextStep(kind="monitors", why=why, do=do)


IN_PREVIEW = PreviewPart(Shown, _view, place=30, read=_read, next_steps=_next_steps)
