"""The whole `status` command over five stacks, against one."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from nodemedic_sandbox import Sandbox
from nodemedic_sandbox.account import ISOLATION
from tests.bench.figures import LATENCY, ROUNDS, Figure, medians
from tests.fleets import fleet_environment


def five_stacks(rig):
    """five sandboxes with the demo's cluster, each behind a profile, and 30 ms on every call"""

    def trial(stacks):
        command = [sys.executable, "-m", "nodemedic.cli", "status", "--json", "--stack", stacks]
        began = time.monotonic()
        ran = subprocess.run(command, env=env, capture_output=True, check=True)
        took = time.monotonic() - began
        assert len(json.loads(ran.stdout).get("stacks", [1])) == (5 if stacks == "all" else 1)
        return {stacks: took}

    with tempfile.TemporaryDirectory(prefix="nodemedic-fleet-") as folder, ExitStack() as running:
        rig.deploy()
        sandboxes = {"first": rig.sandbox}
        for name in ("second", "third", "fourth", "fifth"):
            sandboxes[name] = Sandbox.up(Path(folder, name), empty=True, schedules=False)
            running.callback(sandboxes[name].down)
        for sandbox in sandboxes.values():
            sandbox.add_ml_cluster()
            sandbox.set_account(latency=LATENCY)
        # Only the profiles can lead anywhere, and each leads to its sandbox.
        inherited = {key: one for key, one in os.environ.items() if not key.startswith("AWS_")}
        env = inherited | ISOLATION | fleet_environment(Path(folder), sandboxes)
        trial("all")
        took = medians([partial(trial, "first"), partial(trial, "all")], 3 * ROUNDS)
    yield Figure("status of one stack", took["first"])
    yield Figure("status of five", took["all"])
    yield Figure("five / one", took["all"] / took["first"], "x", at_most=1.5)
