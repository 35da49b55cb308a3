"""What `doctor` and `uninstall` say about the pools whose nodes boot with the start-up taint."""

from collections.abc import Iterator

from nodemedic import pools
from nodemedic.kit.checks import Check, Examination
from nodemedic.model.base import Sample
from nodemedic.model.cluster import Taint
from nodemedic.model.facts import Fact
from nodemedic.model.faults import DEVICE_PLUGIN, is_monitor
from nodemedic.model.load_tests import STARTUP_TAINT
from nodemedic.model.text import shell, some
from nodemedic.policy.health import Health
from nodemedic.pools import Pool
from nodemedic.remedies.acceptance.facts import BootsWithTaint, TaintStays
from nodemedic.world import Snapshot, World

_NAME = "start-up taint"


def _tainting(snapshot: Snapshot) -> list[Pool]:
    found = []
    # With a snapshot of its own, since the check of NodePools reports if those cannot be read.
    for pool in pools.in_cluster(Snapshot(snapshot.world, [])):
        with snapshot.unknown.about("group", pool.key):
            if any(taint.key == STARTUP_TAINT for taint in pool.taints_at_boot()):
                found.append(pool)
    return found


def can_new_nodes_be_tested(snapshot: Snapshot) -> Iterator[Check]:
    if not (names := [pool.name for pool in _tainting(snapshot)]):
        return
    taint = Taint(STARTUP_TAINT, "", "NoSchedule")
    plugins = (one for one in snapshot.daemonsets if is_monitor(one.name, DEVICE_PLUGIN))
    if untested := [one for one in names if not snapshot.policy.within(one).section(Health).test]:
        problem = f"the nodes of {some(untested)} boot with it, and the policy has no test for them"
        yield Check(_NAME, "failed", problem, "set health.test, as in docs/load-test.md")
    elif plugin := next((one for one in plugins if not one.spec.tolerates(taint)), None):
        problem = f"{plugin.key} does not tolerate it, so no new node can offer its GPUs in time"
        edit = shell("kubectl", "-n", plugin.namespace, "edit", "daemonset", plugin.name)
        yield Check(_NAME, "failed", problem, f"{edit}  # tolerate {STARTUP_TAINT}")
    else:
        yield Check(_NAME, "ok", f"the new nodes of {some(names)} are tested before they take jobs")


def leftovers(world: World) -> Iterator[Fact]:
    snapshot = Snapshot(world, [])
    yield from (BootsWithTaint(group=pool.name) for pool in _tainting(snapshot))
    if nodes := Sample.of(one.name for one in snapshot.nodes.values() if one.awaits_load_test):
        yield TaintStays(nodes=nodes)


CHECKS = (Examination(_NAME, can_new_nodes_be_tested),)
