"""Nothing that nodemedic chooses to do destroys data or a service without a person's consent."""

import json

import pytest

from tests import samples
from tests.manifests import (
    bound_claim,
    budget,
    deployment,
    job,
    mounting,
    sandboxed,
    service,
    statefulset,
)
from tests.rig import until
from tests.sick_nodes import AUTO, policy, reboots

SURGE = "evacuate: {surge_single_replicas: true}"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
HASH = "pod-template-hash"
SCRATCH = {"nodemedic/scratch": "true"}


def losses(incident):
    return {(one["kind"], one["subject"]) for one in incident["losses"]}


def terminations(rig):
    return len(rig.called("TerminateInstanceInAutoScalingGroup"))


def database(rig, policy="", **options):
    rig.deploy(policy)
    [node] = rig.group(**options)
    rig.bind(*bound_claim("data", host=node.name))
    rig.run(statefulset("database", **mounting("data")))
    return node


@pytest.mark.parametrize("code", ["INSTANCE_RETIREMENT", "INSTANCE_STOP"])
def test_retiring_node_with_a_local_volume_is_terminated_only_once_a_person_approves(rig, code):
    node = database(rig)
    rig.send(samples.health([node.instance_id], 5400, code))
    held = rig.incident("evacuate", held_by="approval")
    assert losses(held) == {("local_volume", "ml/data")}
    assert held["reason"].startswith(f"Loss: {held['losses'][0]['text']}")
    [page] = until(rig.published)
    assert ("ml/data" in page["Message"], "Scheduled retirement" in page["Subject"]) == (True, True)
    assert (rig.writes(), rig.sizes()[1]) == ([], 1)

    rig.ask("approve", id=held["id"])
    until(lambda: rig.instance_state(node) == "terminated")
    ended = rig.ended("evacuate")
    assert (ended["title"], bool(ended["resolved_at"])) == ("Scheduled retirement", True)
    assert "delete pvc data" in ended["reason"]


def test_dry_run_names_what_its_flag_accepts_and_why_pending_names_the_lost_volume(rig):
    node = database(rig)
    rehearsed = rig.do("replace", node=node.name, delete_local_volumes=True, dry_run=True)
    assert (rehearsed["state"], losses(rehearsed)) == ("notified", {("local_volume", "ml/data")})
    refused = rig.do("replace", node=node.name)
    assert refused["command"].endswith("--delete-local-volumes")
    rig.do("replace", node=node.name, delete_local_volumes=True)
    until(lambda: "Unschedulable" in str(rig.pods()))
    [group] = rig.ask("why-pending", pod="ml/database-0")["groups"]
    assert group["cause"] == "volume"
    [resolved] = rig.sweep_until(
        lambda: [one for one in rig.ask("incidents", id=refused["id"]) if one["resolved_at"]]
    )
    assert resolved["command"] is None


@pytest.mark.parametrize("has_volume", [True, False])
def test_drained_node_with_a_local_volume_is_kept_from_the_autoscalers(rig, has_volume):
    node = database(rig) if has_volume else rig.group()[0]
    rig.do("drain", node=node.name)
    assert (DO_NOT_DISRUPT in rig.node(node)["metadata"]["annotations"]) == has_volume
    rig.do("uncordon", node=node.name)
    assert rig.untouched(node)


def test_local_volume_is_named_days_before_a_retirement_and_pages_nobody_yet(rig):
    node = database(rig)
    rig.send(samples.health([node.instance_id], 5 * 86400, "INSTANCE_RETIREMENT"))
    rig.posted(rig.noted("losses_ahead")["losses"][0]["text"])
    assert (losses(rig.incident("evacuate")), rig.published()) == (
        {("local_volume", "ml/data")},
        [],
    )


def test_retirement_that_an_uncordon_overrules_still_pages_for_the_local_volume(rig):
    node = database(rig)
    rig.send(samples.health([node.instance_id], 600))
    rig.noted("awaiting_maintenance")
    arn = "arn:aws:health:::event/second"
    rig.send(samples.health([node.instance_id], 700, "INSTANCE_RETIREMENT", eventArn=arn))
    until(lambda: len(rig.facts(rig.incident("evacuate"), "heard")) == 2)
    rig.uncordon(node)
    called = rig.ended("evacuate", runbook="maintenance-not-drained")
    until(rig.published)
    assert (losses(called), called["resolved_at"]) == ({("local_volume", "ml/data")}, None)
    assert (rig.cordoned(node), terminations(rig)) == (False, 0)


def test_replace_refuses_a_local_volume_and_names_the_flag_that_accepts_it(rig):
    node = database(rig)
    assert "--delete-local-volumes" in rig.do("replace", node=node.name, dry_run=True)["reason"]
    result = rig.cli("replace", node.name, "--allow-outage", "--json")
    refused = json.loads(result.stdout)
    assert (result.returncode, losses(refused)) == (1, {("local_volume", "ml/data")})
    assert refused["command"].endswith("--allow-outage --delete-local-volumes")
    assert (rig.writes(), rig.sizes()[1], rig.published()) == ([], 1, [])
    assert rig.cli(*refused["command"].split()[1:]).returncode == 0
    assert terminations(rig) == 1


def test_volume_that_no_pod_names_any_more_still_keeps_its_sick_node(rig):
    rig.deploy(policy(**AUTO, verify_for="30s"))
    [node] = rig.group(reboot_time=0.5)
    rig.bind(*bound_claim("results", host=node.name))
    rig.run(job("trainer", {"backoffLimit": 0}, **mounting("results")))
    rig.break_node(node, "xid-119", "never")
    rig.sweep()
    held = rig.incident("health", held_by="approval")
    assert (losses(held), rig.pods()) == ({("local_volume", "ml/results")}, [])
    assert (reboots(rig), rig.sizes()[1]) == (1, 1)

    # Nobody waits for the node now, and still no autoscaler may take the data away.
    rig.ask("close", id=held["id"])
    rig.ended("health")
    rig.sweep()
    rig.settle()
    assert DO_NOT_DISRUPT in rig.node(node)["metadata"]["annotations"]


@pytest.mark.parametrize("marked", ["claim", "class"])
def test_repair_goes_ahead_by_itself_once_the_volume_is_marked_as_scratch(rig, marked):
    rig.deploy("evacuate: {on_rebalance: replace}")
    [node] = rig.group()
    volume, claim = bound_claim("cache", host=node.name)
    volume["spec"]["storageClassName"] = claim["spec"]["storageClassName"] = "nvme"
    nvme = {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "nvme"}}
    rig.bind(nvme | {"provisioner": "kubernetes.io/no-provisioner"}, volume, claim)
    rig.send(samples.rebalance(node.instance_id))
    rig.incident("evacuate", held_by="approval")
    path = {
        "claim": "/api/v1/namespaces/ml/persistentvolumeclaims/cache",
        "class": "/apis/storage.k8s.io/v1/storageclasses/nvme",
    }[marked]
    rig.kube("PATCH", path, {"metadata": {"annotations": SCRATCH}})
    until(lambda: terminations(rig))
    assert rig.incident("evacuate")["approved_by"] is None


def test_volume_that_is_bound_after_an_approval_is_proposed_again(rig):
    node = database(rig, "evacuate: {on_rebalance: replace}")
    rig.send(samples.rebalance(node.instance_id))
    held = rig.incident("evacuate", held_by="approval")
    rig.bind(*bound_claim("logs", host=node.name))
    rig.ask("approve", id=held["id"])
    again = rig.incident("evacuate", held_by="approval")
    assert losses(again) == {("local_volume", "ml/data"), ("local_volume", "ml/logs")}
    assert rig.sizes()[1] == 1


@pytest.mark.parametrize("by_hand", [False, True])
def test_volume_that_is_bound_during_the_drain_stops_the_termination(rig, by_hand):
    rig.deploy("evacuate: {on_rebalance: replace}")
    [node] = rig.group()
    rig.run(deployment("server"), budget("server"))
    rig.ask("replace", node=node.name) if by_hand else rig.send(samples.rebalance(node.instance_id))
    until(lambda: rig.cordoned(node))
    rig.bind(*bound_claim("late", host=node.name))
    rig.delete_budget("server")
    stopped = rig.ended("replace") if by_hand else rig.incident("evacuate", held_by="approval")
    assert (losses(stopped), terminations(rig)) == ({("local_volume", "ml/late")}, 0)
    if by_hand:
        assert (stopped["runbook"], rig.untouched(node)) == ("loss-refused", True)
    else:
        assert DO_NOT_DISRUPT in rig.node(node)["metadata"]["annotations"]
        rig.ask("approve", id=stopped["id"])
        until(lambda: terminations(rig))


def test_volume_that_holds_a_replacement_still_does_once_its_node_object_is_deleted(rig):
    rig.deploy("evacuate: {on_rebalance: replace}")
    [node] = rig.group()
    rig.run(deployment("server"), budget("server"))
    rig.send(samples.rebalance(node.instance_id))
    until(lambda: rig.cordoned(node))
    rig.bind(*bound_claim("late", host=node.name))
    rig.delete_budget("server")
    rig.incident("evacuate", held_by="approval")
    rig.kube("DELETE", f"/api/v1/nodes/{node.name}")
    looks = len(rig.called("DescribeAutoScalingGroups"))
    until(lambda: terminations(rig) or len(rig.called("DescribeAutoScalingGroups")) > looks + 3)
    assert (rig.incident("evacuate")["held_by"], terminations(rig)) == ("approval", 0)


def test_volumes_that_cannot_be_read_are_a_possible_loss(rig):
    [node] = rig.group()
    rig.restrict("persistentvolumes", ["get"])
    [loss] = rig.do("replace", node=node.name)["losses"]
    assert (loss["kind"], loss["certain"], "unknown" in loss["text"]) == (
        "local_volume",
        False,
        True,
    )
    assert rig.sizes()[1] == 1


def test_each_service_that_cannot_surge_is_a_loss_where_the_policy_wants_no_downtime(rig):
    rig.deploy(SURGE)
    [node] = rig.group()
    recreated = deployment("recreated")
    recreated["spec"]["strategy"] = {"type": "Recreate"}
    rig.bind(*bound_claim("data"))
    stateful = deployment("stateful", **mounting("data"))
    rig.run(recreated, stateful, statefulset("notebook"), deployment("exposed"), deployment("web"))
    [exposed] = rig.pods(app="exposed")
    rig.apply(service("exposed", **{HASH: exposed["metadata"]["labels"][HASH]}))
    rig.group("spare")
    down = {"ml/recreated", "ml/stateful", "ml/notebook", "ml/exposed"}
    for command in ("drain", "reboot", "replace"):
        refused = rig.do(command, node=node.name)
        assert losses(refused) == {("outage", name) for name in down}
        assert refused["command"] == f"nodemedic {command} {node.name} --allow-outage"
    assert rig.writes() == []
    assert rig.cli("drain", node.name, "--allow-outage").returncode == 0
    assert rig.pods(node) == []


def test_owner_that_cannot_be_read_is_a_possible_outage(rig):
    rig.deploy(SURGE)
    [node] = rig.group()
    rig.run(deployment("server"))
    rig.restrict("deployments", ["list"])
    [loss] = rig.do("drain", node=node.name)["losses"]
    assert (loss["subject"], loss["certain"], rig.writes()) == ("ml/server", False, [])


@pytest.mark.slow
@pytest.mark.sandbox
def test_second_pod_that_a_quota_refuses_is_a_loss_that_waits_for_a_person(rig):
    rig.deploy(SURGE)
    [node] = rig.group()
    rig.run(deployment("server"))
    rig.set_namespace_quota({"pods": "1"})
    rig.group("spare")
    rig.send(samples.health([node.instance_id], 5400))
    held = rig.incident("evacuate", held_by="approval")
    assert (losses(held), rig.told_at()) == ({("outage", "ml/server")}, {})
    rig.ask("approve", id=held["id"])
    until(rig.told_at)


def test_node_that_is_marked_do_not_disrupt_holds_chosen_work_until_the_mark_goes(rig):
    rig.deploy(policy(**AUTO))
    [node] = rig.group(reboot_time=0.5)
    rig.run(deployment("server"))
    rig.patch_node(node, {"metadata": {"annotations": {DO_NOT_DISRUPT: "true"}}})
    for command in ("drain", "reboot", "replace"):
        held = rig.do(command, node=node.name)
        assert (held["state"], losses(held)) == ("held", {("marked_node", node.name)})
        rig.ask("close", id=held["id"])
        rig.ended(command)
    rig.break_node(node, "xid-119")
    rig.sweep()
    assert losses(rig.incident("health", held_by="approval")) == {("marked_node", node.name)}
    assert (rig.told_at(), reboots(rig), rig.sizes()[1]) == ({}, 0, 1)
    rig.patch_node(node, {"metadata": {"annotations": {DO_NOT_DISRUPT: None}}})
    assert (rig.ended("health")["state"], reboots(rig)) == ("done", 1)


def test_drained_node_is_kept_for_a_local_volume_that_was_bound_during_the_drain(rig):
    [node] = rig.group()
    rig.run(deployment("slow", annotations=sandboxed(exit_after=10)))
    rig.ask("drain", node=node.name)
    until(rig.told_at)
    rig.bind(*bound_claim("late", host=node.name))
    assert rig.ended("drain")["ending"] == "drained"
    assert [one["kept"] for one in rig.ask("status")["cordons"]] == [True]
