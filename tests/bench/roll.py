"""What a roll costs a training job and how long it takes, each beside an instance refresh."""

import math
import os
import re
import time
from functools import partial
from itertools import pairwise
from pathlib import Path

from nodemedic_sandbox import example_job
from tests.bench.figures import Figure, medians
from tests.load_tests import ON_A_GPU, evicted, with_a_test
from tests.manifests import deployment, sandboxed
from tests.rig import moment, until

NODES, AT_A_TIME = 20, 4
# In seconds, and simulated. A real boot takes minutes, which would hide nodemedic's own time.
BOOT, POD_STOPS, TEST_RUNS = 20, 10, 10
_TIMEOUT = 1500


def roll(rig):
    """Returns when it has ended, by the incident's own clock."""
    rig.ask("roll", group="gpu")
    incident = rig.ended("roll", timeout=_TIMEOUT)
    assert incident["ending"] == "rolled", incident["reason"]
    return moment(incident["closed_at"]).timestamp()


def refresh(rig):
    """The gentlest kind: each new node comes first, and the old one is drained at its hook."""
    groups, named = rig.aws("autoscaling"), {"AutoScalingGroupName": "gpu"}
    shares = {"MinHealthyPercentage": 100, "MaxHealthyPercentage": 110}
    groups.start_instance_refresh(**named, Preferences=shares)

    def ended_at():
        return groups.describe_instance_refreshes(**named)["InstanceRefreshes"][0].get("EndTime")

    return until(ended_at, _TIMEOUT).timestamp()


def _harm_to_a_job(rig, replace_nodes):
    with_a_test(rig, "guards: {max_nodes: 2}")
    # A boot outlasts the job's restart, as it does on AWS.
    rig.group(size=2, max=4, boot_time=30)
    options = ["--steps=100000", "--save-every=500", "--log-every=1", "--step-time=0.05"]
    python = Path(os.environ["NODEMEDIC_TORCH_PYTHON"])
    rig.apply(*example_job.manifests(python, "ml", options, wait="5s"))

    def logs():
        """Of each pod that rank 0 has had, in order."""
        calls = (c for c in rig.kube_calls() if c["verb"] == "patch" and "/trainer-0-" in c["path"])
        names = dict.fromkeys(call["path"].split("/")[6] for call in calls)
        names |= dict.fromkeys(p["metadata"]["name"] for p in rig.pods())
        return [rig.pod_log("ml", name) for name in names if name.startswith("trainer-0-")]

    until(lambda: any("step 100," in log for log in logs()))
    rig.new_image("gpu")
    replace_nodes(rig)
    until(lambda: len(rig.ready()) == 2 and len(logs()) > 1 and _steps(logs()[-1]), 300)
    runs = [steps for log in logs() if (steps := _steps(log))]
    name = replace_nodes.__name__
    lost = sum(before[-1] + 1 - after[0] for before, after in pairwise(runs))
    return {f"{name} restarts": len(logs()) - 1, f"{name} lost": lost}


def _steps(log):
    return [int(step) for step in re.findall(r"^step (\d+),", log, re.MULTILINE)]


def with_a_real_job(rig):
    """new nodes for a real torchrun job of two ranks, which saves when it gets notice"""
    found = medians([partial(_harm_to_a_job, rig, way) for way in (refresh, roll)], rounds=1)
    yield Figure("restarts, instance refresh", found["refresh restarts"], "")
    yield Figure("steps lost, instance refresh", found["refresh lost"], "")
    yield Figure("restarts, nodemedic roll", found["roll restarts"], "", at_least=1, at_most=1)
    yield Figure("steps lost, nodemedic roll", found["roll lost"], "", at_most=0)


def twenty_nodes(rig):
    """20 nodes, 4 at a time, with boots of 20 s, pods that stop in 10 s and a test of 10 s"""

    def time_to(replace_nodes):
        with_a_test(rig, f"guards: {{max_nodes: {AT_A_TIME}}}", run_for=TEST_RUNS)
        rig.group(size=NODES, max=NODES + AT_A_TIME, boot_time=BOOT)
        stopping = sandboxed(exit_after=POD_STOPS)
        rig.run(deployment("server", NODES, annotations=stopping, **ON_A_GPU))
        rig.warm("ManualFunction", 1, {"command": "status"})
        rig.new_image("gpu")
        began, name = time.time(), replace_nodes.__name__
        return {name: replace_nodes(rig) - began, f"{name} evictions": len(evicted(rig))}

    # The simulated waits dwarf all noise, so one round is enough.
    found = medians([partial(time_to, way) for way in (roll, refresh)], rounds=1)
    least = BOOT + TEST_RUNS + math.ceil(NODES / AT_A_TIME) * (BOOT + POD_STOPS)
    yield Figure("the canary, and each batch's boot and drain, end to end", least)
    yield Figure("nodemedic roll", found["roll"])
    yield Figure("roll / end to end", found["roll"] / least, "x", at_most=1.3)
    yield Figure("evictions, nodemedic roll", found["roll evictions"], "", at_most=NODES)
    yield Figure("instance refresh, one node at a time", found["refresh"])
    yield Figure("evictions, instance refresh", found["refresh evictions"], "")
