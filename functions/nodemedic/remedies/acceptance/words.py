"""The words for testing a new node, or a node that a person has named."""

from nodemedic.model.clock import seconds, span
from nodemedic.model.incident import Incident
from nodemedic.model.load_tests import STARTUP_TAINT
from nodemedic.model.text import shell
from nodemedic.present.phrasebook import listed, say, says, sentence_of, titles
from nodemedic.remedies.acceptance import facts
from nodemedic.remedies.acceptance.new_node import LiftTaint, NodeAwaitsTest


@sentence_of(facts.LetInUntested)
def _untested(fact: facts.LetInUntested, incident: Incident) -> str:
    waited = span(fact.waited or seconds(0))
    why = {
        "no_verdict": say(fact.test, incident) if fact.test else "",
        "no_test": "The policy has no health.test for it",
        "no_gpus": "Its GPUs are not offered by a device plugin, so the test cannot ask for them",
        "not_offered": f"It did not offer all its GPUs within {waited}. See that the driver and"
        " the device plugin tolerate the taint",
        "held": f"A guard kept the test from starting for {waited}",
        "closed": "Its incident was closed",
        "dry_run": "The stack's DryRun allows no test",
    }[fact.why]
    return f"{fact.node} takes jobs without having been tested, as its taint is lifted. {why}"


@sentence_of(facts.FailsUnderLoad)
def _fails(fact: facts.FailsUnderLoad, incident: Incident) -> str:
    stays = ", and its start-up taint keeps jobs away" if fact.keeps_taint else ""
    return f"{say(fact.test, incident)}{stays}. That is a fault, for the health remedy to repair"


@sentence_of(facts.TaintStays)
def _stays(fact: facts.TaintStays, _: Incident) -> str:
    lift = shell("kubectl", "taint", "node", fact.nodes.names[0], f"{STARTUP_TAINT}-")
    return f"the start-up taint stays on {listed(fact.nodes, 8)}; lift it as in `{lift}`"


says(
    facts.BootsWithTaint,
    lambda fact, _: (
        f"group {fact.group}: its nodes still boot with the taint {STARTUP_TAINT}, which nothing"
        " will lift; remove it from the group, or no new node takes a pod"
    ),
)
titles(facts.TaintSeen, "New node", weight=1)
titles(facts.NeedsNoTest, "New node", weight=1)
titles(facts.AwaitingRegistration, "New node", weight=1)
titles(facts.LetInUntested, "New node not tested", weight=2)
says(NodeAwaitsTest, lambda signal, _: f"{signal.node} has the start-up taint")
says(facts.TaintSeen, lambda fact, _: f"{fact.node} takes no job before its load test")
says(facts.AwaitingRegistration, lambda _, __: "waiting for the new instance to join the cluster")
says(facts.AwaitingGpus, lambda _, __: "waiting for the node to offer its GPUs")
says(facts.NeedsNoTest, lambda _, __: "The node needs no load test")
says(facts.PassedUnderLoad, lambda fact, _: f"The GPUs of {fact.node} work under load")
says(LiftTaint, lambda action, _: f"lifting the start-up taint of {action.node}")
