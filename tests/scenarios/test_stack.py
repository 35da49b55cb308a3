import json
import shlex

import pytest

from tests import samples
from tests.manifests import budget, daemonset, deployment
from tests.rig import until

ENABLED = {"k8s.io/cluster-autoscaler/enabled": "true"}
GPU_TAG = {"k8s.io/cluster-autoscaler/node-template/resources/nvidia.com/gpu": "1"}


def healthy(rig, metrics=True):
    [node] = rig.group(tags=ENABLED | GPU_TAG)
    names = {"ClusterName": "sandbox", "InstanceId": node.instance_id, "NodeName": node.name}
    for metric in ("node_filesystem_utilization", "node_gpu_utilization") if metrics else ():
        rig.put_metric(metric, names, {0: 40})
    return node


def failures(rig):
    return {check["name"]: check for check in rig.ask("doctor")["checks"] if not check["ok"]}


def drop_rbac_verb(rig, _):
    role = rig.kube("GET", "/apis/rbac.authorization.k8s.io/v1/clusterroles/nodemedic")
    rules = [rule for rule in role["rules"] if "pods/eviction" not in rule["resources"]]
    rig.kube("PATCH", "/apis/rbac.authorization.k8s.io/v1/clusterroles/nodemedic", {"rules": rules})


BREAKAGES = {
    "API reachable": (lambda rig, _: rig.fault("kubernetes", "reset", 600), "SubnetIds"),
    "identity mapped": (lambda rig, _: rig.map_identity(False), "create-access-entry"),
    "RBAC": (drop_rbac_verb, "infra/rbac.yaml"),
    "hook on late": (lambda rig, _: rig.group("late", size=0, hook=False), "install-hooks"),
    "autoscaler tags of gpu": (
        lambda rig, n: rig.patch_node(n, {"metadata": {"labels": {"team": "a"}}}),
        "label/team",
    ),
    "GPU quota for g5.xlarge (L-DB2E81BA)": (
        lambda rig, _: rig.set_quota("L-DB2E81BA", 0),
        "quota-increase",
    ),
    "SSM": (lambda rig, node: rig.set_ssm(node, False), "AmazonSSMManagedInstanceCore"),
    "other drainer": (
        lambda rig, _: rig.apply(daemonset("aws-node-termination-handler", "kube-system")),
        "delete daemonset",
    ),
    "dead letters": (lambda rig, _: rig.invoke("EventsFunction", {"nonsense": 1}), "redrive"),
    "Slack": (lambda rig, _: rig.fault("slack", "fail", 600), "put-secret-value"),
}


@pytest.mark.parametrize("slack", ["token", "webhook", "off"])
def test_doctor_passes_a_healthy_stack_and_posts_nothing(rig, slack):
    rig.deploy(slack=slack)
    healthy(rig)
    result = rig.cli("doctor")
    assert result.returncode == 0, result.stdout
    assert rig.slack() == []


@pytest.mark.parametrize("name", BREAKAGES)
def test_doctor_names_what_is_broken_and_the_command_that_fixes_it(rig, name):
    breakage, fix = BREAKAGES[name]
    breakage(rig, healthy(rig))
    found = until(lambda: failures(rig))
    assert list(found) == [name]
    assert fix in found[name]["fix"]


def test_doctor_notices_missing_metrics(rig):
    healthy(rig, metrics=False)
    assert list(failures(rig)) == ["disk metrics", "GPU metrics"]
    assert rig.cli("doctor").returncode == 1


def test_daily_doctor_posts_only_new_failures(rig):
    healthy(rig)
    rig.group("late", size=0, hook=False)
    for _ in range(2):
        rig.ask("doctor", announce=True)
    assert "install-hooks" in rig.posted("hook on late")["text"]
    rig.group("later", size=0, hook=False)
    rig.ask("doctor", announce=True)
    assert "hook on late:" not in rig.posted("hook on later")["text"]
    assert len(rig.slack()) == 2


def test_drill_goes_through_every_hop_and_changes_nothing(rig):
    [node] = rig.group(spot=True)
    rig.run(deployment("server", 2))
    result = rig.cli("drill", node.name, "--json")
    hops = json.loads(result.stdout)["hops"]
    assert result.returncode == 0
    assert [hop["ok"] for hop in hops] == [True] * 4
    assert "Drill" in rig.slack()[0]["text"]
    rehearsed = [call for call in rig.kube_calls() if "dryRun" in str(call["query"])]
    assert len(rehearsed) == 3
    assert rig.writes() == rig.called("DetachInstances") == []
    rig.send(samples.spot(node.instance_id))
    assert rig.ended(state="done")["reason"].startswith("Drained 2 pods")


def test_drill_fails_at_the_hop_that_is_broken(rig):
    [node] = rig.group()
    rig.run(deployment("server"))
    drop_rbac_verb(rig, node)
    until(lambda: "RBAC" in failures(rig))
    assert [hop["ok"] for hop in rig.ask("drill", node=node.name)["hops"]] == [
        True,
        True,
        False,
        False,
    ]


def test_redrive_replays_dead_letters_and_stale_ones_do_no_harm(rig):
    live, stale = rig.group(size=2)
    for body in (
        json.dumps(samples.spot(live.instance_id)),
        json.dumps(samples.spot(stale.instance_id, 3600)),
        "{broken",
    ):
        rig.aws("sqs").send_message(QueueUrl=rig.resources()["EventDeadLetters"], MessageBody=body)
    assert "would replay 3" in rig.cli("redrive", "--dry-run").stdout
    replayed = rig.cli("redrive")
    assert replayed.returncode == 0
    assert "Replayed 3 dead letters; 1 cannot be read" in replayed.stdout
    until(lambda: rig.cordoned(live))
    rig.settle()
    assert rig.untouched(stale)
    assert [message["Body"] for message in rig.queued("EventDeadLetters")] == ["{broken"]
    assert "discarded 1 unreadable" in rig.ask("redrive", discard_unreadable=True)["reason"]
    assert rig.queued("EventDeadLetters") == []


def busy_stack(rig):
    """A drain that waits for a budget, and a hold."""
    [node] = rig.group()
    rig.run(deployment("server"), budget("server"))
    rig.group("held", size=0, boot_time=600)
    rig.do("hold", group="held", min=1, for_="1h")
    rig.ask("drain", node=node.name)
    rig.told("Waiting for")
    return node


def test_uninstall_answers_hooks_releases_holds_and_uncordons(rig):
    node = busy_stack(rig)
    [leaving] = rig.group("leaving")
    rig.drop_events()
    rig.scale_in(leaving)
    rig.ask("uninstall", dry_run=True)
    assert rig.cordoned(node)
    assert rig.cli("uninstall").returncode == 0
    assert rig.untouched(node)
    assert rig.sizes("held")[0] == 0
    assert rig.hook_result(leaving)["result"] == "CONTINUE"
    assert (
        rig.aws("autoscaling").describe_lifecycle_hooks(AutoScalingGroupName="gpu")[
            "LifecycleHooks"
        ]
        == []
    )


def test_uninstall_lifts_a_cordon_that_covers_another(rig):
    [node] = rig.group()
    rig.do("drain", node=node.name, for_="2h")
    rig.do("drain", node=node.name, for_="1h")
    rig.ask("uninstall")
    assert rig.untouched(node)


def test_upgrade_with_a_drain_and_a_hold_open_loses_neither(rig):
    node = busy_stack(rig)
    before = rig.ask("status")
    rig.redeploy(policy="guards: {max_per_hour: 20}")
    rig.kill_workers()
    after = rig.ask("status")
    assert after["policy_hash"] != before["policy_hash"]
    assert after["version"]
    assert after["holds"] == before["holds"]
    rig.delete_budget("server")
    drained = rig.ended("drain")
    assert (drained["state"], rig.pods(node)) == ("done", [])
    assert rig.cli(*shlex.split(drained["command"])[1:]).returncode == 0
    rig.do("release", group="held")
    assert rig.sizes("held")[0] == 0
