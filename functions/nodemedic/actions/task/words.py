"""The words for tasks of both kinds."""

from nodemedic.actions.run_document.action import RunDocument, output_command
from nodemedic.actions.run_pod.action import RunPod
from nodemedic.actions.task.action import Task
from nodemedic.actions.task.facts import TaskEnded, TaskNotRun, TaskStarted
from nodemedic.model.clock import span
from nodemedic.model.incident import Incident
from nodemedic.model.tasks import TASKS_NAMESPACE
from nodemedic.present.phrasebook import details, say, says, sentence_of


def obstacle_words(fact: TaskNotRun) -> str:
    """The cause, and what mends it."""
    detail = fact.detail
    allowed = f"begin with {detail}, the stack's DocumentPrefix. Rename it, or change the parameter"
    return {
        "no_template": f"the namespace {TASKS_NAMESPACE} has no such PodTemplate. Create it, or"
        " correct its name in the policy",
        "no_cluster_right": f"the namespace {TASKS_NAMESPACE} is missing, or nodemedic has no"
        " rights in it. Apply infra/rbac-tasks.yaml",
        "pod_refused": f"its pod was not admitted ({detail}). Correct the PodTemplate",
        "no_document": "SSM has no such document in this account and region. Create it, or correct"
        " its name in the policy",
        "outside_prefix": f"its name does not {allowed}"
        if detail
        else "the stack may run no document. Deploy it with the parameter DocumentPrefix",
        "not_a_command": "it is not a Command document. Name one that is",
        "needs_parameters": f"nodemedic passes no parameters. Give {detail} a default",
        "auto_mode": "EKS Auto Mode nodes have no SSM agent. Use a pod step for them",
        "agent_offline": "the node's SSM agent is not online. Check that it runs, and that the"
        " node's role has AmazonSSMManagedInstanceCore",
        "command_refused": f"AWS refused it ({detail})",
        "no_gpus": "no device plugin offers a GPU on the node",
        "gpus_in_use": f"the node's GPUs are in use by {detail}. Drain the node first",
        "not_started": f"it never started ({detail or 'the node did not take it up in time'})",
        "interrupted": f"something else stopped it ({detail})",
    }[fact.cause]


def _doing(action: Task, _: Incident) -> str:
    verb = {"awaiting_result": "running", "cleaning_up": "cleaning up after"}
    task = f"the {action.task_kind} {action.task}"
    return f"{verb.get(action.phase, 'starting')} {task} on {action.node}"


@sentence_of(TaskStarted)
def _started(fact: TaskStarted, _: Incident) -> str:
    run = f"{TASKS_NAMESPACE}/{fact.run}" if fact.task_kind == "pod" else f"command {fact.run}"
    return f"Started the {fact.task_kind} {fact.task} on {fact.node}, as {run}"


@sentence_of(TaskEnded)
def _ended(fact: TaskEnded, _: Incident) -> str:
    task = f"The {fact.task_kind} {fact.task}"
    if fact.exit_code is None:
        return f"{task} timed out (its limit is {span(fact.timeout)})"
    return f"{task} exited with code {fact.exit_code}" + (fact.message and f" ({fact.message})")


def _ended_details(fact: TaskEnded, incident: Incident) -> list[str]:
    has_output = fact.task_kind == "document" and fact.exit_code != 0
    return [say(fact, incident), *[f"Its output: {output_command(fact.run)}"] * has_output]


@sentence_of(TaskNotRun)
def _not_run(fact: TaskNotRun, _: Incident) -> str:
    verb = "did not finish" if fact.cause == "interrupted" else "could not run"
    return f"The {fact.task_kind} {fact.task} {verb}: {obstacle_words(fact)}"


says(RunPod, _doing)
says(RunDocument, _doing)
details(TaskEnded, _ended_details)
