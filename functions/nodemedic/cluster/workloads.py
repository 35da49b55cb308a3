"""Deployments, StatefulSets and DaemonSets, and what their namespaces allow them."""

from nodemedic.cluster import reading
from nodemedic.cluster.api import MERGE_PATCH, STRATEGIC_PATCH, Api, Json, path
from nodemedic.cluster.quantities import amount
from nodemedic.model.cluster import Container, Workload
from nodemedic.model.gate import Gate, Write
from nodemedic.model.units import quantity

KINDS = ("Deployment", "StatefulSet", "DaemonSet")


def _url(kind: str, key: str) -> str:
    namespace, _, name = key.partition("/")
    return "/apis/apps/v1/" + path("namespaces", namespace, f"{kind.lower()}s", name)


def memory_patch(container: Container, limit: int, request: int | None) -> Json:
    resources = {"limits": {"memory": quantity(limit)}}
    if request is not None:
        resources["requests"] = {"memory": quantity(request)}
    listed = "initContainers" if container.init else "containers"
    return {
        "spec": {"template": {"spec": {listed: [{"name": container.name, "resources": resources}]}}}
    }


class Workloads:
    def __init__(self, api: Api, gate: Gate) -> None:
        self._api, self._gate = api, gate

    def get(self, key: str, *kinds: str) -> Workload | None:
        for kind in kinds or KINDS:
            if raw := self._api.get(_url(kind, key)):
                return reading.workload(kind, raw)
        return None

    def daemonsets(self) -> list[Workload]:
        found = self._api.items("/apis/apps/v1/daemonsets")
        return [reading.workload("DaemonSet", raw) for raw in found]

    def quota_room(self, namespace: str) -> dict[str, float]:
        """What the namespace's tightest quotas leave of each resource."""
        room: dict[str, float] = {}
        for raw in self._api.items("/api/v1/" + path("namespaces", namespace, "resourcequotas")):
            used = raw.get("status", {}).get("used", {})
            for name, hard in raw["spec"].get("hard", {}).items():
                left = amount(hard) - amount(used.get(name, "0"))
                key = "requests.memory" if name == "memory" else name
                room[key] = min(left, room.get(key, left))
        return room

    def autoscaler_of(self, workload: Workload) -> str | None:
        """The HorizontalPodAutoscaler that sets its replicas. KEDA works through one too."""
        url = "/apis/autoscaling/v2/" + path(
            "namespaces", workload.namespace, "horizontalpodautoscalers"
        )
        for raw in self._api.items(url):
            target = raw["spec"]["scaleTargetRef"]
            if (target["kind"], target["name"]) == (workload.kind, workload.name):
                return str(raw["metadata"]["name"])
        return None

    def scale(self, workload: Workload, replicas: int, kind: Write) -> bool:
        """False if the workload has changed since it was read."""
        answer = self._api.send(
            "PATCH",
            _url(workload.kind, workload.key) + "/scale",
            {"metadata": {"resourceVersion": workload.version}, "spec": {"replicas": replicas}},
            content_type=MERGE_PATCH,
            dryRun=None if self._gate.allows(kind) else "All",
        )
        overtaken = answer.status == 409 and answer.stopped_by is None
        return not overtaken and answer.checked().ok

    def set_memory(
        self, workload: Workload, container: Container, limit: int, request: int | None, kind: Write
    ) -> bool:
        """False in a rehearsal."""
        real = self._gate.allows(kind)
        patch = memory_patch(container, limit, request)
        patch["metadata"] = {"resourceVersion": workload.version}
        self._api.send(
            "PATCH",
            _url(workload.kind, workload.key),
            patch,
            content_type=STRATEGIC_PATCH,
            dryRun=None if real else "All",
        ).checked()
        return real
