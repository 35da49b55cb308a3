"""Kubernetes Events, so that a workload's owner can see why a pod was moved."""

import hashlib

from nodemedic.cluster.api import Api, path
from nodemedic.model.clock import now
from nodemedic.model.cluster import Cause, Pod
from nodemedic.model.errors import ServiceError
from nodemedic.model.gate import Gate, Write
from nodemedic.model.text import clip
from nodemedic.runtime.telemetry import logger


class Events:
    def __init__(self, api: Api, gate: Gate) -> None:
        self._api, self._gate = api, gate

    def record(self, kind: str, key: str, uid: str, reason: str, message: str) -> Cause | None:
        """`key` is a pod's namespace/name or a node's name.

        A failure never stops a remedy, so its cause is returned and not raised.
        """
        if not self._gate.allows(Write.NOTE):
            return None
        namespace, _, name = key.rpartition("/")
        moment = now().strftime("%Y-%m-%dT%H:%M:%SZ")
        # A step may run twice; the same name makes the second Event a harmless conflict.
        digest = hashlib.sha256(f"{uid}{reason}{message}".encode()).hexdigest()[:16]
        event = {
            "metadata": {"name": f"{name[:200].rstrip('.-')}.{digest}"},
            "involvedObject": {
                "apiVersion": "v1",
                "kind": kind,
                "namespace": namespace,
                "name": name,
                "uid": uid,
            },
            "reason": reason,
            "message": clip(message, 1000),
            "type": "Normal",
            "source": {"component": "nodemedic"},
            "firstTimestamp": moment,
            "lastTimestamp": moment,
            "count": 1,
        }
        try:
            url = "/api/v1/" + path("namespaces", namespace or "default", "events")
            answer = self._api.send("POST", url, event)
            if answer.status != 409:
                answer.checked()
        except ServiceError as error:
            logger.warning("an Event was not recorded", extra={"error": str(error)})
            return error.cause
        return None

    def latest(self, pod: Pod, reason: str) -> str | None:
        found = self._api.items(
            "/api/v1/" + path("namespaces", pod.namespace, "events"),
            fieldSelector=f"involvedObject.name={pod.name},reason={reason}",
        )
        newest = max(
            found, key=lambda e: e.get("lastTimestamp") or e.get("eventTime") or "", default={}
        )
        return newest.get("message")
