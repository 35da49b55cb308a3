"""The sandbox's own judgements, which need nothing running."""

import pytest
from typer.testing import CliRunner

from nodemedic_sandbox import SandboxError
from nodemedic_sandbox.cli import app
from nodemedic_sandbox.slack import CHANNEL, TOKEN, RateLimitError, RefusalError, Slack
from nodemedic_sandbox.stack import patterns
from nodemedic_sandbox.stack.iam import Access, Role
from nodemedic_sandbox.stack.template import Template

ALLOW = {"Effect": "Allow", "Action": "sqs:Send*", "Resource": "arn:aws:sqs:*:ours"}
SEND = Access("sqs:SendMessage", "arn:aws:sqs:us-east-1:1:ours", {"aws:ResourceTag/team": "ml"})


def role(*statements):
    return Role("role/r", {"Policies": [{"PolicyDocument": {"Statement": list(statements)}}]})


@pytest.mark.parametrize(
    ("change", "allowed"),
    [
        ({}, True),
        ({"Action": "sqs:ReceiveMessage"}, False),
        ({"Resource": "arn:aws:sqs:*:theirs"}, False),
        ({"Condition": {"StringEquals": {"aws:ResourceTag/team": ["web", "ml"]}}}, True),
        ({"Condition": {"StringEquals": {"aws:ResourceTag/team": "m*"}}}, False),
        ({"Condition": {"StringLike": {"aws:ResourceTag/team": "m*"}}}, True),
        ({"Condition": {"StringLike": {"aws:ResourceTag/other": "*"}}}, False),
        ({"Condition": {"Null": {"aws:ResourceTag/team": "false"}}}, True),
        ({"Condition": {"Null": {"aws:ResourceTag/other": False}}}, False),
    ],
)
def test_action_resource_and_conditions_must_all_match(change, allowed):
    assert role(ALLOW | change).allows(SEND) is allowed


def test_deny_wins():
    assert not role(ALLOW, ALLOW | {"Effect": "Deny"}).allows(SEND)


@pytest.mark.parametrize(
    "change",
    [
        {"NotAction": "s3:*"},
        {"Resource": "${aws:username}"},
        {"Condition": {"IpAddress": {"aws:ResourceTag/a": "b"}}},
        {"Condition": {"StringEquals": {"aws:SourceVpc": "a"}}},
    ],
)
def test_statement_that_cannot_be_judged_is_refused(change):
    with pytest.raises(SandboxError, match="cannot judge"):
        role(ALLOW | change)


@pytest.mark.parametrize(
    ("pattern", "matches"),
    [
        ({"source": ["aws.health", "aws.ec2"]}, True),
        ({"source": [{"prefix": "aws."}], "detail": {"state": ["running"]}}, False),
        ({"detail": {"state": [{"anything-but": ["running"]}]}}, True),
        ({"detail": {"missing": [{"anything-but": "x"}]}}, False),
        ({"$or": [{"source": ["other"]}, {"resources": ["b"]}]}, True),
    ],
)
def test_event_patterns(pattern, matches):
    event = {"source": "aws.ec2", "resources": ["a", "b"], "detail": {"state": "stopped"}}
    patterns.check(pattern)
    assert patterns.matches(pattern, event) is matches


@pytest.mark.parametrize("pattern", [{"source": "aws.ec2"}, {"n": [{"numeric": [">", 0]}]}])
def test_pattern_that_cannot_be_judged_is_refused(pattern):
    with pytest.raises(SandboxError, match="event pattern"):
        patterns.check(pattern)


def test_resource_that_cannot_be_simulated_is_refused():
    with pytest.raises(SandboxError, match="cannot simulate AWS::S3::Bucket"):
        Template("Resources: {Files: {Type: 'AWS::S3::Bucket'}}", {}, "")


def post(slack, **message):
    return slack.call("chat.postMessage", TOKEN, {"channel": CHANNEL, "text": "hi", **message})


def test_slack_allows_a_short_burst_and_then_asks_for_a_wait():
    slack = Slack()
    thread = post(slack)["ts"]
    for _ in range(4):
        post(slack, thread_ts=thread)
    with pytest.raises(RateLimitError):
        post(slack)
    assert [len(message["replies"]) for message in slack.messages] == [4]


@pytest.mark.parametrize(
    "blocks",
    [
        [{"type": "divider"}] * 51,
        [{"type": "section", "text": {"type": "mrkdwn", "text": "x" * 3001}}],
        [{"type": "header", "text": {"type": "plain_text", "text": "x" * 151}}],
        [{"type": "context", "elements": []}],
    ],
)
def test_slack_refuses_blocks_beyond_its_limits(blocks):
    with pytest.raises(RefusalError, match="invalid_blocks"):
        post(Slack(), blocks=blocks)


def test_slack_updates_only_by_channel_id():
    slack = Slack()
    update = post(slack) | {"text": "newer"}
    with pytest.raises(RefusalError, match="channel_not_found"):
        slack.call("chat.update", TOKEN, update | {"channel": CHANNEL})
    slack.call("chat.update", TOKEN, update)
    assert (slack.messages[0]["text"], slack.messages[0]["edits"]) == ("newer", 1)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("sweep", "no sandbox is running"),
        ("send missing.json", "cannot read"),
        ("fault sqs hang --for soon", "not a duration"),
        ("up --parameter DryRun", "KEY=VALUE"),
    ],
)
def test_bad_request_gets_one_line_and_status_2(tmp_path, command, cause):
    result = CliRunner().invoke(app, [*command.split(), "--dir", str(tmp_path)])
    assert (result.exit_code, result.output.count("\n")) == (2, 1)
    assert cause in result.output
