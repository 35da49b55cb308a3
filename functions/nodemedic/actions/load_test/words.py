"""The words for a load test."""

from nodemedic.actions.load_test.action import LoadTest
from nodemedic.actions.load_test.facts import FailedUnderLoad, LoadTested, NoVerdict
from nodemedic.actions.repair.facts import Booted
from nodemedic.actions.task.words import obstacle_words
from nodemedic.model.clock import span
from nodemedic.model.incident import Incident
from nodemedic.present.phrasebook import say, says, sentence_of, titles


@sentence_of(LoadTested)
def _tested(fact: LoadTested, _: Incident) -> str:
    if fact.result == "passed":
        return f"{fact.node} has passed its load test"
    exited = f"exit code {fact.exit_code}" + (fact.message and f": {fact.message}")
    if fact.result == "failed":
        return f"{fact.node} has failed its load test ({exited})"
    lead = f"The load test of {fact.node}"
    if fact.obstacle:
        return f"{lead} could not run the pod {fact.obstacle.task}: {obstacle_words(fact.obstacle)}"
    if fact.timeout:
        return f"{lead} did not finish within {span(fact.timeout)}"
    if fact.exit_code is None:
        return f"{lead} could not run, because the node has gone"
    return f"{lead} ended without a verdict on the GPUs ({exited})"


@sentence_of(NoVerdict)
def _no_verdict(fact: NoVerdict, incident: Incident) -> str:
    stays = " The node stays in quarantine until it passes, or is uncordoned"
    return say(fact.test, incident) + (f".{stays}" if incident.has(Booted) else "")


says(LoadTest, lambda action, _: f"testing the GPUs of {action.node} under load")
says(FailedUnderLoad, lambda signal, _: f"{signal.node} has failed its load test")
titles(FailedUnderLoad, "Failed load test", weight=1)
