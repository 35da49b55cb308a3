"""Checks that Prometheus answers, and has the series that the remedies read."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import timedelta

from nodemedic.kit.checks import APPLY_POLICY, Check
from nodemedic.metrics.prometheus import dcgm, routes
from nodemedic.metrics.prometheus.labels import (
    CLUSTER_LABELS,
    NODE_LABELS,
    POD_LABELS,
    Labels,
    pod_in,
    quoted,
)
from nodemedic.metrics.prometheus.senders import METRICS_OF
from nodemedic.metrics.prometheus.server import Server, any_fresh
from nodemedic.metrics.prometheus.unusable_series import STARTS_WITHIN
from nodemedic.model.alerts import LAST_ALERT
from nodemedic.model.clock import since, span
from nodemedic.model.cluster import is_gpu
from nodemedic.model.errors import SourceDown
from nodemedic.model.metrics import Feed
from nodemedic.model.nodes import Node
from nodemedic.model.text import count, shell, some
from nodemedic.world import Snapshot, World
from nodemedic.world.access import LastRun

_PAGE = "docs/prometheus.md"
_INSTALL: dict[Feed, str] = {
    "node_metrics": f"run node-exporter on every node, as in {_PAGE}#the-exporters",
    "gpu_metrics": f"have Prometheus scrape dcgm-exporter, as in {_PAGE}#the-exporters",
}


def server_answers(snapshot: Snapshot) -> Iterator[Check]:
    if (server := snapshot.world.prometheus) is None:
        return
    try:
        server.ping()
    except SourceDown as error:
        fix = _connection_fix(server.route, error.code, snapshot.world)
        yield Check("Prometheus", "failed", str(error), fix)
    else:
        yield Check("Prometheus", "ok", f"the {server.route.kind} {server.route.address} answers")


def _connection_fix(route: routes.Route, code: str, world: World) -> str:
    is_refused = code in ("401", "403")
    if code == routes.NO_ADDRESS:
        return (
            f"{APPLY_POLICY}  # once the policy has an address; see {_PAGE}#three-ways-to-reach-it"
        )
    if route.kind == "service" and is_refused:
        namespace, service = route.address.split("/")[:2]
        create, name = ("kubectl", "-n", namespace, "create"), "nodemedic-prometheus"
        rule = ("--verb=get", "--resource=services/proxy", f"--resource-name={service}")
        role = shell(*create, "role", name, *rule, "--dry-run=client", "-o", "yaml")
        binding = ("rolebinding", name, f"--role={name}", "--group=nodemedic")
        binding_text = shell(*create, *binding, "--dry-run=client", "-o", "yaml")
        return f"{role} | kubectl apply -f - && {binding_text} | kubectl apply -f -"
    if route.kind == "workspace":
        return world.how_to_deploy("this workspace's ARN as PrometheusWorkspaceArn")
    login = world.how_to_deploy("a secret with the server's token as PrometheusSecretArn")
    if is_refused:
        # Mimir answers 401 to a query that names no tenant.
        return f"{login}; Mimir also needs metrics.prometheus.tenant in the policy"
    if code == routes.BAD_SECRET:
        return login
    return f"check the address and the network, as in {_PAGE}#three-ways-to-reach-it"


def alerts_arrive(snapshot: Snapshot) -> Iterator[Check]:
    last = snapshot.world.records("sweep", LastRun).get(LAST_ALERT)
    # Alertmanager repeats the alert Watchdog, which always fires, every few hours.
    if last and since(last.at) < timedelta(days=1):
        yield Check("alerts", "ok", f"the last one came {span(since(last.at))} ago")
    elif snapshot.world.prometheus:
        unheard = "none has come for a day; the sweep finds full disks without them"
        yield Check("alerts", "skipped", unheard, f"add the receiver, as in {_PAGE}#alerts")


def series_arrive(
    name: str, feed: Feed, nodes: Sequence[Node], server: Server, snapshot: Snapshot
) -> Iterator[Check]:
    # A Fargate node cannot run an exporter's DaemonSet.
    nodes = [n for n in nodes if n.labels.get("eks.amazonaws.com/compute-type") != "fargate"]
    try:
        metrics = METRICS_OF[feed]
        senders = _senders(metrics, nodes, server)
        coverage = _coverage(name, metrics, nodes, senders, _INSTALL[feed])
        if not senders:
            yield _under_another_label(name, metrics, nodes, server) or coverage
            return
        yield coverage
        if feed == "gpu_metrics":
            yield from _gpu_series_checks(nodes, server, snapshot)
    except SourceDown as error:
        yield Check(name, "skipped", f"unknown: {error}")


def _senders(metrics: Collection[str], nodes: Sequence[Node], server: Server) -> set[str]:
    series = any_fresh(map(server.select, metrics))
    samples = server.instant(f"count by ({','.join(NODE_LABELS)}) {series}")
    found = map(server.finder(nodes).node_in, (one.labels for one in samples))
    return {node.name for node in found if node}


def _found_on(
    name: str, metrics: Collection[str], nodes: Sequence[Node], fix: str, server: Server
) -> Check:
    return _coverage(name, metrics, nodes, _senders(metrics, nodes, server), fix)


def _coverage(
    name: str, metrics: Collection[str], nodes: Sequence[Node], senders: set[str], fix: str
) -> Check:
    missing = [node for node in nodes if node.name not in senders]
    found = f"{' or '.join(metrics)} from {len(senders)} of {count(len(nodes), 'node')}"
    if not missing:
        return Check(name, "ok", found)
    detail = f"{found}; none from {some(node.name for node in missing)}"
    if senders and all(since(node.created_at) < STARTS_WITHIN for node in missing):
        return Check(name, "ok", f"{detail}, which may still be starting")
    return Check(name, "failed", detail, fix)


def _under_another_label(
    name: str, metrics: Collection[str], nodes: Sequence[Node], server: Server
) -> Check | None:
    """A failed check if the series exist, but under another cluster label than we expect."""
    labels = (*CLUSTER_LABELS, *server.scope.required)
    samples = server.instant(f"count by ({','.join((*labels, *NODE_LABELS))}) {any_fresh(metrics)}")
    finder = server.finder(nodes)
    seen = {
        ", ".join(f"{key}: {quoted(one.labels[key])}" for key in labels if key in one.labels)
        for one in samples
        if finder.node_in(one.labels)
    }
    if not seen:
        return None
    known = " or ".join(f"{{{one}}}" for one in sorted(seen)[:3])
    metric = " or ".join(metrics)
    detail = f"the server has {metric} for nodes of these names, but with the labels {known}"
    fix = (
        f"{APPLY_POLICY}  # once metrics.prometheus.labels in the policy has those of this cluster"
    )
    return Check(name, "failed", detail, fix)


def _gpu_series_checks(
    nodes: Sequence[Node], server: Server, snapshot: Snapshot
) -> Iterator[Check]:
    collect = f"add it to the exporter's counters, as in {_PAGE}#the-exporters"
    if whole := [node for node in nodes if not node.uses_mig]:
        yield _found_on("GPU utilisation", dcgm.UTILISATION.factors, whole, collect, server)
    if sliced := [node for node in nodes if node.uses_mig]:
        yield _found_on("MIG utilisation", dcgm.ENGINE_ACTIVE.factors, sliced, collect, server)
    xids = _found_on("Xids", dcgm.LAST_XID.factors, nodes, collect, server)
    later = f"{xids.detail}; newer exporters send it only after a GPU's first Xid"
    yield xids if xids.ok else Check("Xids", "skipped", later)
    yield from _pods_are_named(nodes, server, snapshot)
    yield from _shared_gpu_pods_are_named(nodes, server)


def _pods_are_named(nodes: Sequence[Node], server: Server, snapshot: Snapshot) -> Iterator[Check]:
    holders = {
        pod.key
        for node in nodes[:10]
        for pod in snapshot.world.pods.on_node(node.name)
        if pod.phase == "Running" and any(map(is_gpu, pod.spec.demand))
    }
    if not holders:
        return
    series = any_fresh(dcgm.ALWAYS_SENT.selectors(server))
    samples = server.instant(f"count by ({','.join(POD_LABELS)}) {series}")
    named = holders & {pod_in(one.labels) for one in samples}
    detail = f"the series name {len(named)} of {count(len(holders), 'GPU pod')} asked"
    if named:
        yield Check("GPU pods", "ok", detail)
    else:
        fix = f"set DCGM_EXPORTER_KUBERNETES=true on the exporter, as in {_PAGE}#the-exporters"
        yield Check("GPU pods", "failed", f"{detail}, so no pod's use is known", fix)


def _shared_gpu_pods_are_named(nodes: Sequence[Node], server: Server) -> Iterator[Check]:
    """Check that each pod on a shared GPU has its own series.

    By default the exporter names one pod per device, and attributes the whole device's use to it.
    """
    by = ",".join((*NODE_LABELS, *POD_LABELS, "gpu", "GPU_I_ID", "vgpu"))
    samples = server.instant(f"count by ({by}) {any_fresh(dcgm.ALWAYS_SENT.selectors(server))}")
    finder, series = server.finder(nodes), defaultdict[str, list[Labels]](list)
    for labels, _ in samples:
        if node := finder.node_in(labels):
            series[node.name].append(labels)

    def is_shared(node: Node) -> bool:
        devices = {(one.get("gpu"), one.get("GPU_I_ID")) for one in series[node.name]}
        offered = sum(amount for name, amount in node.allocatable.items() if is_gpu(name))
        return 0 < 2 * len(devices) <= offered

    def has_holder(node: Node) -> bool:
        return any(
            "dcgm-exporter" not in pod for pod in filter(None, map(pod_in, series[node.name]))
        )

    # The label `vgpu` appears only if the exporter reports each sharing pod separately.
    asked = [node.name for node in nodes if is_shared(node) and has_holder(node)]
    if blind := [name for name in asked if not any("vgpu" in one for one in series[name])]:
        detail = f"on {some(blind)} the series name only one of the pods that share a GPU"
        fix = f"set KUBERNETES_VIRTUAL_GPUS=true on the exporter, as in {_PAGE}#shared-gpus"
        yield Check("shared GPUs", "failed", detail, fix)
    elif asked:
        yield Check("shared GPUs", "ok", f"the series name each pod on {count(len(asked), 'node')}")
