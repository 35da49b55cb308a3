"""The notices share one FIFO queue, so a post that Slack will never take must not be retried."""

from datetime import timedelta
from types import SimpleNamespace

import pytest

from nodemedic.model.errors import TemporaryError
from nodemedic.model.messages import Notice
from nodemedic.policy.sections import Slack
from nodemedic.slack import checks
from nodemedic.slack.channel import Channel
from nodemedic.slack.notifier import Notifier
from nodemedic_sandbox.slack import READ_ONLY_ID, RefusalError

TEAMS = {"closed": READ_ONLY_ID, "ml": "C0ML"}
SETTINGS = SimpleNamespace(cluster="home", slack_mention="here", slack_interactive=False)


@pytest.fixture
def slack(bench):
    bench.slack.invite_to(TEAMS.values())
    return bench.slack


def deliver(bench, slack, name="first", teams=(), state="running"):
    bench.now += timedelta(seconds=1)
    notice = Notice(
        **dict.fromkeys(["id", "subject", "reason"], name),
        **dict.fromkeys(["as_of", "opened_at"], bench.now),
        remedy="drain",
        state=state,
        about={"title": name},
        timeline=[{"at": bench.now, "text": "a step"}],
        for_owners=dict.fromkeys(teams, "Evicted 1 pod"),
    )
    notifier = Notifier(bench.services.records, Channel(bench.slack_secret), SETTINGS, TEAMS)
    notifier.flush(notifier.take(notice))


def failed(bench, slack):
    found = checks.run(bench.slack_secret, Slack(), bench.services)
    return {check.name: check.detail for check in found if not check.ok}


def test_locked_thread_is_skipped_and_the_doctor_says_so_for_a_day(bench, slack):
    deliver(bench, slack)
    [message] = slack.messages
    slack.locked_threads.add(message["ts"])
    deliver(bench, slack, teams=["ml"], state="done")
    assert (message["edits"], len(message["replies"]), len(slack.channels["C0ML"])) == (1, 1, 1)
    assert "restricted_action_thread_locked" in failed(bench, slack)["Slack's refusals"]
    bench.wait(hours=25)
    assert failed(bench, slack) == {}


def test_locked_thread_of_a_summary_does_not_hold_its_call(bench, slack):
    for name in ("first", "second", "third"):
        notice = {"id": name, "subject": name, "reason": name, "about": {"title": name}}
        times = dict.fromkeys(["as_of", "opened_at"], bench.now)
        notifier = Notifier(bench.services.records, Channel(bench.slack_secret), SETTINGS, TEAMS)
        notifier.flush(notifier.take(Notice(remedy="drain", state="running", **notice, **times)))
    slack.locked_threads = EveryThread()
    deliver(bench, slack, "fourth", teams=["ml"], state="needs_person")
    assert slack.messages[-1]["text"].startswith("<!here>")
    assert (slack.messages[-1]["replies"], len(slack.channels["C0ML"])) == ([], 1)


class EveryThread:
    def __contains__(self, _):
        return True


def test_read_only_team_channel_is_skipped_and_named_until_it_takes_a_post(bench, slack):
    deliver(bench, slack, teams=["closed", "ml"])
    assert [len(slack.channels[name]) for name in TEAMS.values()] == [0, 1]
    assert READ_ONLY_ID in failed(bench, slack)["Slack's refusals"]
    slack.read_only.clear()
    deliver(bench, slack, "second", teams=["closed"])
    assert (len(slack.channels[READ_ONLY_ID]), failed(bench, slack)) == (1, {})


def refuse_teams(slack, code):
    """Returns what lets them through again."""
    post = slack.post

    def refusing(request, channel):
        if channel in TEAMS.values():
            raise RefusalError(code)
        return post(request, channel)

    slack.post = refusing
    return lambda: setattr(slack, "post", post)


def test_refusal_with_a_code_that_is_new_to_us_is_skipped_too(bench, slack):
    refuse_teams(slack, "a_rule_of_next_year")
    deliver(bench, slack, teams=["ml"])
    assert "a_rule_of_next_year" in failed(bench, slack)["Slack's refusals"]


@pytest.mark.parametrize("code", ["internal_error", "token_revoked"])
def test_trouble_that_is_not_the_channels_is_retried_and_loses_no_post(bench, slack, code):
    mend = refuse_teams(slack, code)
    with pytest.raises(TemporaryError):
        deliver(bench, slack, teams=["ml"])
    mend()
    deliver(bench, slack, teams=["ml"])
    assert (len(slack.channels["C0ML"]), failed(bench, slack)) == (1, {})
