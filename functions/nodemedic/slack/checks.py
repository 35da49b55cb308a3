"""The doctor's checks of Slack. None of them leaves a message in a channel."""

import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import partial

from slack_sdk.signature import SignatureVerifier

from nodemedic.kit.checks import Check, judged
from nodemedic.model.clock import clock_time, now
from nodemedic.model.errors import ServiceError
from nodemedic.model.text import some
from nodemedic.policy.sections import Slack
from nodemedic.runtime.background import side_by_side
from nodemedic.slack.approvers import is_group
from nodemedic.slack.channel import Channel
from nodemedic.slack.inbound import key_fingerprint
from nodemedic.slack.posts import Tables
from nodemedic.slack.refusals import SkippedPosts
from nodemedic.slack.secret import Secret
from nodemedic.world import Services
from nodemedic.world.access import LastRun

PUT_SECRET = (
    "aws secretsmanager put-secret-value --secret-id SLACK_SECRET --secret-string file://slack.json"
)
_INVITE = "/invite @nodemedic  # in that channel; and check its id, and who may post there"
# Slack allows each of these calls only about twenty times a minute.
_MOST_ASKED = 10
_PROBE = "ssl_check=1"


def note_signature(signed_with: str, tables: Tables) -> None:
    tables("signature", LastRun, lambda _: timedelta(days=365)).put(signed_with, LastRun(at=now()))


def run(text: str, policy: Slack, services: Services) -> Iterator[Check]:
    """`text` is the secret."""
    settings = services.settings
    try:
        channel = Channel(text)
        channel.check()
    except ServiceError as error:
        yield Check("Slack", "failed", str(error), PUT_SECRET)
        return
    yield Check("Slack", "ok", "it accepts the secret")
    if not channel.can_update:
        if settings.slack_interactive or policy.channels:
            needs = "buttons, commands and slack.channels need a bot token, and this is a webhook"
            yield Check("Slack token", "failed", needs, PUT_SECRET)
        return
    secret = Secret.read(text)
    refused = _failures([secret.channel], channel.try_posting)
    yield judged("Slack channel", f"the bot may post in {secret.channel}", refused, _INVITE)
    if teams := list(dict.fromkeys(policy.channels.values())):
        fine = f"the bot may post in {some(teams[:_MOST_ASKED], _MOST_ASKED)}"
        fine += f"; {len(teams) - _MOST_ASKED} more were not checked" if teams[_MOST_ASKED:] else ""
        yield judged("slack.channels", fine, _failures(teams, channel.try_posting), _INVITE)
    yield from _skipped_posts(services.records)
    if settings.slack_interactive:
        yield _approvers(policy, channel)
        yield from _request_url(secret.signing_key, services)


def _failures(names: list[str], ask: Callable[[str], object]) -> str | None:
    def failure(name: str) -> str | None:
        try:
            ask(name)
        except ServiceError as error:
            return f"{name}: {error}"
        return None

    found = side_by_side([partial(failure, name) for name in names[:_MOST_ASKED]])
    return "; ".join(filter(None, found)) or None


def _skipped_posts(tables: Tables) -> Iterator[Check]:
    """A trial post cannot detect a locked thread, so this reports the notifier's own refusals."""
    if recent := SkippedPosts(tables).recent:
        places = (f"{place} ({one.code} at {clock_time(one.at)})" for place, one in recent.items())
        fix = "let the bot post there; this clears with its next post there, or after a day"
        yield Check("Slack's refusals", "failed", f"posts were skipped in {some(places, 10)}", fix)


def _approvers(policy: Slack, channel: Channel) -> Check:
    if not policy.approvers:
        return Check("slack.approvers", "skipped", "none is listed, so nobody may change anything")
    unread = _failures(list(filter(is_group, policy.approvers)), channel.members_of)
    fix = "list user ids instead; a user group needs the scope usergroups:read and a paid plan"
    return judged("slack.approvers", some(policy.approvers, 6), unread, fix)


def _request_url(signing_key: str, services: Services) -> Iterator[Check]:
    name, url, tables = "Slack signing secret", services.settings.slack_url, services.records
    if not signing_key:
        yield Check(name, "failed", "the secret has no signing_secret", PUT_SECRET)
        return
    signed, forged = _probe(url, signing_key), _probe(url, f"not {signing_key}")
    problem = f"it answers {signed} to a signed request, and {forged} to a forged one"
    fine = "it takes a signed request, and refuses a forged one"
    is_fine = (signed, forged) == ("200", "401")
    yield judged("Slack URL", fine, None if is_fine else problem, services.how_to_deploy())
    # Only Slack can show that it has the same secret, and that it knows the URL.
    if seen := tables("signature", LastRun, lambda _: None).get(key_fingerprint(signing_key)):
        yield Check(name, "ok", f"Slack last signed a request with it at {clock_time(seen.at)}")
    else:
        unproved = "no request from Slack has proved it yet; if this gets no answer, it is wrong"
        yield Check(
            name, "skipped", unproved, "in Slack, type the app's slash command and then help"
        )


def _probe(url: str, signing_key: str) -> str:
    stamp = str(int(time.time()))
    signature = SignatureVerifier(signing_key).generate_signature(timestamp=stamp, body=_PROBE)
    headers = {"X-Slack-Request-Timestamp": stamp, "X-Slack-Signature": signature or ""}
    request = urllib.request.Request(url, _PROBE.encode(), headers)
    try:
        with urllib.request.urlopen(request, timeout=4) as answer:
            return str(answer.status)
    except urllib.error.HTTPError as error:
        return str(error.code)
    except OSError:
        return "nothing"
