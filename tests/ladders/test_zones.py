"""An Availability Zone in trouble."""

import time

import pytest

from tests import node_pools, samples
from tests.load_tests import ON_A_GPU, cordoned_nodes
from tests.manifests import deployment, requiring
from tests.rig import until
from tests.sick_nodes import AUTO, policy, quarantined, reboots

A, B = "us-east-1a", "us-east-1b"
ID_OF_A = "use1-az6"


def two_zones(rig, rest=""):
    rig.deploy(policy(rest, **AUTO, max_sick=3))
    return rig.group(size=2, max=4, zones=[A]), rig.group("other", max=3, zones=[B])


def issue(status="open", zone=ID_OF_A):
    text = f"Instances in a single Availability Zone ({zone}) have lost power."
    return samples.event(35, statusCode=status, eventDescription=[{"latestDescription": text}])


def begin_trouble(rig, how, seconds=600):
    rig.zonal_shift(A, seconds) if how == "shift" else rig.send(issue())
    return rig.noted("zone_avoided")


@pytest.mark.parametrize("how", ["shift", "issue"])
def test_repair_in_the_zone_waits_until_the_trouble_is_over(rig, how):
    (sick, _), _ = two_zones(rig)
    begin_trouble(rig, how, 60)
    rig.break_node(sick, "xid-119")
    rig.sweep()
    rig.incident("health", held_by="zone")
    assert (quarantined(rig), reboots(rig)) == ({sick.name}, 0)
    if how == "issue":
        rig.send(issue(), issue("closed"))
    assert rig.ended("zone", timeout=200)["ending"] == "zone_recovered"
    assert (rig.ended("health")["ending"], reboots(rig)) == ("back_in_service", 1)
    assert (len(rig.incidents("zone")), cordoned_nodes(rig), rig.published()) == (1, set(), [])


@pytest.mark.both
def test_cordons_of_a_shift_use_up_no_max_nodes(rig):
    shifted, [other] = two_zones(rig)
    begin_trouble(rig, "shift")
    until(lambda: all(map(rig.cordoned, shifted)))
    assert rig.do("drain", node=other.name)["state"] == "done"
    rig.posted(A)


@pytest.mark.thorough
def test_end_of_a_shift_lifts_no_quarantine_or_drain_of_ours(rig):
    (kept, drained), _ = two_zones(rig)
    rig.do("quarantine", node=kept.name)
    rig.do("drain", node=drained.name)
    begin_trouble(rig, "shift", 30)
    rig.apply(deployment("waiting", **requiring("topology.kubernetes.io/zone", A)))
    rig.ended("zone", timeout=200)
    assert "nodeName" not in rig.pods()[0]["spec"]
    rig.sweep()
    rig.settle()
    assert (cordoned_nodes(rig), quarantined(rig)) == ({kept.name, drained.name}, {kept.name})
    rig.uncordon(kept)
    rig.sweep_until(lambda: not quarantined(rig))
    until(rig.ready)


@pytest.mark.parametrize("command", ["hold", "replace", "roll"])
def test_group_that_could_launch_in_the_zone_is_not_grown(rig, command):
    (node, _), _ = two_zones(rig)
    begin_trouble(rig, "issue")
    fields = {"hold": {"group": "gpu", "min": 3, "for_": "1h"}, "replace": {"node": node.name}}
    assert rig.do(command, **fields.get(command, {"group": "gpu"}))["held_by"] == "zone"
    assert rig.sizes() == (0, 2, 4)
    assert rig.do("hold", group="other", min=2, for_="1h")["state"] == "done"


def test_spot_warning_in_the_zone_is_drained_all_the_same(rig):
    rig.deploy()
    [node] = rig.group(spot=True, max=2, zones=[A])
    rig.run(deployment("worker"))
    begin_trouble(rig, "issue")
    rig.send(samples.spot(node.instance_id))
    rig.ended("evacuate")
    assert (len(rig.told_at()), rig.called("DetachInstances")) == (1, [])


@pytest.mark.thorough
@pytest.mark.parametrize("command", ["replace", "hold"])
def test_pool_gets_its_new_node_in_another_zone(rig, command):
    node = node_pools.serving(rig)
    begin_trouble(rig, "issue")
    fields = (
        {"node": node.name} if command == "replace" else {"group": "gpu", "min": 2, "for_": "1h"}
    )
    assert rig.do(command, **fields)["state"] == "done"
    new = until(lambda: set(rig.node_names()) - {node.name})
    labels = (rig.kube("GET", f"/api/v1/nodes/{name}")["metadata"]["labels"] for name in new)
    assert {one["topology.kubernetes.io/zone"] for one in labels} == {B}


def test_sweep_finds_a_shift_whose_event_was_lost(rig):
    two_zones(rig)
    rig.drop_events()
    rig.zonal_shift(A, 600)
    rig.sweep()
    assert rig.noted("zone_avoided")["subject"] == A


def test_news_of_another_resource_region_or_zone_opens_nothing(rig):
    two_zones(rig)
    elsewhere = issue()
    elsewhere["detail"]["eventRegion"] = "eu-west-1"
    rig.send(samples.event(34), elsewhere, issue(zone="use1-az99"), issue(zone="all"))
    rig.settle()
    assert (rig.incidents(), rig.slack()) == ([], [])


@pytest.mark.thorough
def test_close_lets_repairs_go_on(rig):
    (sick, _), _ = two_zones(rig)
    trouble = begin_trouble(rig, "issue")
    rig.break_node(sick, "xid-119")
    rig.sweep()
    rig.incident("health", held_by="zone")
    rig.ask("close", id=trouble["id"])
    assert rig.ended("health")["ending"] == "back_in_service"


@pytest.mark.thorough
def test_approval_lets_a_roll_go_on_in_a_zone_in_trouble(rig):
    rig.deploy(policy())
    rig.group(size=1, max=3, zones=[A], boot_time=5)
    rig.run(deployment("server", **ON_A_GPU))
    begin_trouble(rig, "issue")
    begun, answers = rig.ask("roll", group="gpu"), []
    for _ in range(4):
        time.sleep(30)
        if rig.incidents("roll", held_by="zone"):
            answers.append(rig.request("approve", id=begun["id"]))
    assert rig.incident("roll")["ending"] == "rolled", answers[-1]


@pytest.mark.thorough
def test_close_of_a_shift_does_not_block_the_repairs_in_other_zones(rig):
    shifted, [other] = two_zones(rig)
    trouble = begin_trouble(rig, "shift")
    until(lambda: all(map(rig.cordoned, shifted)))
    rig.sweep()
    rig.ask("close", id=trouble["id"])
    rig.ended("zone")
    assert rig.do("drain", node=other.name)["held_by"] is None


@pytest.mark.thorough
def test_quarantine_outlasts_a_shift_whose_incident_was_closed(rig):
    (kept, _), _ = two_zones(rig)
    rig.do("quarantine", node=kept.name)
    trouble = begin_trouble(rig, "shift", 300)
    rig.sweep()
    rig.ask("close", id=trouble["id"])
    for _ in range(4):
        time.sleep(100)
        rig.sweep()
    rig.settle()
    assert quarantined(rig) == {kept.name}
    assert "nodemedic/cordoned" not in str(rig.node(kept)["spec"])


@pytest.mark.thorough
def test_closed_shift_is_not_opened_again_by_the_next_sweep(rig):
    two_zones(rig)
    trouble = begin_trouble(rig, "shift")
    rig.ask("close", id=trouble["id"])
    rig.ended("zone")
    time.sleep(5)
    rig.sweep()
    time.sleep(10)
    assert rig.incidents("zone", closed_at=None) == []
