"""From a first preview to a protected cluster, by doing only what the commands say."""

import shlex

import pytest

from nodemedic.cluster import prometheus_services
from nodemedic.policy import read_policy
from tests.manifests import daemonset, deployment
from tests.scenarios.test_doctor import healthy
from tests.scenarios.test_preview import preview, report, troubled_cluster


def kinds(answer):
    return [step["kind"] for step in answer["next_steps"]]


def test_preview_ends_with_a_few_steps_and_the_worst_comes_first(rig):
    troubled_cluster(rig)
    [sick] = rig.group("sick")
    rig.set_condition(sick, "AcceleratedHardwareReady", False, "NvidiaXID79Error")
    found = report(rig)
    assert kinds(found)[:3] == ["sick_nodes", "spot_losses", "spot_budgets"]
    assert (len(kinds(found)), kinds(found)[-1]) == (5, "policy")
    assert found["next_steps"][0]["do"] == f"kubectl --context sandbox cordon {sick.name}"
    assert preview(rig).stdout.rstrip().endswith("nodemedic preview --write-policy policy.yaml")


def test_preview_of_a_well_cluster_only_leads_to_the_deploy(rig, tmp_path):
    healthy(rig)
    file = tmp_path / "my policy.yaml"
    found = report(rig, "--write-policy", file)
    assert file.read_text() == found["starting_policy"]
    assert kinds(found) == ["deploy"]
    assert f"{shlex.quote(str(file))} infra/policy.yaml" in found["next_steps"][0]["do"]
    assert rig.cli("policy", "apply", file).returncode == 0


def test_preview_never_writes_over_a_file(rig, tmp_path):
    (file := tmp_path / "policy.yaml").write_text("disk: {mode: notify}")
    for target, cause in ((file, "exists already"), (tmp_path / "no/policy.yaml", "No such file")):
        result = preview(rig, "--write-policy", target)
        assert (result.returncode, cause in result.stderr) == (2, True)
    assert file.read_text() == "disk: {mode: notify}"


def test_servers_of_the_usual_charts_are_told_from_their_neighbours():
    def service(name, *ports, selects="", **spec):
        listed = [{"port": port, "targetPort": target} for port, target in ports]
        spec |= {"ports": listed, "selector": {"app.kubernetes.io/name": selects}}
        return {"metadata": {"namespace": "m", "name": name}, "spec": spec}

    class Api:
        def items(self, _):
            return [
                service("prometheus-operated", (9090, "web"), clusterIP="None"),
                service("stack-kube-prom-0", (9090, 9090), (8080, 8080), selects="prometheus"),
                service("prometheus-server", (80, 9090)),
                service("prometheus-node-exporter", (9100, 9100)),
                service("kube-prometheus-stack-alertmanager", (9093, 9093)),
                service("knative-activator", (9090, 9090)),
                service("vmsingle-main", (8429, 8429)),
                {"metadata": {"namespace": "m", "name": "prometheus-far"}, "spec": {}},
            ]

    assert prometheus_services.candidates(Api()) == [
        "m/prometheus-server:80",
        "m/stack-kube-prom-0:9090",
        "m/vmsingle-main:8429",
        "m/prometheus-operated:9090",
    ]


@pytest.mark.sandbox
@pytest.mark.slow
def test_preview_finds_the_clusters_prometheus_and_reads_it(rig, tmp_path):
    def look(*arguments):
        found = report(rig, *arguments, PROMETHEUS_URL="")
        return found, read_policy(found["starting_policy"].encode(), "policy").metrics

    rig.add_prometheus()
    rig.group()
    # An agent that runs is no proof that its metrics arrive.
    rig.run(daemonset("cloudwatch-agent"))
    rig.await_scrapes()
    service = "monitoring/prometheus-k8s:9090"
    found, metrics = look()
    assert found["prometheus"] == {"service": service, "is_used": True, "problem": None}
    assert (metrics.source, metrics.prometheus.service) == ("prometheus", service)
    passed = {one["name"] for one in found["checks"] if one["status"] == "ok"}
    assert {"Prometheus", "disk metrics", "GPU metrics"} <= passed

    (file := tmp_path / "policy.yaml").write_text("metrics: {prometheus: {labels: {cluster: x}}}")
    found, metrics = look("--policy", file)
    assert ("no series" in found["prometheus"]["problem"], metrics.source) == (True, "cloudwatch")

    [node] = rig.group("other")
    names = {"ClusterName": "sandbox", "InstanceId": node.instance_id, "NodeName": node.name}
    rig.put_metric("node_filesystem_utilization", names, {0: 40})
    found, metrics = look()
    assert (found["prometheus"]["is_used"], metrics.source) == (False, "cloudwatch")
    assert service in found["starting_policy"]


def test_doctor_leads_from_a_dry_run_to_a_protected_cluster(rig):
    def follow(step):
        result = rig.cli(*shlex.split(step["do"], comments=True)[1:])
        assert result.returncode == 0, result.stdout + result.stderr

    rig.deploy(parameters={"DryRun": "true"})
    sns, topic = rig.aws("sns"), rig.resources()["PagerTopic"]
    for one in sns.list_subscriptions_by_topic(TopicArn=topic)["Subscriptions"]:
        sns.unsubscribe(SubscriptionArn=one["SubscriptionArn"])
    healthy(rig)
    rig.run(deployment("server", 2))
    rig.group("late", size=0, hook=False)
    found = rig.ask("doctor")
    assert (found["protected"], kinds(found)) == (
        False,
        ["check", "check_again", "check", "dry_run"],
    )
    follow(found["next_steps"][0])

    found = rig.ask("doctor")
    assert (found["ok"], found["protected"]) == (True, False)
    pager, drill, _ = found["next_steps"]
    assert "sns subscribe" in pager["do"]
    follow(drill)

    rig.redeploy(parameters={"DryRun": "false"})
    assert (rig.ask("doctor")["protected"], "is protected" in rig.cli("doctor").stdout) == (
        True,
        True,
    )
    rig.ask("apply-policy", policy="evacuate: {mode: notify}")
    rig.do("pause")
    found = rig.ask("doctor")
    assert (found["protected"], kinds(found)[-2:]) == (False, ["evacuate", "paused"])


def test_cluster_is_not_called_protected_while_a_scope_switches_its_drains_off(rig):
    rig.deploy("scopes: [{groups: [gpu], evacuate: {mode: 'off'}}]")
    healthy(rig)
    found = rig.ask("doctor")
    assert (found["ok"], found["protected"], kinds(found)[-1]) == (True, False, "evacuate")
    assert "gpu" in found["next_steps"][-1]["why"]


def test_steps_of_a_preview_stay_in_its_cluster(rig):
    healthy(rig)
    [step] = report(rig, "--context", "sandbox", "--cluster", "sandbox")["next_steps"]
    assert "--context sandbox --cluster sandbox" in step["do"]


def test_starting_policy_makes_no_check_fail(rig, tmp_path):
    """It lists the groups at zero that have no autoscaler, and so need none of its tags."""
    healthy(rig)
    rig.group("plain", size=0, labels={"team": "vision"})
    assert "plain" in report(rig, "--write-policy", tmp_path / "policy.yaml")["starting_policy"]
    rig.cli("policy", "apply", tmp_path / "policy.yaml")
    assert rig.ask("doctor")["protected"]


@pytest.mark.parametrize("is_release", [True, False])
def test_fixes_deploy_a_stack_in_the_way_in_which_it_was_deployed(rig, is_release, tmp_path):
    """A release's owner has no SAM, and a deploy with it would go behind Terraform's back."""
    rig.deploy(parameters={"DryRun": "true", "DocumentPrefix": "nodemedic-"})
    if is_release:
        rig.runtime.package = "", None
    healthy(rig)
    found = rig.ask("doctor")
    [unused] = [one for one in found["checks"] if one["name"] == "unused IAM for documents"]
    (tmp_path / "policy.yaml").write_text(
        "metrics: {source: prometheus, prometheus: {url: 'https://metrics.invalid', secret: login}}"
    )
    refusal = rig.cli("policy", "apply", tmp_path / "policy.yaml")
    rig.fault("kubernetes", "reset", 600)
    fixes = {
        "DryRun=false": found["next_steps"][-1]["do"],
        "DocumentPrefix": unused["fix"],
        "PrometheusSecretArn": refusal.stdout + refusal.stderr,
        "SubnetIds": rig.ask("doctor")["next_steps"][0]["do"],
    }
    for parameter, fix in fixes.items():
        assert parameter in fix
        assert ("release.md" in fix, "sam deploy --guided" in fix) == (is_release, not is_release)
