import json

import pytest

from nodemedic import __version__
from tests import samples
from tests.incident_facts import (
    SERVER_BUDGET,
    await_refusal,
    causes_by_pod,
    concluded,
    pods_that_met,
    rehearsed,
)
from tests.manifests import budget, daemonset, deployment, pod, statefulset
from tests.rig import kinds, until

SCRATCH = {"volumes": [{"name": "scratch", "emptyDir": {}}]}


@pytest.mark.both
def test_drain_and_uncordon_say_who_asked_and_why(rig):
    [node] = rig.group()
    rig.run(deployment("server"))
    rig.group("spare")
    drained = rig.cli("drain", node.instance_id, "--reason", "kernel upgrade", "--json")
    incident = json.loads(drained.stdout)
    assert drained.returncode == 0
    assert {"id", "remedy", "subject", "state", "reason", "timeline"} <= set(incident)
    assert incident["requested_because"] == "kernel upgrade"
    assert f"{incident['requested_by']} (kernel upgrade)" in rig.posted("Done")["text"]
    assert rig.cordoned(node)
    assert node.name in rig.cli("status").stdout
    [began] = [one for one in incident["timeline"] if one["kind"] == "evictions_began"]
    assert "ml/server" in began["text"]
    assert began["text"] in rig.cli("incidents", incident["id"]).stdout
    assert incident["id"] in rig.cli("incidents").stdout
    assert rig.cli("uncordon", node.name).returncode == 0
    assert rig.untouched(node)


def test_dry_run_lists_every_pod_and_every_blocker_and_changes_nothing(rig):
    [node] = rig.group()
    rig.run(
        deployment("free"),
        deployment("server"),
        budget("server"),
        statefulset("scratch", **SCRATCH),
        pod("bare", node.name),
        daemonset("logs"),
    )
    result = rig.cli("drain", node.name, "--dry-run")
    lines = {
        line.split()[0].split("-")[0]: line
        for line in result.stdout.splitlines()
        if line.startswith("ml/")
    }
    assert result.returncode == 0
    assert "evicted" in lines["ml/free"]
    assert "disruption budget server" in lines["ml/server"]
    assert "emptyDir scratch" in lines["ml/scratch"]
    assert "no controller" in lines["ml/bare"]
    assert "ml/logs" not in lines
    forced = rig.do("drain", node=node.name, dry_run=True, force=True, delete_emptydir_data=True)
    assert rehearsed(rig, forced) == [("cordon", node.name), ("evict", node.name)]
    rig.settle()
    assert (rig.writes(), rig.slack(), rig.published()) == ([], [], [])
    assert len(rig.ready()) == 5


def test_drain_refuses_to_destroy_data_unless_told(rig):
    [node] = rig.group()
    notebook = [
        {"name": "dshm", "emptyDir": {"medium": "Memory"}},
        {"name": "istio-data", "emptyDir": {}},
    ]
    rig.run(
        statefulset("notebook", volumes=notebook),
        statefulset("scratch", **SCRATCH),
        pod("bare", node.name),
    )
    refused = rig.cli("drain", node.name)
    assert refused.returncode == 1
    assert all(name in refused.stdout for name in ("ml/bare", "ml/scratch-0"))
    assert "notebook" not in refused.stdout
    assert rig.untouched(node)
    assert rig.cli("drain", node.name, "--force", "--delete-emptydir-data").returncode == 0
    assert rig.pods(node) == []


def test_chosen_drain_never_breaks_a_budget_and_is_undone_on_timeout(rig):
    [node] = rig.group()
    rig.run(deployment("server"), budget("server"))
    incident = rig.do("drain", node=node.name, timeout="3s")
    assert (incident["state"], incident["runbook"]) == ("needs_person", "drain-timed-out")
    assert list(causes_by_pod(rig.conclusion(incident)["left"]).values()) == [SERVER_BUDGET]
    assert rig.untouched(node)
    assert rig.ready(node=node)
    assert rig.ask("close", id=incident["id"], reason="known")["state"] == "done"


def test_drain_that_times_out_says_that_an_earlier_cordon_stays(rig):
    [node] = rig.group()
    rig.run(deployment("server"), budget("server"))
    rig.patch_node(node, {"spec": {"unschedulable": True}})
    incident = rig.do("drain", node=node.name, timeout="1s")
    assert incident["ending"] == "drain_timed_out"
    [stays] = rig.facts(incident, "stays_cordoned", node=node.name)
    assert stays["incident"] is None, "the cordon is a person's"
    assert "uncordoned" not in kinds(incident)
    assert rig.cordoned(node)
    assert f"Cordon: {node.name}, by somebody else" in rig.cli("status").stdout


def test_replace_that_times_out_says_that_its_new_node_stays(rig):
    [node] = rig.group(min=1, max=3)
    rig.run(deployment("server"), budget("server"))
    incident = rig.do("replace", node=node.name, timeout="1s")
    assert incident["runbook"] == "drain-timed-out"
    [new] = set(rig.node_names()) - {node.name}
    assert rig.facts(incident, "surplus_stays", group="gpu", desired=2, new_node=new)
    assert new in incident["reason"]
    assert rig.sizes() == (1, 2, 3)


def test_dry_run_names_what_is_refused_and_suggests_the_same_options(rig):
    [node] = rig.group()
    rig.run(statefulset("server"), budget("server"))
    options = ["--force", "--timeout", "2m", "--for", "1h"]
    shown = rig.cli("drain", node.name, *options, "--dry-run").stdout
    assert pods_that_met(rig, rig.incident(), "would_be_refused") == (
        ["ml/server-0"],
        {SERVER_BUDGET},
    )
    assert "ml/server-0" in shown
    assert f"Next: nodemedic drain {node.name} {' '.join(options)}\n" in shown


def test_dry_runs_name_the_pods_that_an_answered_hook_would_end(rig):
    [node] = rig.group()
    rig.run(statefulset("server"), budget("server"))
    rig.scale_in(node)
    waiting = await_refusal(rig)
    closing = rig.ask("close", id=waiting["id"], dry_run=True)
    assert closing["ending"] == "would_close"
    for lines in ([closing["reason"]], rig.ask("uninstall", dry_run=True)["details"]):
        assert any(node.instance_id in line and "ml/server-0" in line for line in lines)
    assert rig.ready(node=node)


def test_close_follows_a_held_incident_to_its_end(rig):
    [node] = rig.group()
    rig.ask("pause")
    held = rig.do("drain", node=node.name)
    closed = rig.cli("close", held["id"], "--json")
    assert (held["state"], closed.returncode) == ("held", 0)
    assert json.loads(closed.stdout)["state"] == "done"


def test_close_stops_a_drain_and_undoes_it(rig):
    [node] = rig.group()
    rig.run(deployment("server"), budget("server"))
    begun = json.loads(rig.cli("drain", node.name, "--no-wait", "--json").stdout)
    until(lambda: rig.cordoned(node))
    closed = rig.cli("close", begun["id"], "--reason", "wrong node")
    assert closed.returncode == 0
    assert "wrong node" in closed.stdout
    assert rig.untouched(node)


def test_close_whose_undo_fails_exits_with_1(rig):
    [node] = rig.group()
    rig.run(deployment("server"), budget("server"))
    begun = rig.ask("drain", node=node.name)
    await_refusal(rig)
    rig.make_nodes_read_only()
    closed = rig.cli("close", begun["id"])
    assert closed.returncode == 1
    assert concluded(rig, rig.ended(), "while_undoing") == ("step_failed", True)
    assert "403" in closed.stdout


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["drain", "ip-10-0-1-1.ec2.internl"], 'did you mean "ip-10-0-'),
        (["drian", "x"], "drain"),
        (["drain", "x", "--timeout", "5"], "give it a unit"),
        (["incidents", "nothing"], 'no incident "nothing"'),
        (["pause", "--remedy", "dsik"], 'did you mean "disk"'),
        (["hold", "gpus", "--min", "1", "--for", "1h"], 'did you mean "gpu"'),
        (["status", "--stack", "other"], 'no stack "other"'),
        (["status", "--regoin", "us-east-1"], "--region"),
        (["drain", "../../secrets"], "no node"),
    ],
)
def test_mistake_gets_one_line_and_exit_2(rig, arguments, says):
    rig.group()
    result = rig.cli(*arguments)
    assert result.returncode == 2
    [line] = result.stderr.splitlines()
    assert says in line


def test_request_by_lambda_invoke_is_validated(rig):
    answer = rig.request("drain", nod="x")
    assert answer == {
        "ok": False,
        "kind": "bad_request",
        "error": 'drain: unknown key "nod"; did you mean "node"?',
        "cluster": "sandbox",
        "stack_id": rig.request("status")["stack_id"],
        "version": __version__,
    }
    assert not rig.invoke("ManualFunction", [])["ok"]


def test_stack_dry_run_reports_a_spot_drain_and_a_manual_one_and_changes_nothing(rig):
    rig.deploy(parameters={"DryRun": "true"})
    [node] = rig.group(spot=True)
    rig.run(deployment("server", 2))
    rig.send(samples.spot(node.instance_id))
    spot = rig.ended(ending="rehearsed")
    assert ("cordon", node.name) in rehearsed(rig, spot)
    assert "Dry run" in rig.announced(spot)["text"]
    assert rig.do("drain", node=node.name)["state"] == "notified"
    assert rig.do("hold", group="gpu", min=2, for_="1h")["state"] == "notified"
    assert (
        rig.writes() == rig.called("DetachInstances") == rig.called("UpdateAutoScalingGroup") == []
    )


def test_dry_runs_say_what_would_follow_the_first_change(rig):
    node, _ = rig.group(size=2, max=3)
    rig.run(daemonset("logs"))
    replaced = rig.do("replace", node=node.name.partition(".")[0], dry_run=True)
    restarted = rig.do("restart-monitor", daemonset="ml/logs", dry_run=True)
    drain, repeat = (
        rig.conclusion(one)["plans"][0]["intents"][-1] for one in (replaced, restarted)
    )
    assert (drain["verb"], drain["target"], drain["detail"]) == (
        "drain_and_terminate",
        node.name,
        node.instance_id,
    )
    assert (repeat["verb"], repeat["at_present"]) == ("repeat", 1)


def test_refused_drain_spends_no_cap_and_stays_in_the_status_until_closed(rig):
    rig.deploy("guards: {max_per_hour: 1}")
    [node] = rig.group()
    rig.run(pod("bare", node.name))
    rehearsal = rig.do("drain", node=node.name, dry_run=True)
    assert (concluded(rig, rehearsal, "dry_run"), rehearsal["command"]) == (
        ("rehearsed", True),
        None,
    )
    forced = rig.do("drain", node=node.name, dry_run=True, force=True)
    assert pods_that_met(rig, forced, "would_be_evicted") == (["ml/bare"], {("no_controller", "")})
    refused = rig.do("drain", node=node.name)
    assert refused["id"] in rig.cli("status").stdout
    rig.ask("close", id=refused["id"])
    assert rig.ask("status")["needs_person"] == []
    assert rig.do("drain", node=node.name, force=True)["state"] == "done"


def test_resume_of_one_remedy_says_that_everything_is_paused(rig):
    rig.ask("pause")
    assert "without --remedy" in rig.request("resume", remedy="drain")["error"]
    assert rig.ask("status")["paused"]


def test_uncordon_of_a_doomed_node_says_so(rig):
    [node] = rig.group()
    rig.send(samples.spot(node.instance_id))
    rig.ended("evacuate")
    ending, doomed_by = concluded(rig, rig.do("uncordon", node=node.name), "doomed_by")
    cordoned_for = rig.incident("evacuate")["timeline"][0]["text"]
    assert (ending, doomed_by) == ("cordon_ended", cordoned_for)


def test_expendable_volumes_and_marks_decide_what_a_chosen_drain_may_move(rig):
    rig.deploy("evacuate: {expendable_volumes: [scratch]}")
    [node] = rig.group()
    mark = "karpenter.sh/do-not-disrupt"
    rig.run(
        deployment("cached", volumes=[{"name": "scratch", "emptyDir": {}}]),
        deployment("metrics-server", volumes=[{"name": "tmp-dir", "emptyDir": {}}]),
        deployment("young", annotations={mark: "4h"}),
        deployment("unclear", annotations={mark: "please"}),
    )
    refused = rig.do("drain", node=node.name)
    assert list(causes_by_pod(rig.conclusion(refused)["blockers"]).values()) == [
        ("marked_unclearly", f'{mark}="please"'),
        ("marked_until", f"{mark}=4h"),
    ]
    for app, value in {"young": "1s", "unclear": "false"}.items():
        rig.annotate(rig.pods(app=app)[0], {mark: value})
    until(lambda: rig.moved(rig.do("drain", node=node.name)) == ("drained", 4))
