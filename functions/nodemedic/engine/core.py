"""`Engine` joins the store, the history, the guards and the outbox.

The remedies, the wording and the migrations are passed in (handlers/wiring.py), so that the engine
imports none of them.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

from nodemedic.engine.guards import Guards
from nodemedic.engine.history import History
from nodemedic.engine.outbox import Outbox, Presenter
from nodemedic.engine.publishing import Publishing
from nodemedic.engine.store import Store
from nodemedic.kit.remedy import Remedy
from nodemedic.model.engine_facts import NotDelivered, PageCleared, Paged
from nodemedic.model.errors import ServiceError
from nodemedic.model.incident import Incident
from nodemedic.model.signals import Signal
from nodemedic.world import Services


class Migrations(Protocol):
    """Each method converts a stored document from an older format to the current one."""

    def incident(self, document: Any) -> Any: ...

    def ledger(self, document: Any) -> Any: ...


class Engine:
    def __init__(
        self,
        services: Services,
        remedies: Mapping[str, Remedy],
        presenter: Presenter,
        upgrade: Migrations,
        names_taking: Callable[[Signal], Iterable[str]] | None = None,
        ended_feeds: Iterable[str] | None = None,
    ) -> None:
        """`names_taking` and `ended_feeds` come from the manifests, and save importing remedies.

        The first names the remedies that take a signal. The second names the feeds that get each
        ended incident. Without them, the engine asks the remedies themselves.
        """
        if ended_feeds is None:
            ended_feeds = [one.ended_feed for one in remedies.values() if one.ended_feed]
        self._names_taking = names_taking or (lambda _: remedies)
        self.services, self.remedies, self.presenter = services, remedies, presenter
        self.store = Store(services, remedies, upgrade.incident)
        self.history = History(services, upgrade.incident, ended_feeds)
        self.guards = Guards(services, remedies, upgrade.ledger)
        self.outbox = Outbox(services, presenter)

    @property
    def cluster(self) -> str:
        return self.services.settings.cluster

    def remedies_wanting(self, signal: Signal) -> list[Remedy]:
        remedies = (self.remedies[name] for name in self._names_taking(signal))
        return [remedy for remedy in remedies if remedy.wants(signal)]

    def find(self, incident_id: str) -> Incident | None:
        if ended := self.history.get(incident_id):
            # The incident may have been reopened since it was archived.
            latest = self.store.get(ended.key) if ended.key else None
            return latest if latest and latest.id == incident_id else ended
        # Read the history again at the end, in case the incident closed between the two reads.
        found = (one for one in self.store.open_ones() if one.id == incident_id)
        return next(found, None) or self.history.get(incident_id)

    def look_up(self, ids_by_key: Mapping[str, str]) -> list[Incident]:
        """These incidents, if they exist. One that ended hours ago is only in the history."""
        rows = self.store.rows(ids_by_key) if ids_by_key else {}
        latest = {row.value.id: row.value for row in rows.values() if row.value}
        found = (latest.get(one) or self.history.get(one) for one in ids_by_key.values())
        return list(filter(None, found))

    def revise(self, incident: Incident, change: Callable[[Incident], bool]) -> Incident:
        """Change an incident that has ended, and update Slack, the pager and EventBridge.

        `change` returns whether it changed anything.
        """

        def change_and_flag(stored: Incident) -> bool:
            """Flag the change as unsent, so that the sweep sends it if this process dies."""
            has_changed = change(stored)
            stored.notice_owed |= has_changed
            return has_changed

        revised = self._revise(incident, change_and_flag)
        if revised is None:
            return incident
        sent, failures = revised.snapshot(), []
        sends: dict[str, Callable[[], None]] = {
            "pager": lambda: self._update_pager(sent),
            "slack": lambda: self.outbox.announce(self.presenter.notice_of(sent)),
        }
        for to, send in sends.items():
            try:
                send()
            except ServiceError as error:
                failures.append(NotDelivered(to=to, error=str(error)))

        # If this raises, the table is down too, and the flag stays set for the sweep.
        self._publish(sent)

        def note_what_was_sent(incident: Incident) -> bool:
            incident.facts.unite([*sent.facts.of(Paged), *sent.facts.of(PageCleared)])
            incident.note_published(sent.published)
            for failure in failures:
                incident.facts.add(failure)
            # If the incident changed again meanwhile, that change has not been sent, so keep the
            # flag.
            is_as_sent = {f.id for f in incident.facts.kept} <= {f.id for f in sent.facts.kept}
            incident.notice_owed = bool(failures) or (incident.notice_owed and not is_as_sent)
            return True

        return self._revise(revised, note_what_was_sent) or revised

    def _publish(self, ended: Incident) -> None:
        publishing = Publishing(self.outbox.events)
        publishing.begin(ended)
        publishing.finish(ended)

    def _update_pager(self, ended: Incident) -> None:
        call = ended.page_due
        # The worker has already paged for every call from before the incident closed.
        if call and ended.closed_at and call.at > ended.closed_at:
            key = self.outbox.page(ended, call)
            ended.facts.add(Paged(runbook=call.runbook or "", key=key), ended.epoch)
        self.outbox.send_all_clears(ended)

    def _revise(self, incident: Incident, change: Callable[[Incident], bool]) -> Incident | None:
        revised = None

        def apply(stored: Incident | None) -> Incident | None:
            nonlocal revised
            same = stored and stored.id == incident.id and not stored.is_open
            revised = stored if stored and same and change(stored) else None
            return revised

        latest = self.store.amend(incident.key, apply) if incident.key else None
        if latest is None or latest.id != incident.id:
            # The subject has a newer incident, so this one exists only in the history.
            apply(self.history.get(incident.id))
        if revised:
            self.history.archive(revised)
        return revised
