"""Buttons and `/nodemedic`, through the function's URL."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from urllib.parse import urlencode

import pytest
import urllib3

from nodemedic.runtime.background import side_by_side
from nodemedic_sandbox import SandboxError
from nodemedic_sandbox.slack_app import signed
from tests import samples
from tests.chat import INTERACTIVE, ON_CALL, SECOND, VISITOR, deploy, reply, showing, typed
from tests.manifests import budget, deployment, namespace, pod, sandboxed
from tests.rig import kinds, until


def url(rig):
    return rig.ask("slack-manifest")["settings"]["interactivity"]["request_url"]


def post(address, body, headers):
    return urllib3.request("POST", address, body=body, headers=headers, retries=False).status


def command_form(text, team="T0SANDBOX", reply_to="http://127.0.0.1:1/"):
    fields = {"command": "/nodemedic", "text": text, "user_id": ON_CALL, "team_id": team}
    return urlencode(fields | {"response_url": reply_to})


@pytest.mark.both
def test_approval_is_given_once_by_an_approver_and_the_message_says_who(rig):
    deploy(rig, "health: {gpu_fault_for: 0s}")
    [node] = rig.group(max=2)
    rig.break_node(node, "xid-79")
    [held] = rig.sweep_until(lambda: rig.incidents("health", held_by="approval"))
    shown = showing(rig, held, "Approve", "Dismiss", "Pause")
    refused = rig.slack_click(held["id"], "Approve", VISITOR)
    assert "U0VISITOR is not in slack.approvers" in reply(refused)
    assert f"terminates {node.name}" in refused["asked"]

    def click(user):
        return reply(rig.slack_click(held["id"], "Approve", user, shown))

    clicks = side_by_side([partial(click, user) for user in (ON_CALL, SECOND)])
    answers = dict(zip((ON_CALL, SECOND), clicks, strict=True))
    [winner] = [user for user, text in answers.items() if not text.startswith("Nothing was done")]
    ended = rig.ended("health", state="done")
    assert winner in ended["approved_by"]
    assert (
        kinds(ended).count("clicked"),
        len(rig.called("TerminateInstanceInAutoScalingGroup")),
    ) == (1, 1)
    assert f"({winner}) clicked Approve" in showing(rig, held)["text"]
    assert "has changed since" in reply(rig.slack_click(held["id"], "Dismiss", ON_CALL, shown))
    assert "responses/" not in rig.logs()


def test_buttons_of_a_drain_and_of_a_hold(rig):
    deploy(rig)
    [node] = rig.group(max=3)
    rig.run(deployment("server"), pod("bare", node.name))
    failed = rig.do("drain", node=node.name, reason="kernel")
    showing(rig, failed, "Retry", "Dismiss")
    rig.kube("DELETE", "/api/v1/namespaces/ml/pods/bare")
    until(lambda: len(rig.pods()) == 1)
    reply(rig.slack_click(failed["id"], "Retry", ON_CALL))
    retried = rig.ended("drain", requested_by=f"u0oncall ({ON_CALL})")
    assert (retried["requested_because"], retried["state"]) == ("kernel", "done")
    assert node.name not in [one["spec"].get("nodeName") for one in rig.pods()]
    assert retried["id"] in showing(rig, failed, "Dismiss")["text"]
    reply(rig.slack_click(failed["id"], "Dismiss", ON_CALL))
    assert showing(rig, failed)["text"].startswith("✖️")

    rig.do("uncordon", node=node.name)
    drained = rig.do("drain", node=node.name)
    showing(rig, drained, "Uncordon")
    reply(rig.slack_click(drained["id"], "Uncordon", ON_CALL))
    until(lambda: rig.untouched(node))
    showing(rig, drained)

    held = rig.do("hold", group="gpu", min=1, for_="1h")
    showing(rig, held, "Extend", "Release")
    reply(rig.slack_click(held["id"], "Extend", ON_CALL))
    until(
        lambda: any(
            h["until"] > samples.stamp(samples.ago(-7000)) for h in rig.ask("status")["holds"]
        )
    )
    showing(rig, held, "Release")
    assert "every hold" in rig.slack_click(held["id"], "Release", ON_CALL)["asked"]
    until(lambda: rig.sizes()[0] == 0)


def test_no_button_stops_forced_work_not_even_one_that_was_shown_before_it(rig):
    deploy(rig)
    [node] = rig.group(spot=True, boot_time=600)
    rig.run(pod("slow", node.name, annotations=sandboxed(exit_after=30)), budget("slow"))
    rig.send(samples.health([node.instance_id], 86_400))
    waiting = rig.incident("evacuate")
    before = showing(rig, waiting, "Dismiss", "Pause")
    reply(rig.slack_click(waiting["id"], "Pause", ON_CALL))
    assert rig.ask("status")["paused"]
    before = showing(rig, waiting, "Dismiss")
    rig.interrupt(node)
    showing(rig, waiting)
    assert "Nothing was done" in reply(rig.slack_click(waiting["id"], "Dismiss", ON_CALL, before))
    assert rig.incident("evacuate")["state"] == "running"
    with pytest.raises(SandboxError, match="it has none"):
        rig.slack_click(waiting["id"], "Dismiss", ON_CALL)


def test_on_calls_channel_may_ask_only_an_approver_may_change_and_changes_are_seen_by_all(rig):
    deploy(rig)
    [node] = rig.group()
    rig.run(deployment("server"))
    rig.apply(pod("huge", limits={"nvidia.com/gpu": "8"}))
    for text, words in {
        "": "drain [NODE]",
        "Status": "no open incident",
        "policy show": "max_per_hour: 10",
        "gpus": "0 of 1 GPU allocated",
        "why-pending ml/huge": "gpu (min 0",
        "incidents": "No incidents",
        "uninstall": "only the CLI",
        "pause": "only an approver",
        "drian <!channel>": 'did you mean "drain"',
    }.items():
        assert words in typed(rig, text, VISITOR)
    assert "would be evicted" in typed(rig, f"drain {node.name} —dry-run")
    assert (rig.slack(), rig.writes(), rig.ask("status")["paused"]) == ([], [], False)
    typed(rig, f"Drain {node.name} —reason “it’s <!here> hot”")  # noqa: RUF001
    drained = rig.ended("drain", state="done")
    assert drained["requested_because"] == "it’s <!here> hot"  # noqa: RUF001
    assert rig.moved(drained) == ("drained", 1)
    assert "(U0ONCALL)" in rig.announced(drained)["text"]
    assert "<" not in rig.all_of_slack()
    assert "1 pod: evicted" in typed(rig, "why ml/server", VISITOR)

    rig.redeploy(policy="")
    assert "slack.approvers is empty" in typed(rig, "pause")


def test_team_reads_only_its_own_part_of_a_drain_and_other_channels_read_nothing(rig):
    rig.deploy("slack: {channels: {ml: C0ML, vision: C0READONLY}}", parameters=INTERACTIVE)
    [node] = rig.group()
    rig.apply(namespace("vision"))
    rig.run(deployment("server"))
    rig.run(deployment("rival", ns="vision"), ns="vision")
    drained = rig.do("drain", node=node.name)
    until(lambda: rig.slack("C0ML") and "Slack's refusals" in checks(rig))
    assert "restricted_action_read_only_channel" in checks(rig)["slack.channels"]["detail"]
    for text in ("incidents", f"incidents {drained['id']}", "why ml/server"):
        shown = typed(rig, text, VISITOR, channel="C0ML")
        assert (drained["id"] in shown, "rival" in shown) == (True, False)
    assert drained["id"] not in typed(rig, "incidents", VISITOR, channel="C0RANDOM")
    assert "vision/rival" in typed(rig, f"incidents {drained['id']}", VISITOR)


@pytest.mark.slow
@pytest.mark.sandbox
def test_request_that_is_not_slacks_or_not_new_is_refused_and_changes_nothing(rig):
    deploy(rig)
    address, body = url(rig), command_form("pause")
    foreign, huge = command_form("pause", team="T0OTHER"), body + "&x=" + "y" * 300_000
    for status, content, headers in [
        (401, body, {}),
        (401, body, signed(body, key="wrong")),
        (401, body + "x", signed(body)),
        (401, body, signed(body, at=time.time() - 301)),
        (401, body, signed(body) | {"X-Slack-Request-Timestamp": "soon"}),
        (403, foreign, signed(foreign)),
        (413, huge, signed(huge)),
        (400, "payload=[]", signed("payload=[]")),
    ]:
        assert post(address, content, headers) == status
    assert rig.called("SendMessage") == []

    rig.expects_errors = True
    body = command_form("pause", reply_to=rig.env()["AWS_ENDPOINT_URL"] + "/services/gone")
    headers = signed(body)
    assert [post(address, body, headers) for _ in range(2)] == [200, 409]
    until(lambda: rig.ask("status")["paused"])
    rig.ask("resume")
    rig.settle()
    # A new worker has no memory of it, and the table has.
    rig.kill_workers()
    until(lambda: post(address, body, headers) == 200)
    rig.settle()
    assert (rig.ask("status")["paused"], len(rig.incidents("pause"))) == (False, 1)


@pytest.mark.slow
@pytest.mark.parametrize("service", ["secretsmanager", "slack", "sqs"])
@pytest.mark.sandbox
def test_slack_gets_an_answer_while_what_the_function_needs_hangs(rig, service):
    deploy(rig)
    body, address = command_form("help"), url(rig)
    rig.fault(service, "hang", 600)
    assert post(address, body, signed(body)) == 503


def checks(rig):
    return {one["name"]: one for one in rig.ask("doctor")["checks"] if "lack" in one["name"]}


def change_secret(rig, **changes):
    secrets = rig.aws("secretsmanager")
    secret = json.loads(secrets.get_secret_value(SecretId="nodemedic-slack")["SecretString"])
    secrets.put_secret_value(SecretId="nodemedic-slack", SecretString=json.dumps(secret | changes))
    rig.settle()
    rig.kill_workers()


def test_manifest_and_doctor_prove_the_set_up(rig):
    assert "SlackFunction" not in rig.resources()
    assert "interactivity" not in rig.ask("slack-manifest")["settings"]
    assert "SlackInteractive" in rig.cli("slack-manifest", "--name", "medic").stderr
    deploy(rig)
    manifest = json.loads(rig.cli("slack-manifest").stdout)
    assert manifest["features"]["slash_commands"][0]["url"] == url(rig)
    assert manifest["features"]["slash_commands"][0]["command"].startswith("/nodemedic-sandbox-")
    [named] = rig.ask("slack-manifest", name="medic")["features"]["slash_commands"]
    assert named["command"] == "/medic"
    assert {"commands", "chat:write"} <= set(manifest["oauth_config"]["scopes"]["bot"])
    assert [n for n, one in checks(rig).items() if one["status"] != "ok"] == [
        "Slack signing secret"
    ]
    assert "checks passed" in typed(rig, "doctor")
    assert {one["status"] for one in checks(rig).values()} == {"ok"}
    assert rig.slack() == []

    change_secret(rig, channel="C0UNINVITED", signing_secret="mistyped")
    found = checks(rig)
    assert "not_in_channel" in found["Slack channel"]["detail"]
    assert found["Slack signing secret"]["status"] == "skipped"
    assert rig.slack_command("help", ON_CALL)["error"] == "dispatch_failed"
    change_secret(rig, channel="C0WRONG", signing_secret="")
    failed = {name for name, one in checks(rig).items() if not one["ok"]}
    assert failed == {"Slack channel", "Slack signing secret"}


@pytest.mark.sandbox
@pytest.mark.slow
def test_function_is_capped_and_where_it_cannot_be_the_doctor_says_why(rig):
    deploy(rig)
    rig.set_account(concurrency=10)
    rig.sweep()
    cap = checks(rig)["Slack's concurrency cap"]
    assert (cap["ok"], "limit of 10 is too low" in cap["detail"]) == (False, True)
    assert "drain [NODE]" in typed(rig, "help")

    rig.set_account(concurrency=105)
    rig.sweep()
    address, body = url(rig), command_form("pause")
    rig.kill_workers()
    rig.fault("secretsmanager", "hang", 600)
    with ThreadPoolExecutor(30) as pool:
        statuses = list(pool.map(lambda _: post(address, body, signed(body, key="x")), range(30)))
    assert 429 in statuses
    flood = [one for one in rig.invocations() if one["function"] == "SlackFunction"]
    assert max(sum(o["start"] <= one["start"] < o["end"] for o in flood) for one in flood) == 5
