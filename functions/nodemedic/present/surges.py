"""The words for a Deployment that runs a second pod during a drain."""

from nodemedic.actions.surge import NotSurged, Surged, SurgeEnded, SurgeStays
from nodemedic.model.gate import IGNORE
from nodemedic.model.incident import Incident
from nodemedic.model.text import shell
from nodemedic.present.drains import cause_words
from nodemedic.present.phrasebook import says, sentence_of, titles
from nodemedic.remedies.surge import ScaledBack, SurgeIsOver, SurgeLeftOver


@sentence_of(NotSurged)
def _not_surged(fact: NotSurged, _: Incident) -> str:
    why = {
        "ignored": f"it is marked {IGNORE}",
        "managed": f"{fact.detail} owns its replicas",
        "autoscaled": f"the autoscaler (HorizontalPodAutoscaler) {fact.detail} owns its replicas",
        "strategy": "its strategy (Recreate, or a maxSurge of 0) forbids a second pod",
        "pinned": "it may run on this node only",
        "volume": f"its ReadWriteOnce volume {fact.detail} cannot be on two nodes",
        "paused": "nodemedic is paused",
        "no_time": "the notice leaves no time for a second pod",
        "put_back": "something has set its replicas back to 1",
        "no_pod": "Kubernetes created no second pod, which a quota may have refused",
        "error": f"of an error: {fact.detail}",
    }[fact.why]
    return f"No surge for {fact.deployment}, because {why}"


@sentence_of(SurgeStays)
def _stays(fact: SurgeStays, _: Incident) -> str:
    namespace, _slash, name = fact.deployment.partition("/")
    command = shell("kubectl", "-n", namespace, "scale", "deployment", name, "--replicas=1")
    if fact.cause is None:
        return f"left as it is: {fact.deployment} at 2 replicas, which `{command}` puts back"
    why = cause_words(fact.cause)
    return f"Could not scale {fact.deployment} back to 1, because of {why}; the sweep tries again"


def _scaled_back(fact: SurgeEnded | ScaledBack, _: Incident) -> str:
    return f"Scaled {fact.deployment} back to 1 replica"


titles(SurgeLeftOver, "Surge left over")
says(Surged, lambda fact, _: f"Scaled {fact.deployment} to 2 replicas, until the new pod is Ready")
says(SurgeEnded, _scaled_back)
says(ScaledBack, _scaled_back)
says(SurgeIsOver, lambda _, __: "The surge has ended, or somebody has set other replicas")
says(
    SurgeLeftOver,
    lambda signal, _: (
        f"{signal.deployment} still has the extra replica of incident {signal.surged_by}"
    ),
)
