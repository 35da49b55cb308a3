"""The load test: by hand, as part of the proof after a reboot, and for new nodes."""

import time

import pytest

from nodemedic.model.load_tests import result_of
from tests import tasks
from tests.load_tests import ON_A_GPU, TAINT, TAINTED, is_tainted, last_test, with_a_test
from tests.manifests import GPU, deployment
from tests.rig import kinds, moment, until
from tests.samples import ROOT
from tests.sick_nodes import AUTO, policy, quarantined, reboots


def new_node(rig, **options):
    """The name of a node that boots with the taint."""
    rig.group(**{"size": 0, "max": 3, "boot_time": 3} | TAINTED | options)
    rig.resize(DesiredCapacity=1)
    return until(rig.node_names)[0]


# By hand


@pytest.mark.both
def test_pod_takes_all_the_gpus_of_its_node_and_is_deleted_afterwards(rig):
    with_a_test(rig, run_for=3)
    [node] = rig.group(type="g5.12xlarge")
    rig.run(deployment("web"))
    rig.ask("test-node", node=node.name)
    [pod] = until(lambda: tasks.task_pods(rig))
    assert pod["spec"]["nodeName"] == node.name
    assert pod["spec"]["containers"][0]["resources"]["limits"] == {GPU: "4"}
    assert rig.ended("test-node")["ending"] == "passed_under_load"
    until(lambda: not tasks.task_pods(rig))
    assert (last_test(rig, node.name)["result"], rig.writes("/eviction")) == ("passed", [])


@pytest.mark.parametrize(("exit_code", "rebooted"), [(226, 1), (205, 0)])
def test_failure_is_a_fault_that_health_repairs(rig, exit_code, rebooted):
    with_a_test(rig, exit_code=exit_code, **AUTO)
    [node] = rig.group(max=2)
    assert rig.cli("test-node", node.name).returncode == 1
    assert (rig.ended("health")["ending"], reboots(rig)) == ("replaced", rebooted)


@pytest.mark.parametrize("test", [{"exit_code": 235}, {"run_for": 600, "timeout": "20s"}])
def test_test_that_cannot_run_is_neither_a_pass_nor_a_fault(rig, test):
    with_a_test(rig, **test, **AUTO)
    [node] = rig.group()
    assert rig.do("test-node", node=node.name)["ending"] == "no_verdict"
    rig.sweep()
    assert (rig.incidents("health"), rig.untouched(node)) == ([], True)
    until(lambda: not tasks.task_pods(rig))


def test_gpus_that_a_job_uses_are_not_tested(rig):
    with_a_test(rig)
    [node] = rig.group()
    rig.run(deployment("trainer", **ON_A_GPU))
    refused = rig.request("test-node", node=node.name)
    assert (refused["kind"], tasks.runs(rig), rig.incidents()) == ("bad_request", 0, [])
    assert f"nodemedic drain {node.name}" in refused["error"]


def test_policy_without_a_test_refuses_the_command(rig):
    [node] = rig.group()
    refused = rig.cli("test-node", node.name)
    assert (refused.returncode, "health.test" in refused.stderr) == (2, True)


@pytest.mark.sandbox
def test_example_is_a_valid_policy_and_template(rig):
    folder = ROOT / "examples/load-test"
    rig.deploy((folder / "policy.yaml").read_text())
    rig.apply((folder / "dcgm-diag.yaml").read_text())
    [node] = rig.group()
    rig.ask("test-node", node=node.name)
    [pod] = until(lambda: tasks.task_pods(rig))
    assert pod["spec"]["containers"][0]["resources"]["limits"][GPU] == "1"


@pytest.mark.parametrize(
    ("result", "exit_codes"),
    [
        ("passed", [0]),
        # In dcgm_structs.h: NVVS_ERROR, NVVS_ISOLATE_ERROR, GPU_IS_LOST and RESET_REQUIRED.
        ("failed", [1, 2, -30 % 256, -51 % 256, -18 % 256, -19 % 256]),
        # No host engine, already running, no binary, no available test, and an exception.
        ("no_verdict", [235, 217, 204, 198, 254, 125, 126, 127, 137, 143, None]),
    ],
)
def test_exit_code_is_read_as_dcgm_means_it(result, exit_codes):
    assert {*map(result_of, exit_codes)} == {result}


# After a reboot


def test_rebooted_node_is_back_in_service_only_once_it_has_passed(rig):
    with_a_test(rig, run_for=30, **AUTO)
    [node] = rig.group()
    rig.break_node(node, "xid-119")
    rig.sweep()
    until(lambda: tasks.task_pods(rig))
    time.sleep(20)
    assert (rig.cordoned(node), reboots(rig)) == (True, 1)
    assert rig.ended("health")["ending"] == "back_in_service"
    assert (rig.untouched(node), tasks.runs(rig)) == (True, 1)


def test_fault_that_shows_only_under_load_goes_on_up_the_ladder(rig):
    with_a_test(rig, **AUTO)
    [node] = rig.group(max=2)
    rig.break_node(node, "xid-119")
    rig.break_node(node, "under-load", "never")
    incident = rig.swept("health")
    assert (incident["ending"], reboots(rig)) == ("replaced", 1)
    assert "back_in_service" not in kinds(incident)


@pytest.mark.thorough
def test_rebooted_node_without_a_verdict_stays_in_quarantine_until_a_test_passes(rig):
    with_a_test(rig, exit_code=235, **AUTO)
    [node] = rig.group(max=2)
    rig.break_node(node, "xid-119")
    assert rig.swept("health")["ending"] == "no_verdict"
    rig.sweep()
    rig.settle()
    assert (quarantined(rig), tasks.runs(rig), reboots(rig)) == ({node.name}, 1, 1)
    rig.apply(tasks.pod_template("burn", exit_code=0, run_for=1))
    assert rig.do("test-node", node=node.name)["ending"] == "passed_under_load"
    rig.sweep_until(lambda: rig.untouched(node))
    assert reboots(rig) == 1


@pytest.mark.thorough
def test_reboot_by_hand_is_proved_under_load_too(rig):
    with_a_test(rig)
    [node] = rig.group()
    assert rig.do("reboot", node=node.name)["ending"] == "back_in_service"
    assert (last_test(rig, node.name)["result"], rig.untouched(node)) == ("passed", True)


# New nodes


@pytest.mark.both
def test_new_node_is_tested_as_soon_as_it_offers_its_gpus_and_then_takes_the_job(rig):
    with_a_test(rig, run_for=3)
    rig.apply(deployment("trainer", **ON_A_GPU))
    name = new_node(rig, gpu_after=2)
    until(lambda: tasks.task_pods(rig))
    assert (is_tainted(rig, name), rig.pods()[0]["spec"].get("nodeName")) == (True, None)
    until(rig.ready)
    assert rig.ended("acceptance")["ending"] == "passed_under_load"
    assert (is_tainted(rig, name), rig.slack(), tasks.runs(rig)) == (False, [], 1)


def test_sweep_finds_a_new_node_whose_event_was_lost(rig):
    with_a_test(rig)
    rig.drop_events()
    name = new_node(rig)
    assert (rig.swept("acceptance")["ending"], is_tainted(rig, name)) == (
        "passed_under_load",
        False,
    )


def test_new_node_that_fails_never_takes_a_job(rig):
    with_a_test(rig)
    rig.apply(deployment("trainer", **ON_A_GPU))
    name = new_node(rig, breaks_gpus=True)
    assert rig.ended("acceptance")["ending"] == "fails_under_load"
    rig.incident("health", held_by="approval")
    rig.sweep()
    rig.settle()
    assert (is_tainted(rig, name), rig.ready(), tasks.runs(rig)) == (True, [], 1)
    rig.do("uncordon", node=name)
    until(rig.ready)


@pytest.mark.parametrize(
    ("why", "test", "group"),
    [
        ("no_verdict", {"run_for": 600}, {}),
        ("no_verdict", {"exit_code": 235}, {}),
        pytest.param("not_offered", {}, {"gpu_after": 600}, marks=pytest.mark.thorough),
    ],
)
def test_taint_is_lifted_and_a_person_told_if_the_test_cannot_run_in_time(rig, why, test, group):
    with_a_test(rig, timeout="20s", **test)
    name = new_node(rig, **group)
    incident = rig.ended("acceptance")
    assert (rig.conclusion(incident)["why"], is_tainted(rig, name)) == (why, False)
    assert (moment(incident["closed_at"]) - moment(incident["opened_at"])).total_seconds() < 45
    rig.posted("without having been tested")


@pytest.mark.thorough
@pytest.mark.parametrize("brake", ["pause", "close", "no test", "no template"])
def test_nothing_leaves_the_taint_on_an_untested_node(rig, brake):
    with_a_test(rig, timeout="30s", run_for=600)
    if brake == "pause":
        rig.ask("pause")
    elif brake == "no test":
        rig.deploy(policy())
    elif brake == "no template":
        rig.kube("DELETE", f"/api/v1/namespaces/{tasks.NAMESPACE}/podtemplates/burn")
    name = new_node(rig)
    if brake == "close":
        until(lambda: tasks.task_pods(rig))
        rig.ask("close", id=rig.incident("acceptance")["id"])
    rig.sweep_until(lambda: not is_tainted(rig, name))
    rig.posted("without having been tested")


@pytest.mark.thorough
def test_new_node_of_a_pool_is_tested_before_its_pod_lands(rig):
    with_a_test(rig)
    rig.pool(size=0, boot_time=3, **TAINTED)
    rig.apply(deployment("trainer", **ON_A_GPU))
    [pod] = until(rig.ready)
    assert last_test(rig, pod["spec"]["nodeName"])["result"] == "passed"


@pytest.mark.thorough
def test_replacement_waits_for_the_new_nodes_test(rig):
    with_a_test(rig, "evacuate: {node_wait: 20s}", run_for=40)
    [old] = rig.group(max=2, boot_time=3)
    rig.run(deployment("trainer", **ON_A_GPU))
    rig.configure_group("gpu", **TAINTED)
    assert rig.do("replace", node=old.name, allow_outage=True)["ending"] == "replaced"
    assert last_test(rig, until(rig.ready)[0]["spec"]["nodeName"])["result"] == "passed"


def test_doctor_and_uninstall_name_the_groups_that_boot_with_the_taint(rig):
    rig.deploy(policy())
    rig.group("tested", size=0, **TAINTED)
    rig.pool("pooled", size=0, **TAINTED)
    rig.group("plain", size=0)
    [check] = [one for one in rig.ask("doctor")["checks"] if one["name"] == "start-up taint"]
    assert (check["ok"], "tested" in check["detail"], "plain" in check["detail"]) == (
        False,
        True,
        False,
    )
    said = " ".join(rig.cli("uninstall").stdout.split())
    assert (said.count(TAINT), "tested" in said, "pooled" in said) == (2, True, True)
