"""The words for why a pod is not evicted, or why the API server refused a write."""

from nodemedic.model.clock import clock_time
from nodemedic.model.pods import Cause


def cause_words(cause: Cause | None) -> str:
    if cause is None:
        return "an unrecorded cause"
    until = clock_time(cause.until) if cause.until else ""
    return {
        "daemonset": "DaemonSet pod",
        "mirror": "mirror pod",
        "finished": "finished",
        "critical": "system-critical, so it goes after the others",
        "helper": "the node's other pods need it, so it goes after them",
        "last_replica": "its workload's last Ready pod, so it waits for a successor",
        "checkpoint": "it is left running to save a checkpoint",
        "protected_node": f"its node {cause.name} is one that nodemedic keeps off",
        "not_cordoned": "it came to the node, which could not be cordoned",
        "marked": f"is marked {cause.name}",
        "marked_until": f"is marked {cause.name}, which protects it until {until}",
        "marked_unclearly": f"is marked {cause.name}, which is not true, false or a duration",
        "no_controller": "has no controller to recreate it (--force destroys it)",
        "no_retries": "belongs to a Job that has too few retries left (--force lets it fail)",
        "local_data": f"keeps data in emptyDir {cause.name} (--delete-emptydir-data destroys it)",
        "budget": f"disruption budget {cause.name}" if cause.name else "a disruption budget",
        "several_budgets": "several disruption budgets at once",
        "namespace_deleted": "its namespace's deletion",
        "webhook": f"admission webhook {cause.name}",
        "webhook_failed": f"the failing admission webhook {cause.name}",
        "admission_policy": f"admission policy {cause.name}",
        "no_answer": "a call that got no answer",
        "api_error": f"an API error ({cause.name or 'no answer'})",
    }[cause.kind]


def best_known(causes: list[Cause]) -> list[Cause]:
    """Drops the timeouts if a later error names the webhook or policy that explains them."""
    is_explained = any(cause.is_admission for cause in causes)
    return [cause for cause in causes if not (is_explained and cause.kind == "no_answer")]
