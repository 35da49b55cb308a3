"""A big cluster against a tenth of it."""

import json
import time
from functools import partial

from tests import samples
from tests.bench.bare_loop import BareLoop
from tests.bench.figures import ROUNDS, Figure, medians, time_to_evict
from tests.bench.one_node import warm_up
from tests.manifests import GPU, daemonset, deployment, pod
from tests.rig import nodemedic, until

POLICY = """
memory: {workloads: [{namespace: ml, name: controller, ceiling: 2Gi}]}
capacity: {pending_for: 0s}
gpus: {idle_for: 1m}
"""


def populate(rig, share):
    # Work for every detector: GPU nodes, a pending pod, a listed workload and a monitor.
    rig.group("gpus", size=12)
    rig.group("empty", size=0)
    rig.run(deployment("controller"))
    rig.apply(pod("pending", limits={GPU: "8"}))
    rig.bulk(namespaces=int(2000 * share), pods=int(10_000 * share), nodes=int(500 * share))
    plugin = {"nodeSelector": {"node.kubernetes.io/instance-type": "g5.xlarge"}}
    rig.apply(daemonset("nvidia-device-plugin-daemonset", "kube-system", **plugin))
    # The controllers take a while to digest it.
    time.sleep(30 * share + 5)


def measure(rig, share):
    rig.deploy(POLICY)
    warm_up(rig)
    populate(rig, share)

    def filled():
        [node] = rig.group(f"spot-{time.monotonic_ns()}", type="m5.xlarge")
        rig.fill([node], 30)
        return node

    def bare():
        """What the cluster itself makes of 30 evictions, with no list and no drainer."""
        node = filled()
        pods = rig.pods(node)
        took = time_to_evict(rig, 30, partial(BareLoop(rig).evict_known, node, pods))
        until(lambda: not rig.pods(node))
        rig.kube("DELETE", f"/api/v1/nodes/{node.name}")
        return {"bare": took}

    def drain():
        node = filled()
        began = time.time()
        took = time_to_evict(rig, 30, lambda: rig.send(samples.spot(node.instance_id)))
        rig.ended(subject=node.instance_id)
        calls = [c for c in rig.kube_calls() if c["who"] != "admin" and c["time"] > began]
        rig.kube("DELETE", f"/api/v1/nodes/{node.name}")
        return {"drain": took, "calls": sum(c["time"] <= began + 1.01 + took for c in calls)}

    def sweep():
        began = time.time()
        assert rig.sweep()["failed_detectors"] == 0
        return {"sweep": time.time() - began}

    def preview():
        """The whole command, with its start, under the policy that the sweep has."""
        began = time.time()
        result = nodemedic("preview", "--policy", "-", "--json", env=rig.env(), input=POLICY)
        took = time.time() - began
        assert json.loads(result.stdout)["unreadable"] == []
        return {"preview": took}

    got = medians([drain, bare], 2 * ROUNDS + 1) | medians([sweep, preview])
    # A forked worker shares its parent's pages, so memory is read from new interpreters.
    [node] = rig.group("last")
    wave = rig.group("wave", size=10)
    rig.fill(wave, 110, "wave")
    pending = {"command": "why-pending", "pod": "ml/pending"}
    notice = {"as_of": samples.stamp(samples.ago()), "opened_at": samples.stamp(samples.ago())}
    notice |= {"id": "1", "remedy": "r", "subject": "s", "state": "done", "reason": "r"}
    unnamed = {"kind": "rebalance", "at": notice["as_of"], "instance_id": node.instance_id}
    work = [
        ("EventsFunction", samples.spot(node.instance_id)),
        ("EventsFunction", samples.spot("i-0a1b2c3d4e5f09999")),
        ("FollowUpFunction", samples.sqs_batch({"signal": unnamed})),
        ("UrgentFunction", samples.sqs_batch(*(samples.spot(one.instance_id) for one in wave))),
        ("NotifierFunction", samples.sqs_batch(notice | {"about": {"title": "t"}})),
        ("SweepFunction", {}),
        *(("ManualFunction", ask) for ask in ({"command": "gpus"}, {"command": "doctor"}, pending)),
    ]
    for function, event in work:
        record = rig.cold_start(function, event)
        assert not record["error"], record
        got[function] = max(got.get(function, 0), record["peak_rss"] / 1e6)
    return got


def big_cluster(rig):
    """2,000 namespaces, 10,000 pods and 500 nodes, against a tenth of that"""
    small, big = measure(rig, 0.1), measure(rig, 1)
    yield Figure("spot drain of 30 pods, small", small["drain"])
    yield Figure("spot drain of 30 pods, big", big["drain"])
    # Drains of a tenth of a second differ by this much from run to run.
    yield Figure("big / small", big["drain"] / small["drain"], "x", at_most=1.25)
    yield Figure("the cordon and evictions alone, small", small["bare"])
    yield Figure("the cordon and evictions alone, big", big["bare"])
    yield Figure("its API calls to the last eviction, small", small["calls"], "")
    yield Figure(
        "its API calls to the last eviction, big", big["calls"], "", at_most=small["calls"]
    )
    yield Figure("sweep, small", small["sweep"])
    yield Figure("sweep, big", big["sweep"])
    yield Figure("big / small", big["sweep"] / small["sweep"], "x", at_most=10)
    yield Figure("preview, big", big["preview"])
    yield Figure("preview / sweep", big["preview"] / big["sweep"], "x", at_most=3)
    for function in (name for name in big if name.endswith("Function")):
        yield Figure(f"peak memory of {function}, big", big[function], "MB", at_most=200)
