"""One command over several stacks.

In memory there is only one stack, which answers under the name of any region.
"""

import csv
import json
import os
import signal
import socket
import subprocess
import sys

import pytest

from nodemedic import __version__
from nodemedic.cli.stack import Stack
from nodemedic_sandbox import Sandbox
from tests import forked_cli
from tests.fleets import fleet_environment, profile_of
from tests.manifests import GPU, pod
from tests.releases import code_of
from tests.rig import Rig

EAST, WEST = "nodemedic@us-east-1", "nodemedic@us-west-2"
BOTH = f"--stack={EAST},{WEST}"


def answer(result, status=0):
    assert result.returncode == status, result.stdout + result.stderr
    return json.loads(result.stdout)


@pytest.fixture(autouse=True)
def in_the_west(monkeypatch):
    """Makes the western stack another one. Takes a function that changes each of its replies."""
    invoke, changes = Stack._invoke, []

    def changed(stack, request):
        reply = invoke(stack, request)
        if stack.address.label == WEST:
            stack.id = "west"
            for change in changes:
                change(reply, stack)
        return reply

    monkeypatch.setattr(Stack, "_invoke", changed)
    return changes.append


def test_stack_that_is_reached_under_two_names_counts_once(rig):
    rig.do("pause")
    found = answer(rig.cli("status", f"--stack={EAST},nodemedic@eu-west-1", "--json"), status=4)
    assert found["totals"]["pauses"] == 1
    assert f"the same stack as {EAST}" in found["stacks"][1]["error"]


def test_status_has_a_row_for_each_cluster_and_their_totals(rig):
    [node] = rig.group()
    rig.do("quarantine", node=node.name)
    found = answer(rig.cli("status", BOTH, "--json"))
    assert [(one["stack"], one["cluster"], one["state"]) for one in found["stacks"]] == [
        (EAST, "sandbox", "answered"),
        (WEST, "sandbox", "answered"),
    ]
    assert found["stacks"][0]["result"]["cordons"] == rig.ask("status")["cordons"]
    assert (found["totals"]["cordons"], found["incomplete"]) == (2, [])
    rows = [line.split() for line in rig.cli("status", BOTH).stdout.splitlines()]
    assert [row[0] for row in rows[:4]] == ["Cluster", "sandbox", "sandbox", "Total"]


@pytest.mark.parametrize("command", ["status", "gpus", "report", "doctor", "pause", "resume"])
def test_stack_that_does_not_answer_is_unknown_and_the_others_answer(rig, command):
    found = answer(rig.cli(command, "--stack=lost,nodemedic", "--json"), status=4)
    lost, ours = found["stacks"]
    assert (lost["state"], lost["result"], ours["state"]) == ("unknown", None, "answered")
    assert 'no stack "lost"' in lost["error"]
    assert set(lost["figures"].values()) <= {None}
    assert found["incomplete"] == list(found["totals"])
    shown = rig.cli(command, "--stack=lost,nodemedic")
    assert (shown.returncode, shown.stdout.splitlines()[1].split()[:2]) == (4, ["lost", "unknown"])
    assert 'no stack "lost"' in shown.stdout


def test_cluster_out_of_reach_has_unknown_figures_and_not_zeros(rig):
    rig.fault("kubernetes", "reset", 600)
    found = answer(rig.cli("status", BOTH, "--json"))
    assert (found["totals"]["cordons"], found["totals"]["sick_nodes"]) == (None, None)
    assert found["totals"]["incidents"] == 0


def test_utilisation_is_the_mean_over_the_measured_gpus(rig, in_the_west):
    [node] = rig.group(type="g5.12xlarge")
    rig.run(pod("trainer", limits={GPU: "2"}))
    names = {"ClusterName": "sandbox", "InstanceId": node.instance_id, "NodeName": node.name}
    rig.put_metric("node_gpu_utilization", names, {0: 20})

    def larger_and_busier(reply, _):
        reply["result"] |= {"total_gpus": 12, "utilisation": 100}
        reply["result"]["nodes"][0]["gpus"] = 12

    in_the_west(larger_and_busier)
    totals = answer(rig.cli("gpus", BOTH, "--json"))["totals"]
    assert (totals["total_gpus"], totals["allocated_gpus"], totals["utilisation"]) == (16, 4, 80)


def test_incidents_are_one_list_that_names_each_ones_cluster(rig):
    first, second = rig.group(size=2)
    for node in (first, second):
        assert rig.do("quarantine", node=node.name)["cluster"] == "sandbox"
    found = answer(rig.cli("incidents", BOTH, "--limit=3", "--json"))
    assert [(one["node"], one["cluster"], one["stack"]) for one in found] == [
        (second.name, "sandbox", EAST),
        (second.name, "sandbox", WEST),
        (first.name, "sandbox", EAST),
    ]
    for more in ([], ["--timeline", "--since=1h"]):
        assert f"sandbox ({WEST})  quarantine" in rig.cli("incidents", BOTH, *more).stdout
    partial = rig.cli("incidents", "--stack=nodemedic,lost", "--json")
    assert (len(answer(partial, status=4)), "lost: Unknown" in partial.stderr) == (2, True)


def test_incident_is_found_in_whichever_cluster_has_it(rig, in_the_west):
    known = rig.do("pause")["id"]
    assert rig.cli("incidents", "nosuch", BOTH).returncode == 2
    in_the_west(lambda reply, _: reply.update(ok=False, kind="bad_request", error="no incident"))
    assert [one["stack"] for one in answer(rig.cli("incidents", known, BOTH, "--json"))] == [EAST]
    # A change that one stack has refused must not pass for done everywhere.
    found = answer(rig.cli("pause", "--remedy=disk", BOTH, "--json"), status=2)
    assert [one["state"] for one in found["stacks"]] == ["answered", "refused"]


@pytest.mark.parametrize("is_readable", [True, False])
def test_stack_of_another_release_is_named(rig, in_the_west, is_readable):
    def newer(reply, stack):
        stack.version = "9.9.9"
        if not is_readable:
            del reply["result"]["holds"]

    in_the_west(newer)
    shown = rig.cli("status", BOTH)
    assert shown.returncode == (0 if is_readable else 4)
    assert f"It runs nodemedic 9.9.9, and this command is {__version__}" in shown.stdout


def test_doctor_fails_if_one_clusters_check_does(rig):
    rig.group("late", size=0, hook=False)
    found = answer(rig.cli("doctor", BOTH, "--json"), status=1)
    assert found["totals"]["failed"] == 2 * found["stacks"][0]["figures"]["failed"] > 0
    assert "install-hooks" in rig.cli("doctor", BOTH).stdout


def test_report_as_a_file_has_each_cluster_and_says_which_is_missing(rig, tmp_path):
    stacks = "--stack=nodemedic,lost"
    result = rig.cli("report", stacks, "--csv", "--html", tmp_path / "report.html")
    rows = list(csv.DictReader(result.stdout.splitlines()))
    states = {row["stack"]: row["value"] for row in rows if row["section"] == "stack"}
    assert (result.returncode, states) == (4, {"nodemedic": "answered", "lost": "unknown"})
    assert {row["name"] for row in rows if row["section"] == "totals"} == {"incomplete"}
    assert len(rows) > len(rig.cli("report", "--csv").stdout.splitlines())
    assert "lost" in result.stderr
    assert "The report of sandbox (nodemedic)" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    "arguments",
    [
        ["drain", "node", BOTH],
        ["drain", "node", f"--stack={EAST}", f"--stack={WEST}"],
        [BOTH, "uninstall"],
        ["override", "disk.mode=off", "--for=1h", BOTH],
        ["policy", "rollback", BOTH],
    ],
)
def test_any_other_change_takes_exactly_one_stack(rig, arguments, monkeypatch):
    monkeypatch.setenv("NODEMEDIC_STACK", "nodemedic")
    result = rig.cli(*arguments)
    assert (result.returncode, "exactly one stack" in result.stderr) == (2, True)
    assert rig.incidents() == []


def test_bad_request_is_refused_once_and_sent_to_no_stack(rig):
    result = rig.cli("pause", "--for=soon", BOTH)
    assert (result.returncode, len(result.stderr.splitlines()), rig.incidents()) == (2, 1, [])


@pytest.mark.sandbox
@pytest.mark.slow
def test_each_profile_reaches_its_own_stack_whatever_ails_the_others(
    rig, tmp_path, tmp_path_factory
):
    other = Rig(Sandbox.up(tmp_path / "other", empty=True, schedules=False))
    stale = {
        "Version": 1,
        "AccessKeyId": "a",
        "SecretAccessKey": "b",
        "Expiration": "2020-01-01T00:00Z",
    }
    (tmp_path / "stale.py").write_text(f"print({json.dumps(stale)!r})")
    more = (
        f"[profile stale]\nregion = us-east-1\nendpoint_url = http://127.0.0.1:0\n"
        f"credential_process = {sys.executable} {tmp_path}/stale.py\n"
    )
    env = fleet_environment(tmp_path, {"research": rig, "prod": other}, more)

    def run(*arguments, status=0):
        return answer(forked_cli.run(*arguments, "--json", env=env), status)

    def paused():
        return [one.ask("status")["paused"] for one in (rig, other)]

    try:
        run("pause", "--stack=prod")
        assert paused() == [False, True]
        found = run("pause", "--stack=all,nodemedic/stale,nodemedic/typo", status=4)["stacks"]
        assert paused() == [True, True]
        assert [one["state"] for one in found] == ["answered"] * 2 + ["unknown"] * 2
        assert ('"stale"' in found[2]["error"], "expired" in found[2]["error"]) == (True, True)
        assert "typo" in found[3]["error"]
        run("resume", "--stack=all")
        assert paused() == [False, False]

        other.redeploy(code=code_of("ddcf482", tmp_path_factory))
        shown = forked_cli.run("status", "--stack=all", env=env)
        assert "It runs an earlier release" in shown.stdout.partition("\nprod\n")[2]
        assert (shown.returncode, "1 of 2 stacks answered" in shown.stdout) == (4, True)
    finally:
        other.down()


@pytest.mark.sandbox
@pytest.mark.slow
def test_ctrl_c_shows_the_answers_that_a_hanging_stack_holds_up(rig, tmp_path):
    # It takes connections, and never answers.
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"http://127.0.0.1:{silent.getsockname()[1]}"
        hanging = profile_of("hanging", rig).replace(rig.env()["AWS_ENDPOINT_URL"], address)
        env = os.environ | fleet_environment(tmp_path, {"prod": rig}, hanging)
        command = [sys.executable, "-m", "nodemedic.cli", "pause", "--json"]
        with subprocess.Popen(
            [*command, "--stack=prod,nodemedic/hanging"],
            env=env,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            # A shell starts a background job with Ctrl-C ignored, which its children inherit.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as asking:
            waiting_for = asking.stderr.readline()
            asking.send_signal(signal.SIGINT)
            found, errors = asking.communicate(timeout=30)
    assert "nodemedic/hanging" in waiting_for
    assert (asking.returncode, errors) == (4, "")
    prod, hung = json.loads(found)["stacks"]
    assert hung["state"] == "unknown"
    # On a busy machine, the command may have been waiting for both.
    assert prod["state"] == "answered" or "prod" in waiting_for
