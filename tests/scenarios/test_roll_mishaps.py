"""What else happens to a group while it is rolled."""

import time

import pytest

from tests.jobs import IGNORES_EVICTIONS, indexed_job
from tests.load_tests import (
    ON_A_GPU,
    evicted,
    ids,
    in_service,
    with_a_test,
)
from tests.manifests import bound_claim, budget, deployment, job, mounting, pod
from tests.rig import kinds, story, until
from tests.rolls import POOL, TWO_AT_A_TIME, outdated_group, roll
from tests.sick_nodes import AUTO

A, B = "us-east-1a", "us-east-1b"
IGNORED = {"metadata": {"annotations": {"nodemedic/ignore": "true"}}}


def second_batch_awaits_its_new_node(rig):
    """Returns the batch's old node, which nothing has drained yet."""
    old = outdated_group(rig, 2, "", boot_time=40)
    rig.ask("roll", group="gpu")
    rig.noted("batch_replaced", gone=1)
    until(lambda: rig.sizes()[1] == 3)
    [last] = [node for node in old if node.instance_id in in_service(rig)]
    assert len(evicted(rig)) == 1
    return last


@pytest.mark.parametrize("command", ["uncordon", "quarantine"])
def test_node_that_is_kept_while_its_batch_awaits_new_nodes_stays(rig, command):
    last = second_batch_awaits_its_new_node(rig)
    assert rig.do(command, node=last.name)["state"] == "done"
    rig.ended("roll", timeout=400)
    assert (last.instance_id in in_service(rig), len(evicted(rig))) == (True, 1)


def test_node_that_is_marked_ignore_while_its_batch_awaits_new_nodes_is_passed_over(rig):
    last = second_batch_awaits_its_new_node(rig)
    rig.patch_node(last, IGNORED)
    incident = rig.ended("roll", timeout=600)
    assert (incident["ending"], incident["held_by"]) == ("rolled_in_part", None)


def test_first_batch_checks_that_its_pod_fits_the_canary(rig):
    with_a_test(rig)
    [old] = rig.group(size=1, max=3, boot_time=5, zones=[A, B])
    zone = rig.node(old)["metadata"]["labels"]["topology.kubernetes.io/zone"]
    rig.bind(*bound_claim("data", zone=zone))
    rig.run(deployment("server", **ON_A_GPU, **mounting("data")))
    incident = roll(rig)
    time.sleep(60)
    assert (incident["ending"], len(rig.ready())) == ("roll_stopped", 1)


def test_scale_up_during_a_batch_is_not_taken_for_a_spare_node(rig):
    outdated_group(rig, 3, "", max=8)
    rig.run(budget("server"))
    rig.ask("roll", group="gpu")
    until(lambda: rig.ask("incidents", remedy="drain") or "batch_began" in kinds(rig.incident()))
    time.sleep(10)
    rig.apply(job("tune", IGNORES_EVICTIONS, **ON_A_GPU))
    rig.apply(job("tune2", IGNORES_EVICTIONS, **ON_A_GPU))
    # As an autoscaler does for the two jobs.
    rig.resize(DesiredCapacity=rig.sizes()[1] + 2)
    time.sleep(30)
    rig.delete_budget("server")
    assert rig.ended("roll", timeout=600)["ending"] == "rolled"
    time.sleep(60)
    assert (rig.sizes()[1], len(rig.ready())) == (5, 5)


def test_surplus_node_that_gets_a_pod_is_no_longer_spare(rig):
    with_a_test(rig)
    rig.group(size=1, max=4, boot_time=20)
    rig.run(deployment("server", **ON_A_GPU))
    rig.do("hold", group="gpu", min=2, for_="1h")
    until(lambda: len(rig.node_names()) == 2)
    rig.do("release", group="gpu")
    rig.new_image("gpu")
    rig.ask("roll", group="gpu")
    rig.noted("roll_planned")
    rig.run(job("tune", IGNORES_EVICTIONS, **ON_A_GPU))
    assert rig.ended("roll", timeout=600)["ending"] == "rolled"
    time.sleep(60)
    assert (rig.sizes()[1], len(rig.ready())) == (2, 2)


def test_old_node_that_health_reboots_during_the_roll_is_still_replaced(rig):
    with_a_test(rig, "guards: {max_nodes: 2}", **AUTO)
    old = rig.group(size=2, max=4, boot_time=5)
    rig.run(indexed_job("llm", 2, IGNORES_EVICTIONS, **ON_A_GPU), pods=2)
    rig.new_image("gpu")
    rig.ask("roll", group="gpu", wait_for_jobs="1m")
    rig.noted("old_nodes_cordoned")
    rig.ask("pause", remedy="roll")
    rig.break_node(old[0], "xid-119")
    assert rig.swept("health")["ending"] == "back_in_service"
    is_cordoned = rig.cordoned(old[0])
    rig.ask("resume", remedy="roll")
    assert (is_cordoned, rig.ended("roll", timeout=1600)["ending"]) == (True, "rolled")


def test_pause_of_replace_stops_the_drains_of_a_batch(rig):
    old = outdated_group(rig, 2, "")
    rig.run(budget("server"))
    rig.ask("roll", group="gpu")
    until(lambda: any(rig.ask("incidents", node=one.name, remedy="drain") for one in old))
    rig.ask("pause", remedy="replace")
    time.sleep(10)
    rig.delete_budget("server")
    time.sleep(60)
    assert evicted(rig) == []


def test_node_of_the_old_image_is_no_canary_of_a_pool(rig):
    with_a_test(rig, TWO_AT_A_TIME)
    rig.pool(size=2, boot_time=30)
    rig.run(deployment("server", 2, **ON_A_GPU))
    no_drift = {"budgets": [{"nodes": "0", "reasons": ["Drifted"]}]}
    rig.kube("PATCH", POOL, {"spec": {"disruption": no_drift}})
    rig.scale("server", 3)
    until(lambda: len(rig.ready()) == 3)
    rig.scale("server", 2)
    until(lambda: len(rig.pods()) == 2)
    [empty] = set(rig.node_names()) - {one["spec"]["nodeName"] for one in rig.pods()}
    raw = rig.kube("GET", f"/api/v1/nodes/{empty}")
    instance = raw["spec"]["providerID"].rpartition("/")[2]
    tags = [{"Key": "nodemedic/ignore", "Value": "true"}]
    rig.aws("ec2").create_tags(Resources=[instance], Tags=tags)
    rig.new_image("gpu", breaks_gpus=True)
    rig.ask("roll", group="gpu", outdated=True)
    incident = rig.ended("roll", timeout=600)
    assert (incident["ending"], incident["held_by"]) == ("canary_failed", None), story(incident)


def test_instance_that_was_launching_with_the_old_image_is_no_canary(rig):
    with_a_test(rig, TWO_AT_A_TIME)
    old = rig.group(size=2, max=6, boot_time=30)
    rig.run(deployment("server", 2, **ON_A_GPU))
    rig.aws("autoscaling").put_lifecycle_hook(
        LifecycleHookName="warm-up",
        AutoScalingGroupName="gpu",
        LifecycleTransition="autoscaling:EC2_INSTANCE_LAUNCHING",
        HeartbeatTimeout=30,
        DefaultResult="CONTINUE",
    )
    rig.resize(DesiredCapacity=3)
    until(lambda: len(rig.asg()["Instances"]) == 3)
    time.sleep(5)
    assert len(in_service(rig)) == 2
    rig.new_image("gpu", breaks_gpus=True)
    incident = roll(rig, outdated=True)
    assert (incident["ending"], ids(old) <= in_service(rig)) == ("canary_failed", True)


def test_canary_that_falls_sick_after_its_test_is_no_spare_node(rig):
    with_a_test(rig)
    old = rig.group(size=1, max=4, boot_time=5)
    rig.run(job("tune", IGNORES_EVICTIONS, **ON_A_GPU))
    rig.ask("roll", group="gpu", wait_for_jobs="3m")
    rig.noted("old_nodes_cordoned")
    time.sleep(10)
    [canary] = set(rig.node_names()) - {old[0].name}
    rig.do("quarantine", node=canary)
    rig.ended("roll", timeout=600)
    time.sleep(60)
    assert len(rig.ready()) == 1


def test_old_instance_without_a_node_is_spared_and_no_canary_is_bought(rig):
    with_a_test(rig)
    [old] = rig.group(size=1, max=4, boot_time=5)
    rig.kube("DELETE", f"/api/v1/nodes/{old.name}")
    rig.new_image("gpu")
    incident = roll(rig, outdated=True)
    assert (incident["ending"], rig.sizes()[1]) == ("nothing_to_roll", 1), story(incident)


@pytest.mark.parametrize("by", ["nodemedic", "kubectl"])
def test_old_node_whose_earlier_cordon_ends_during_a_batch_takes_no_pods(rig, by):
    with_a_test(rig, "guards: {max_nodes: 2}")
    busy, other = rig.group(size=2, max=3, boot_time=5)
    rig.do("drain", node=other.name, for_="1m") if by == "nodemedic" else rig.cordon(other)
    rig.run(deployment("server", **ON_A_GPU), budget("server"))
    rig.run(pod("agent", other.name, annotations={"nodemedic/ignore": "true"}))
    rig.ask("roll", group="gpu", wait_for_jobs="1h")
    until(lambda: rig.ask("incidents", node=busy.name, remedy="drain"))
    time.sleep(60)
    if by == "nodemedic":
        rig.swept("uncordon")
    else:
        rig.uncordon(other)
        until(lambda: rig.cordoned(other))
    assert (rig.cordoned(other), rig.incident("roll")["state"]) == (True, "running")


def test_roll_stops_if_the_image_changes_after_its_canary(rig):
    old = outdated_group(rig, 3, "")
    rig.ask("roll", group="gpu")
    rig.noted("batch_replaced", gone=1)
    rig.new_image("gpu", breaks_gpus=True)
    stopped = rig.conclusion(rig.ended("roll", timeout=300))
    assert (stopped["cause"]["kind"], len(in_service(rig) & ids(old)) > 0) == (
        "image_changed",
        True,
    )
