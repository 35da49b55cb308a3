"""One node: full of pods, behind a budget, and from a cold process."""

import time

from infra.build_lambda import runtime_python
from tests import samples
from tests.bench import rivals
from tests.bench.figures import ROUNDS, Figure, fill, medians, time_to_evict
from tests.manifests import budget, deployment, sandboxed
from tests.rig import until


def warm_up(rig):
    """A warm worker is one that has drained before."""
    [node] = rig.group("warm-up")
    fill(rig, [node], 20, "warm-up")
    rig.send(samples.spot(node.instance_id))
    rig.posted("Done")
    rig.settle()
    # Or the next warning would count as part of a storm.
    rig.kube("DELETE", f"/api/v1/nodes/{node.name}")


def drainers(rig):
    return {
        "kubectl": lambda node: rivals.kubectl_drain(rig, [node]),
        "bare": lambda node: rivals.bare_loop(rig, [node]),
        "warm": lambda node: rig.send(samples.spot(node.instance_id)),
        "cold": lambda node: rig.cold_start("EventsFunction", samples.spot(node.instance_id)),
    }


def full_node(rig):
    """110 pods on one node, to the last accepted eviction"""

    def trial(name):
        rig.deploy()
        warm_up(rig)
        [node] = rig.group(spot=True, boot_time=600)
        fill(rig, [node], 110)
        return {name: time_to_evict(rig, 110, lambda: drainers(rig)[name](node))}

    took = medians([lambda name=name: trial(name) for name in drainers(rig)])
    yield Figure("kubectl drain", took["kubectl"])
    yield Figure("bare parallel HTTP loop", took["bare"])
    yield Figure("nodemedic, warm", took["warm"])
    yield Figure("nodemedic, cold process", took["cold"])
    yield Figure("kubectl / warm", took["kubectl"] / took["warm"], "x", at_least=20)
    yield Figure("kubectl / cold", took["kubectl"] / took["cold"], "x", at_least=8)
    yield Figure("warm / bare loop", took["warm"] / took["bare"], "x", at_most=2)


def behind_a_budget(rig):
    """6 replicas, maxUnavailable 1, 1 s to start, to the last accepted eviction"""
    fewest = [6]

    def trial(name):
        rig.deploy()
        warm_up(rig)
        [node] = rig.group(spot=True, boot_time=600)
        server = deployment("server", 6, annotations=sandboxed(ready_after=1))
        rig.run(server, budget("server", maxUnavailable=1))
        rig.group("spare")

        def drain():
            drainers(rig)[name](node)
            while name == "warm" and rig.pods(node):
                fewest.append(len(rig.ready(app="server")))
                time.sleep(0.1)

        return {name: time_to_evict(rig, 6, drain)}

    took = medians([lambda name=name: trial(name) for name in ("kubectl", "bare", "warm")])
    yield Figure("kubectl drain", took["kubectl"])
    yield Figure("bare parallel HTTP loop", took["bare"])
    yield Figure("nodemedic, warm", took["warm"])
    yield Figure("kubectl / nodemedic", took["kubectl"] / took["warm"], "x", at_least=4)
    yield Figure("fewest Ready replicas under nodemedic", min(fewest), "", at_least=5)


def cold_start(rig):
    """a new interpreter, to the cordon"""

    def trial():
        rig.deploy()
        [node] = rig.group(spot=True, boot_time=600)
        fill(rig, [node], 5)
        time.sleep(1)
        imports = rivals.import_time(runtime_python(), rig.directory / "package")
        began = time.time()
        rig.cold_start("EventsFunction", samples.spot(node.instance_id))
        cordon, *_ = until(lambda: rig.writes(f"/nodes/{node.name}"))
        return {"imports": imports, "cordon": cordon["time"] - began}

    took = medians([trial], 3 * ROUNDS)
    yield Figure("importing boto3, kubernetes, pydantic and Powertools", took["imports"])
    yield Figure("nodemedic, to the cordon", took["cordon"])
    yield Figure("cordon / imports", took["cordon"] / took["imports"], "x", at_most=1.5)
