"""The messages about sick nodes: their faults, their repairs and the proof."""

from collections.abc import Iterator

from nodemedic.actions.cordon.cordon import QuarantineSeen
from nodemedic.actions.load_test.facts import LoadTested
from nodemedic.actions.repair.facts import NotWellYet, StillSick
from nodemedic.actions.repair.words import rebooting, wave_words
from nodemedic.actions.replace.words import replacing
from nodemedic.actions.restart_pod.action import RestartPod
from nodemedic.actions.restart_pod.words import short_name
from nodemedic.model.clock import clock_time, span
from nodemedic.model.faults import Fault
from nodemedic.model.incident import Incident
from nodemedic.model.text import count, some
from nodemedic.present.phrasebook import (
    NEWS_FOR_OWNERS,
    details,
    is_evidence,
    listed,
    say,
    says,
    sentence_of,
    titles,
)
from nodemedic.remedies.health import autoscaler_protection, facts, fault_words, signals, suspension
from nodemedic.remedies.health.dcgm_server import TOLERATE
from nodemedic.remedies.health.quarantine import QuarantineNode
from nodemedic.remedies.health.repair import RebootNode, ReplaceSickNode

_LACKS = {
    "reboot": "it has not been rebooted",
    "ready": "it is not Ready",
    "gpus": "it does not offer all its GPUs",
    "agent": "its agent has not cleared what it reported before the reboot",
    "sight": "the agent that found its fault cannot reach DCGM, and would not see it return",
    "metrics": "its GPUs have sent no metrics that could show the fault",
    "status_checks": "EC2 has not finished its status checks",
    "quiet": "it shows a fault",
}
_REPAIRERS = {
    "eks": "EKS node repair is on for its managed group, and is acting",
    "karpenter": "Karpenter's node repair is on, and is acting",
    "karpenter_maybe": "The node is Karpenter's, which acts if its feature gate NodeRepair is on."
    " Karpenter's pod was not found, so check that it is",
    "auto_mode": "EKS Auto Mode repairs its own nodes, and is acting",
    "hyperpod": "SageMaker HyperPod repairs its own nodes",
    "nvsentinel": "NVSentinel is repairing the node",
}


def _fault(fault: Fault, gpus: int = 0) -> str:
    name, device = fault_words.name_of(fault), fault_words.device_of(fault, gpus)
    return f"{name}{device}: {fault_words.meaning_of(fault)}"


def _evidence(fact: facts.FaultFound, incident: Incident) -> list[str]:
    fault = fact.fault
    began = f" since {clock_time(fault.since)}" if fault.since else ""
    said = f"{fault_words.SOURCES[fault.source]} has reported it{began}"
    return [say(fact, incident), f"{said}: {fault.detail}" if fault.detail else said]


def _names(incident: Incident) -> str:
    return some(fault_words.name_of(found.fault) for found in incident.facts.of(facts.FaultFound))


def _restarted(incident: Incident) -> str:
    return some(short_name(one.daemonset) for one in incident.actions_of(RestartPod))


@sentence_of(facts.WorkloadsHit)
def _hit(fact: facts.WorkloadsHit, _: Incident) -> str:
    where = "the node's GPUs" if fact.on_gpus else "the node"
    return f"Workloads on {where}: {listed(fact.workloads, 8) or 'none'}"


@sentence_of(facts.BackInService)
def _back(fact: facts.BackInService, incident: Incident) -> str:
    lead = {
        "reboot": f"{fact.node} has been rebooted",
        "restart": f"Restarting {_restarted(incident)} on {fact.node} was enough",
        "itself": f"{fact.node} has recovered by itself",
    }[fact.after]
    gpus = f" with {count(fact.accelerators, 'GPU')}" if fact.accelerators else ""
    # Omit a blind agent's fault. An earlier release quarantined for it, and it may still be there.
    found = [one.fault for one in incident.facts.of(facts.FaultFound)]
    names = some(fault_words.name_of(one) for one in found if not one.is_of_a_blind_agent)
    quiet = f"{names} has stayed away" if names else "no fault has shown"
    proof = f"it is Ready{gpus}, and {quiet} for {span(fact.well_for)}"
    if any(one.result == "passed" for one in incident.facts.of(LoadTested)):
        proof += ". It has passed its load test"
    if fact.stays_cordoned:
        return f"{lead}: {proof}. It stays cordoned, since somebody else has cordoned it too"
    return f"{lead}: {proof}. It is {'back ' if incident.has(QuarantineSeen) else ''}in service"


@sentence_of(facts.FaultLeftAlone)
def _left_alone(fact: facts.FaultLeftAlone, _: Incident) -> str:
    if fact.is_old:
        name = fault_words.name_of(fact.fault)
        why = f"{name} is still reported, but began before the node last booted"
    else:
        why = _fault(fact.fault)
    return f"{why}. The node stays in service, and nodemedic does nothing more"


@sentence_of(facts.AgentIsBlind)
def _blind(fact: facts.AgentIsBlind, _: Incident) -> str:
    if fact.taint:
        cause = f"Its DCGM pod does not tolerate the node's taint {fact.taint}. {TOLERATE}"
    elif fact.fault.source == "eks_agent":
        cause = f"See that a DCGM pod runs on the node. If a taint keeps it away: {TOLERATE}"
    else:
        cause = "See that a DCGM pod runs on the node"
    return f"{_fault(fact.fault)}. The node is not taken out of service for that. {cause}"


@sentence_of(facts.AgentSeesAgain)
def _sees_again(fact: facts.AgentSeesAgain, incident: Incident) -> str:
    return (
        f"Restarting {_restarted(incident)} on {fact.node} was enough:"
        f" {fault_words.name_of(fact.fault)} has stayed away for {span(fact.well_for)}"
    )


@sentence_of(facts.LeftToAnother)
def _left_to_another(fact: facts.LeftToAnother, _: Incident) -> str:
    state = f", and has marked it {fact.its_state}" if fact.its_state else ""
    return f"{_REPAIRERS[fact.repairer]}{state}. nodemedic stands aside from the repair"


@sentence_of(StillSick)
def _still_sick(fact: StillSick, incident: Incident) -> str:
    lacks = _LACKS[fact.lacks.lacks] if fact.lacks else ""
    why = {
        "returned": f"{_names(incident)} has come back after a reboot",
        "load_test": "The node has failed its load test after a reboot",
        "never_booted": "The node has not come back from its reboot",
        "unproven": f"The node cannot be shown to be well: {lacks}",
        "blind": f"{_names(incident)} has come back after a reboot. Only the monitor may be at"
        " fault, so the node is not replaced",
        "not_asked": "EC2 has confirmed no request to reboot, and the node shows no sign of one",
        "local_volume": "The node should be replaced, but that would destroy a local volume",
        "no_instance": "The node has no running EC2 instance to reboot",
    }[fact.cause]
    return f"{why}. {fact.node} stays in quarantine" if incident.has(QuarantineSeen) else why


def _for_owners(incident: Incident) -> Iterator[tuple[str, str]]:
    """A job whose GPU has died may hang or compute nonsense, long before its node is drained."""
    hit = incident.facts.last(facts.WorkloadsHit)
    faults = (one.fault for one in incident.facts.of(facts.FaultFound))
    dead = next((f for f in faults if f.of_gpu and f.needs_action and not f.is_blind_spot), None)
    if not (hit and dead):
        return
    by_namespace: dict[str, list[str]] = {}
    for namespace, _, name in (one.partition("/") for one in incident.about.workloads):
        by_namespace.setdefault(namespace, []).append(name)
    for namespace, names in by_namespace.items():
        yield namespace, f"A GPU has failed under {some(names, 6)}: {fault_words.meaning_of(dead)}"


NEWS_FOR_OWNERS.add(_for_owners, facts.WorkloadsHit)


def _no_longer_protected(
    fact: autoscaler_protection.NoLongerKept | autoscaler_protection.MarksRemoved, _: Incident
) -> str:
    return f"No incident waits for {fact.node} now, so an autoscaler may remove it once it is empty"


says(autoscaler_protection.NoLongerKept, _no_longer_protected)
says(autoscaler_protection.MarksRemoved, _no_longer_protected)
says(
    autoscaler_protection.MarksAreRight,
    lambda _, __: "The node's scale-down protection is up to date",
)
says(
    autoscaler_protection.MarksOutdated,
    lambda one, _: f"The scale-down protection of {one.node} is out of date",
)
titles(
    autoscaler_protection.MarksOutdated,
    lambda one, _: "Node kept" if one.keep else "Node no longer kept",
)
is_evidence(
    autoscaler_protection.NoLongerKept, facts.WorkloadsHit, facts.FaultReturned, facts.BootOverdue
)
details(facts.FaultFound, _evidence)
titles(signals.NodeSick, lambda signal, _: fault_words.title_of(signal.faults[0]), weight=1)
titles(signals.FaultReported, lambda signal, _: fault_words.title_of(signal.fault))
titles(signals.NodeMayBeWell, "Quarantined node has recovered")
titles(signals.ManyNodesSick, "Many nodes are sick")
says(
    signals.NodeSick,
    lambda one, _: f"{one.node} is sick: {some(map(fault_words.name_of, one.faults))}",
)
says(signals.FaultReported, lambda one, _: f"{one.node} reports {fault_words.name_of(one.fault)}")
says(signals.NodeMayBeWell, lambda one, _: f"{one.node} is in quarantine, and shows no fault")
says(signals.ManyNodesSick, lambda one, _: wave_words(one.wave))
says(facts.FaultFound, lambda fact, _: _fault(fact.fault, fact.gpus))
says(
    facts.FaultReturned, lambda fact, _: f"A reboot has not cured this node: it has {fact.name} now"
)
says(facts.FaultPassed, lambda _, __: "The fault went away before anything was done")
says(QuarantineNode, lambda action, _: f"quarantining {action.node}")
says(RebootNode, rebooting)
says(ReplaceSickNode, replacing)
says(
    facts.AwaitingOthers,
    lambda _, __: "in quarantine; waiting for the other sick nodes' quarantines",
)
says(facts.AwaitingFault, lambda fact, _: f"waiting to see whether {fact.name} lasts")
says(facts.AwaitingMonitor, lambda _, __: "waiting to see whether the restart has helped")
says(facts.AwaitingBoot, lambda _, __: "waiting for the node to boot")
says(facts.BootOverdue, lambda fact, _: f"The node has not booted within {span(fact.waited)}")
says(facts.LooksWell, lambda fact, _: f"It looks well; watching it until {clock_time(fact.until)}")
says(NotWellYet, lambda fact, _: f"The node is not well yet: {_LACKS[fact.lacks]}")
says(
    facts.QuarantinePlaced,
    lambda fact, _: f"{fact.node} is in quarantine until it is uncordoned; nothing was evicted",
)

titles(suspension.SuspensionLeftOver, "Health checks were left suspended")
says(suspension.SuspensionLeftOver, lambda one, _: f"No reboot in {one.asg} is under way any more")
says(suspension.SuspensionEnded, lambda fact, _: f"Resumed the health checks of {fact.group}")
says(
    suspension.SuspensionIsOver,
    lambda _, __: "The health checks have been resumed, or a reboot still needs them suspended",
)
says(
    suspension.StillSuspended,
    lambda fact, _: (
        f"group {fact.group}: {some(fact.processes)} still suspended for a reboot;"
        " once the node is up, run `aws autoscaling resume-processes`"
    ),
)
