"""`policy apply`, `history` and `rollback`, and how a deploy's file fits in with them."""

import json
import time

import pytest

from nodemedic.policy.yaml_file import MAX_BYTES
from nodemedic.runtime.background import side_by_side
from tests import samples
from tests.chat import INTERACTIVE, ON_CALL, VISITOR, typed
from tests.manifests import budget, deployment
from tests.rig import until
from tests.sick_nodes import AUTO, policy, reboots


def capped(starts):
    return f"guards: {{max_per_hour: {starts}}}\n"


def apply(rig, text, **fields):
    return rig.ask("apply-policy", policy=text, **fields)


def cap(rig):
    return rig.ask("policy")["policy"]["guards"]["max_per_hour"]


def history(rig):
    """Oldest first."""
    return [(one["version"], one["source"]) for one in rig.ask("policy", action="history")][::-1]


def as_a_newer_release(rig, number, **fields):
    latest = rig.record("policy", f"{number - 1:09}")
    rig.put_records("policy", {f"{number:09}": latest | {"number": number} | fields})


@pytest.fixture
def file(tmp_path):
    return tmp_path / "policy.yaml"


@pytest.mark.both
def test_applied_file_becomes_the_next_version_and_slack_is_told(rig, file):
    file.write_text(capped(20) + "slack: {approvers: [U0NEWCOMER]}")
    tried = rig.cli("policy", "apply", file, "--dry-run")
    assert "guards.max_per_hour: 10 -> 20" in tried.stdout
    assert (tried.returncode, cap(rig), history(rig)) == (0, 10, [(1, "deploy")])

    done = json.loads(rig.cli("policy", "apply", file, "--reason", "launch", "--json").stdout)
    assert (done["previous"], done["version"], cap(rig)) == (1, 2, 20)
    assert done["changes"] == [
        {"key": "guards.max_per_hour", "old": 10, "new": 20},
        {"key": "slack.approvers", "old": [], "new": ["U0NEWCOMER"]},
    ]
    latest, recorded = rig.ask("policy", action="history")[0], rig.incident("apply-policy")
    assert (latest["by"], latest["reason"]) == (recorded["requested_by"], "launch")
    assert "U0NEWCOMER" in json.dumps(rig.announced(recorded))
    assert rig.ask("status")["policy_version"] == rig.ask("policy")["version"] == 2
    assert "2 (in force)" in rig.cli("policy", "history").stdout


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbfguards:\r\n  max_per_hour: 20\r\n",
        "# caf\xe9\nguards: {max_per_hour: 20}".encode("utf-16"),
        "---\nGuards:\n\xa0\xa0max_per_hour: '20'  # needs bearer authentication\n\n".encode(),
    ],
)
def test_file_as_people_save_it_is_the_same_version_as_a_clean_one(rig, file, saved):
    file.write_bytes(saved)
    assert (rig.cli("policy", "APPLY", file).returncode, cap(rig)) == (0, 20)
    again = apply(rig, capped(20))
    assert (again["is_new"], again["version"]) == (False, 2)


def test_bad_file_changes_nothing_and_gets_each_fault_with_its_line(rig, file):
    file.write_text("disk: {mode: atuo}\n" + capped(20) + "helth: {}\n")
    refused = rig.cli("policy", "apply", file)
    assert refused.returncode == 2
    assert [line.split(":")[1] for line in refused.stderr.splitlines()] == ["1", "3"]
    for fields in ({"policy": file.read_text()}, {"policy": "#" * (MAX_BYTES + 1)}, {}):
        assert rig.request("apply-policy", **fields)["kind"] == "bad_request"
    for words in (
        ["apply"],
        ["aply", file],
        ["rollback", "x"],
        ["rollback"],
        ["show", "--dry-run"],
    ):
        assert rig.cli("policy", *words).returncode == 2
    assert (cap(rig), history(rig)) == (10, [(1, "deploy")])


def test_largest_file_fits_the_table_and_stays_out_of_the_audit_trail(rig):
    apply(rig, (capped(20) + "#").ljust(MAX_BYTES, '"'))
    rig.kill_workers()
    assert cap(rig) == 20
    assert len(json.dumps(rig.stored(rig.incident("apply-policy")))) < 5000


def test_rollback_stores_an_earlier_file_as_the_next_version(rig):
    for starts in (20, 30):
        apply(rig, capped(starts))
    assert (rig.cli("policy", "rollback", "--dry-run").returncode, cap(rig)) == (0, 30)
    assert (rig.cli("policy", "rollback").returncode, cap(rig)) == (0, 20)
    assert (rig.cli("policy", "rollback", "1").returncode, cap(rig)) == (0, 10)
    assert rig.cli("policy", "rollback", "9").returncode == 2
    assert [one["restores"] for one in rig.ask("policy", action="history")[:3]] == [1, 2, None]


def test_of_two_who_apply_at_once_one_is_refused(rig):
    rig.ask("policy")
    rig.set_account(latency=0.2)
    applies = [lambda n=n: rig.request("apply-policy", policy=capped(n)) for n in (20, 30)]
    answers = side_by_side(applies)
    [winner] = [one["result"] for one in answers if one["ok"]]
    assert (winner["version"], cap(rig)) == (2, winner["changes"][0]["new"])
    assert len(history(rig)) == 2


def test_job_that_expects_an_outdated_version_is_refused(rig, file):
    file.write_text(capped(30))
    apply(rig, capped(20), requested_by="dana")
    refused = rig.cli("policy", "apply", file, "--if-version", "1")
    assert (refused.returncode, cap(rig), "dana" in refused.stderr) == (2, 20, True)
    assert (rig.cli("policy", "apply", file, "--if-version", "2").returncode, cap(rig)) == (0, 30)


def test_override_stays_on_top_of_a_new_version(rig):
    rig.ask("override", setting="guards.max_per_hour=3", for_="1h")
    assert (apply(rig, capped(20))["overridden"], cap(rig)) == (["guards.max_per_hour"], 3)
    rig.ask("override", clear=True)
    assert cap(rig) == 20


def test_only_a_deploy_whose_file_has_changed_becomes_a_version(rig):
    rig.deploy(capped(11))
    apply(rig, capped(20))
    rig.redeploy(policy="# the same\r\nguards:\r\n  max_per_hour: 11\r\n")
    rig.sweep()
    assert cap(rig) == 20
    for starts in (12, 11):
        rig.redeploy(policy=capped(starts))
        side_by_side([rig.sweep, rig.sweep, lambda: rig.ask("status")])
        assert cap(rig) == starts
    assert history(rig) == [(1, "deploy"), (2, "apply"), (3, "deploy"), (4, "deploy")]
    # Slack hears of the apply, and of the deploy that replaced it.
    assert len(rig.incidents("apply-policy")) == 2


def test_old_package_beside_the_new_one_or_back_after_a_failed_deploy_stores_nothing(rig):
    rig.sweep()
    old = rig.runtime.package
    rig.redeploy(policy=capped(12))
    new = rig.runtime.package
    for rig.runtime.package in (new, old, new, old):
        rig.kill_workers()
        rig.sweep()
        assert cap(rig) == 12

    def verdict():
        return next(one["status"] for one in rig.ask("doctor")["checks"] if one["name"] == "policy")

    assert verdict() == "failed"
    rig.ask("roll-back-policy")
    rig.sweep()
    assert (verdict(), cap(rig)) == ("ok", 10)
    assert history(rig) == [(1, "deploy"), (2, "deploy"), (3, "rollback")]


def test_version_that_cannot_be_read_is_reported_once_and_the_last_good_one_stays(rig):
    apply(rig, capped(20))
    as_a_newer_release(rig, 3, text=capped(30) + "teleport: {mode: auto}")
    rig.kill_workers()
    status = rig.ask("status")
    assert (cap(rig), status["policy_version"], list(status["unreadable_policies"])) == (
        20,
        2,
        ["3"],
    )
    for _ in range(2):
        rig.sweep()
        rig.settle()
    assert [one["ending"] for one in rig.incidents("finding")] == ["policy_not_read"]
    assert not rig.request("roll-back-policy", to=3)["ok"]
    assert rig.ask("roll-back-policy")["version"] == 4
    assert (cap(rig), rig.ask("status")["unreadable_policies"]) == (20, {})


def test_damaged_record_is_passed_over_and_keeps_its_number(rig):
    rig.expects_errors = True
    apply(rig, capped(20))
    as_a_newer_release(rig, 3, text=None)
    assert (cap(rig), rig.ask("status")["unreadable"]) == (20, ["policy/000000003"])
    assert (apply(rig, capped(30))["version"], cap(rig)) == (4, 30)


def test_it_says_which_rights_the_stack_lacks(rig):
    needy = "memory: {workloads: [{namespace: ml, name: api, ceiling: 4Gi}]}\n"
    needy += "metrics: {source: prometheus, prometheus: {url: 'https://127.0.0.1', secret: other}}"
    missing = apply(rig, needy, dry_run=True)["missing_rights"]
    assert [one["key"] for one in missing] == ["memory.workloads", "metrics.prometheus.secret"]
    assert "rbac-memory.yaml" in missing[0]["fix"]
    rig.deploy(granted := needy.splitlines()[0])
    assert apply(rig, f"{granted}\n{capped(20)}")["missing_rights"] == []


@pytest.mark.parametrize(
    ("step", "keys"),
    [
        ("reboot", []),
        ("{pod: remount}", ["rules.steps.pod"]),
        ("{document: nodemedic-remount}", ["rules.steps.document"]),
    ],
)
def test_it_says_which_rights_a_rule_lacks(rig, step, keys):
    text = f"rules: [{{name: lustre, when: {{condition: LustreStuck}}, steps: [{step}]}}]\n"
    text += "scopes: [{groups: [inference-*], health: {replace: 'off'}}]"
    applied = apply(rig, text)
    assert [one["key"] for one in applied["missing_rights"]] == keys
    assert {one["key"] for one in applied["changes"]} == {"rules", "scopes"}
    assert not apply(rig, text)["is_new"]
    rig.redeploy(policy=text)
    assert apply(rig, text)["missing_rights"] == []


def test_approvers_and_channels_are_live_and_slack_cannot_change_them(rig):
    rig.deploy(f"slack: {{approvers: [{ON_CALL}]}}", parameters=INTERACTIVE)
    typed(rig, "pause", VISITOR)
    apply(rig, f"slack: {{approvers: [{VISITOR}], channels: {{ml: C0ML}}}}")
    rig.simulation.slack.invite_to(["C0ML"])
    typed(rig, "pause", ON_CALL)
    assert not rig.ask("status")["paused"]
    for text in ("policy rollback", "policy apply x.yaml", "roll-back-policy", "apply-policy"):
        typed(rig, text, VISITOR)
    assert "2 (in force)" in typed(rig, "policy history", VISITOR)
    [node] = rig.group()
    rig.run(deployment("server"))
    typed(rig, f"drain {node.name}", VISITOR)
    rig.ended("drain", state="done")
    until(lambda: rig.slack("C0ML"))


def test_open_incident_goes_on_under_the_new_version(rig):
    rig.deploy(policy())
    [node] = rig.group(reboot_time=0.5)
    rig.break_node(node, "xid-119")
    rig.sweep()
    rig.incident("health", held_by="approval")
    time.sleep(1800)
    apply(rig, policy(**AUTO))
    until(lambda: reboots(rig), timeout=60)


def test_incident_that_sleeps_for_hours_is_woken(rig):
    [node] = rig.group()
    rig.send(samples.health([node.instance_id], 10 * 3600, "SYSTEM_REBOOT_MAINTENANCE_SCHEDULED"))
    rig.incident("evacuate")
    rig.settle()
    apply(rig, "evacuate: {maintenance_lead: 12h}")
    until(lambda: rig.cordoned(node), timeout=60)


@pytest.mark.parametrize(("mode", "answer"), [("off", "approve"), ("off", "close"), ("notify", "")])
@pytest.mark.parametrize("has_begun", [False, True])
def test_switching_reboots_off_leads_to_no_replacement_unasked(rig, mode, answer, has_begun):
    rig.deploy(policy(reboot="auto" if has_begun else "approve", replace="auto"))
    [node] = rig.group(max=3)
    rig.run(deployment("server"), budget("server"))
    rig.break_node(node, "xid-119")
    rig.sweep()
    rig.noted("eviction_refused" if has_begun else "proposed")
    apply(rig, policy(reboot=mode, replace="auto"))
    time.sleep(10)
    rig.delete_budget("server")
    time.sleep(120)
    assert (reboots(rig), rig.sizes()[1], rig.cordoned(node)) == (0, 1, True)
    if answer:
        rig.ask(answer, id=rig.incident("health", held_by="approval")["id"])
    for _ in range(3):
        time.sleep(60)
        rig.sweep()
    assert (rig.instance_state(node) == "terminated") == (answer == "approve")


def test_version_that_switches_evacuate_off_lets_no_instance_go_in_the_middle_of_its_drain(rig):
    [node] = rig.group()
    rig.run(deployment("server"), budget("server"))
    rig.scale_in(node)
    rig.noted("eviction_refused")
    apply(rig, "evacuate: {mode: 'off'}")
    time.sleep(120)
    assert rig.called("CompleteLifecycleAction") == []
    rig.delete_budget("server")
    assert (rig.ended("evacuate")["state"], rig.pods(node)) == ("done", [])


@pytest.mark.parametrize(("packed", "live"), [("off", "auto"), ("auto", "off")])
def test_cold_function_drains_by_the_live_policy(rig, packed, live):
    rig.deploy(f"evacuate: {{mode: '{packed}'}}")
    [node] = rig.group(spot=True)
    apply(rig, f"evacuate: {{mode: '{live}'}}")
    rig.kill_workers()
    rig.send(samples.spot(node.instance_id))
    time.sleep(10)
    assert rig.cordoned(node) == (live == "auto")


@pytest.mark.parametrize("is_warm", [True, False])
def test_forced_drain_waits_a_second_for_the_table_and_then_uses_what_it_has(rig, is_warm):
    """Only the policy that it should fall back on lets it drain."""
    rig.deploy("evacuate: {mode: 'off'}" if is_warm else "")
    [node] = rig.group(spot=True)
    apply(rig, "" if is_warm else "evacuate: {mode: 'off'}")
    if is_warm:
        rig.invoke("EventsFunction", samples.spot("i-0123456789abcdef0"))
    time.sleep(60)
    rig.fault("dynamodb", "hang", 30)
    rig.expects_errors = True
    rig.send(samples.spot(node.instance_id))
    until(lambda: rig.cordoned(node), timeout=1.5, every=0.05)


def test_reading_the_policy_adds_no_round_trip_to_a_spot_drain(rig):
    def time_to_cordon(node):
        began = time.time()
        rig.send(samples.spot(node.instance_id))
        until(lambda: rig.cordoned(node), every=0.01)
        return time.time() - began

    first, second = rig.group(size=2, spot=True)
    rig.set_account(latency=0.2)
    under_the_packed = time_to_cordon(first)
    rig.ended("evacuate")
    apply(rig, capped(20))
    rig.kill_workers()
    assert time_to_cordon(second) == pytest.approx(under_the_packed, abs=0.1)


def test_sizes_and_percentages_are_shown_with_their_units(rig):
    rig.deploy()
    text = "disk: {threshold: 80%, max_size: 2Ti, settle: 120s}"
    changes = rig.ask("apply-policy", policy=text)["changes"]
    shown = {one["key"]: (one["old"], one["new"]) for one in changes}
    assert shown["disk.threshold"] == ("85%", "80%")
    assert shown["disk.max_size"] == ("1000Gi", "2048Gi")
    live = rig.ask("policy")
    assert (live["as_written"]["disk"]["settle"], live["policy"]["disk"]["threshold"]) == ("2m", 80)
    # What is shown can be pasted back into a file.
    pasted = rig.ask("apply-policy", policy=json.dumps({"disk": live["as_written"]["disk"]}))
    assert pasted["changes"] == []


def test_scope_that_changes_its_place_is_shown_as_moved(rig, tmp_path):
    first, second = ({"groups": [name], "disk": {"mode": "off"}} for name in "ab")
    rig.deploy(json.dumps({"scopes": [first, second]}))
    (file := tmp_path / "policy.yaml").write_text(json.dumps({"scopes": [second, first]}))
    shown = rig.cli("policy", "apply", file).stdout
    [line] = [one for one in shown.splitlines() if "scopes:" in one]
    assert "moved to place 1 {groups: [b]" in line
