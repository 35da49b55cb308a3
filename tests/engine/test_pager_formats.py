"""What the topic's subscribers get, and `drill --page`."""

import json

import pytest

from nodemedic.commands.set_up import checks
from nodemedic.model.errors import BadInput
from tests.rig import moment


class Topic:
    """The stack's own, without the subscriber that the sandbox gives it."""

    def __init__(self, bench):
        self._sns, self._arn = bench.simulation.sns, bench.services.settings.pager_topic
        self.published = self._sns.published
        for one in self._sns.list_subscriptions_by_topic({"TopicArn": self._arn})["Subscriptions"]:
            self._sns.call("Unsubscribe", one)

    def subscribe(self, protocol, is_confirmed=True):
        made = self._sns.call(
            "Subscribe", {"TopicArn": self._arn, "Protocol": protocol, "Endpoint": protocol}
        )
        if not is_confirmed:
            self._sns.unconfirmed.add(made["SubscriptionArn"])


@pytest.fixture
def topic(bench):
    return Topic(bench)


def attributes(sent):
    return {name: one["Value"] for name, one in sent.get("MessageAttributes", {}).items()}


def as_pagerduty_reads(sent):
    """It drops what is not JSON, and what has another state in its subject than in its body."""
    alarm = json.loads(sent["Message"])
    assert sent["Subject"].startswith(f"{alarm['NewStateValue']}: ")
    assert len(sent["Subject"]) < 100
    return alarm["NewStateValue"], alarm["AlarmName"]


def page_and_close(bench):
    bench.kitchen.cooled_by = None
    bench.whistle()
    bench.wait(hours=1)
    bench.ask("close", id=bench.incident["id"])


@pytest.mark.parametrize("can_list", [True, False])
def test_https_subscriber_gets_an_alarm_and_its_ok_with_the_attributes(bench, topic, can_list):
    topic.subscribe("email")
    topic.subscribe("https")
    bench.failing = set() if can_list else {"ListSubscriptionsByTopic"}
    page_and_close(bench)
    page, clear = topic.published
    key = attributes(page)["key"]
    assert [as_pagerduty_reads(one) for one in (page, clear)] == [("ALARM", key), ("OK", key)]
    assert attributes(page) == {"key": key, "status": "firing", "severity": "warning"}
    assert attributes(clear) == attributes(page) | {"status": "resolved"}
    assert bench.incident["id"] in json.loads(page["Message"])["NewStateReason"]


def test_topic_without_an_https_subscriber_gets_prose_that_ends_with_the_key(bench, topic):
    topic.subscribe("email")
    topic.subscribe("lambda")
    page_and_close(bench)
    page, clear = topic.published
    assert all(one["Message"].endswith(f"Key: {attributes(page)['key']}") for one in (page, clear))


def test_drill_pages_and_leaves_the_pager_time_to_ring_before_the_all_clear(bench, topic):
    topic.subscribe("https")
    bench.services.settings.pager_all_clear = False
    report = bench.ask("drill", page=True)
    page, clear = topic.published
    key = report["pager"]["key"]
    assert [as_pagerduty_reads(one) for one in (page, clear)] == [("ALARM", key), ("OK", key)]
    assert (moment(clear["Timestamp"]) - moment(page["Timestamp"])).total_seconds() == 20
    assert (report["ok"], report["pager"]["subscribers"]) == (True, {"https": 1})
    assert report["pager"]["sends_all_clears"] is False
    assert bench.ask("drill", page=True)["pager"]["key"] != key


def test_drill_fails_while_nobody_has_confirmed_a_subscription(bench, topic):
    topic.subscribe("email", is_confirmed=False)
    report = bench.ask("drill", page=True)
    assert (report["ok"], report["pager"]["unconfirmed"], topic.published) == (False, 1, [])


def test_doctor_says_when_nobody_would_be_paged(bench, topic):
    def status():
        return [check.status for check in checks.pager(bench.services)]

    assert status() == ["skipped"]
    topic.subscribe("email", is_confirmed=False)
    assert status() == ["failed"]
    topic.subscribe("https")
    assert status() == ["ok"]


def test_drill_names_the_hop_at_which_sns_fails(bench):
    bench.failing.add("sns")
    report = bench.ask("drill", page=True)
    assert (report["ok"], [hop["ok"] for hop in report["hops"]]) == (False, [False] * 3)


@pytest.mark.parametrize(
    "fields", [{}, {"page": True, "clear_after": "5m"}, {"node": "node-1", "clear_after": "1s"}]
)
def test_drill_that_makes_no_sense_sends_nothing(bench, topic, fields):
    with pytest.raises(BadInput):
        bench.ask("drill", **fields)
    assert topic.published == []
