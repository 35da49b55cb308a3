"""Starts an incident's parts, and waits for their ends."""

from datetime import datetime

from nodemedic.actions.base import Action, Again, Step
from nodemedic.actions.parts.facts import PartFailed, PartsRemain, PartsStoppedServices
from nodemedic.model.base import Sample, Stored, fingerprint
from nodemedic.model.blocking import Held, Proposed
from nodemedic.model.clock import minutes, now, seconds, since
from nodemedic.model.endings import Closed, Conclusion, Superseded
from nodemedic.model.incident import Incident
from nodemedic.model.outages import ServiceDown
from nodemedic.model.requests import REQUESTS, Change
from nodemedic.model.signals import Asked, Whole, key_of_part
from nodemedic.runtime.background import Pending

# A request whose incident has not shown up by then is sent again. A duplicate does no harm.
_ARRIVES_WITHIN = minutes(1)
_ID_DIGITS = 6


class Part(Stored):
    id: str
    node: str
    asked_at: datetime
    sent_at: datetime | None = None
    # None until it has ended.
    has_worked: bool | None = None


class PartsStillStopping(Pending):
    retry_after = seconds(2)


class WithParts(Action):
    # The command that each part runs on its node.
    each: str
    parts: list[Part] = []

    def options_of_parts(self, step: Step) -> dict[str, object]:
        """Fields of each part's request, in addition to those of the person's own request."""
        return {}

    def part_has_ended(self, part: Part, incident: Incident) -> None:
        """A subclass may keep what it needs of the part's incident."""

    def add_part(self, node: str, step: Step) -> None:
        """The action must be stored before `await_parts` sends the request."""
        # Counting on from a hash keeps the ids of one second apart.
        first = int(fingerprint(f"{step.incident.id} {self.key}", _ID_DIGITS), 16)
        number, at = (first + len(self.parts)) % 16**_ID_DIGITS, now()
        part_id = f"{at:%y%m%d-%H%M%S}-{number:0{_ID_DIGITS}x}"
        self.parts = [*self.parts, Part(id=part_id, node=node, asked_at=at)]

    def await_parts(self, step: Step) -> Again | None:
        """Returns None once all have ended. Raises Held while a guard blocks all that are left."""
        found = {one.id: one for one in self.open_parts(step)}
        for part in self._unfinished:
            if (incident := found.get(part.id)) is None:
                self._send(part, step)
            elif not incident.is_open:
                self._note_end(part, incident, step)
        if not (left := self._unfinished):
            return None
        holds = {part.id: found[part.id].hold if part.id in found else None for part in left}
        proposing = next((key for key, hold in holds.items() if isinstance(hold, Proposed)), None)
        if (hold := holds[left[0].id]) and all(holds.values()) and not proposing:
            # An approval of this incident would not reach the parts.
            raise Held(hold.model_copy(update={"is_cap": False}))
        why = PartsRemain(nodes=Sample.of(part.node for part in left), proposing=proposing)
        return Again.closely(left[-1].asked_at, why, most=30)

    def open_parts(self, step: Step) -> list[Incident]:
        """The incidents of the parts that were not known to have ended."""
        return step.look_up({key_of_part(self.each, one.id): one.id for one in self._unfinished})

    @property
    def _unfinished(self) -> list[Part]:
        return [part for part in self.parts if part.has_worked is None]

    def _send(self, part: Part, step: Step) -> None:
        if part.sent_at and since(part.sent_at) < _ARRIVES_WITHIN:
            return
        if part.sent_at and step.world.nodes.get(part.node) is None:
            part.has_worked = True
            return
        incident = step.incident
        approved = (one.plan.losses.keys for one in incident.approved_proposals(self.key))
        whole = Whole(
            id=incident.id,
            key=incident.key,
            remedy=incident.remedy,
            part=part.id,
            accepted_losses=sorted({key for keys in approved for key in keys}),
            approved_guards=sorted(incident.approved_guards(self.key)),
            paused_with=list(self.paused_with),
            is_unattended=incident.is_unattended,
        )
        step.send(Asked(at=part.asked_at, request=self._request(part, step), part_of=whole))
        part.sent_at = now()

    def _request(self, part: Part, step: Step) -> Change:
        """The person's flags carry over, as far as the part's command has them."""
        asked, kind = step.incident.request, REQUESTS.named(self.each)
        assert asked
        assert kind
        assert issubclass(kind, Change)
        shared = kind.model_fields.keys() - {"command", "zone", "selector", "only"}
        given = asked.model_dump(mode="json", include=shared)
        return kind.model_validate(given | self.options_of_parts(step) | {"node": part.node})

    def _note_end(self, part: Part, incident: Incident, step: Step) -> None:
        verdict = incident.verdict
        # An outage that lasts is the part's own call for a person, and no failure of its work.
        endings = [one for one in incident.conclusions if not one.outlasts_success]
        part.has_worked = bool(endings) and _is_success(endings[-1])
        if not part.has_worked and verdict:
            cause = endings[-1] if endings else verdict
            step.record(PartFailed(node=part.node, incident=incident.id, cause=cause))
        if stopped := [one.workload for one in incident.facts.of(ServiceDown)]:
            step.record(PartsStoppedServices(workloads=Sample.of(stopped)))
        self.part_has_ended(part, incident)


def _is_success(ending: Conclusion) -> bool:
    """A node that AWS is taking away meanwhile needs nothing more from its part."""
    is_taken = isinstance(ending, Superseded) and ending.by == "forced_work"
    return is_taken or (ending.state == "done" and not isinstance(ending, Closed))


def await_all_parts(step: Step) -> None:
    """For an incident's clean-up. Its parts stop by themselves, and must undo their work first."""
    for action in step.incident.actions_of(WithParts):
        if still := [one.id for one in action.open_parts(step) if one.is_open]:
            raise PartsStillStopping(f"incident {still[0]} has not stopped yet")
