"""Workers die just after a write has taken effect, before they can record it.

By default each remedy is killed several times in one run, at seeded writes. With
`KILL_AT_EVERY_WRITE=1`, as in `make test-kills`, it runs once for each of its writes and is killed
there. Only what a real stack has brings it back: its watchdog, Lambda's retries and the sweep.
"""

import contextlib
import itertools
import os
import random
import time
from functools import partial

import pytest

from nodemedic.remedies.registry import REMEDIES
from nodemedic_sandbox import FunctionError
from tests import node_pools, samples, spot_returns, tasks
from tests.aftermath import check_aftermath
from tests.full_disks import ending_of
from tests.jobs import RESTART, pytorch_job
from tests.load_tests import TAINTED, cordoned_nodes, evicted, is_tainted
from tests.manifests import GPU, budget, daemonset, deployment, pod, sandboxed, service
from tests.rig import until
from tests.watching import ServiceWatch

SERVER = "/apis/apps/v1/namespaces/ml/deployments/server"
POLICY = """
disk: {settle: 0s, clean_host: auto, cleaners: [{namespace: ml, daemonset: agent, period: 1s}]}
monitors: {unhealthy_for: 0s, daemonsets: [{namespace: ml, name: agent, provides: gpus}]}
memory: {mode: auto, stable_for: 0s, workloads: [{namespace: ml, name: server, ceiling: 2Gi}]}
health: {reboot: auto, gpu_fault_for: 0s, verify_for: 0s, reboot_wait: 12s}
capacity: {mode: auto, pending_for: 0s, fallbacks: {gpu: [fallback]}}
"""


def serving(rig, **options):
    [node] = rig.group(**options)
    rig.run(deployment("server", 2), budget("server", maxUnavailable=1))
    return node


def moved_within_the_budget(rig, node):
    return not rig.pods(node) and rig.writes("/status") == []


# Each sets the scene, yields how to begin, and checks the world once the incident is done.


def evacuate(rig):
    node = serving(rig, spot=True)
    yield lambda: rig.send(samples.spot(node.instance_id))
    assert moved_within_the_budget(rig, node)
    assert rig.sizes()[1] == len(rig.asg()["Instances"]) == 1
    assert rig.facts(rig.ended("evacuate"), "replacement_started", group="gpu")


def evacuate_for_a_hook(rig):
    node = serving(rig)
    rig.group("spare")
    yield lambda: rig.scale_in(node)
    assert len(rig.writes("/eviction")) >= 2
    assert rig.hook_result(node)["result"] == "CONTINUE"


def evacuate_for_a_retirement(rig):
    node = serving(rig, min=1, max=3)
    yield lambda: rig.send(samples.health([node.instance_id], 600, "INSTANCE_RETIREMENT"))
    until(lambda: rig.instance_state(node) == "terminated")
    assert rig.sizes() == (1, 1, 3)


def drain(rig):
    node = serving(rig)
    rig.group("spare")
    yield lambda: rig.request("drain", node=node.name)
    assert moved_within_the_budget(rig, node)


def surging(rig, begin):
    rig.redeploy(policy=POLICY + "evacuate: {surge_single_replicas: true}")
    [node] = rig.group()
    # With no budget, only the surge keeps the service up.
    rig.run(deployment("server", annotations=sandboxed(ready_after=1)), service("server"))
    rig.group("spare")
    with ServiceWatch(rig, "server") as watch:
        yield partial(begin, rig, node)
        until(lambda: len(rig.pods()) == 1)
    assert (watch.fewest_ready, rig.pods(node)) == (1, [])
    assert rig.kube("GET", SERVER)["metadata"]["generation"] == 1


def drain_with_a_surge(rig):
    yield from surging(rig, lambda rig, node: rig.request("drain", node=node.name))


def evacuate_with_a_surge(rig):
    yield from surging(rig, lambda rig, node: rig.send(samples.spot(node.instance_id)))


def training(rig):
    doomed, other = rig.group(size=2, spot=True, boot_time=600)
    rig.run(*pytorch_job("llm", [doomed, other, other], annotations={RESTART: "true"}))
    yield lambda: rig.send(samples.spot(doomed.instance_id))
    assert len(rig.writes("/eviction")) == len(rig.writes("/status")) == 3
    assert (rig.ready(), len(rig.incidents("training"))) == ([], 1)


def uncordon(rig):
    [node] = rig.group()
    rig.do("drain", node=node.name)
    yield lambda: rig.request("uncordon", node=node.name)
    assert rig.untouched(node)


def replace(rig):
    node = serving(rig, min=1, max=3)
    yield lambda: rig.request("replace", node=node.name)
    until(lambda: rig.instance_state(node) == "terminated")
    assert rig.sizes() == (1, 1, 3)
    assert len(rig.called("TerminateInstanceInAutoScalingGroup")) == 1


def replacing_in_a_pool(rig, accepted=None, **options):
    [node] = rig.add_pool("gpu", type="g5.xlarge", size=1, boot_time=20, **options)
    rig.run(deployment("server", limits={GPU: "1"}))
    yield lambda: rig.request("replace", node=node.name, **accepted or {})
    [server] = until(rig.ready)
    until(lambda: node_pools.claimed_nodes(rig) == [server["spec"]["nodeName"]] != [node.name])
    assert (node_pools.placeholders(rig), len(node_pools.deleted_claims(rig))) == ([], 1)


def replace_in_a_pool(rig):
    yield from replacing_in_a_pool(rig)


def replace_in_a_static_pool(rig):
    yield from replacing_in_a_pool(rig, static=True)


def replace_in_a_full_pool(rig):
    yield from replacing_in_a_pool(rig, {"allow_outage": True}, limit_gpus=1)


def disk(rig):
    [node] = rig.group()
    rig.run(daemonset("agent"))
    yield lambda: rig.disk(node, 91, "host")
    assert len(rig.writes("/eviction")) == 1
    assert ending_of(rig, rig.ended("disk"))[:3] == ("disk_cleared", 91, 43)


def monitors(rig):
    [node] = rig.group()
    rig.run(daemonset("agent"))
    rig.annotate(rig.pods(node)[0], sandboxed(unready="true"))
    until(lambda: not rig.ready())
    yield rig.sweep
    assert len(rig.writes("/eviction")) == 1


def health(rig):
    node = serving(rig, reboot_time=1)
    rig.group("spare")
    rig.break_node(node, "xid-119")
    yield rig.sweep
    assert len(rig.called("RebootInstances")) == 1
    assert moved_within_the_budget(rig, node)
    assert rig.untouched(node)
    assert rig.asg()["SuspendedProcesses"] == []


def memory(rig):
    rig.group()
    hungry = {"limits": {"memory": "128Mi"}, "annotations": sandboxed(needs_memory="200Mi")}
    rig.apply(deployment("server", **hungry))
    until(lambda: "OOMKilled" in str(rig.pods()))
    yield rig.sweep
    assert len(rig.writes("/deployments/server")) == 1


def capacity(rig):
    rig.group(size=0, launch_error="InsufficientInstanceCapacity")
    rig.group("fallback", size=0, max=3)
    rig.apply(pod("trainer", limits={GPU: "1"}))
    until(lambda: "Unschedulable" in str(rig.pods()))
    yield rig.sweep
    assert (rig.sizes()[0], rig.sizes("fallback")) == (0, (0, 1, 3))


def return_to_spot(rig):
    node = spot_returns.on_fallback(rig, spot={"boot_time": 10})
    yield rig.sweep
    until(lambda: rig.instance_state(node) == "terminated")
    assert (rig.sizes("on-demand"), rig.sizes("spot")) == ((0, 0, 3), (0, 1, 3))
    assert (rig.incidents("return_to_spot")[0]["ending"], len(rig.ready())) == (
        "returned_to_spot",
        1,
    )


def hold(rig):
    rig.group(size=0, max=3, boot_time=600)
    yield lambda: rig.request("hold", group="gpu", min=2, for_="1h")
    assert rig.sizes() == (2, 2, 3)
    rig.do("release", group="gpu")
    assert rig.sizes() == (0, 2, 3)


def schedule(rig):
    starts, ends = (f"{samples.ago(seconds):%H:%M}" for seconds in (3600, -3600))
    window = f"{{group: gpu, min: 2, from: {starts}, to: {ends}}}"
    rig.redeploy(policy=f"capacity: {{schedules: [{window}]}}")
    rig.group(size=0, max=3)
    yield rig.sweep
    assert rig.sizes() == (2, 2, 3)
    rig.do("release", group="gpu")
    assert rig.sizes() == (0, 2, 3)


def with_a_load_test(rig):
    rig.redeploy(policy=POLICY.replace("health: {", "health: {test: {template: burn}, "))
    rig.apply(tasks.RBAC, tasks.pod_template("burn", exit_code=0, run_for=2))


def roll(rig):
    with_a_load_test(rig)
    old = rig.group(size=2, min=1, max=3, boot_time=5)
    rig.run(deployment("server", 2, limits={GPU: "1"}))
    yield lambda: rig.request("roll", group="gpu")
    until(lambda: all(rig.instance_state(node) == "terminated" for node in old))
    assert (rig.sizes(), len(evicted(rig)), tasks.runs(rig)) == ((1, 2, 3), 2, 1)
    assert len(rig.called("TerminateInstanceInAutoScalingGroup")) == 2
    rig.sweep_until(lambda: not (cordoned_nodes(rig) or rig.ask("incidents", open=True)))


def roll_a_pool(rig):
    with_a_load_test(rig)
    [old] = rig.pool(boot_time=5)
    rig.run(deployment("server", limits={GPU: "1"}))
    yield lambda: rig.request("roll", group="gpu")
    [server] = until(rig.ready)
    until(lambda: node_pools.claimed_nodes(rig) == [server["spec"]["nodeName"]] != [old.name])
    assert (node_pools.placeholders(rig), len(evicted(rig))) == ([], 1)
    rig.sweep_until(lambda: not rig.ask("incidents", open=True))


def drain_a_zone(rig):
    rig.redeploy(policy="guards: {max_nodes: 2}")
    nodes = rig.group(size=2, zones=["us-east-1b"])
    rig.run(deployment("server", 2))
    rig.group("spare")
    yield lambda: rig.request("drain", zone="us-east-1b")
    assert (cordoned_nodes(rig), len(evicted(rig))) == ({node.name for node in nodes}, 2)


def acceptance(rig):
    with_a_load_test(rig)
    [node] = rig.group(**TAINTED)
    yield rig.sweep
    assert (is_tainted(rig, node.name), tasks.runs(rig), tasks.task_pods(rig)) == (False, 1, [])
    # A pass is no news, and the check of the aftermath expects a message.
    rig.do("test-node", node=node.name)


def zone(rig):
    [node] = rig.group()
    rig.do("quarantine", node=node.name)
    yield lambda: rig.zonal_shift("us-east-1a", 70)
    assert rig.cordoned(node)


SCENES = [evacuate, evacuate_for_a_hook, evacuate_for_a_retirement, drain, uncordon, replace]
SCENES += [disk, monitors, health, memory, capacity, hold, drain_with_a_surge, training, schedule]
SCENES += [evacuate_with_a_surge, replace_in_a_pool, replace_in_a_static_pool]
SCENES += [
    return_to_spot,
    replace_in_a_full_pool,
    roll,
    roll_a_pool,
    drain_a_zone,
    acceptance,
    zone,
]


def play(rig, scene, kill_points):
    """Run the scene to its end, and return how many workers died."""
    rig.deploy(POLICY)
    acts, remedy, deaths = scene(rig), scene.__name__.partition("_")[0], 0
    remedy = scene.__name__ if scene.__name__ in REMEDIES else remedy
    begin = next(acts)
    rig.kill_at_call(next(kill_points))
    swept_at = time.monotonic()

    def ended():
        nonlocal deaths, swept_at
        dead = sum("killed" in (one["error"] or "") for one in rig.invocations())
        if dead > deaths:
            deaths = dead
            rig.kill_at_call(next(kill_points, 0))
        found = rig.incidents(remedy)
        # A worker that dies before it has sent its watchdog leaves its incident to the sweep.
        if (not found and begin == rig.sweep) or time.monotonic() - swept_at > 60:
            swept_at = time.monotonic()
            with contextlib.suppress(FunctionError):
                rig.sweep()
        return found and found[0]["closed_at"] and found[0]

    with contextlib.suppress(FunctionError):
        begin()
    incident = until(ended, timeout=300, every=0.5)
    rig.clear_faults()
    assert incident["state"] == "done", incident
    assert next(acts, None) is None
    check_aftermath(rig)
    return deaths


@pytest.mark.parametrize("scene", SCENES)
def test_remedy_ends_well_however_its_workers_are_killed(rig, scene):
    if os.environ.get("KILL_AT_EVERY_WRITE"):
        points = itertools.takewhile(lambda n: play(rig, scene, iter([n])), itertools.count(1))
        assert len(list(points)) >= 4
    else:
        chance = random.Random(scene.__name__)
        points = [chance.randint(1, 3), *(chance.randint(3, 7) for _ in range(3))]
        assert play(rig, scene, iter(points))


@pytest.mark.slow
@pytest.mark.sandbox
def test_watchdog_finishes_the_work_of_a_real_process_that_got_sigkill(rig):
    assert play(rig, drain, iter([6])) == 1
