"""Records a command that starts no remedy, such as `pause`, as an incident in the history."""

import uuid

from nodemedic.engine.core import Engine
from nodemedic.model.admin_requests import Administered
from nodemedic.model.answers import IncidentView
from nodemedic.model.clock import now
from nodemedic.model.engine_facts import Heard, NotDelivered
from nodemedic.model.errors import ServiceError
from nodemedic.model.incident import About, Incident
from nodemedic.model.requests import Change
from nodemedic.model.signals import Asked
from nodemedic.views import notice_of, view_of


def record(request: Change, outcome: Administered, engine: Engine) -> IncidentView:
    """The command has already taken effect, so a failure to record it is only reported."""
    asked = Asked(at=now(), request=request)
    incident = Incident(
        id=f"{asked.at:%y%m%d-%H%M%S}-{uuid.uuid4().hex[:6]}",
        key="",
        remedy=request.command,
        subject=engine.cluster,
        about=About(),
        opened_at=asked.at,
        closed_at=asked.at,
    )
    incident.facts.add(Heard(signal=asked))
    rehearsed = {"dry_run": True, "state": "notified"} if request.dry_run else {}
    incident.conclude(outcome.model_copy(update=rehearsed))
    try:
        if not request.dry_run:
            engine.outbox.announce(notice_of(incident))
    except ServiceError as error:
        incident.facts.add(NotDelivered(to="slack", error=str(error)))
    try:
        engine.history.archive(incident)
    except ServiceError as error:
        incident.facts.add(NotDelivered(to="history", error=str(error)))
    return view_of(incident, engine.cluster)
