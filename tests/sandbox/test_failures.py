"""What the sandbox does when functions fail, loop, stall or meet a fault."""

import json
import time

import pytest
import urllib3

from nodemedic_sandbox import FunctionError
from tests.sandbox.waiting import eventually

EVENTS = "EventsFunction"


def receive(sandbox, logical_id):
    url = sandbox.resources()[logical_id]
    return sandbox.aws("sqs").receive_message(QueueUrl=url, WaitTimeSeconds=20)["Messages"][0]


def test_failed_event_becomes_a_dead_letter(sandbox):
    name, event = sandbox.resources()[EVENTS], json.dumps({"sleep": "no number"})
    sandbox.aws("lambda").invoke(FunctionName=name, InvocationType="Event", Payload=event)
    assert receive(sandbox, "EventDeadLetters")["Body"] == event


def test_message_that_keeps_failing_is_redriven(sandbox):
    sqs, queue = sandbox.aws("sqs"), {"QueueUrl": sandbox.resources()["FollowUpQueue"]}
    policy = sqs.get_queue_attributes(**queue, AttributeNames=["RedrivePolicy"])["Attributes"]
    policy = json.dumps(json.loads(policy["RedrivePolicy"]) | {"maxReceiveCount": 2})
    sqs.set_queue_attributes(
        **queue, Attributes={"VisibilityTimeout": "1", "RedrivePolicy": policy}
    )
    sqs.send_message(**queue, MessageBody="fail")
    assert receive(sandbox, "FollowUpDeadLetters")["Body"] == "fail"
    assert len(sandbox.invocations()) == 2


def test_loop_is_cut_after_sixteen_invocations(sandbox):
    queue = sandbox.resources()["FollowUpQueue"]
    sandbox.aws("sqs").send_message(QueueUrl=queue, MessageBody="again")
    eventually(sandbox.idle)
    *ran, cut = [one["error"] for one in sandbox.invocations()]
    assert ran == [None] * 16
    assert "Recursive" in cut


def test_function_and_hook_time_out_and_a_parked_instance_returns(sandbox):
    (node,) = sandbox.add_group("workers", hook_timeout=1, warm_pool=True)
    scaling, group = sandbox.aws("autoscaling"), {"AutoScalingGroupName": "workers"}
    scaling.set_desired_capacity(**group, DesiredCapacity=0)
    with pytest.raises(FunctionError, match="timed out after 1"):
        sandbox.invoke("SweepFunction", {"sleep": 5})
    eventually(lambda: '"state": "stopped"' in sandbox.logs())
    assert sandbox.hook_results()[0]["timed_out"]
    assert len(scaling.describe_warm_pool(**group)["Instances"]) == 1
    scaling.set_desired_capacity(**group, DesiredCapacity=1)
    eventually(lambda: '"Origin": "WarmPool"' in sandbox.logs())
    sandbox.kubectl("wait", "--for=condition=Ready", f"node/{node.name}")


def test_paused_worker_goes_on_when_resumed(sandbox):
    sandbox.send({"Records": [], "sleep": 0.3})
    eventually(lambda: "sleep" in sandbox.logs())
    assert sandbox.pause_workers() == 1
    time.sleep(0.5)
    assert not sandbox.idle()
    sandbox.resume_workers()
    eventually(sandbox.idle)
    assert sandbox.invocations()[0]["error"] is None


def test_aws_faults_look_like_aws(sandbox):
    call = {"aws": ["ec2", "describe_instances", {}], "patience": 0.3}
    symptoms = {"throttle": "RequestLimit", "fail": "InternalFailure", "hang": "ReadTimeout"}
    for kind, symptom in symptoms.items():
        sandbox.fault("ec2", kind, 60)
        with pytest.raises(FunctionError, match=symptom):
            sandbox.invoke(EVENTS, call)
    sandbox.clear_faults()
    assert sandbox.invoke(EVENTS, call | {"patience": 30})["Reservations"] == []


def test_webhook_posts_unless_slack_has_a_fault(sandbox):
    sandbox.redeploy(slack="webhook")
    secret = sandbox.aws("secretsmanager").get_secret_value(SecretId="nodemedic-slack")
    url = json.loads(secret["SecretString"])["webhook_url"]

    def post(timeout=30):
        return urllib3.request("POST", url, json={"text": "hi"}, timeout=timeout, retries=False)

    for kind, status in (("throttle", 429), ("fail", 400)):
        sandbox.fault("slack", kind, 60)
        assert post().status == status
    sandbox.fault("slack", "hang", 60)
    with pytest.raises(urllib3.exceptions.ReadTimeoutError):
        post(timeout=0.2)
    sandbox.clear_faults()
    assert post().data == b"ok"
    assert [message["text"] for message in sandbox.slack()] == ["hi"]


def test_throttled_event_is_retried_ever_more_slowly_and_a_request_is_refused(sandbox):
    sandbox.set_account(concurrency=1)
    functions, name = sandbox.aws("lambda"), sandbox.resources()[EVENTS]
    for event in ('{"sleep": 2}', "{}"):
        functions.invoke(FunctionName=name, InvocationType="Event", Payload=event)
    with pytest.raises(functions.exceptions.TooManyRequestsException):
        functions.invoke(FunctionName=name, Payload="{}")
    eventually(lambda: len(sandbox.invocations()) == 2)
    first, second = sandbox.invocations()
    assert second["start"] >= first["end"]
    assert second["start"] - sandbox.throttles()[0]["time"] >= 1 + 2
    assert functions.get_account_settings()["AccountLimit"]["ConcurrentExecutions"] == 1


def test_latency_delays_each_call_of_a_function(sandbox):
    sandbox.set_account(latency=0.5)
    # One call to EKS, and one to Kubernetes.
    assert sandbox.invoke(EVENTS, {"kubernetes": ["GET", "/api/v1/nodes"]}) == 200
    [invocation] = sandbox.invocations()
    assert invocation["end"] - invocation["start"] >= 1
