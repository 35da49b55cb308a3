"""Work that an earlier release began is finished by today's code, which its CLI still drives."""

import json

import pytest

from nodemedic.engine.store import partition_of
from nodemedic.remedies.registry import REMEDIES
from tests import samples
from tests.aftermath import check_aftermath
from tests.full_disks import ending_of
from tests.manifests import budget, daemonset, deployment, pod
from tests.releases import code_of
from tests.rig import nodemedic, story, until

pytestmark = [pytest.mark.sandbox, pytest.mark.slow]

RELEASE, SURGES_BY_SCALING = "40574b7", "ddcf482"
POLICY = """
disk: {settle: 0s, clean_host: auto, cleaners: [{namespace: ml, daemonset: cleaner, period: 1h}]}
guards: {max_nodes: 100%}
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return code_of(RELEASE, tmp_path_factory)


def test_deployment_that_a_release_has_scaled_for_a_surge_is_scaled_back(rig, tmp_path_factory):
    surging = "evacuate: {surge_single_replicas: true}"
    rig.redeploy(policy=surging, code=code_of(SURGES_BY_SCALING, tmp_path_factory))
    # That release's role had this right.
    rig.kubectl("-n", "ml", "create", "role", "old", "--verb=list", "--resource=hpa")
    rig.kubectl("-n", "ml", "create", "rolebinding", "old", "--role=old", "--user=nodemedic")
    [node] = rig.group()
    rig.run(deployment("server"))
    rig.ask("drain", node=node.name)

    def replicas():
        return rig.kube("GET", "/apis/apps/v1/namespaces/ml/deployments/server")["spec"]["replicas"]

    until(lambda: replicas() == 2)
    rig.pause_workers()
    rig.redeploy(policy=surging, code="")
    rig.kill_workers()
    rig.group("spare")
    rig.sweep_until(lambda: replicas() == 1 and not rig.ask("status")["incidents"])
    assert rig.ended("drain")["state"] == "done"
    until(
        lambda: [one["spec"]["nodeName"] != node.name for one in rig.pods(app="server")] == [True]
    )


@pytest.mark.parametrize(("commit", "its_format"), [("40574b7", 1), ("ddcf482", 2)])
def test_work_under_way_finishes_rightly_after_the_upgrade(
    rig, tmp_path_factory, commit, its_format
):
    rig.redeploy(policy=POLICY, code=code_of(commit, tmp_path_factory))
    spot, hooked, drained, queued = rig.group(size=4)
    rig.run(*(pod(f"server-{n}", node.name, app="server") for n, node in enumerate([spot, hooked])))
    rig.run(budget("server"))
    [full] = rig.group("disks")
    rig.run(daemonset("cleaner"))
    rig.group("held", size=0, boot_time=600)

    rig.do("hold", group="held", min=1, for_="1h")
    rig.disk(full, 91, "host")
    # The old release answers here, and its `--json` has only sentences.
    until(lambda: "waiting after restarting" in rig.incident("disk")["reason"])
    rig.ask("pause", remedy="drain")
    assert rig.do("drain", node=drained.name)["held_by"] == "pause"
    rig.scale_in(hooked)
    rig.send(samples.spot(spot.instance_id))
    until(lambda: sum("Waiting for disruption" in story(one) for one in rig.incidents()) == 2)
    until(lambda: len(rig.slack()) == 6)
    # A notice and a follow-up that the old code queues and the new code takes.
    rig.fault("slack", "fail", 600)
    rig.ask("install-hooks")
    rebalance = {
        "kind": "rebalance",
        "at": samples.stamp(samples.ago()),
        "instance_id": queued.instance_id,
    }
    message = json.dumps({"schema_version": its_format, "signal": rebalance})
    queue = rig.resources()["FollowUpQueue"]
    before = {one["id"]: one for one in rig.incidents()}
    assert rig.record("incident", "hold/held")["schema_version"] == its_format

    rig.pause_workers()
    rig.redeploy(policy=POLICY.replace("period: 1h", "period: 0s"), code="")
    rig.kill_workers()
    rig.clear_faults()
    rig.aws("sqs").send_message(QueueUrl=queue, MessageBody=message)

    after = {one["id"]: one for one in rig.incidents()}
    for name, old in before.items():
        assert set(old) <= set(after[name])
        new = after[name]
        # Neither release shows the kinds of its facts, and the first did not store them.
        kinds = [entry.pop("kind") for entry in new["timeline"]][: len(old["timeline"])]
        assert {kind is None for kind in kinds} <= {its_format == 1}
        assert new["timeline"][: len(old["timeline"])] == old["timeline"]
        assert not old["closed_at"] or old.items() <= new.items()
    assert rig.ask("status")["pauses"][0]["remedy"] == "drain"
    assert rig.untouched(drained)

    rig.delete_budget("server")
    rig.ask("resume")
    rig.sweep_until(lambda: not rig.ask("status")["incidents"])
    ended = {one["subject"]: one for one in rig.incidents()}
    assert {rig.moved(ended[node.instance_id]) for node in (spot, hooked)} == {("evacuated", 1)}
    assert ending_of(rig, ended[full.instance_id]) == ("disk_cleared", 91, 43, "host")
    assert ended[drained.instance_id]["state"] == "done"
    assert rig.ended("evacuate", node=queued.name)["state"] == "notified"
    assert rig.hook_result(hooked)["result"] == "CONTINUE"
    assert len(rig.writes("/eviction")) == 3, "the cleaner is not restarted a second time"
    rig.do("release", group="held")
    assert rig.sizes("held")[0] == 0
    check_aftermath(rig)
    for name in before:
        assert sum(name in message["text"] for message in rig.slack()) == 1, before[name]


def test_older_cli_drives_the_newer_stack(rig, release):
    def old_cli(*arguments):
        return nodemedic(*arguments, env=rig.env() | {"PYTHONPATH": str(release)})

    assert "No such command" in old_cli("approve", "x").stderr
    [node] = rig.group()
    rig.run(deployment("server"))
    for arguments in (["drain", node.name], ["incidents"], ["status"], ["gpus"], ["pause"]):
        result = old_cli(*arguments)
        assert (result.returncode, result.stderr) == (0, "")
    assert old_cli("drain", node.name).returncode == 3


def test_going_back_as_the_manual_says_keeps_holds_and_drains_again(rig, release):
    [node] = rig.group()
    rig.group("held", size=0, boot_time=600)
    rig.do("hold", group="held", min=1, for_="1h")
    rig.send(samples.rebalance(node.instance_id))
    rig.ended("evacuate")
    rig.ask("pause")
    rig.settle()
    rig.aws("sqs").purge_queue(QueueUrl=rig.resources()["FollowUpQueue"])
    rig.redeploy(code=release)
    for name in ("hold/held", f"evacuate/{node.instance_id}"):
        key = {"kind": {"S": partition_of(name, REMEDIES)}, "name": {"S": name}}
        rig.aws("dynamodb").delete_item(TableName=rig.resources()["Table"], Key=key)
    assert rig.ask("status")["paused"]
    rig.ask("resume")
    rig.send(samples.spot(node.instance_id))
    assert rig.ended("evacuate")["state"] == rig.do("release", group="held")["state"] == "done"
    assert rig.sizes("held")[0] == 0
