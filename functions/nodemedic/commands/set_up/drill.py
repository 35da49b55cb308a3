"""`drill`: tests the deployed path of a spot warning, or the pager.

The warning passes through the real EventBridge rule, function, cluster and Slack. It carries a
drill id, which turns its evacuation into a dry run.
"""

import time
import uuid
from collections import Counter
from collections.abc import Callable
from datetime import datetime
from itertools import zip_longest
from typing import Annotated, Literal

from pydantic import Field

from nodemedic.actions.drain.pod_facts import PodLedger
from nodemedic.aws.messaging import invoke, put_event
from nodemedic.aws.pager import Pager
from nodemedic.engine.core import Engine
from nodemedic.model.answers import IncidentView
from nodemedic.model.base import Stored
from nodemedic.model.clock import now, seconds, since
from nodemedic.model.endings import Rehearsed
from nodemedic.model.errors import BadInput, ServiceError
from nodemedic.model.incident import Incident
from nodemedic.model.requests import Name, Positional, Request
from nodemedic.model.text import count
from nodemedic.model.units import Duration
from nodemedic.present.blocks import Blocks, Code, Paragraph
from nodemedic.signals.ec2 import DRILL_SOURCE, SPOT_WARNING
from nodemedic.slack.notifier import Posts
from nodemedic.views import view_of
from nodemedic.views.pages import drill_of
from nodemedic.world import Services, World

_WAIT_PER_HOP = 25
# SNS does not keep messages in order, and a page that is cleared at once may never ring.
_CLEAR_AFTER = seconds(20)
# The manual function must not time out between a page and its all-clear.
_CLEAR_WITHIN = seconds(60)
_PAGER_HOPS = (
    "the pager's topic has a confirmed subscriber",
    "SNS accepted the test page",
    "SNS accepted its all-clear",
)


class DrillRequest(Request):
    """Rehearse a spot warning through the real rule, function, cluster and Slack, or a page."""

    command: Literal["drill"] = "drill"
    node: Annotated[Name | None, Positional()] = Field(
        None, description="A node's name or an instance id."
    )
    page: bool = Field(False, description="Send the pager a test page and its all-clear.")
    clear_after: Duration | None = Field(
        None, description="How long the test page lasts: 20s by default, and at most 60s."
    )


class Hop(Stored):
    hop: str
    ok: bool
    seconds: float | None


class PagerDrill(Stored):
    key: str
    # How many subscriptions are confirmed, by protocol, and how many are not.
    subscribers: dict[str, int] = {}
    unconfirmed: int = 0
    # Whether real pages get an all-clear too. The test page always does.
    sends_all_clears: bool
    error: str | None = None


class DrillReport(Stored):
    ok: bool = True
    # None where no node was named, so that Slack was not tried.
    slack: bool | None = None
    hops: list[Hop] = []
    incident: IncidentView | None = None
    pager: PagerDrill | None = None


def _has_slack(services: Services) -> bool:
    """Only the notifier knows of the Slack secret."""
    return bool(invoke(services.aws, f"{services.settings.stack}-notifier", {})["configured"])


def rehearse(request: DrillRequest, engine: Engine) -> DrillReport:
    if not (request.node or request.page):
        raise BadInput("drill: name a node, or give --page")
    if request.clear_after is not None and not request.page:
        raise BadInput("drill: --clear-after needs --page")
    if request.clear_after is not None and request.clear_after > _CLEAR_WITHIN:
        raise BadInput("drill: --clear-after is at most 60s")
    # A mistyped node must wake nobody, so it is looked up before the page is sent.
    node = World(engine.services).nodes.named(request.node) if request.node else None
    if node and node.instance_id is None:
        raise BadInput(f"{node.name} is no EC2 instance, so it can get no spot warning")
    report = DrillReport()
    if request.page:
        report.pager, report.hops = _page(request, engine.services)
    if node and node.instance_id:
        report.slack = _has_slack(engine.services)
        report.incident, hops = _send_warning(node.instance_id, engine, has_slack=report.slack)
        report.hops += hops
    report.ok = all(hop.ok for hop in report.hops)
    return report


def _page(request: DrillRequest, services: Services) -> tuple[PagerDrill, list[Hop]]:
    settings, began = services.settings, now()
    page, all_clear = drill_of(settings.cluster, uuid.uuid4().hex[:8], request.requested_by)
    pager = Pager(services.aws, settings.pager_topic)
    found = PagerDrill(key=page.key, sends_all_clears=settings.pager_all_clear)
    reached = []
    try:
        subscribers = pager.subscribers()
        found.subscribers = Counter(one.protocol for one in subscribers if one.is_confirmed)
        found.unconfirmed = sum(not one.is_confirmed for one in subscribers)
        if found.subscribers:
            reached.append(since(began))
            pager.send(page)
            reached.append(since(began))
            lasts = _CLEAR_AFTER if request.clear_after is None else request.clear_after
            time.sleep(lasts.total_seconds())
            pager.send(all_clear)
            reached.append(since(began))
    except ServiceError as error:
        found.error = str(error)
    times = zip_longest(_PAGER_HOPS, (round(took.total_seconds(), 2) for took in reached))
    return found, [Hop(hop=name, ok=took is not None, seconds=took) for name, took in times]


def _send_warning(
    instance_id: str, engine: Engine, *, has_slack: bool
) -> tuple[IncidentView | None, list[Hop]]:
    services = engine.services
    drill_id, sent = uuid.uuid4().hex[:8], now()
    detail = {"instance-id": instance_id, "instance-action": "terminate", "drill": drill_id}
    put_event(services.aws, DRILL_SOURCE, SPOT_WARNING, detail)

    def incident() -> Incident | None:
        return engine.store.get(f"evacuate/{instance_id}/rehearsal-{drill_id}")

    def rehearsed() -> datetime | None:
        found = incident()
        if found is None or not (isinstance(found.verdict, Rehearsed) and found.verdict.plans):
            return None
        refusals = PodLedger(found.facts).causes_of("would_be_refused")
        return None if any(one.kind == "api_error" for one in refusals) else found.closed_at

    def refused() -> bool:
        found = incident()
        return bool(found and found.closed_at and not rehearsed())

    def posted() -> datetime | None:
        post = Posts(services.records).of(found.id) if (found := incident()) else None
        return post.posted_at if post else None

    hops: dict[str, Callable[[], datetime | None]] = {
        "EventBridge accepted the event": now,
        "the rule delivered it to the function": lambda: (
            found.opened_at if (found := incident()) else None
        ),
        "the cluster accepted the cordon and evictions (dry run)": rehearsed,
    }
    if has_slack:
        hops["Slack accepted the message"] = posted
    reached: datetime | None = now()
    results = []
    for name, poll in hops.items():
        reached = reached and _await(poll, has_failed=refused)
        took = round((reached - sent).total_seconds(), 2) if reached else None
        results.append(Hop(hop=name, ok=bool(reached), seconds=took))
    record = incident()
    return view_of(record, engine.cluster) if record else None, results


def _await(poll: Callable[[], datetime | None], has_failed: Callable[[], bool]) -> datetime | None:
    give_up = time.monotonic() + _WAIT_PER_HOP
    while (moment := poll()) is None and time.monotonic() < give_up:
        if has_failed():
            return poll()
        time.sleep(0.2)
    return moment


def view(report: DrillReport, _: object) -> Blocks:
    for hop in report.hops:
        took = f"{hop.seconds:6.2f}s" if hop.ok else " failed"
        yield Paragraph(f"{took}  {hop.hop}", "plain" if hop.ok else "bad")
    if report.pager:
        yield from _pager_view(report.pager)
    if report.slack is False:
        yield Paragraph("Slack is not configured.")
    if report.incident:
        yield Paragraph(f"Incident {report.incident.id}: {report.incident.reason}")
    if not report.ok:
        yield Code("Next: nodemedic doctor")


def _pager_view(pager: PagerDrill) -> Blocks:
    if pager.unconfirmed:
        yield Paragraph(
            f"Not yet confirmed: {count(pager.unconfirmed, 'subscription')}.", "warning"
        )
    if pager.error:
        yield Paragraph(pager.error, "bad")
    elif not pager.subscribers:
        yield Paragraph("No page was sent. Subscribe a pager: docs/slack.md#connect-a-pager", "bad")
    else:
        to = ", ".join(f"{number} by {name}" for name, number in pager.subscribers.items())
        yield Paragraph(f"Subscribers: {to}. Check that {pager.key} rang there, and then cleared.")
        if not pager.sends_all_clears:
            advice = "Real pages get no all-clear until you deploy with PagerAllClear=true."
            yield Paragraph(advice, "warning")
