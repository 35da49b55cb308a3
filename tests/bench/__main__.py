"""`make bench`: run the named cases, or all of them. It exits with 1 if a target is missed."""

import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

from infra.build_lambda import ROOT, RUNTIME, build, runtime_python
from nodemedic_sandbox import Sandbox
from tests.bench import (
    faults,
    fleet,
    growth,
    health,
    limit,
    one_node,
    prometheus,
    replacement,
    report,
    roll,
    rules,
    scale,
    size,
    slack,
    storm,
    surge,
    training,
)
from tests.bench.month.case import cost_of_a_month
from tests.rig import Rig

CASES = {
    "node": one_node.full_node,
    "latency": one_node.full_node_with_latency,
    "trips": one_node.round_trips,
    "budget": one_node.behind_a_budget,
    "cold": one_node.cold_start,
    "storm": storm.fifty_warnings,
    "wave": storm.staggered_warnings,
    "limit": limit.ten_slots,
    "surge": surge.one_replica,
    "faults": faults.under_faults,
    "scale": scale.big_cluster,
    "size": size.five_thousand,
    "health": health.sick_nodes,
    "grow": growth.urgent_disk,
    "rules": rules.many_rules,
    "training": training.interrupted_run,
    "ranks": training.large_job,
    "fleet": fleet.five_stacks,
    "slack": slack.cold_answer,
    "prometheus": prometheus.many_gpus,
    "report": report.long_period,
    "replacement": replacement.no_spare_node,
    "pool": replacement.in_a_pool,
    "roll": roll.twenty_nodes,
    "roll-job": roll.with_a_real_job,
    "month": cost_of_a_month,
}
# These start a world of their own, on the settable clock.
IN_MEMORY = {"month"}


def compile_standard_library(python):
    """conda-forge's bytecode is stale once it is unpacked, and workers write none.

    Each cold process would compile the same modules again, which adds as much to the imports
    as to nodemedic, and so makes their ratio look better than it is.
    """
    library = "sysconfig.get_path('stdlib')"
    code = f"import compileall, sysconfig; compileall.compile_dir({library}, quiet=2)"
    subprocess.run([python, "-Ic", code], check=True)


def figures_of(name):
    if name in IN_MEMORY:
        yield from CASES[name]()
        return
    compile_standard_library(runtime_python())
    with tempfile.TemporaryDirectory(prefix="nodemedic-bench-") as folder:
        # What is deployed is what is measured: the package, on Lambda's Python.
        package = Path(folder, "package")
        build(ROOT / "infra/policy.yaml", package)
        options = {"artifact": package, "python": runtime_python()}
        sandbox = Sandbox.up(folder, empty=True, schedules=False, **options)
        try:
            yield from CASES[name](Rig(sandbox))
        finally:
            sandbox.down()


def main(names):
    if unknown := set(names) - set(CASES):
        sys.exit(f"no case {min(unknown)}; the cases are {', '.join(CASES)}")
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {RUNTIME}")
    missed = 0
    for name in names or CASES:
        print(f"\n{name}: {CASES[name].__doc__}", flush=True)
        for figure in figures_of(name):
            print(figure, flush=True)
            missed += figure.missed
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
