"""More doomed nodes than the account has Lambda slots."""

import pytest

from tests import samples
from tests.manifests import budget, deployment, pod, sandboxed
from tests.rig import moment, until

SLOW = {"grace": 100, "annotations": sandboxed(exit_after=75)}


@pytest.mark.long
def test_every_pod_of_30_nodes_is_told_under_a_limit_of_10_and_the_slots_are_given_up(rig):
    nodes = rig.group(size=30)
    rig.fill(nodes, 1, **SLOW)
    rig.set_account(concurrency=10)
    rig.send(*(samples.spot(node.instance_id) for node in nodes))
    until(lambda: len(rig.told_at()) == 30, every=1)
    assert rig.throttles()
    rig.settle()
    assert len(rig.pods()) == 30, "nothing runs, though every pod is still stopping"


def test_warning_is_taken_from_the_queue_when_its_own_invocation_never_comes(rig):
    [node] = rig.group()
    rig.run(pod("work", node.name))
    rig.aws("events").disable_rule(Name="nodemedic-EventsFunctionRule")
    assert rig.send(samples.spot(node.instance_id)) == [[]]
    assert rig.ended()["reason"].startswith("Drained 1 pod")


@pytest.mark.parametrize("down", ["sqs", "dynamodb", None])
def test_last_chance_is_kept_under_a_low_limit(rig, down):
    [node] = rig.group()
    rig.run(pod("server", node.name), budget("server"))
    rig.set_account(concurrency=10)
    if down:
        rig.fault(down, "hang", 600)
    warning = samples.spot(node.instance_id, age=77)
    rig.send(warning)
    assert 85 <= until(rig.told_at)["server"] - moment(warning["time"]).timestamp() < 90


def test_chosen_work_leaves_slots_for_forced_work(rig):
    rig.deploy("guards: {max_nodes: 100%, max_per_hour: 100}")
    *busy, doomed = rig.group(size=7)
    rig.fill(busy, 1, "server")
    rig.run(pod("work", doomed.name), budget("server"))
    rig.set_account(concurrency=5)
    for node in busy:
        rig.ask("drain", node=node.name, force=True)
    rig.send(samples.spot(doomed.instance_id))
    assert rig.ended("evacuate")["state"] == "done"
    assert len(rig.incidents("drain", state="running")) == 6
    assert "EventsFunction" not in {one["function"] for one in rig.throttles()}


def test_nearest_deadline_goes_first(rig):
    first, hooked, warned = rig.group(size=3)
    rig.run(pod("later", hooked.name), pod("sooner", warned.name))
    rig.warm("EventsFunction", 3)
    rig.send(samples.spot(first.instance_id))
    until(lambda: rig.cordoned(first), every=0.05)
    rig.scale_in(hooked)
    until(lambda: rig.cordoned(hooked), every=0.05)
    rig.send(samples.spot(warned.instance_id))
    told = until(lambda: len(rig.told_at()) == 2 and rig.told_at())
    assert told["sooner"] < told["later"]


def test_command_waits_for_a_slot(rig):
    [node] = rig.group()
    rig.run(deployment("server"))
    rig.set_account(concurrency=1)
    rig.fault("autoscaling", "hang", 5)
    rig.aws("lambda").invoke(
        FunctionName=rig.resources()["SweepFunction"], InvocationType="Event", Payload="{}"
    )
    assert rig.cli("drain", node.name).returncode == 0
    assert "ManualFunction" in {one["function"] for one in rig.throttles()}
