"""Creates a task's pod from a user's PodTemplate, reads its result, and deletes it."""

from collections.abc import Mapping
from datetime import timedelta

from nodemedic.cluster.api import Api, Json, path
from nodemedic.model.cluster import is_accelerator
from nodemedic.model.gate import Gate, Write
from nodemedic.model.tasks import TASKS_NAMESPACE, TaskStatus
from nodemedic.model.text import clip, redact

_NAMESPACE = f"/api/v1/namespaces/{TASKS_NAMESPACE}"
# The runtime reports an exit code with these reasons too, although the command never ran.
_NEVER_RAN = ("StartError", "ContainerCannotRun", "ContainerStatusUnknown")


class TaskPods:
    def __init__(self, api: Api, gate: Gate) -> None:
        self._api, self._gate = api, gate

    def template(self, name: str) -> Json | None:
        """The pod that a PodTemplate describes. None if there is no such PodTemplate."""
        found = self._api.get(f"{_NAMESPACE}/podtemplates/{path(name)}")
        return found["template"] if found else None

    def create(self, name: str, template: Json, node: str, lifetime: timedelta) -> None:
        """Create the pod, unless one of this name exists. A dry run only tests its admission."""
        pod = _pod_from(template, name, node, int(lifetime.total_seconds()))
        dry_run = None if self._gate.allows() else "All"
        answer = self._api.send("POST", f"{_NAMESPACE}/pods", pod, dryRun=dry_run)
        if answer.body.get("reason") != "AlreadyExists":
            answer.checked()

    def status(self, name: str) -> TaskStatus | None:
        """None if there is no such pod."""
        pod = self._api.get(f"{_NAMESPACE}/pods/{path(name)}")
        return _status_of(pod) if pod else None

    def delete(self, name: str) -> None:
        if self._gate.allows(Write.UNDO):
            answer = self._api.send("DELETE", f"{_NAMESPACE}/pods/{path(name)}")
            if answer.status != 404:
                answer.checked()


def requesting(template: Json, devices: Mapping[str, int]) -> Json:
    """The template, with these devices for its first container in place of any that it names."""
    first, *others = template["spec"]["containers"]
    resources = first.get("resources", {})
    amounts = {
        kind: {k: v for k, v in resources.get(kind, {}).items() if not is_accelerator(k)}
        | {name: str(count) for name, count in devices.items()}
        for kind in ("requests", "limits")
    }
    containers = [first | {"resources": resources | amounts}, *others]
    return template | {"spec": template["spec"] | {"containers": containers}}


def _pod_from(template: Json, name: str, node: str, lifetime: int) -> Json:
    meta, spec = template.get("metadata", {}), template["spec"]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "labels": meta.get("labels", {}) | {"app.kubernetes.io/managed-by": "nodemedic"},
            # Karpenter would otherwise consolidate the node from under the task.
            "annotations": {"karpenter.sh/do-not-disrupt": "true"} | meta.get("annotations", {}),
        },
        "spec": spec
        | {
            # This bypasses the scheduler, and so a cordon. The kubelet still checks the taints.
            "nodeName": node,
            "tolerations": [{"operator": "Exists"}],
            "restartPolicy": "Never",
            # With this the kubelet stops the pod, even if nodemedic never comes back to it.
            "activeDeadlineSeconds": min(spec.get("activeDeadlineSeconds", lifetime), lifetime),
        },
    }


def _status_of(pod: Json) -> TaskStatus:
    status = pod.get("status", {})
    containers = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
    states = [one.get("state", {}) for one in containers]
    # A sidecar is stopped when the others have finished, so its exit code says nothing.
    sidecars = {c["name"] for c in pod["spec"].get("initContainers", ()) if "restartPolicy" in c}
    exits = [
        state["terminated"]
        for one, state in zip(containers, states, strict=True)
        if "terminated" in state and one["name"] not in sidecars
    ]
    failure: Json = next((one for one in exits if one["exitCode"]), {})
    if status.get("phase") == "Succeeded":
        return TaskStatus("exited", 0, _said(*(one.get("message") for one in exits)))
    if "deletionTimestamp" in pod["metadata"]:
        return TaskStatus("interrupted", detail="its pod was deleted")
    if status.get("phase") == "Running":
        return TaskStatus("running")
    if status.get("phase") != "Failed":
        # While an init container works, the others say only PodInitializing.
        waits = (state["waiting"] for state in states if "waiting" in state)
        wait: Json = min(waits, key=lambda one: one.get("reason") == "PodInitializing", default={})
        return TaskStatus("waiting", detail=_said(wait.get("reason"), wait.get("message")))
    # The pod has a reason of its own only if the kubelet has refused or stopped it.
    reason = status.get("reason")
    if not failure or failure.get("reason") in _NEVER_RAN:
        why = status if reason else failure
        return TaskStatus("not_started", detail=_said(why.get("reason"), why.get("message")))
    if reason == "DeadlineExceeded":
        return TaskStatus("timed_out")
    if reason:
        return TaskStatus("interrupted", detail=_said(reason, status.get("message")))
    unusual = None if failure.get("reason") == "Error" else failure.get("reason")
    return TaskStatus("exited", failure["exitCode"], _said(unusual, failure.get("message")))


def _said(*parts: str | None) -> str:
    """Redact before clipping, since a secret that is cut in two may no longer be recognised."""
    return clip(redact(" ".join(": ".join(filter(None, parts)).split())), 300)
