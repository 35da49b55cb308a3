"""`guards.windows`. tests/unit/test_scopes.py has midnight and the clock changes."""

import time
from datetime import timedelta

import pytest

from tests import samples
from tests.manifests import budget, deployment, namespace
from tests.rig import moment, until
from tests.samples import ago, windows
from tests.sick_nodes import AUTO, policy, reboots


def sick_node(rig, rest, **health):
    rig.deploy(policy(rest, **AUTO | health))
    [node] = rig.group()
    rig.run(deployment("trainer"))
    rig.break_node(node, "xid-119")
    return node


def test_sick_node_is_quarantined_at_once_and_rebooted_when_a_window_opens(rig, monkeypatch):
    # Any other guard is given up after a day. Waiting that long would take minutes of CPU.
    monkeypatch.setattr("nodemedic.engine.step.GIVE_UP_HELD", timedelta(seconds=20))
    opens = ago(-180).replace(second=0, microsecond=0)
    node = sick_node(rig, windows(3))
    rig.sweep()
    held = rig.incident("health", held_by="windows")
    assert moment(rig.facts(held, "held_by", guard="windows")[0]["until"]) == opens
    time.sleep((opens - ago() - timedelta(seconds=5)).total_seconds())
    assert (rig.cordoned(node), rig.writes("/eviction"), reboots(rig)) == (True, [], 0)
    assert (rig.ended("health")["ending"], reboots(rig)) == ("back_in_service", 1)
    assert rig.published() == []


@pytest.mark.parametrize(("mode", "held_by"), [("auto", "windows"), ("approve", "approval")])
def test_one_approval_lets_the_work_go_on(rig, mode, held_by):
    sick_node(rig, windows(120), reboot=mode)
    rig.sweep()
    rig.ask("approve", id=rig.incident("health", held_by=held_by)["id"])
    assert (rig.ended("health")["ending"], reboots(rig)) == ("back_in_service", 1)


def test_commands_and_forced_drains_do_not_wait(rig):
    rig.deploy(windows(120))
    asked, warned = rig.group(size=2, spot=True)
    assert rig.do("drain", node=asked.name)["state"] == "done"
    rig.send(samples.spot(warned.instance_id))
    assert rig.ended("evacuate")["state"] == "done"


def test_dry_run_of_the_stack_says_that_the_work_would_wait(rig):
    rig.deploy("evacuate: {on_rebalance: replace}\n" + windows(120), parameters={"DryRun": "true"})
    [node] = rig.group()
    rig.send(samples.rebalance(node.instance_id))
    assert rig.conclusion(rig.ended())["plans"][0]["hold"]["guard"] == "windows"


@pytest.mark.parametrize("is_paused", [False, True])
def test_work_under_way_outlasts_its_window_unless_a_guard_has_stopped_it(rig, is_paused):
    sick_node(rig, windows(-10, lasts=12))
    rig.run(budget("trainer", minAvailable=1))
    rig.sweep()
    until(lambda: any(one["path"].endswith("/eviction") for one in rig.kube_calls()))
    if is_paused:
        rig.ask("pause", for_="150s")
        rig.incident("health", held_by="pause")
    time.sleep(125)
    rig.delete_budget("trainer")
    rig.incident("health", 300, **{"held_by": "windows"} if is_paused else {"state": "done"})
    assert reboots(rig) == (0 if is_paused else 1)


def test_group_has_its_own_windows(rig):
    always = "scopes: [{groups: [gpu], guards: {windows: []}}]"
    sick_node(rig, f"{windows(120)}\n{always}")
    assert rig.swept("health")["ending"] == "back_in_service"


def test_window_must_be_open_for_every_namespace_on_the_node(rig):
    sick_node(rig, f"{windows(-10)}\nscopes: [{{namespaces: [trading], {windows(2)}}}]")
    rig.apply(namespace("trading"))
    rig.run(deployment("engine", ns="trading"), ns="trading")
    rig.sweep()
    rig.incident("health", held_by="windows")
    assert rig.ended("health", timeout=600)["ending"] == "back_in_service"


@pytest.mark.parametrize(("opens_in", "pages"), [(180, 1), (6, 1), (4, 0)])
def test_maintenance_that_comes_before_the_next_window_calls_a_person(rig, opens_in, pages):
    rig.deploy("evacuate: {maintenance_lead: 6m, drain_timeout: 1m}\n" + windows(opens_in))
    [node] = rig.group()
    rig.send(samples.health([node.instance_id], 6 * 60))
    held = rig.incident("evacuate", held_by="windows")
    time.sleep(30)
    assert (len(rig.published()), rig.cordoned(node)) == (pages, False)
    if pages:
        assert rig.facts(held, "window_at_risk")[0]["hold"]["guard"] == "windows"
        rig.ask("approve", id=held["id"])
    until(lambda: rig.cordoned(node), timeout=90 if pages else 330)
    assert bool(rig.facts(held, "window_at_risk")) == bool(pages)


@pytest.mark.parametrize(("used", "pages"), [(91, 0), (97, 1)])
def test_disk_that_is_about_to_fill_calls_a_person(rig, used, pages):
    rig.deploy("disk: {settle: 1s, clean_host: off, replace: auto}\n" + windows(120))
    [node] = rig.group(type="m5.xlarge", max=2)
    rig.disk(node, used, "never")
    held = rig.incident("disk", held_by="windows")
    time.sleep(30)
    assert (len(rig.facts(held, "disk_held")), len(rig.published())) == (pages, pages)
    assert rig.untouched(node)


def test_reboot_of_a_rule_waits_too(rig):
    rule = "{name: lustre, when: {condition: LustreStuck}, mode: auto, steps: [reboot]}"
    rig.deploy(f"rules: [{rule}]\n{windows(120)}")
    [node] = rig.group()
    rig.set_condition(node, "LustreStuck", True, age=600)
    rig.sweep()
    rig.incident("lustre", held_by="windows")
    assert reboots(rig) == 0
