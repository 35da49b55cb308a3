"""`drain`, `quarantine` and `uncordon` with `--zone` and `--selector`."""

import json
from unittest.mock import patch

import pytest

from tests.load_tests import cordoned_nodes
from tests.manifests import budget, deployment, pod, service
from tests.sick_nodes import quarantined
from tests.watching import ServiceWatch

A, B = "us-east-1a", "us-east-1b"
ROOMY = "guards: {max_nodes: 3}\nhealth: {max_sick: 3}"


def two_zones(rig, policy=ROOMY):
    """The names of the two nodes in the first zone, which run all the pods."""
    rig.deploy(policy)
    nodes = rig.group(size=2, zones=[A], labels={"rack": "r1"})
    rig.run(deployment("worker", 4))
    rig.group("other", zones=[B])
    return {node.name for node in nodes}


@pytest.mark.both
def test_zone_is_listed_and_then_drained_as_one_incident_and_each_pod_moves_once(rig):
    names = two_zones(rig)
    drained = rig.cli("drain", "--zone", A)
    assert drained.returncode == 0, drained.stdout
    assert all(name in drained.stdout.partition("asked for")[0] for name in names)
    [incident] = rig.incidents()
    assert (incident["ending"], cordoned_nodes(rig), len(rig.told_at())) == (
        "done_on_each",
        names,
        4,
    )
    rig.announced(incident)
    assert len(rig.slack()) == 1
    undone = json.loads(rig.cli("uncordon", "--selector", "rack=r1", "--json").stdout)
    assert (undone["state"], cordoned_nodes(rig), rig.ask("status")["cordons"]) == (
        "done",
        set(),
        [],
    )


def test_nodes_are_quarantined_and_nothing_is_evicted(rig):
    names = two_zones(rig)
    assert rig.do("quarantine", selector="rack in (r1, r2)")["ending"] == "done_on_each"
    assert (quarantined(rig), rig.told_at(), len(rig.incidents())) == (names, {}, 1)


@pytest.mark.parametrize(("command", "guard"), [("drain", "max_nodes"), ("quarantine", "max_sick")])
def test_more_nodes_than_the_cap_wait_for_one_approval(rig, command, guard):
    names = two_zones(rig, "health: {max_sick: 1}")
    held = rig.do(command, zone=A)
    assert (held["held_by"], cordoned_nodes(rig)) == (guard, set())
    rig.ask("approve", id=held["id"])
    assert (rig.ended(command)["ending"], cordoned_nodes(rig)) == ("done_on_each", names)


@pytest.mark.parametrize(
    ("selection", "said"),
    [
        (["--selector", "rack=r9"], "matches 0 of 3 nodes"),
        (["--selector", "kubernetes.io/hostname"], "matches 3 of 3 nodes"),
        (["--zone", "us-east-1x"], A),
        pytest.param(
            ["--selector", "rack in r1"], "not a label selector", marks=pytest.mark.sandbox
        ),
        (["some-node", "--zone", A], "not both"),
        ([], "--zone or --selector"),
    ],
)
def test_bad_selection_is_refused_with_the_count(rig, selection, said):
    two_zones(rig)
    refused = rig.cli("drain", *selection)
    assert (refused.returncode, said in " ".join(refused.stderr.split())) == (2, True), refused
    assert (rig.incidents(), rig.writes()) == ([], [])


def test_terminal_asks_first_and_a_no_changes_nothing(rig):
    two_zones(rig)
    with patch("sys.stdin.isatty", lambda: True), patch("typer.confirm", return_value=False):
        assert rig.cli("drain", "--zone", A).returncode == 1
        assert rig.writes() == []
        assert rig.cli("drain", "--zone", A, "--yes").returncode == 0


def test_dry_run_changes_nothing(rig):
    two_zones(rig)
    assert (rig.cli("drain", "--zone", A, "--dry-run").returncode, rig.writes()) == (0, [])


def test_pod_that_cannot_be_evicted_keeps_all_the_nodes_from_being_drained(rig):
    rig.run(pod("notebook", min(two_zones(rig))))
    assert rig.do("drain", zone=A)["ending"] == "drain_refused"
    assert (cordoned_nodes(rig), rig.told_at()) == (set(), {})


def test_service_with_all_its_replicas_in_the_zone_stays_up_if_the_policy_wants_that(rig):
    two_zones(rig, f"{ROOMY}\nevacuate: {{surge_single_replicas: true}}")
    rig.run(service("worker"))
    with ServiceWatch(rig, "worker") as watch:
        assert rig.do("drain", zone=A)["ending"] == "done_on_each"
    assert watch.fewest_ready >= 1


@pytest.mark.thorough
def test_failure_on_some_nodes_calls_a_person_once(rig):
    two_zones(rig)
    rig.run(budget("worker"))
    failed = rig.do("drain", zone=A, timeout="20s")
    rig.settle()
    assert (failed["ending"], len(rig.published())) == ("failed_on_some", 1)
    assert rig.cli(*failed["command"].split()[1:]).returncode == 0


def test_ignored_node_is_left_out_and_named(rig):
    first, second = sorted(two_zones(rig))
    ignored = {"metadata": {"annotations": {"nodemedic/ignore": "true"}}}
    rig.kube("PATCH", f"/api/v1/nodes/{first}", ignored)
    incident = rig.do("drain", zone=A)
    assert rig.facts(incident, "nodes_selected")[0]["left_out"]["names"] == [first]
    assert (incident["state"], cordoned_nodes(rig)) == ("done", {second})


def test_second_command_for_a_selection_is_refused_since_more_nodes_may_match_by_now(rig):
    two_zones(rig)
    rig.run(budget("worker"))
    first = rig.ask("drain", zone=A)
    second = rig.request("drain", zone=A)
    assert (second["kind"], first["id"] in second["error"]) == ("bad_request", True)


def test_uncordon_of_a_zone_leaves_a_sick_node_in_quarantine(rig):
    sick, drained = sorted(two_zones(rig, "health: {gpu_fault_for: 0s}"))
    rig.break_node(sick, "xid-79", "never")
    rig.sweep_until(lambda: quarantined(rig))
    rig.do("drain", node=drained)
    shown = rig.cli("uncordon", "--zone", "use1-az6").stdout
    assert (cordoned_nodes(rig), "xid-79" in shown, "gpu" in shown) == ({sick}, True, True)
