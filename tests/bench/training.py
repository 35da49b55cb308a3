"""What one interruption costs a real training run, and how fast a large job is told."""

import os
import re
import time
from functools import partial
from pathlib import Path

from nodemedic_sandbox import example_job
from tests import samples
from tests.bench import rivals
from tests.bench.bare_loop import WIDTHS, BareLoop
from tests.bench.figures import ROUNDS, Figure, drop_follow_ups, medians
from tests.jobs import WAIT, pytorch_job
from tests.rig import until

# Half way between two periodic checkpoints, which is where an interruption falls on average.
INTERRUPTED_AT = 750
NODES, RANKS_EACH = 32, 8


def steps_lost(rig, drainer):
    rig.deploy()
    rig.group(size=2, max=3, spot=True, boot_time=2)
    if drainer == "kubectl":
        rig.group("spare")
    options = ["--save-every=500", "--log-every=1", "--step-time=0.02"]
    python = Path(os.environ["NODEMEDIC_TORCH_PYTHON"])
    rig.apply(*example_job.manifests(python, "ml", options, wait="5s"))

    def log():
        return "".join(rig.pod_log("ml", name) for name in first_ranks)

    def ranks(index):
        found = {p["metadata"]["name"]: p["spec"].get("nodeName") for p in rig.pods()}
        return {name: node for name, node in found.items() if name.startswith(f"trainer-{index}")}

    first_ranks = list(until(lambda: ranks(0)))
    until(lambda: f"step {INTERRUPTED_AT}," in log(), every=0.05)
    [node] = ranks(1).values()
    if drainer == "kubectl":
        rivals.kubectl_drain(rig, [node])
    else:
        rig.interrupt(node)
    successor = until(lambda: ranks(0).keys() - set(first_ranks)).pop()
    resumed = until(lambda: re.search(r"resumed after step (\d+)", rig.pod_log("ml", successor)))
    reached = re.findall(r"^step (\d+),", log(), re.MULTILINE)[-1]
    return {drainer: int(reached) - int(resumed[1])}


def interrupted_run(rig):
    """a real torchrun job of two ranks that saves every 500 steps, interrupted near step 750"""
    lost = medians([partial(steps_lost, rig, name) for name in ("kubectl", "nodemedic")], 1)
    yield Figure("steps lost, kubectl drain", lost["kubectl"], "")
    yield Figure("steps lost, nodemedic", lost["nodemedic"], "", at_most=2)


def time_to_tell(rig, teller, warned=1):
    """`teller` is nodemedic, or a bare loop's width."""
    rig.deploy()
    if teller == "nodemedic":
        # A warm worker is one that has told a job before.
        warm = rig.group("warm-up", size=2)
        rig.run(*pytorch_job("warm-up", [warm[0], *[warm[1]] * 255]))
        rig.send(samples.spot(warm[0].instance_id))
        rig.posted("Done")
        drop_follow_ups(rig)
        rig.kube("DELETE", f"/api/v1/nodes/{warm[0].name}")
    nodes = rig.group(size=NODES, spot=True, boot_time=600)
    ranks = pytorch_job("llm", nodes * RANKS_EACH, annotations={WAIT: "60s"})
    rig.run(*ranks)
    if teller == "nodemedic":
        rig.warm("EventsFunction", warned)
        tell = partial(rig.send, *(samples.spot(node.instance_id) for node in nodes[:warned]))
    else:
        tell = partial(BareLoop(rig, teller).annotate, ranks)

    def patches():
        calls = [c for c in rig.kube_calls() if c["verb"] == "patch" and c["time"] > began]
        return [c for c in calls if "/pods/llm-" in c["path"]]

    def told():
        return {c["path"]: c["time"] for c in reversed(patches()) if c["status"] < 300}

    # The controllers are still writing about the set-up.
    time.sleep(2)
    began = time.time()
    tell()
    time.sleep(2)
    until(lambda: len(told()) == len(ranks), every=2)
    return {teller: max(told().values()) - began, f"{teller} patches": len(patches())}


def large_job(rig):
    """256 ranks on 32 nodes, from the warning to the last accepted patch"""
    took = medians(
        [partial(time_to_tell, rig, name) for name in ("nodemedic", *WIDTHS)], 2 * ROUNDS + 1
    )
    for width in WIDTHS:
        yield Figure(f"bare loop, {width} calls at once", took[width])
    yield Figure("nodemedic, one node warned", took["nodemedic"])
    best = min(took[width] for width in WIDTHS)
    yield Figure("nodemedic / best bare loop", took["nodemedic"] / best, "x", at_most=2)
    wave = medians([partial(time_to_tell, rig, "nodemedic", NODES)])
    yield Figure("nodemedic, all nodes warned at once", wave["nodemedic"])
    yield Figure("patches that it sent then", wave["nodemedic patches"], "")
