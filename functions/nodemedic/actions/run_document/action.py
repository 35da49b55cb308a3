"""Run a user's SSM document on a node's instance."""

from datetime import datetime

from nodemedic.actions.base import Step
from nodemedic.actions.task.action import Task
from nodemedic.actions.task.facts import TaskNotRun, TaskObstacle
from nodemedic.model.clock import now, seconds
from nodemedic.model.errors import PermanentError, TemporaryError
from nodemedic.model.tasks import TaskStatus
from nodemedic.model.text import shell, some
from nodemedic.runtime.background import Pending
from nodemedic.world import World

# SSM's lists are eventually consistent. A command is assumed to show in them after this long.
_LISTED_WITHIN = seconds(10)


class RunDocument(Task):
    """SendCommand takes no idempotency token, so a run is found again by its comment."""

    click_warning = "This runs your SSM document as root on {node}."
    task_kind = "document"

    instance_id: str
    document: str
    # SSM gave no clear answer to a send. Until this time, that command may exist and be unlisted.
    in_doubt_until: datetime | None = None

    @property
    def task(self) -> str:
        return self.document

    def refusal(self, step: Step) -> TaskNotRun | None:
        world, node = step.world, step.world.nodes.get(self.node)
        if node and node.is_auto_mode:
            return _not_run(self.document, "auto_mode")
        if fault := fault_of_document(self.document, world):
            return fault
        if not (self.instance_id and world.hosts.online([self.instance_id])):
            command = shell("aws", "ssm", "get-connection-status", "--target", self.instance_id)
            return _not_run(self.document, "agent_offline", command if self.instance_id else None)
        try:
            # Send no command that could not be found again.
            world.hosts.find(self.instance_id, self._comment(step), now())
        except PermanentError as error:
            return _refused(self.document, error)
        return None

    def start(self, step: Step) -> str | TaskNotRun:
        try:
            command_id = step.world.hosts.run(
                self.instance_id, self.document, self._comment(step), self.timeout
            )
        except TemporaryError:
            self.in_doubt_until = now() + _LISTED_WITHIN
            raise
        except PermanentError as error:
            return self.refusal(step) or _refused(self.document, error)
        assert command_id
        return command_id

    def find(self, step: Step) -> str | None:
        began = self.entered["starting"]
        found = step.world.hosts.find(self.instance_id, self._comment(step), began)
        if not found and self.in_doubt_until and now() < self.in_doubt_until:
            raise Pending("still finding out whether SSM has taken the command")
        return found

    def read(self, step: Step) -> TaskStatus:
        return step.world.hosts.status(self.instance_id, self.run)

    def stop(self, step: Step, status: TaskStatus) -> None:
        if not status.is_over:
            step.world.hosts.cancel(self.run)

    def not_run(self, step: Step, status: TaskStatus) -> TaskNotRun:
        command = output_command(self.run)
        return super().not_run(step, status).model_copy(update={"command": command})

    def _comment(self, step: Step) -> str:
        return f"nodemedic incident {step.incident.id} ({self.mark(step)})"


def output_command(command_id: str) -> str:
    return shell("aws", "ssm", "list-command-invocations", "--details", "--command-id", command_id)


def fault_of_document(name: str, world: World) -> TaskNotRun | None:
    """Why the document cannot be run on any node, if it cannot."""
    prefix = world.settings.document_prefix
    if not (prefix and name.startswith(prefix)):
        fix = world.how_to_deploy("the start of its name as DocumentPrefix")
        return _not_run(name, "outside_prefix", fix, prefix)
    try:
        document = world.hosts.document(name)
    except PermanentError as error:
        return _refused(name, error)
    if document is None:
        create = shell("aws", "ssm", "create-document", "--name", name)
        options = "--document-type Command --document-format YAML --content file://FILE"
        return _not_run(name, "no_document", f"{create} {options}")
    show = shell("aws", "ssm", "get-document", "--name", name)
    if not document.is_command:
        return _not_run(name, "not_a_command", show)
    if document.required_parameters:
        return _not_run(name, "needs_parameters", show, some(document.required_parameters))
    return None


def _refused(document: str, error: PermanentError) -> TaskNotRun:
    return _not_run(document, "command_refused", "nodemedic doctor", str(error))


def _not_run(
    document: str, cause: TaskObstacle, command: str | None = None, detail: str = ""
) -> TaskNotRun:
    return TaskNotRun(
        task_kind="document", task=document, cause=cause, command=command, detail=detail
    )
