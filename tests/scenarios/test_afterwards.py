"""What people ask once the trouble is over: the timeline, and why a pod was stopped."""

import time

from tests import samples
from tests.load_tests import ON_A_GPU
from tests.manifests import deployment, namespace
from tests.rig import until
from tests.samples import ago, stamp
from tests.sick_nodes import policy


def test_timeline_merges_the_entries_of_a_period_in_order(rig):
    first, second = rig.group(size=2, spot=True, boot_time=600)
    rig.run(deployment("worker", 2, grace=20, annotations={"sandbox.nodemedic/exit-after": "15"}))
    early = rig.do("hold", group="gpu", min=1, for_="1h")
    time.sleep(5)
    drain = rig.ask("drain", node=first.name)
    time.sleep(5)
    since = stamp(ago(2))
    rig.send(samples.spot(second.instance_id))
    evacuation = rig.ended("evacuate")
    time.sleep(5)
    period = ["--since", since, "--until", stamp(ago())]
    time.sleep(5)
    late = rig.do("release", group="gpu")
    lines = rig.cli("incidents", *period, "--timeline").stdout.splitlines()[1:]
    times, owners = zip(*(line.split()[:2] for line in lines if line.strip()), strict=True)
    assert list(times) == sorted(times)
    assert (set(owners), owners[0]) == ({drain["id"], evacuation["id"]}, evacuation["id"])
    assert {early["id"], late["id"]}.isdisjoint(owners)
    assert rig.cli("incidents", "--timeline").returncode == 2


def test_why_tells_an_unknown_name_from_a_workload_that_was_left_alone(rig):
    rig.group()
    rig.run(deployment("trainer"), deployment("scaled-down", 0))

    def asked(name):
        answer = rig.ask("why", name=name)
        return answer["exists"], answer["similar"]

    [pod] = rig.pods()
    for name in ("trainer", "scaled-down", pod["metadata"]["name"]):
        assert asked(f"ml/{name}") == (True, [])
    assert asked("ml/trianer") == (False, ["ml/trainer"])
    assert asked("nowhere/trainer") == (False, [])


def test_team_hears_that_its_gpu_has_died_before_anything_is_drained(rig):
    rig.deploy(policy("slack: {channels: {ml: C0ML, web: C0WEB}}"))
    [node] = rig.group()
    rig.run(deployment("trainer", **ON_A_GPU))
    rig.run(namespace("web"), deployment("site", ns="web"), ns="web")
    rig.break_node(node, "xid-79", "never")
    rig.sweep()
    rig.incident("health", held_by="approval")
    [told] = until(lambda: rig.slack("C0ML"))
    assert ("trainer" in told["text"], "site" in told["text"]) == (True, False)
    assert (rig.slack("C0WEB"), rig.told_at()) == ([], {})
