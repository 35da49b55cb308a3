"""What an admin sets up and inspects with an AWS SDK, and that the functions see the same."""

import base64
import json
from datetime import UTC, datetime, timedelta

import pytest
from botocore.exceptions import ClientError

from nodemedic_sandbox import FunctionError
from tests.sandbox.waiting import eventually

TERMINATING = "autoscaling:EC2_INSTANCE_TERMINATING"


def as_function(sandbox, service, operation, function="EventsFunction", **parameters):
    return sandbox.invoke(function, {"aws": [service, operation, parameters]})


def bodies(sqs, url):
    messages = sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10).get("Messages", [])
    return [json.loads(message["Body"]) for message in messages]


def add_queue(sqs):
    url = sqs.create_queue(QueueName="mine")["QueueUrl"]
    attributes = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]
    return url, attributes["QueueArn"]


def test_moto_takes_what_shares_no_state_until_a_reset(sandbox):
    s3 = sandbox.aws("s3")
    s3.create_bucket(Bucket="models")
    s3.put_object(Bucket="models", Key="a b/c", Body=b"\xff")
    assert s3.get_object(Bucket="models", Key="a b/c")["Body"].read() == b"\xff"
    with pytest.raises(FunctionError, match="403"):
        as_function(sandbox, "s3", "list_buckets")
    (node,) = sandbox.add_group("workers")
    with pytest.raises(ClientError, match="does not simulate ec2 MonitorInstances"):
        sandbox.aws("ec2").monitor_instances(InstanceIds=[node.instance_id])
    sandbox.reset()
    assert s3.list_buckets()["Buckets"] == []


def test_plain_instance_is_found_by_its_tags_and_joins_nothing(sandbox):
    ec2 = sandbox.aws("ec2")
    subnet = ec2.describe_subnets()["Subnets"][1]
    (made,) = ec2.run_instances(
        MinCount=1,
        MaxCount=1,
        InstanceType="g5.xlarge",
        SubnetId=subnet["SubnetId"],
        InstanceMarketOptions={"MarketType": "spot"},
        TagSpecifications=[{"ResourceType": "instance", "Tags": [{"Key": "old", "Value": "1"}]}],
    )["Instances"]
    ids, both = [made["InstanceId"]], [made["InstanceId"], subnet["SubnetId"]]
    ec2.create_tags(Resources=both, Tags=[{"Key": "team", "Value": "ml"}])
    ec2.delete_tags(Resources=ids, Tags=[{"Key": "old"}])
    ec2.reboot_instances(InstanceIds=ids)
    with pytest.raises(ClientError, match="DryRunOperation"):
        ec2.terminate_instances(InstanceIds=ids, DryRun=True)
    tags = ec2.describe_tags(Filters=[{"Name": "key", "Values": ["team", "old"]}])["Tags"]
    assert [tag["ResourceId"] for tag in tags] == both
    facts = {"tag:team": "ml", "instance-lifecycle": "spot", "instance-state-name": "running"}
    facts["availability-zone"] = subnet["AvailabilityZone"]
    filters = [{"Name": name, "Values": [value]} for name, value in facts.items()]
    assert as_function(sandbox, "ec2", "describe_instances", Filters=filters)["Reservations"]
    assert sandbox.kube("GET", "/api/v1/nodes")["items"] == []


def test_only_a_group_with_our_tag_joins(sandbox):
    ec2, scaling = sandbox.aws("ec2"), sandbox.aws("autoscaling")
    script = base64.b64encode(b"kubelet --node-labels=team=ml").decode()
    data = {"InstanceType": "g5.xlarge", "UserData": script}
    ec2.create_launch_template(LaunchTemplateName="gpu", LaunchTemplateData=data)
    scaling.create_launch_configuration(
        LaunchConfigurationName="old", ImageId="ami-12c6146b", InstanceType="m5.large"
    )
    sizes = {"MinSize": 1, "MaxSize": 2, "AvailabilityZones": ["us-east-1b"]}
    scaling.create_auto_scaling_group(
        AutoScalingGroupName="theirs", LaunchConfigurationName="old", **sizes
    )
    scaling.create_auto_scaling_group(
        AutoScalingGroupName="ours",
        LaunchTemplate={"LaunchTemplateName": "gpu"},
        Tags=[{"Key": "kubernetes.io/cluster/sandbox", "Value": "owned"}],
        **sizes,
    )
    (node,) = eventually(lambda: sandbox.kube("GET", "/api/v1/nodes")["items"])
    assert node["metadata"]["labels"]["team"] == "ml"
    assert [tag["ResourceId"] for tag in scaling.describe_tags()["Tags"]] == ["ours"]
    (template,) = ec2.describe_launch_templates()["LaunchTemplates"]
    asked = {"LaunchTemplateId": template["LaunchTemplateId"], "Versions": ["$Default"]}
    seen = as_function(sandbox, "ec2", "describe_launch_template_versions", **asked)
    assert seen["LaunchTemplateVersions"][0]["LaunchTemplateData"] == data
    seen = as_function(sandbox, "autoscaling", "describe_launch_configurations")
    assert seen["LaunchConfigurations"][0]["InstanceType"] == "m5.large"
    with pytest.raises(ClientError, match="ResourceInUse"):
        scaling.delete_auto_scaling_group(AutoScalingGroupName="theirs")
    scaling.delete_auto_scaling_group(AutoScalingGroupName="theirs", ForceDelete=True)
    assert len(scaling.describe_auto_scaling_groups()["AutoScalingGroups"]) == 1


def test_refresh_notifies_the_hooks_queue_while_the_target_drains(sandbox):
    (node,) = sandbox.add_group("workers", hook=False)
    scaling, elb, sqs = map(sandbox.aws, ("autoscaling", "elbv2", "sqs"))
    group, (url, queue) = {"AutoScalingGroupName": "workers"}, add_queue(sqs)
    vpc = sandbox.aws("ec2").describe_vpcs()["Vpcs"][0]["VpcId"]
    (made,) = elb.create_target_group(Name="web", Protocol="HTTP", Port=80, VpcId=vpc)[
        "TargetGroups"
    ]
    web = {"TargetGroupArn": made["TargetGroupArn"]}
    delay = {"Key": "deregistration_delay.timeout_seconds", "Value": "1"}
    elb.modify_target_group_attributes(**web, Attributes=[delay])
    scaling.attach_load_balancer_target_groups(**group, TargetGroupARNs=[*web.values()])
    scaling.put_lifecycle_hook(
        **group, LifecycleHookName="h", LifecycleTransition=TERMINATING, NotificationTargetARN=queue
    )

    def state():
        health = elb.describe_target_health(**web, Targets=[{"Id": node.instance_id}])
        return health["TargetHealthDescriptions"][0]["TargetHealth"]["State"]

    assert state() == "healthy"
    scaling.start_instance_refresh(**group)
    assert state() == "draining"
    test, action = bodies(sqs, url)
    assert test["Event"] == "autoscaling:TEST_NOTIFICATION"
    assert action["EC2InstanceId"] == node.instance_id
    eventually(lambda: state() == "unused")


def test_alarm_set_by_hand_reaches_the_rule_and_a_subscribed_queue(sandbox):
    cloudwatch, sns, sqs = map(sandbox.aws, ("cloudwatch", "sns", "sqs"))
    topic, (url, queue) = sns.create_topic(Name="mine")["TopicArn"], add_queue(sqs)
    sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=queue)
    cloudwatch.put_metric_alarm(
        AlarmName="disk",
        AlarmActions=[topic],
        Namespace="CWAgent",
        MetricName="disk_used_percent",
        Dimensions=[{"Name": "path", "Value": "/"}],
        Statistic="Maximum",
        Period=60,
        EvaluationPeriods=1,
        Threshold=90,
        ComparisonOperator="GreaterThanThreshold",
    )
    cloudwatch.set_alarm_state(AlarmName="disk", StateValue="ALARM", StateReason="full")
    assert json.loads(bodies(sqs, url)[0]["Message"])["NewStateValue"] == "ALARM"
    eventually(lambda: '"dimensions": {"path": "/"}' in sandbox.logs())

    (node,) = sandbox.add_group("workers")
    sandbox.disk(node, 91, "never")
    alarm = sandbox.resources()["RootDiskAlarm"]
    (full,) = cloudwatch.describe_alarm_contributors(AlarmName=alarm)["AlarmContributors"]
    assert full["ContributorAttributes"]["NodeName"] == node.name


def test_statistics_cover_counted_values_and_summaries(sandbox):
    cloudwatch, then = sandbox.aws("cloudwatch"), datetime.now(UTC) - timedelta(hours=5)
    summary = {"SampleCount": 2, "Sum": 20, "Minimum": 5, "Maximum": 15}
    data = [{"Values": [1, 7], "Counts": [3, 1]}, {"StatisticValues": summary}]
    cloudwatch.put_metric_data(
        Namespace="n", MetricData=[{"MetricName": "m", "Timestamp": then, **one} for one in data]
    )
    (point,) = cloudwatch.get_metric_statistics(
        Namespace="n",
        MetricName="m",
        StartTime=then - timedelta(minutes=1),
        EndTime=then + timedelta(minutes=1),
        Period=60,
        Statistics=["Average", "Maximum"],
    )["Datapoints"]
    assert (point["Average"], point["Maximum"]) == (5, 15)


def test_notifier_sees_its_secret_change_and_go(sandbox):
    secrets = sandbox.aws("secretsmanager")
    secrets.create_secret(Name="mine", SecretString="a")
    assert secrets.get_secret_value(SecretId="mine")["SecretString"] == "a"
    slack, _ = secrets.list_secrets()["SecretList"]
    read = (sandbox, "secretsmanager", "get_secret_value", "NotifierFunction")
    secrets.update_secret(SecretId=slack["Name"], SecretString="b")
    assert as_function(*read, SecretId=slack["ARN"])["SecretString"] == "b"
    secrets.delete_secret(SecretId=slack["Name"])
    with pytest.raises(FunctionError, match=r"InvalidRequestException.*marked"):
        as_function(*read, SecretId=slack["ARN"])


def test_stack_can_be_inspected(sandbox):
    resources, stacks = sandbox.resources(), sandbox.aws("cloudformation")
    (stack,) = stacks.describe_stacks(StackName="nodemedic")["Stacks"]
    assert resources["PagerTopic"] in [one["OutputValue"] for one in stack["Outputs"]]
    listed = stacks.describe_stack_resources(StackName="nodemedic")["StackResources"]
    assert {one["LogicalResourceId"]: one["PhysicalResourceId"] for one in listed} == resources
    function = sandbox.aws("lambda").get_function(FunctionName=resources["EventsFunction"])
    assert function["Configuration"] in sandbox.aws("lambda").list_functions()["Functions"]
    document = sandbox.aws("ssm").get_document(Name=resources["CleanHostDocument"])
    assert "mainSteps" in json.loads(document["Content"])
    dashboard = sandbox.aws("cloudwatch").get_dashboard(DashboardName=resources["Dashboard"])
    assert json.loads(dashboard["DashboardBody"])["widgets"]
    assert sandbox.aws("eks").list_clusters()["clusters"] == ["sandbox"]


def test_disabled_rule_delivers_nothing(sandbox):
    events = sandbox.aws("events")
    rules = [one["Name"] for one in events.list_rules()["Rules"] if "EventPattern" in one]
    (rule,) = set(rules) - {sandbox.resources()["WaveRule"]}
    warning = {"source": "aws.ec2", "detail-type": "EC2 Spot Instance Interruption Warning"}
    events.disable_rule(Name=rule)
    assert events.describe_rule(Name=rule)["State"] == "DISABLED"
    assert sandbox.send(warning) == [[]]
    events.enable_rule(Name=rule)
    assert sandbox.send(warning) == [["EventsFunction"]]
