"""The one gate that every write passes: it allows, defers or only records it."""

import threading
import time
from collections.abc import Callable, Mapping
from typing import Literal

from nodemedic.engine.guards import Guards, Ledger
from nodemedic.model.clock import now
from nodemedic.model.cluster import Node
from nodemedic.model.errors import Displaced, Held
from nodemedic.model.gate import IGNORE, Write, is_ignored
from nodemedic.model.incident import Incident
from nodemedic.world import Services, World

# "changes": a mode or the stack's DryRun, which still lets undo through. "all": --dry-run.
Rehearsal = Literal["none", "changes", "all"]
# Evictions of one pass share a look at the pause switch.
_PAUSE_READ_LASTS = 0.25


class OpenGate:
    """For work outside an incident, which no guard applies to."""

    def __init__(self, rehearsal: Rehearsal = "all") -> None:
        self.rehearsal = rehearsal
        # What a rehearsal would have done.
        self.recorded: list[str] = []

    def allows(self, change: str, kind: Write = Write.CHANGE) -> bool:
        real = self.rehearsal == "none" or (self.rehearsal == "changes" and kind is Write.UNDO)
        if not real and kind is not Write.NOTE and change not in self.recorded:
            self.recorded.append(change)
        return real

    def foresee(self, sequel: str) -> None:
        if self.recorded:
            self.recorded.append(f"then {sequel}")

    def respect(self, subject: str, marks: Mapping[str, str]) -> None:
        return

    def claim(self, node: Node, *, out_of_service: bool = False) -> None:
        return

    def claim_gpus(self, count: int, room: int) -> None:
        return

    def release(self) -> None:
        return


class IncidentGate(OpenGate):
    """Made anew for each step."""

    def __init__(
        self,
        services: Services,
        incident: Incident,
        rehearsal: Rehearsal,
        check_lease: Callable[[], None],
    ) -> None:
        super().__init__(rehearsal)
        self._incident = incident
        self._check_lease = check_lease
        self._guards = Guards(services)
        self._reader = World(services, OpenGate())
        self._lock = threading.Lock()
        self._passed_at = -_PAUSE_READ_LASTS
        # In a rehearsal: what would have held the work.
        self.would_be_held: Held | None = None

    def allows(self, change: str, kind: Write = Write.CHANGE) -> bool:
        if kind is Write.EXTRA:
            self._guards.check_pause(self._guards.ledger(), self._incident.remedy)
        elif kind is Write.CHANGE and not self._incident.forced:
            with self._lock:
                if time.monotonic() - self._passed_at > _PAUSE_READ_LASTS:
                    self._pass(lambda _: None)
        self._check_lease()
        return super().allows(change, kind)

    def respect(self, subject: str, marks: Mapping[str, str]) -> None:
        if is_ignored(marks):
            self._hold(Held("ignore", f"{subject} is marked {IGNORE}"))

    def claim(self, node: Node, *, out_of_service: bool = False) -> None:
        incident = self._incident
        if incident.forced:
            return
        taken = node.cordon
        if taken and taken.forced and taken.incident != incident.id and taken.until > now():
            raise Displaced(f"{node.name} is being taken away ({taken.reason})")
        if node.control_plane:
            self._hold(Held("control-plane", f"{node.name} runs the control plane", for_good=True))
        self.respect(node.name, node.annotations)
        if node.name not in incident.claims:
            if node.instance_id:
                instance = self._reader.instances.get(node.instance_id)
                self.respect(instance.id, instance.tags)
                if instance.asg and (group := self._reader.groups.get(instance.asg)):
                    self.respect(f"group {group.name}", group.tags)
            incident.claims.append(node.name)
        try:
            self._pass(
                lambda ledger: self._guards.claim_node(
                    ledger, incident, node.name, self._reader.nodes, out_of_service=out_of_service
                )
            )
        except Held as held:
            # While it waits for its turn, a tag may be added; look again next time.
            if held.guard != "pause":
                incident.claims.remove(node.name)
            raise

    def claim_gpus(self, count: int, room: int) -> None:
        self._pass(lambda ledger: self._guards.claim_gpus(ledger, self._incident, count, room))

    def release(self) -> None:
        if self._incident.admitted:
            self._guards.release(lambda claim: claim.incident == self._incident.id)
        self._incident.claims = []

    def _pass(self, reserve: Callable[[Ledger], None]) -> None:
        """The start and the reservation succeed or fail together, so held work spends no slot."""

        def both(ledger: Ledger) -> None:
            self._guards.start(ledger, self._incident)
            reserve(ledger)

        try:
            if self.rehearsal == "none":
                self._check_lease()
                self._guards.amend(both)
                self._incident.admitted = True
            else:
                both(self._guards.ledger())
        except Held as held:
            self._hold(held)
        self._passed_at = time.monotonic()

    def _hold(self, held: Held) -> None:
        if self.rehearsal == "none":
            raise held
        self.would_be_held = self.would_be_held or held
