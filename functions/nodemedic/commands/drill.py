"""`drill`: a marked rehearsal through the real rule, function, cluster and Slack."""

import time
import uuid
from collections.abc import Callable
from datetime import datetime
from typing import Literal

from nodemedic.actions.pod_facts import PodLedger
from nodemedic.aws.messaging import invoke, put_event
from nodemedic.engine.parts import Engine
from nodemedic.model.answers import IncidentView
from nodemedic.model.base import Stored
from nodemedic.model.clock import now
from nodemedic.model.endings import Rehearsed
from nodemedic.model.errors import BadInput
from nodemedic.model.incident import Incident
from nodemedic.model.requests import NodeName, Request
from nodemedic.present import view_of
from nodemedic.signals.ec2 import DRILL_SOURCE, SPOT_WARNING
from nodemedic.slack.notifier import Posts
from nodemedic.world import Services, World

_WAIT_PER_HOP = 25


class DrillRequest(Request):
    """Rehearse a spot warning through the real rule, function, cluster and Slack."""

    command: Literal["drill"] = "drill"
    node: NodeName


class Hop(Stored):
    hop: str
    ok: bool
    seconds: float | None


class DrillReport(Stored):
    ok: bool
    slack: bool
    hops: list[Hop]
    incident: IncidentView | None


def _has_slack(services: Services) -> bool:
    """Only the notifier knows of the Slack secret."""
    return bool(invoke(services.aws, f"{services.settings.stack}-notifier", {})["configured"])


def rehearse(request: DrillRequest, engine: Engine) -> DrillReport:
    services = engine.services
    node = World(services).nodes.named(request.node)
    if node.instance_id is None:
        raise BadInput(f"{node.name} is no EC2 instance, so it can get no spot warning")
    has_slack = _has_slack(services)
    mark, sent = uuid.uuid4().hex[:8], now()
    detail = {"instance-id": node.instance_id, "instance-action": "terminate", "drill": mark}
    put_event(services.aws, DRILL_SOURCE, SPOT_WARNING, detail)

    def incident() -> Incident | None:
        return engine.store.get(f"evacuate/{node.instance_id}/rehearsal-{mark}")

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
    for name, look in hops.items():
        reached = reached and _await(look, hopeless=refused)
        took = round((reached - sent).total_seconds(), 2) if reached else None
        results.append(Hop(hop=name, ok=bool(reached), seconds=took))
    record = incident()
    view = view_of(record) if record else None
    return DrillReport(ok=bool(reached), slack=has_slack, hops=results, incident=view)


def _await(look: Callable[[], datetime | None], hopeless: Callable[[], bool]) -> datetime | None:
    give_up = time.monotonic() + _WAIT_PER_HOP
    while (moment := look()) is None and time.monotonic() < give_up:
        if hopeless():
            return look()
        time.sleep(0.2)
    return moment
