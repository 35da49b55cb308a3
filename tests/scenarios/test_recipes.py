"""nodemedic's side of docs/instance-refresh.md, and of Terraform's EKS module."""

import json

import pytest

from tests import manual, user_data
from tests.manifests import budget, deployment
from tests.node_pools import serving
from tests.rig import until


def test_doctor_says_that_a_private_endpoint_needs_the_functions_in_the_vpc(rig):
    rig.set_private_endpoint()
    rig.fault("kubernetes", "reset", 600)
    [failed] = [check for check in rig.ask("doctor")["checks"] if check["name"] == "API reachable"]
    assert "endpoint is private" in failed["detail"]
    assert all(part in failed["fix"] for part in ("--guided", "SubnetIds", "SecurityGroupIds=sg-"))


def test_apply_that_puts_the_min_back_ends_a_hold(rig):
    rig.group("gpu-20261227053000000100000001", size=0, managed=True)
    [group] = rig.aws("eks").list_nodegroups(clusterName="sandbox")["nodegroups"]
    rig.do("hold", group=group, min=1, for_="1h")
    rig.aws("eks").update_nodegroup_config(
        clusterName="sandbox", nodegroupName=group, scalingConfig={"minSize": 0}
    )
    rig.sweep_until(lambda: not rig.ask("status")["holds"])
    assert rig.sizes(group)[0] == 0


@pytest.mark.parametrize("made_by", ["the API", "add-group"])
@pytest.mark.sandbox
@pytest.mark.slow
def test_documented_instance_refresh_rolls_a_new_ami_and_keeps_the_service_up(rig, made_by):
    [request] = [json.loads(text) for page, text in manual.blocks("json") if "refresh" in page]
    if made_by == "the API":
        rig.group_from("gpu", user_data.nodeadm(taints=""), size=2)
    else:
        rig.group(size=2, hook=False)
    old = until(lambda: len(rig.node_names()) == 2 and rig.node_names())
    rig.run(deployment("server", 2), budget("server", maxUnavailable=1))
    rig.do("install-hooks")
    rig.aws("ec2").create_launch_template_version(
        LaunchTemplateName="gpu", SourceVersion="1", LaunchTemplateData={"ImageId": "ami-87654321"}
    )
    rig.aws("autoscaling").start_instance_refresh(**request)

    def is_rolled():
        assert rig.ready(app="server")
        return set(rig.node_names()).isdisjoint(old)

    until(is_rolled)
    assert [one["state"] for one in rig.ended("evacuate", count=2)] == ["done", "done"]
    assert [one["LaunchTemplate"]["Version"] for one in rig.asg()["Instances"]] == ["2", "2"]


def test_karpenters_node_is_drained_on_a_warning_and_karpenter_launches_the_next(rig):
    node = serving(rig, spot=True)
    rig.interrupt(node)
    assert rig.moved(rig.ended("evacuate", state="done")) == ("evacuated", 1)
    [server] = until(rig.ready)
    assert (server["spec"]["nodeName"] != node.name, rig.called("DetachInstances")) == (True, [])
