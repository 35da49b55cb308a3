"""The guards on chosen work. One record holds them all, so a slot is reserved atomically."""

from collections.abc import Callable
from datetime import datetime, timedelta

from nodemedic.cluster.nodes import Nodes
from nodemedic.model.base import Stored
from nodemedic.model.clock import clock_time, now, since, span
from nodemedic.model.errors import Held
from nodemedic.model.incident import Incident
from nodemedic.model.text import count, some
from nodemedic.world import Services

EVERYTHING = "all"
_HOUR = timedelta(hours=1)


class Pause(Stored):
    by: str
    reason: str
    until: datetime | None = None


class Start(Stored):
    at: datetime
    subject: str


class Claim(Stored):
    incident: str
    at: datetime
    node: str | None = None
    out_of_service: bool = False
    gpus: int = 0


class Ledger(Stored):
    schema_version: int = 1
    # By remedy, or EVERYTHING.
    pauses: dict[str, Pause] = {}
    # By incident id.
    starts: dict[str, Start] = {}
    claims: list[Claim] = []

    def in_force(self) -> dict[str, Pause]:
        return {k: p for k, p in self.pauses.items() if p.until is None or p.until > now()}


class Guards:
    def __init__(self, services: Services) -> None:
        self._records = services.records("guards", Ledger)
        self._services = services

    def ledger(self) -> Ledger:
        return self._records.get("ledger") or Ledger()

    def amend(self, change: Callable[[Ledger], object]) -> Ledger:
        def apply(stored: Ledger | None) -> Ledger | None:
            ledger = (stored or Ledger()).model_copy(deep=True)
            change(ledger)
            return None if ledger == (stored or Ledger()) else ledger

        return self._records.update("ledger", apply).value or Ledger()

    def check_pause(self, ledger: Ledger, remedy: str) -> None:
        pauses = ledger.in_force()
        if pause := pauses.get(EVERYTHING) or pauses.get(remedy):
            until = f" until {clock_time(pause.until)}" if pause.until else ""
            because = f" ({pause.reason})" if pause.reason else ""
            raise Held("pause", f"paused by {pause.by}{until}{because}")

    def start(self, ledger: Ledger, incident: Incident) -> None:
        """Count the incident as started, unless the hourly cap or a cooldown holds it."""
        self.check_pause(ledger, incident.remedy)
        if incident.admitted or incident.id in ledger.starts:
            return
        limits = self._services.policy.guards
        kept = max(_HOUR, limits.cooldown)
        ledger.starts = {key: s for key, s in ledger.starts.items() if since(s.at) < kept}
        recent = [start.at for start in ledger.starts.values() if since(start.at) < _HOUR]
        if len(recent) >= limits.max_per_hour:
            why = f"{count(len(recent), 'chosen incident')} began in the last hour"
            if limits.max_per_hour:
                room = sorted(recent)[-limits.max_per_hour] + _HOUR
                why += f"; there is room at {clock_time(room)}"
            raise Held("max_per_hour", f"{why}; the policy's guards.max_per_hour sets the cap")
        for start in ledger.starts.values():
            cooling = start.subject == incident.subject and since(start.at) < limits.cooldown
            if cooling and incident.request is None:
                until = clock_time(start.at + limits.cooldown)
                why = (
                    f"another incident came less than {span(limits.cooldown)} before; until {until}"
                )
                raise Held("cooldown", why)
        ledger.starts[incident.id] = Start(at=now(), subject=incident.subject)

    def claim_node(
        self, ledger: Ledger, incident: Incident, node: str, nodes: Nodes, *, out_of_service: bool
    ) -> None:
        on_node = [claim for claim in ledger.claims if claim.node == node]
        if rival := next((claim for claim in on_node if claim.incident != incident.id), None):
            raise Held("claim", f"incident {rival.incident} is working on {node}")
        if any(claim.out_of_service >= out_of_service for claim in on_node):
            return
        if out_of_service:
            # Listed after the ledger was read: a rival that has cordoned and let go since then
            # has changed the ledger, and this is run again.
            out = {
                *nodes.cordoned(),
                *(c.node for c in ledger.claims if c.out_of_service and c.node),
            }
            cap = self._services.policy.guards.node_cap(nodes.count())
            if node not in out and len(out) >= cap:
                why = (
                    f"{count(len(out), 'node')} out of service ({some(sorted(out))});"
                    f" the cap is {cap}"
                )
                raise Held("max_nodes", why)
        claim = Claim(incident=incident.id, at=now(), node=node, out_of_service=out_of_service)
        ledger.claims.append(claim)

    def claim_gpus(self, ledger: Ledger, incident: Incident, gpus: int, room: int) -> None:
        others = [c for c in ledger.claims if not (c.gpus and c.incident == incident.id)]
        left = room - sum(claim.gpus for claim in others)
        if gpus > max(left, 0):
            raise Held(
                "max_held_gpus", f"it needs {count(gpus, 'GPU')}; the cap leaves {max(left, 0)}"
            )
        ledger.claims = (
            [*others, Claim(incident=incident.id, at=now(), gpus=gpus)] if gpus else others
        )

    def release(self, gone: Callable[[Claim], bool]) -> None:
        def drop(ledger: Ledger) -> None:
            ledger.claims = [claim for claim in ledger.claims if not gone(claim)]

        self.amend(drop)
