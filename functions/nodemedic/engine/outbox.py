"""What the engine sends: follow-ups to itself, notices to Slack's queue, pages to the topic."""

import contextlib
from datetime import datetime, timedelta
from typing import Protocol

from nodemedic.aws.messaging import Queue, publish
from nodemedic.model.base import Stored
from nodemedic.model.clock import minutes, now, since
from nodemedic.model.course import PageCleared, Paged
from nodemedic.model.endings import Conclusion
from nodemedic.model.errors import ServiceError
from nodemedic.model.facts import Fact
from nodemedic.model.incident import Incident
from nodemedic.model.messages import FollowUp, Notice, PagerMessage
from nodemedic.world import Services

# For this long, one page stands for every incident with the same cause.
_PAGE_COVERS = minutes(30)


class Presenter(Protocol):
    """Puts facts into words. The engine passes the words on, and never reads them."""

    def say(self, fact: Fact, incident: Incident) -> str: ...

    def notice_of(self, incident: Incident) -> Notice: ...

    def page_of(self, incident: Incident, call: Conclusion, cluster: str) -> PagerMessage: ...

    def all_clear_of(
        self, incident: Incident, runbook: str, key: str, cluster: str
    ) -> PagerMessage: ...


class SharedPage(Stored):
    at: datetime
    incident: str


class Outbox:
    def __init__(self, services: Services, presenter: Presenter) -> None:
        self._aws, self._settings, self._presenter = services.aws, services.settings, presenter
        self._pages = services.records("page", SharedPage, lambda _: _PAGE_COVERS)

    def follow_up(self, message: FollowUp, delay: timedelta | None = None) -> None:
        """Forced work has a queue and a function of its own, so it never waits for chosen work."""
        settings = self._settings
        queue = settings.urgent_queue if message.is_urgent else settings.follow_up_queue
        # A delay of zero is sent too, since the urgent queue has one of its own for events.
        Queue(self._aws, queue).send(message.model_dump_json(), delay or timedelta(0))

    def announce(self, notice: Notice) -> None:
        Queue(self._aws, self._settings.notice_queue).send(notice.model_dump_json())

    def page(self, incident: Incident, call: Conclusion) -> str:
        """Straight to the topic, since a pager must not depend on Slack. Returns the page's key."""
        if not self._is_ours_to_page(incident, call):
            return ""
        message = self._presenter.page_of(incident, call, self._settings.cluster)
        try:
            self._publish(message)
        except ServiceError:
            if call.shared_cause:
                # Others with this cause must not rely on a page that was never sent.
                with contextlib.suppress(ServiceError):
                    self._pages.delete(f"{call.runbook} {call.shared_cause}")
            raise
        return message.key

    def send_all_clears(self, incident: Incident) -> None:
        """Those that are due, each of which is then recorded in the incident."""
        cluster = self._settings.cluster
        for page in incident.all_clears_due if self._settings.pager_all_clear else ():
            self._stop_covering(incident, page)
            self._publish(self._presenter.all_clear_of(incident, page.runbook, page.key, cluster))
            incident.facts.add(PageCleared(), page.id)

    def _stop_covering(self, incident: Incident, page: Paged) -> None:
        """Should a shared cause come back, this page no longer stands for it."""
        calls = (one for one in incident.facts.of(Conclusion) if one.runbook == page.runbook)
        for name in {f"{call.runbook} {call.shared_cause}" for call in calls if call.shared_cause}:
            row = self._pages.row(name)
            if row.value and row.value.incident == incident.id:
                self._pages.delete(name, if_still=row)

    def _publish(self, message: PagerMessage) -> None:
        subject, text, key, status, severity = message
        topic = self._settings.pager_topic
        publish(self._aws, topic, subject, text, key=key, status=status, severity=severity)

    def _is_ours_to_page(self, incident: Incident, call: Conclusion) -> bool:
        if call.shared_cause is None:
            return True

        def claim(page: SharedPage | None) -> SharedPage | None:
            taken = page and since(page.at) < _PAGE_COVERS
            return None if taken else SharedPage(at=now(), incident=incident.id)

        try:
            page = self._pages.update(f"{call.runbook} {call.shared_cause}", claim).value
        except ServiceError:
            # Two pages are better than none.
            return True
        return page is None or page.incident == incident.id
