"""Many sick nodes at once, and what looking for them costs a sweep that finds none."""

import time

from tests.bench.figures import ROUNDS, Figure, drop_follow_ups, medians
from tests.bench.scale import POLICY, populate
from tests.rig import until

SICK, NODES = 50, 500


def quarantine_time(rig):
    """From the start of the one sweep that follows the faults, to the last cordon."""
    rig.deploy("health: {gpu_fault_for: 0s}")
    nodes = rig.group(size=SICK)
    rig.bulk(nodes=NODES - SICK)
    rig.fill(nodes, 2)
    rig.warm("FollowUpFunction", 2)
    rig.sweep()
    for node in nodes:
        rig.break_node(node, "xid-119")
    # The controllers take a while to digest it.
    time.sleep(10)
    drop_follow_ups(rig)
    began = time.time()
    rig.sweep()

    def cordons():
        patches = [call for call in rig.writes() if call["verb"] == "patch"]
        return {call["path"]: call["time"] for call in reversed(patches)}

    time.sleep(5)
    until(lambda: len(cordons()) == SICK, every=2)
    return {"last cordon": max(cordons().values()) - began}


def sick_nodes(rig):
    """50 sick nodes among 500; and the big cluster's sweep with and without the remedy"""
    took = medians([lambda: quarantine_time(rig)])["last cordon"]
    yield Figure("from the sweep's start to the last cordon", took, at_most=10)

    rig.deploy(POLICY)
    populate(rig, 1)

    def sweep(mode):
        rig.redeploy(policy=f"{POLICY}health: {{mode: '{mode}'}}")
        # The first of a new worker also opens its connections.
        rig.sweep()
        began = time.time()
        assert rig.sweep()["failed_detectors"] == 0
        return {mode: time.time() - began}

    got = medians([lambda: sweep("off"), lambda: sweep("auto")], 2 * ROUNDS + 1)
    yield Figure("sweep, without the remedy", got["off"])
    yield Figure("sweep, with it and no fault", got["auto"])
    yield Figure("with / without", got["auto"] / got["off"], "x", at_most=1.2)
