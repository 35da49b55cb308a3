"""The words for a roll, and its progress bar."""

from nodemedic.actions.load_test.facts import LoadTested
from nodemedic.model.clock import clock_time, span
from nodemedic.model.incident import Incident
from nodemedic.model.text import count, some
from nodemedic.present.phrasebook import (
    DETAILS,
    details,
    listed,
    say,
    says,
    sentence_of,
    titles,
    worded,
)
from nodemedic.remedies.roll import facts
from nodemedic.remedies.roll.canary import EndCanary, GetCanary, LoadTestCanary
from nodemedic.remedies.roll.old_nodes import CordonOldNodes
from nodemedic.remedies.roll.replace_batch import ReplaceBatch

_BAR = 20
_LACKS = {
    "node": "No new node joined the cluster",
    "ready": "The new node was not Ready",
    "gpus": "The new node did not offer all its GPUs",
    "start": "The new node still had a start-up taint",
}


def _progress(incident: Incident) -> tuple[int, int]:
    """How many of the old nodes have gone, and how many there were."""
    plan, batch = incident.facts.last(facts.RollPlanned), incident.facts.last(facts.BatchReplaced)
    end = incident.facts.last(facts.Rolled) or incident.facts.last(facts.RolledInPart)
    return end.count if end else batch.gone if batch else 0, len(plan.instance_ids) if plan else 0


def _bar(_: facts.RollPlanned, incident: Incident) -> list[str]:
    gone, total = _progress(incident)
    full = _BAR * gone // total
    bar = f"{'█' * full}{'░' * (_BAR - full)} {gone} of {count(total, 'node')} replaced"
    return [bar] if any(one.began_at for one in incident.actions) else []


@sentence_of(facts.RollPlanned)
def _planned(fact: facts.RollPlanned, _: Incident) -> str:
    total = len(fact.instance_ids)
    words = f"{fact.group} has {count(total, 'node')} to replace"
    if not fact.outdated:
        words += ". None is outdated, so the new ones will have the same configuration"
    elif fact.outdated < total:
        words += f", {fact.outdated} of them outdated"
    spared = (
        f". Spared, as ignored, quarantined by hand or not in the cluster: {listed(fact.spared)}"
    )
    return words + spared * bool(fact.spared)


@sentence_of(facts.CanaryPassed)
def _canary_passed(fact: facts.CanaryPassed, _: Incident) -> str:
    gpus = f" with {count(fact.accelerators, 'GPU')}" if fact.accelerators else ""
    untested = "; it has had no load test" if fact.accelerators else ""
    tested = ", and has passed its load test" if fact.was_tested else untested
    return f"The canary {fact.node} is Ready{gpus}{tested}"


@sentence_of(facts.CanaryFailed)
def _canary_failed(fact: facts.CanaryFailed, incident: Incident) -> str:
    ended = f", and the canary {fact.terminated} is terminated" if fact.terminated else ""
    why = say(fact.cause, incident)
    is_unproved = isinstance(fact.cause, LoadTested) and fact.cause.result == "no_verdict"
    lead = "The canary could not be tested" if is_unproved else "The canary has failed"
    return f"{lead}. {why}. No old node was drained{ended}"


@sentence_of(facts.RollStopped)
def _stopped(fact: facts.RollStopped, incident: Incident) -> str:
    gone, total = _progress(incident)
    lead = f"The roll has stopped after {gone} of {count(total, 'node')}"
    return f"{lead}. {say(fact.cause, incident)}"


def _evidence(fact: facts.RollStopped, incident: Incident) -> list[str]:
    wording = DETAILS.get(worded(fact.cause))
    return list(wording(fact.cause, incident)) if wording else []


@sentence_of(facts.NoRoomForBatch)
def _no_room(fact: facts.NoRoomForBatch, _: Incident) -> str:
    job = f" for the job {fact.job}" if fact.job else ""
    needed = f"The roll needs room for {count(fact.needed, 'more node')}{job}"
    return f"{needed}, since new nodes come first, but {fact.why}"


@sentence_of(facts.NothingToRoll)
def _nothing(fact: facts.NothingToRoll, _: Incident) -> str:
    if fact.spared:
        spared = count(fact.spared, "node")
        return f"Spared {spared}, as ignored, quarantined by hand or not in the cluster"
    if fact.nodes and fact.only_outdated:
        return f"None of the {count(fact.nodes, 'node')} of {fact.group} is outdated"
    return f"{fact.group} has no nodes"


@sentence_of(facts.BatchBegan)
def _batch_began(fact: facts.BatchBegan, _: Incident) -> str:
    jobs = f"; the ranks of {listed(fact.jobs)} move together" if fact.jobs else ""
    return f"Next: {listed(fact.nodes, 8)}{jobs}"


@sentence_of(facts.BatchReplaced)
def _batch_replaced(fact: facts.BatchReplaced, incident: Incident) -> str:
    replaced = f"Replaced {listed(fact.nodes, 8)}. " if fact.nodes else ""
    return f"{replaced}{fact.gone} of {_progress(incident)[1]} done"


@sentence_of(ReplaceBatch)
def _doing(action: ReplaceBatch, _: Incident) -> str:
    nodes = some(action.nodes)
    if action.reached("draining"):
        return f"terminating {nodes}" if action.phase == "terminating" else f"draining {nodes}"
    return f"waiting for new nodes in place of {nodes}"


titles(facts.RollPlanned, lambda fact, _: f"Roll of {fact.group}", weight=2)
details(facts.RollPlanned, _bar)
details(facts.RollStopped, _evidence)
says(GetCanary, lambda _, __: "waiting for the canary, the first new node")
says(LoadTestCanary, lambda action, _: f"testing the canary {action.node} under load")
says(EndCanary, lambda action, _: f"terminating the canary {action.instance_id}")
says(CordonOldNodes, lambda _, __: "cordoning the old nodes")
says(facts.CanaryLaunched, lambda fact, _: f"The canary is {fact.instance_id}")
says(facts.CanaryNotReady, lambda fact, _: f"{_LACKS[fact.lacks]} after {span(fact.waited)}")
says(
    facts.NewNodeIsSick,
    lambda fact, _: f"The new node {fact.node} is in quarantine ({some(fact.faults) or 'by hand'})",
)
says(facts.LaunchRefused, lambda fact, _: f"No new node could be launched: {fact.message}")
says(
    facts.NewNodesLate,
    lambda fact, _: f"It still lacked {count(fact.count, 'new node')} after {span(fact.waited)}",
)
says(
    facts.AwaitingLaunches,
    lambda fact, _: f"waiting for {count(fact.count, 'instance')} to join, so that none is missed",
)
says(facts.ImageChanged, lambda _, __: "The image has changed since the canary was launched")
says(facts.OldNodesCordoned, lambda _, __: "The old nodes take no new pods from now on")
says(
    facts.AwaitingJobs,
    lambda fact, _: f"waiting for {listed(fact.jobs)} to finish, until {clock_time(fact.until)}",
)
says(
    facts.AwaitingReplicas,
    lambda fact, _: f"waiting for a moved replica of {listed(fact.workloads)} to be Ready",
)
says(
    facts.AwaitingDepartures,
    lambda fact, _: f"waiting for {listed(fact.nodes)}, which something else is taking away",
)
says(
    facts.JobTooLarge,
    lambda fact, _: f"The job {fact.job} spans {fact.nodes} nodes, and a batch takes {fact.most}",
)
says(facts.PodsKeepArriving, lambda fact, _: f"Pods keep landing on {fact.node} despite its cordon")
says(facts.RollTookTooLong, lambda fact, _: f"A roll may last {span(fact.limit)}")
says(
    facts.RollRefused,
    lambda fact, _: f"{fact.group} was not rolled. {fact.why[:1].upper()}{fact.why[1:]}",
)
says(facts.Rolled, lambda fact, one: f"Replaced {count(fact.count, 'node')} of {one.about.group}")
says(
    facts.RolledInPart,
    lambda fact, _: (
        f"Replaced {count(fact.count, 'node')}, but not {listed(fact.left)}:"
        " uncordoned or protected during the roll"
    ),
)
