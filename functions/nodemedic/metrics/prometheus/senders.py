"""Whether Prometheus still hears from a node's exporters."""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime

from nodemedic.metrics.prometheus.disks import AVAILABLE
from nodemedic.metrics.prometheus.gpus import MEMORY_USED
from nodemedic.metrics.prometheus.labels import NODE_LABELS, Labels, host_in
from nodemedic.metrics.prometheus.server import Server, fresh, marked, moment
from nodemedic.metrics.questions import Feed, Senders
from nodemedic.model.clock import since
from nodemedic.model.nodes import Node
from nodemedic.model.pods import Pod

# Every GPU has a figure for its memory, also under MIG.
METRIC_OF: dict[Feed, str] = {"gpu_metrics": MEMORY_USED, "node_metrics": AVAILABLE}
_TARGETS_POD = ("pod", "kubernetes_pod_name", "k8s_pod_name")


class PrometheusSenders(Senders):
    def __init__(self, server: Server) -> None:
        self._server = server

    def feed_of(self, daemonset: str) -> Feed | None:
        namespace, _, name = daemonset.partition("/")
        # That namespace has the exporter of Container Insights, which only its own agent reads.
        if "dcgm-exporter" in name and namespace != "amazon-cloudwatch":
            return "gpu_metrics"
        return "node_metrics" if "node-exporter" in name else None

    def last_heard(self, feed: Feed, nodes: Sequence[Node], start: datetime) -> dict[str, datetime]:
        sampled = f"timestamp({self._server.select(METRIC_OF[feed])})"
        # Prometheus finds no series whose scrape has failed, so it has to look back for those.
        window = min(max(int(since(start).total_seconds()), 60), 3600)
        earlier = f"max_over_time({sampled}[{window}s:30s])"
        query = f"max by ({','.join(NODE_LABELS)}) ({sampled} or {earlier})"
        finder, heard = self._server.finder(nodes), dict[str, datetime]()
        for labels, value in self._server.instant(query):
            if value and (node := finder.node_in(labels)) and moment(value) >= start:
                heard[node.name] = max(moment(value), heard.get(node.name, start))
        return heard

    def would_hear(self, feed: Feed, pods: Iterable[tuple[Node, Pod]]) -> set[str]:
        """Prometheus writes `up` for each scrape that it tries, also for one that fails.

        Without it, Prometheus has only just started, or the shard for this pod is down.
        """
        select = self._server.select
        targets = f"count by (job,instance,{','.join(_TARGETS_POD)}) {fresh(select('up'))}"
        senders = marked(f"count by (job,instance) ({select(METRIC_OF[feed])})", "sender")
        rows = [labels for labels, _ in self._server.instant(f"{targets} or {senders}")]
        of_exporters = {_job_and_port(labels) for labels in rows if labels.get("part") == "sender"}
        tried = set()
        for labels in (one for one in rows if one.get("part") != "sender"):
            if pod := next(filter(None, map(labels.get, _TARGETS_POD)), None):
                tried.add(pod)
            # An exporter on the host's network shares its address with the kubelet and others.
            elif _job_and_port(labels) in of_exporters:
                tried.add(host_in(labels.get("instance", "")))
        return {node.name for node, pod in pods if not tried.isdisjoint((pod.name, pod.ip))}


def _job_and_port(target: Labels) -> tuple[str, str]:
    """What the targets of one exporter have in common on every node."""
    port = re.search(r":(\d+)$", target.get("instance", ""))
    return target.get("job", ""), port[1] if port else ""
