"""The order of pods, and surges: a service keeps a Ready pod whenever there was time."""

import pytest

from tests import samples
from tests.manifests import bound_claim, budget, deployment, pod, sandboxed
from tests.rig import story, until
from tests.watching import Watch
from tests.webhooks import deny

SURGE = "evacuate: {surge_single_replicas: true}"
SLOW_START = {"annotations": sandboxed(ready_after=1.5)}
CRITICAL = {"priorityClassName": "system-cluster-critical", **SLOW_START}
SERVER = "/apis/apps/v1/namespaces/ml/deployments/server"


def replicas(rig):
    return rig.kube("GET", SERVER)["spec"]["replicas"]


def single_replica(rig, spare=True, **options):
    rig.deploy(SURGE)
    [node] = rig.group()
    rig.run(deployment("server", **(options or SLOW_START)), budget("server", minAvailable=1))
    if spare:
        rig.group("spare")
    return node


@pytest.mark.parametrize("with_budget", [True, False])
def test_critical_replicas_move_in_turn_without_waiting_for_a_slow_trainer(rig, with_budget):
    [node] = rig.group()
    trainer = pod("trainer", node.name, grace=100, annotations=sandboxed(exit_after=100))
    budgets = [budget("dns", maxUnavailable=1)] if with_budget else []
    rig.run(deployment("dns", 2, **CRITICAL), trainer, *budgets)
    [spare] = rig.group("spare")
    with Watch(rig, "dns") as watch:
        rig.send(samples.spot(node.instance_id))
        until(lambda: len(rig.ready(app="dns", node=spare)) == 2)
    assert watch.fewest_ready == 1
    assert rig.pod("trainer")
    assert rig.writes("/status") == []


@pytest.mark.parametrize("how", ["spot", "maintenance", "spot without cordons"])
def test_critical_replicas_on_two_nodes_that_go_together_move_in_turn(rig, webhooks, how):
    rig.deploy("guards: {max_nodes: 100%}")
    nodes = rig.group(size=2)
    apart = {
        "labelSelector": {"matchLabels": {"app": "dns"}},
        "topologyKey": "kubernetes.io/hostname",
    }
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    rig.run(deployment("dns", 2, affinity=affinity, **CRITICAL))
    rig.group("spare", size=2)
    if how == "spot without cordons":
        webhooks.add("nodes.example.com", "nodes", "UPDATE", deny(403))
    ids = [node.instance_id for node in nodes]
    with Watch(rig, "dns") as watch:
        rig.send(*([samples.health(ids, 600)] if how == "maintenance" else map(samples.spot, ids)))
        # Without cordons, a successor may land on a doomed node and wait there.
        until(lambda: len(rig.told_at()) >= (1 if "without" in how else 2))
        until(lambda: len(rig.ready(app="dns")) == 2)
    assert watch.fewest_ready == 1


def test_last_critical_replica_with_nowhere_to_go_is_told_at_its_last_chance(rig):
    [node] = rig.group()
    rig.run(deployment("dns", 2, priorityClassName="system-cluster-critical"))
    rig.send(samples.spot(node.instance_id, age=80))
    assert rig.ended()["reason"].startswith("Drained 2 pods")
    first, second = sorted(rig.told_at().values())
    assert second > first


@pytest.mark.parametrize("how", ["spot", "hook", "by hand"])
def test_single_replica_has_a_ready_successor_before_it_goes(rig, how):
    node = single_replica(rig)
    with Watch(rig, "server") as watch:
        {
            "spot": lambda: rig.send(samples.spot(node.instance_id)),
            "hook": lambda: rig.scale_in(node),
            "by hand": lambda: rig.ask("drain", node=node.name),
        }[how]()
        incident = rig.ended()
        until(lambda: len(rig.pods()) == 1)
    assert watch.fewest_ready == 1
    assert (incident["state"], replicas(rig), rig.pods(node)) == ("done", 1, [])
    assert "Scaled ml/server back to 1" in story(incident)
    assert rig.writes("/status") == []


def test_dry_run_shows_the_surge_and_makes_none(rig):
    node = single_replica(rig)
    rehearsal = rig.do("drain", node=node.name, dry_run=True)
    assert "start a second pod of ml/server first" in rehearsal["reason"]
    assert rig.writes() == []


def test_chosen_drain_whose_second_pod_has_nowhere_to_go_is_undone_without_an_outage(rig):
    node = single_replica(rig, spare=False)
    with Watch(rig, "server") as watch:
        incident = rig.do("drain", node=node.name, timeout="2s")
        until(lambda: len(rig.pods()) == 1)
    assert "waits for a successor" in incident["reason"]
    assert (watch.fewest_ready, replicas(rig), rig.told_at()) == (1, 1, {})


def test_surge_never_costs_the_pod_its_last_chance(rig):
    node = single_replica(rig, spare=False, grace=30)
    rig.send(samples.spot(node.instance_id, age=75))
    assert rig.ended()["reason"].startswith("Outage")
    assert (replicas(rig), len(rig.told_at())) == (1, 1)


def test_replicas_that_a_person_sets_during_a_surge_stay(rig):
    node = single_replica(rig, spare=False)
    begun = rig.ask("drain", node=node.name)
    until(lambda: replicas(rig) == 2)
    rig.kube("PATCH", SERVER, {"spec": {"replicas": 3}})
    rig.ask("close", id=begun["id"])
    rig.ended("drain")
    assert replicas(rig) == 3


def test_surge_whose_undo_fails_is_said_and_ended_by_the_sweep(rig, webhooks):
    node = single_replica(rig)
    only_up = lambda request: deny(403) if request["object"]["spec"]["replicas"] == 1 else None  # noqa: E731
    webhooks.add("scale.example.com", "deployments/scale", "UPDATE", only_up)
    assert "could not scale ml/server back to 1" in rig.do("drain", node=node.name)["reason"]
    webhooks.remove("scale.example.com")
    assert rig.swept("surge")["state"] == "done"
    assert replicas(rig) == 1


def test_drain_that_is_closed_keeps_trying_to_end_its_surge(rig, webhooks):
    node = single_replica(rig, spare=False)
    begun = rig.ask("drain", node=node.name)
    until(lambda: replicas(rig) == 2)
    answers = iter([deny(500)])
    webhooks.add("scale.example.com", "deployments/scale", "UPDATE", lambda _: next(answers, None))
    rig.ask("close", id=begun["id"])
    rig.ended("drain")
    assert replicas(rig) == 1


def test_no_surge_without_the_table_that_holds_its_undo(rig):
    rig.deploy(SURGE)
    [node] = rig.group()
    rig.run(deployment("server"))
    rig.fault("dynamodb", "fail", 600)
    rig.send(samples.spot(node.instance_id))
    until(rig.told_at)
    assert rig.writes("/scale") == []


def test_unsafe_surges_are_left_out_and_each_says_why(rig):
    rig.deploy(SURGE)
    [node] = rig.group()
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "scaled"}
    scaler = {
        "apiVersion": "autoscaling/v2",
        "kind": "HorizontalPodAutoscaler",
        "metadata": {"name": "data", "namespace": "ml"},
        "spec": {"scaleTargetRef": target, "maxReplicas": 3},
    }
    rig.apply(*bound_claim("data"), scaler)
    recreated, owned = deployment("recreated"), deployment("owned")
    recreated["spec"]["strategy"] = {"type": "Recreate"}
    owner = {"apiVersion": "example.com/v1", "kind": "Model", "name": "m", "uid": "1"}
    owned["metadata"]["ownerReferences"] = [owner]
    mounts = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    rig.run(recreated, owned, deployment("scaled"), deployment("stateful", volumes=mounts))
    rig.group("spare")
    incident = rig.do("drain", node=node.name)
    assert incident["reason"].startswith("Drained 4 pods")
    for why in ("(Recreate", "Model m owns", "HorizontalPodAutoscaler) data", "ReadWriteOnce"):
        assert why in story(incident)
    assert rig.writes("/scale") == []
