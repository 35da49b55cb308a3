"""A large GPU cluster with Prometheus as the source."""

import time

import urllib3

from tests.bench.figures import ROUNDS, Figure, medians

POLICY = "metrics: {source: prometheus}\ngpus: {idle_for: 1m}"
GPUS_EACH = 8


def populate(rig, nodes):
    rig.deploy(POLICY)
    rig.bulk(namespaces=20, pods=nodes * GPUS_EACH, nodes=nodes, type="g5.48xlarge")
    rig.add_prometheus()


def queries_of(rig, work):
    before = len(rig.prometheus_queries())
    work()
    return rig.prometheus_queries()[before:]


def bare(rig, queries):
    """The same lists and queries, one after another, each parsed and nothing more."""
    began, url = time.time(), rig.env()["PROMETHEUS_URL"]
    for path in ("nodes?", "pods?fieldSelector=status.phase!=Succeeded,status.phase!=Failed&"):
        page = {"metadata": {"continue": ""}}
        while "continue" in page["metadata"]:
            token = page["metadata"]["continue"]
            page = rig.kube("GET", f"/api/v1/{path}limit=250&continue={token}")
    for one in queries:
        urllib3.request("GET", f"{url}/api/v1/query", fields={"query": one["query"]}).json()
    return {"bare": time.time() - began}


def many_gpus(rig):
    """500 nodes with 4,000 GPUs, each held by a pod, against 5 such nodes"""
    populate(rig, 5)
    few = len(queries_of(rig, rig.sweep))
    populate(rig, 500)
    began = time.time()
    many = len(queries_of(rig, rig.sweep))
    yield Figure("a sweep that also looks for idle GPUs", time.time() - began)
    yield Figure("its queries, 5 nodes", few, "")
    yield Figure("its queries, 500 nodes", many, "", at_most=few)

    def gpus():
        began = time.time()
        assert rig.ask("gpus")["nodes_measured"] == 500
        return {"gpus": time.time() - began}

    queries = queries_of(rig, gpus)
    got = medians([gpus, lambda: bare(rig, queries)], 2 * ROUNDS + 1)
    yield Figure("gpus", got["gpus"])
    yield Figure("its bare lists and queries", got["bare"])
    yield Figure("gpus / bare", got["gpus"] / got["bare"], "x", at_most=2)
    for name, function, event in (
        ("gpus", "ManualFunction", {"command": "gpus"}),
        ("the sweep", "SweepFunction", {}),
    ):
        record = rig.cold_start(function, event)
        assert not record["error"], record
        yield Figure(f"peak memory of {name}", record["peak_rss"] / 1e6, "MB", at_most=200)
