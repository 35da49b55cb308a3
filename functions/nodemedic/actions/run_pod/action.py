"""Run a pod on a node, from a user's PodTemplate in the namespace `nodemedic-tasks`."""

from nodemedic.actions.base import Step
from nodemedic.actions.task.action import Task
from nodemedic.actions.task.facts import TaskNotRun, TaskObstacle
from nodemedic.cluster.api import Json
from nodemedic.model.clock import minutes
from nodemedic.model.errors import PermanentError
from nodemedic.model.tasks import TASKS_NAMESPACE, TaskStatus
from nodemedic.model.text import redact, shell
from nodemedic.world import World

RBAC_FILE = "infra/rbac-tasks.yaml"
_KUBECTL = ("kubectl", "-n", TASKS_NAMESPACE)


class RunPod(Task):
    click_warning = "This runs a pod from your PodTemplate on {node}."
    task_kind = "pod"

    template: str

    @property
    def task(self) -> str:
        return self.template

    def pod(self, step: Step) -> Json | TaskNotRun:
        """The pod to create, or why there can be none."""
        return read_template(self.template, step.world)

    def refusal(self, step: Step) -> TaskNotRun | None:
        found = self.pod(step)
        return found if isinstance(found, TaskNotRun) else None

    def start(self, step: Step) -> str | TaskNotRun:
        found = self.pod(step)
        if isinstance(found, TaskNotRun):
            return found
        # The kubelet's limit covers both the start and the run, and must not come before ours.
        name, lifetime = self._name(step), 2 * self.timeout + minutes(1)
        try:
            step.world.task_pods.create(name, found, self.node, lifetime)
        except PermanentError as error:
            return refused_pod(self.template, error, step.world)
        return name

    def find(self, step: Step) -> str | None:
        name = self._name(step)
        return name if step.world.task_pods.status(name) else None

    def read(self, step: Step) -> TaskStatus | None:
        return step.world.task_pods.status(self.run)

    def stop(self, step: Step, status: TaskStatus) -> None:
        step.world.task_pods.delete(self.run)

    def has_stopped(self, status: TaskStatus) -> bool:
        # A pod that is terminating may run until its grace period ends.
        return status.is_over and status.state != "interrupted"

    def not_run(self, step: Step, status: TaskStatus) -> TaskNotRun:
        about_pod = f"involvedObject.name={self.run}"
        command = shell(*_KUBECTL, "get", "events", "--field-selector", about_pod)
        return super().not_run(step, status).model_copy(update={"command": command})

    def _name(self, step: Step) -> str:
        # A pod's name is its hostname, which may have 63 characters.
        return f"{self.template[:50].rstrip('.-')}-{self.mark(step)}"


def read_template(name: str, world: World) -> Json | TaskNotRun:
    """The pod that the PodTemplate describes, or why it cannot be had."""
    try:
        found = world.task_pods.template(name)
    except PermanentError:
        return _without_right(name)
    return found or _not_run(name, "no_template", shell(*_KUBECTL, "get", "podtemplates"))


def refused_pod(template: str, error: PermanentError, world: World) -> TaskNotRun:
    """RBAC, Pod Security and a quota all refuse with 403, so ask whether it was RBAC."""
    if not world.access.we_may("create", "pods", "", TASKS_NAMESPACE):
        return _without_right(template)
    edit = shell(*_KUBECTL, "edit", "podtemplate", template)
    return _not_run(template, "pod_refused", edit, redact(str(error)))


def _without_right(template: str) -> TaskNotRun:
    return _not_run(template, "no_cluster_right", f"kubectl apply -f {RBAC_FILE}")


def _not_run(template: str, cause: TaskObstacle, command: str, detail: str = "") -> TaskNotRun:
    return TaskNotRun(task_kind="pod", task=template, cause=cause, command=command, detail=detail)
