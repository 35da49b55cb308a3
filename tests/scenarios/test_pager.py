"""Who is called, and when that ends. The teams' notices, `why` and overrides are here too."""

import json

import pytest

from tests import samples
from tests.full_disks import ending_of
from tests.incident_facts import (
    concluded,
)
from tests.jobs import STOPS_SLOWLY, pytorch_job
from tests.manifests import budget, daemonset, deployment, namespace, pod
from tests.rig import until

CLEANER = "cleaners: [{namespace: ml, daemonset: agent, period: 1s}]"
ALL_CLEARS = {"PagerAllClear": "true"}


def attributes(page):
    return {name: one["Value"] for name, one in page["MessageAttributes"].items()}


def red(rig):
    every = (one for top in rig.slack() for one in (top, *top["replies"]))
    return [one for one in every if "🚨" in one["text"]]


def test_nearly_full_disk_that_a_cap_holds_pages_and_its_repair_sends_the_all_clear(rig):
    rig.deploy(f"disk: {{{CLEANER}}}\nguards: {{max_per_hour: 0}}", parameters=ALL_CLEARS)
    [node] = rig.group()
    rig.run(daemonset("agent"))
    rig.disk(node, 99, "restart")
    [page] = until(rig.published)
    held = rig.incident("disk", held_by="max_per_hour")
    for words in (
        "at 99%",
        "max_per_hour",
        "Severity: critical",
        f"nodemedic approve {held['id']}",
    ):
        assert words in page["Message"]
    assert until(lambda: red(rig))[0]["text"].startswith("<!here>")

    # It takes no deploy.
    rig.ask("override", setting="guards.max_per_hour=5", for_="1h")
    assert rig.ended("disk")["resolved_at"]
    [_, clear] = rig.published()
    assert attributes(clear) == attributes(page) | {"status": "resolved"}
    assert f"Key: {attributes(page)['key']}" in clear["Message"]
    until(lambda: not red(rig))


def test_all_clear_needs_opting_in_and_one_that_fails_is_sent_later(rig):
    [node] = rig.group()
    rig.run(deployment("server"), budget("server"))
    rig.ask("close", id=rig.do("drain", node=node.name, timeout="1s")["id"])
    assert [attributes(one)["status"] for one in rig.published()] == ["firing"]
    rig.redeploy(parameters=ALL_CLEARS)
    failed = rig.do("drain", node=node.name, timeout="1s")
    rig.fault("sns", "fail", 600)
    rig.ask("close", id=failed["id"])
    rig.clear_faults()
    rig.sweep()
    rig.sweep()
    _, page, clear = rig.published()
    assert attributes(page)["key"] == attributes(clear)["key"]
    assert "Closed by tester" in clear["Message"]
    until(lambda: not red(rig))


@pytest.mark.both
def test_drill_and_real_pages_take_an_alarms_shape_once_a_pager_is_subscribed(rig):
    # The sandbox calls no endpoint.
    pager = {"Protocol": "https", "Endpoint": "https://127.0.0.1:1/enqueue"}
    rig.aws("sns").subscribe(TopicArn=rig.resources()["PagerTopic"], **pager)
    result = rig.cli("drill", "--page", "--clear-after", "0s")
    assert (result.returncode, "enqueue" in result.stdout) == (0, False), result.stderr
    [node] = rig.group()
    rig.run(deployment("server"), budget("server"))
    rig.do("drain", node=node.name, timeout="1s")
    for page, state in zip(rig.published(), ("ALARM", "OK", "ALARM"), strict=True):
        alarm = json.loads(page["Message"])
        assert (alarm["NewStateValue"], alarm["AlarmName"]) == (state, attributes(page)["key"])
        assert page["Subject"].startswith(f"{state}: ")
    assert rig.cli("drill", "no-such-node", "--page").returncode == 2
    assert len(rig.published()) == 3


def test_persons_own_command_that_is_refused_calls_nobody(rig):
    [node] = rig.group()
    rig.run(pod("bare", node.name))
    assert rig.cli("drain", node.name).returncode == 1
    assert "<!" not in rig.posted("Needs a person")["text"]
    assert rig.published() == []


def test_incidents_that_share_a_summary_call_from_the_top_level_and_none_stays_red(rig):
    rig.deploy("disk: {settle: 2s}")
    for node in rig.group(size=4):
        rig.disk(node, 91, "never")
    incidents = rig.ended("disk", count=4)
    ending = concluded(rig, incidents[0], "after", "has_cleaners", "clean_host_mode")
    assert ending == ("disk_still_full", None, False, "notify")
    summary = rig.posted("2 need")
    assert summary["text"].startswith("<!here>")
    until(lambda: len(red(rig)) == 5)
    assert "<!" not in json.dumps([top["replies"] for top in rig.slack()])
    for one in incidents:
        rig.ask("close", id=one["id"])
    until(lambda: not red(rig), explain=rig.all_of_slack)


def test_each_team_hears_of_its_own_pods_and_can_ask_why_once_they_are_gone(rig):
    rig.deploy("slack: {channels: {ml: C0ML, vision: C0VISION, lost: C0UNINVITED, idle: C0IDLE}}")
    [doomed] = rig.group(spot=True, boot_time=600)
    for name in ("vision", "lost"):
        rig.apply(namespace(name))
        rig.run(deployment(f"{name}-server", ns=name), ns=name)
    rig.run(*pytorch_job("llm", [doomed, *rig.group("spare")], **STOPS_SLOWLY))
    [gone] = rig.pods(ns="vision")
    rig.send(samples.spot(doomed.instance_id))
    incident = rig.ended("evacuate")
    rig.sweep_until(lambda: "✅ Done" in rig.all_of_slack())
    rig.settle()
    [ours], [theirs] = rig.slack("C0ML"), rig.slack("C0VISION")
    [told] = [one["text"] for one in incident["timeline"] if one["kind"] == "job_told"]
    [notice] = rig.facts(incident, "job_told")
    assert (notice["job"]["name"], notice["told"], told in ours["text"]) == ("llm", 2, True)
    assert incident["title"] in theirs["text"]
    assert "of vision-server" in theirs["text"]
    assert ("vision" in str(ours), "llm" in str(theirs), "lost" in str(theirs)) == (False,) * 3
    assert rig.slack("C0IDLE") == []
    [channels] = [one for one in rig.ask("doctor")["checks"] if one["name"] == "slack.channels"]
    assert channels["detail"] == "C0UNINVITED: Slack refused: not_in_channel"

    def why(name):
        return [(one["incident"], one["what"]) for one in rig.ask("why", name=name)["occasions"]]

    assert why(f"vision/{gone['metadata']['name']}") == [(incident["id"], "evicted")]
    assert why("ml/llm-1") == [(incident["id"], told)]
    assert why("ml/llm") == [(incident["id"], f"1 pod: evicted; {told}")]
    assert why("vision/vision-server-other") == why("ml/vision-server") == []
    assert "no record of ml/nothing" in rig.cli("why", "ml/nothing").stdout


def test_override_changes_a_mode_for_a_while_and_never_stops_a_forced_drain(rig):
    rig.deploy(f"disk: {{mode: 'off', settle: 0s, {CLEANER}}}")
    first, second = rig.group(size=2)
    rig.run(daemonset("agent"))
    deployed = rig.ask("status")["policy_hash"]
    for setting, says in {
        "evacuate.mode=off": "cannot switch forced drains off",
        "evacuate.mode=notify": "cannot switch forced drains off",
        "evacuate.override_budgets=false": "is no mode or guard",
        "disk.mod=auto": 'did you mean "disk.mode"',
        "guards.max_nodes=many": "expected a number of nodes",
    }.items():
        refused = rig.cli("override", setting, "--for", "1h")
        assert (refused.returncode, says in refused.stderr) == (2, True)

    assert rig.cli("override", "Disk.Mode=Auto", "--for", "8h", "--reason", "a try").returncode == 0
    status = rig.ask("status")
    assert (status["modes"]["disk"], status["policy_hash"]) == ("auto", deployed)
    assert status["overrides"][0]["by"] == rig.incident("override")["requested_by"]
    assert "Override: disk.mode=auto until" in rig.cli("status").stdout
    assert "  mode: auto  # overridden" in rig.cli("policy", "show").stdout
    rig.disk(first, 91, "restart")
    assert ending_of(rig, rig.ended("disk")) == ("disk_cleared", 91, 43, "ml/agent")

    assert rig.cli("override", "--clear").returncode == 0
    rig.disk(second, 91, "restart")
    rig.settle()
    assert (len(rig.incidents("disk")), rig.ask("policy")["overrides"]) == (1, [])
