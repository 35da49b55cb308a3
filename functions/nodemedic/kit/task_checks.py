"""The checks that `doctor` runs on the PodTemplates and SSM documents that the policy names."""

from collections.abc import Iterable, Iterator

from nodemedic.actions.run_document.action import fault_of_document
from nodemedic.actions.run_pod.action import RBAC_FILE, read_template, refused_pod
from nodemedic.actions.task.facts import TaskNotRun
from nodemedic.actions.task.words import obstacle_words
from nodemedic.kit.checks import Check, unused_role
from nodemedic.model.clock import minutes
from nodemedic.model.errors import PermanentError
from nodemedic.model.tasks import TASKS_NAMESPACE
from nodemedic.model.text import count, some
from nodemedic.world import Snapshot, World

# A pod is only tried out under this name, and on a node of this name.
_TRIAL = "nodemedic-doctor"


def of_templates(names: Iterable[str], snapshot: Snapshot) -> Iterator[Check]:
    """`names` are all the templates that the policy names, so that an unused role can be seen."""
    world, templates = snapshot.world, sorted(set(names))
    for name in templates:
        fault = _fault_of_template(name, world)
        yield _check(f"PodTemplate {name}", "its pod would be admitted", fault)
    if not templates and world.access.we_may("get", "podtemplates", "", TASKS_NAMESPACE):
        unused = unused_role("unused RBAC for tasks", f"run pods in {TASKS_NAMESPACE}", RBAC_FILE)
        # Deleting the whole file would delete the namespace, and the user's templates with it.
        yield unused._replace(
            fix=f"kubectl -n {TASKS_NAMESPACE} delete rolebinding nodemedic-tasks"
        )


def of_documents(names: Iterable[str], snapshot: Snapshot) -> Iterator[Check]:
    """`names` are all the documents that the policy names."""
    world, documents = snapshot.world, sorted(set(names))
    for name in documents:
        yield _check(f"SSM document {name}", "it can be run", fault_of_document(name, world))
    if documents:
        yield _agents(snapshot)
    elif prefix := world.settings.document_prefix:
        unused = f"nodemedic may run the documents {prefix}*, which this policy never does"
        fix = world.how_to_deploy("an empty DocumentPrefix")
        yield Check("unused IAM for documents", "skipped", unused, fix)


def _fault_of_template(name: str, world: World) -> TaskNotRun | None:
    found = read_template(name, world)
    if isinstance(found, TaskNotRun):
        return found
    try:
        # A snapshot's world only reads, so this is a dry run.
        world.task_pods.create(_TRIAL, found, _TRIAL, minutes(1))
    except PermanentError as error:
        return refused_pod(name, error, world)
    return None


def _agents(snapshot: Snapshot) -> Check:
    """A node without an agent is no failure, since the rule may never apply to it."""
    nodes = {one.instance_id: one.name for one in snapshot.nodes.values() if one.instance_id}
    online = snapshot.world.hosts.online(list(nodes))
    if lacking := [name for instance, name in nodes.items() if instance not in online]:
        return Check("SSM agents", "skipped", f"no document can run on {some(lacking)}")
    return Check("SSM agents", "ok", f"online on {count(len(nodes), 'node')}")


def _check(name: str, fine: str, fault: TaskNotRun | None) -> Check:
    if fault:
        return Check(name, "failed", obstacle_words(fault), fault.command)
    return Check(name, "ok", fine)
