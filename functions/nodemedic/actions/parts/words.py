"""The words for work on many nodes."""

from nodemedic.actions.parts import facts
from nodemedic.model.base import Sample
from nodemedic.model.incident import Incident
from nodemedic.model.text import count
from nodemedic.present.phrasebook import (
    continued,
    details,
    is_evidence,
    listed,
    say,
    says,
    sentence_of,
)

_IN_A_SENTENCE, _MOST_LISTED = 8, 30
_DONE = {"drain": "Drained", "quarantine": "Quarantined", "uncordon": "Uncordoned"}


@sentence_of(facts.NodesSelected)
def _selected(fact: facts.NodesSelected, _: Incident) -> str:
    nodes = listed(Sample.of(fact.nodes), _IN_A_SENTENCE)
    words = f"Selected {count(len(fact.nodes), 'node')}" + (nodes and f": {nodes}")
    return f"{words}. Left out as {fact.why}: {listed(fact.left_out)}" if fact.left_out else words


def _one_a_line(fact: facts.NodesSelected, _: Incident) -> list[str]:
    """Only if the sentence has no room for them all."""
    if len(fact.nodes) <= _IN_A_SENTENCE:
        return []
    more = len(fact.nodes) - _MOST_LISTED
    return [*fact.nodes[:_MOST_LISTED], *[f"and {more} more"] * (more > 0)]


@sentence_of(facts.PartsRemain)
def _remain(fact: facts.PartsRemain, _: Incident) -> str:
    asks = f"; incident {fact.proposing} waits for an approval" if fact.proposing else ""
    return f"working on {listed(fact.nodes)}{asks}"


@sentence_of(facts.PartFailed)
def _failed(fact: facts.PartFailed, incident: Incident) -> str:
    return f"On {fact.node} (incident {fact.incident}): {continued(say(fact.cause, incident))}"


says(facts.DoneOnEach, lambda fact, one: f"{_DONE[one.remedy]} {count(fact.count, 'node')}")
says(
    facts.FailedOnSome,
    lambda fact, incident: (
        f"The {incident.remedy} failed on {fact.nodes.total} of {count(fact.total, 'node')}:"
        f" {listed(fact.nodes)}"
    ),
)
says(
    facts.PartsStoppedServices,
    lambda fact, _: f"Outage: a drain has stopped the last Ready pod of {listed(fact.workloads)}",
)
details(facts.NodesSelected, _one_a_line)
is_evidence(facts.PartFailed, facts.PartsStoppedServices)
