"""`nodemedic roll`. tests/unit/test_batches.py has the choice of each batch."""

import shlex
import time

import pytest

from tests import node_pools, tasks
from tests.jobs import DEADLINE, IGNORES_EVICTIONS, indexed_job
from tests.load_tests import (
    ON_A_GPU,
    TAINTED,
    cordoned_nodes,
    evicted,
    ids,
    in_service,
    with_a_test,
)
from tests.manifests import bound_claim, budget, deployment, job, pod, sandboxed
from tests.rig import kinds, until
from tests.rolls import POOL, TWO_AT_A_TIME, outdated_group, roll
from tests.samples import windows
from tests.watching import ServiceWatch


def batches(rig, incident):
    return [one["nodes"]["names"] for one in rig.facts(incident, "batch_began")]


def is_as_it_was(rig, old):
    return in_service(rig) == ids(old) and all(map(rig.untouched, old)) and not evicted(rig)


@pytest.mark.both
def test_every_node_is_replaced_and_each_pod_moves_once(rig):
    old = outdated_group(rig, 3, boot_time=1)
    with ServiceWatch(rig, "server") as watch:
        incident = roll(rig)
    assert "held_by" not in kinds(incident)
    assert (incident["ending"], [*map(len, batches(rig, incident))]) == ("rolled", [2, 1])
    assert (in_service(rig) & ids(old), rig.sizes()) == (set(), (1, 3, 5))
    assert (len(evicted(rig)), tasks.runs(rig), watch.fewest_ready > 0) == (3, 1, True)
    until(lambda: len(rig.ready()) == 3 and not cordoned_nodes(rig))
    rig.settle()
    assert [one["id"] for one in rig.incidents()] == [incident["id"]]
    assert "█" * 20 in rig.announced(incident)["text"]
    assert (len(rig.slack()), rig.published(), rig.ask("status")["holds"]) == (1, [], [])
    [part] = rig.ask("incidents", node=old[0].name, remedy="drain")
    assert part["part_of"] == incident["id"]


def test_ranks_of_a_job_are_told_and_evicted_together(rig):
    with_a_test(rig, TWO_AT_A_TIME)
    rig.group(size=4, max=6, boot_time=5)
    rig.run(deployment("server", **ON_A_GPU))
    saving = {"annotations": sandboxed(exit_after=8), **ON_A_GPU}
    rig.run(indexed_job("llm", 2, IGNORES_EVICTIONS, **saving), pods=3)
    places = sorted(one["spec"]["nodeName"] for one in rig.pods(app="llm"))
    rig.ask("roll", group="gpu")
    until(
        lambda: sum(DEADLINE in one["metadata"]["annotations"] for one in rig.pods(app="llm")) == 2
    )
    incident = rig.ended("roll")
    assert (incident["ending"], places in map(sorted, batches(rig, incident))) == ("rolled", True)
    first, last = sorted(rig.told_at("llm").values())
    assert last - first < 2
    until(lambda: len(rig.ready(app="llm")) == 2)


@pytest.mark.parametrize(
    "trouble",
    [
        {"breaks_gpus": True},
        pytest.param({"breaks_gpus": True, **TAINTED}, marks=pytest.mark.thorough),
        pytest.param({"gpu_after": 9000}, marks=pytest.mark.thorough),
        pytest.param({"join": False}, marks=pytest.mark.thorough),
    ],
)
def test_bad_canary_stops_the_roll_with_the_old_nodes_whole(rig, trouble):
    old = outdated_group(rig, 2, "evacuate: {node_wait: 30s}")
    rig.apply(deployment("waiting", **ON_A_GPU))
    rig.configure_group("gpu", **{"gpu_after": 3} | trouble)
    incident = roll(rig)
    assert (incident["ending"], incident["state"]) == ("canary_failed", "needs_person")
    until(lambda: is_as_it_was(rig, old))
    assert (rig.sizes(), rig.ready(app="waiting"), len(rig.published())) == ((1, 2, 4), [], 1)


@pytest.mark.thorough
def test_canary_that_cannot_launch_stops_the_roll_and_the_raised_size_is_reported(rig):
    old = outdated_group(rig, 2)
    rig.configure_group("gpu", launch_error="VcpuLimitExceeded")
    incident = roll(rig)
    assert (incident["ending"], is_as_it_was(rig, old)) == ("canary_failed", True)
    assert (rig.sizes()[0], len(rig.facts(incident, "surplus_stays", desired=3))) == (1, 1)


@pytest.mark.thorough
def test_canary_that_a_pod_has_reached_before_its_cordon_is_not_terminated(rig):
    old = outdated_group(rig, 2)
    rig.apply(deployment("waiting", **ON_A_GPU))
    assert roll(rig)["ending"] == "canary_failed"
    assert (len(in_service(rig) - ids(old)), evicted(rig), len(rig.ready())) == (1, [], 3)


@pytest.mark.thorough
def test_canary_whose_test_cannot_run_is_no_proof(rig):
    old = outdated_group(rig, 2)
    rig.apply(tasks.pod_template("burn", exit_code=235, run_for=1))
    assert (roll(rig)["ending"], is_as_it_was(rig, old)) == ("canary_failed", True)


@pytest.mark.thorough
def test_nodes_with_the_start_up_taint_are_each_tested_once(rig):
    outdated_group(rig, 3)
    rig.configure_group("gpu", **TAINTED)
    assert (roll(rig)["ending"], tasks.runs(rig)) == ("rolled", 3)


@pytest.mark.thorough
def test_outdated_leaves_the_new_nodes_alone(rig):
    old = outdated_group(rig, 2)
    rig.resize(DesiredCapacity=3)
    [recent] = until(lambda: in_service(rig) - ids(old))
    assert rig.conclusion(roll(rig, outdated=True))["count"] == 2
    assert (recent in in_service(rig), in_service(rig) & ids(old)) == (True, set())
    assert rig.do("roll", group="gpu", outdated=True)["ending"] == "nothing_to_roll"


@pytest.mark.thorough
@pytest.mark.parametrize(("wait", "evictions"), [("1h", 0), ("40s", 1)])
def test_jobs_may_finish_first_for_a_time(rig, wait, evictions):
    with_a_test(rig)
    rig.group(size=2, max=3, boot_time=5)
    finishing = sandboxed(exit_code=0, run_for=120)
    rig.run(job("tune", IGNORES_EVICTIONS, annotations=finishing, **ON_A_GPU))
    rig.ask("roll", group="gpu", wait_for_jobs=wait)
    rig.noted("batch_replaced", gone=1)
    assert evicted(rig) == []
    assert (rig.ended("roll", timeout=400)["ending"], len(evicted(rig))) == ("rolled", evictions)


def test_second_roll_is_refused_with_the_first_ones_id(rig):
    outdated_group(rig, 1, boot_time=600)
    first = rig.ask("roll", group="gpu")
    second = rig.cli("roll", "gpu", "--outdated")
    assert (second.returncode, first["id"] in second.stderr) == (2, True)
    assert len(rig.incidents("roll")) == 1


def test_dry_run_changes_nothing(rig):
    old = outdated_group(rig)
    rehearsed = rig.cli("roll", "gpu", "--dry-run")
    assert (rehearsed.returncode, "4 nodes" in rehearsed.stdout) == (0, True)
    assert (is_as_it_was(rig, old), rig.sizes(), rig.writes()) == (True, (1, 4, 6), [])


@pytest.mark.thorough
@pytest.mark.parametrize("paused", [None, "roll", "drain"])
def test_pause_stops_it_and_resume_lets_it_go_on(rig, paused):
    old = outdated_group(rig, 3, "")
    rig.ask("roll", group="gpu")
    rig.noted("batch_replaced", gone=1)
    rig.ask("pause", **{"remedy": paused} if paused else {})
    rig.incident("roll", held_by="pause")
    time.sleep(120)
    assert (len(in_service(rig) & ids(old)), len(evicted(rig))) == (2, 1)
    rig.ask("resume", **{"remedy": paused} if paused else {})
    assert (rig.ended("roll", timeout=300)["ending"], rig.sizes()) == ("rolled", (1, 3, 5))


@pytest.mark.thorough
def test_close_in_the_middle_of_a_drain_puts_the_old_nodes_back(rig):
    old = outdated_group(rig)
    rig.run(budget("server"))
    begun = rig.ask("roll", group="gpu")
    until(lambda: rig.ask("incidents", node=old[0].name, remedy="drain"))
    rig.ask("close", id=begun["id"])
    until(lambda: rig.ended("roll") and all(map(rig.untouched, old)))
    rig.delete_budget("server")
    time.sleep(60)
    assert (ids(old) <= in_service(rig), evicted(rig), rig.sizes()[0]) == (True, [], 1)
    assert (rig.ask("status")["incidents"], cordoned_nodes(rig)) == ([], set())


@pytest.mark.thorough
def test_drain_that_fails_stops_the_roll_and_calls_a_person_once(rig):
    old = outdated_group(rig)
    rig.run(budget("server"))
    incident = roll(rig, timeout="30s")
    assert (incident["ending"], ids(old) <= in_service(rig)) == ("roll_stopped", True)
    assert incident["command"].startswith("nodemedic roll gpu --outdated")
    rig.settle()
    assert (cordoned_nodes(rig), len(rig.published())) == (set(), 1)
    rig.delete_budget("server")
    again = rig.cli(*shlex.split(incident["command"])[1:])
    assert again.returncode == 0, again.stdout
    assert (in_service(rig) & ids(old), rig.sizes()) == (set(), (1, 4, 6))


@pytest.mark.thorough
def test_roll_waits_for_a_window(rig):
    old = outdated_group(rig, 2, windows(3))
    rig.ask("roll", group="gpu")
    rig.incident("roll", held_by="windows")
    assert (is_as_it_was(rig, old), rig.sizes()) == (True, (1, 2, 4))
    assert rig.ended("roll", timeout=500)["ending"] == "rolled"


@pytest.mark.thorough
def test_job_that_is_larger_than_the_cap_moves_last_and_after_an_approval(rig):
    with_a_test(rig)
    rig.group(size=3, max=5, boot_time=5)
    rig.run(indexed_job("llm", 2, IGNORES_EVICTIONS, **ON_A_GPU), pods=2)
    begun = rig.ask("roll", group="gpu")
    held = rig.incident("roll", held_by="max_nodes")
    assert (rig.facts(held, "batch_replaced")[-1]["gone"], evicted(rig)) == (1, [])
    rig.ask("approve", id=begun["id"])
    assert (rig.ended("roll")["ending"], len(evicted(rig))) == ("rolled", 2)


@pytest.mark.parametrize(
    ("harm", "flag"),
    [("bare pod", "force"), ("local volume", "delete_local_volumes")],
)
def test_loss_is_refused_before_anything_is_launched_unless_a_flag_accepts_it(rig, harm, flag):
    old = outdated_group(rig, 2)
    if harm == "bare pod":
        rig.run(pod("notebook", old[1].name))
    else:
        rig.bind(*bound_claim("scratch", host=old[1].name))
    refused = roll(rig)
    assert (refused["state"], is_as_it_was(rig, old)) == ("needs_person", True)
    assert rig.called("UpdateAutoScalingGroup") == []
    assert rig.do("roll", group="gpu", **{flag: True})["ending"] == "rolled"


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("retries", "is_refused"),
    [
        ({"backoffLimit": 1}, True),
        ({"backoffLimit": 2}, False),
        (IGNORES_EVICTIONS | {"backoffLimit": 0}, False),
    ],
)
def test_job_that_would_run_out_of_retries_is_not_moved_without_force(rig, retries, is_refused):
    rig.deploy(TWO_AT_A_TIME)
    rig.group(size=2, max=4)
    rig.run(indexed_job("llm", 2, retries, **ON_A_GPU), pods=2)
    assert rig.do("roll", group="gpu")["ending"] == ("drain_refused" if is_refused else "rolled")
    if is_refused:
        assert rig.do("roll", group="gpu", force=True)["ending"] == "rolled"


@pytest.mark.thorough
def test_loss_that_appears_during_the_roll_stops_it_before_that_node(rig):
    old = outdated_group(rig, 3, "")
    rig.ask("roll", group="gpu")
    rig.noted("batch_replaced", gone=1)
    last = [node for node in old if node.instance_id in in_service(rig)][-1]
    rig.bind(*bound_claim("scratch", host=last.name))
    assert rig.ended("roll", timeout=300)["state"] == "needs_person"
    assert (last.instance_id in in_service(rig), rig.untouched(last)) == (True, True)


@pytest.mark.thorough
def test_old_node_that_a_person_uncordons_stays(rig):
    old = outdated_group(rig, 3, "")
    rig.ask("roll", group="gpu")
    rig.noted("old_nodes_cordoned")
    rig.do("uncordon", node=old[-1].name)
    assert rig.ended("roll", timeout=300)["ending"] == "rolled_in_part"
    assert (in_service(rig) & ids(old), rig.sizes()) == ({old[-1].instance_id}, (1, 3, 5))


@pytest.mark.thorough
def test_spot_interruption_of_an_old_node_leaves_the_group_at_its_size(rig):
    old = outdated_group(rig, 3, "", spot=True)
    rig.ask("roll", group="gpu")
    rig.noted("old_nodes_cordoned")
    rig.interrupt(old[-1])
    assert rig.ended("roll", timeout=400)["ending"] == "rolled"
    until(lambda: len(in_service(rig)) == 3)
    assert (in_service(rig) & ids(old), rig.sizes()) == (set(), (1, 3, 5))


@pytest.mark.thorough
def test_canary_that_aws_takes_away_is_launched_again(rig):
    old = outdated_group(rig, 2)
    rig.apply(tasks.pod_template("burn", exit_code=0, run_for=20))
    rig.ask("roll", group="gpu")
    until(lambda: tasks.task_pods(rig))
    [canary] = in_service(rig) - ids(old)
    rig.aws("ec2").terminate_instances(InstanceIds=[canary])
    assert (rig.ended("roll", timeout=600)["ending"], rig.sizes()) == ("rolled", (1, 2, 4))


@pytest.mark.thorough
def test_managed_group_is_rolled(rig):
    with_a_test(rig, TWO_AT_A_TIME)
    old = rig.group(size=3, min=1, max=5, managed=True, boot_time=5)
    rig.run(deployment("server", 3, **ON_A_GPU))
    assert (roll(rig)["ending"], in_service(rig) & ids(old)) == ("rolled", set())
    assert (rig.sizes(), len(evicted(rig))) == ((1, 3, 5), 3)


def outdated_pool(rig, breaks_gpus=False, **options):
    with_a_test(rig, TWO_AT_A_TIME)
    old = rig.pool(size=3, boot_time=5, **options)
    rig.run(deployment("server", 3, **ON_A_GPU))
    no_drift = {"budgets": [{"nodes": "0", "reasons": ["Drifted"]}]}
    rig.kube("PATCH", POOL, {"spec": {"disruption": no_drift}})
    rig.new_image("gpu", breaks_gpus=breaks_gpus)
    return {node.name for node in old}


@pytest.mark.thorough
@pytest.mark.parametrize("options", [{}, {"static": True}, {"consolidate_after": 1}, TAINTED])
def test_pool_is_rolled(rig, options):
    old = outdated_pool(rig, **{k: v for k, v in options.items() if k != "startup_taints"})
    if options is TAINTED:
        rig.configure_pool("gpu", **TAINTED)
    incident = roll(rig, outdated=True)
    assert (incident["ending"], len(evicted(rig))) == ("rolled", 3)
    assert "held_by" not in kinds(incident)
    until(lambda: len(rig.ready()) == len(node_pools.claims(rig)) == 3)
    assert (old & set(node_pools.claimed_nodes(rig)), node_pools.placeholders(rig)) == (set(), [])


@pytest.mark.thorough
@pytest.mark.parametrize("options", [{}, {"static": True}])
def test_bad_canary_of_a_pool_is_taken_back(rig, options):
    old = outdated_pool(rig, breaks_gpus=True, **options)
    assert roll(rig)["ending"] == "canary_failed"
    until(lambda: set(node_pools.claimed_nodes(rig)) == old)
    time.sleep(30)
    assert (set(node_pools.claimed_nodes(rig)), evicted(rig)) == (old, [])


@pytest.mark.parametrize(
    ("options", "way"),
    [
        ({"max": 2}, "--max-size 3"),
        ({"warm_pool": True}, "delete-warm-pool"),
        ({"managed": True}, "drain --selector eks.amazonaws.com/nodegroup=gpu"),
        ({"suspended": True}, "resume-processes"),
        ({"drifting": True}, "spec.disruption.budgets"),
    ],
)
def test_group_that_cannot_be_rolled_safely_is_refused_with_the_way_that_works(rig, options, way):
    if "drifting" in options:
        rig.pool()
        rig.new_image("gpu")
    elif "suspended" in options:
        rig.group(max=2)
        launches = {"AutoScalingGroupName": "gpu", "ScalingProcesses": ["Launch"]}
        rig.aws("autoscaling").suspend_processes(**launches)
    else:
        rig.group(**{"size": 2, "max": 4} | options)
    refused = roll(rig, outdated="managed" in options)
    assert refused["ending"] == "roll_refused"
    assert way in f"{refused['reason']} {refused['command']}"
    assert (rig.writes(), rig.called("UpdateAutoScalingGroup"), rig.published()) == ([], [], [])
