"""What the engine sends: follow-ups to itself, notices to Slack's queue, pages to the topic."""

from datetime import timedelta

from nodemedic.aws.messaging import Queue, publish
from nodemedic.model.clock import now
from nodemedic.model.incident import Incident
from nodemedic.model.messages import FollowUp, Notice
from nodemedic.world import Services


def notice_of(incident: Incident) -> Notice:
    request = incident.request
    return Notice.model_validate(
        {
            **dict(incident.model_copy(deep=True)),
            "as_of": now(),
            "requested_by": request.requested_by if request else None,
            "requested_because": request.reason if request else None,
        }
    )


class Outbox:
    def __init__(self, services: Services) -> None:
        self._aws, self._settings = services.aws, services.settings

    def follow_up(self, message: FollowUp, delay: timedelta | None = None) -> None:
        Queue(self._aws, self._settings.follow_up_queue).send(message.model_dump_json(), delay)

    def tell(self, notice: Notice) -> None:
        Queue(self._aws, self._settings.notice_queue).send(notice.model_dump_json())

    def page(self, incident: Incident) -> None:
        """Straight to the topic: a pager must not depend on Slack."""
        about = incident.about
        headline = f"{self._settings.cluster}: {about.title}: {about.node or incident.subject}"
        lines = [
            f"Needs a person. {headline}",
            incident.reason,
            *about.details,
            f"Next: {incident.command}" if incident.command else "",
            f"Runbook: docs/runbook.md#{incident.runbook}",
            f"Timeline: nodemedic incidents {incident.id}",
        ]
        message = "\n".join(filter(None, lines))
        publish(self._aws, self._settings.pager_topic, f"nodemedic {headline}", message)
