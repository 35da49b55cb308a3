"""Creates and deletes placeholder pods.

Karpenter has no request for "one more node", but it launches one for any pod that cannot be
scheduled. A placeholder is such a pod. Its priority is below that of real pods, and it stops at
once, so it never keeps a real pod waiting. It holds its place from the moment it is bound to a
node, even where its image cannot be pulled.
"""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from datetime import datetime

from nodemedic.cluster import reading
from nodemedic.cluster.api import Api, Json, path
from nodemedic.cluster.karpenter import naming_the_fix
from nodemedic.model.cluster import ZONE, Requirement
from nodemedic.model.gate import Gate, Write
from nodemedic.model.nodes import DO_NOT_DISRUPT
from nodemedic.model.placeholders import NAMESPACE, PLACEHOLDER, Wanted
from nodemedic.model.pods import Pod

_PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"
_UNTIL = "nodemedic/until"
_REPLACING = "nodemedic/replacing"


def expiry_of(pod: Pod) -> datetime | None:
    """When the sweep may delete a single placeholder. None for the pods of a Deployment."""
    return reading.moment(pod.annotations.get(_UNTIL))


class Placeholders:
    def __init__(
        self, api: Api, gate: Gate, image: str, avoided_zones: Callable[[], Collection[str]]
    ) -> None:
        self._api, self._gate, self._image = api, gate, image
        self._avoided_zones = avoided_zones

    def pods(self, purpose: str | None = None) -> list[Pod]:
        selector = f"{PLACEHOLDER}={purpose}" if purpose else PLACEHOLDER
        return [*map(reading.pod, self._api.items(_PODS, labelSelector=selector))]

    def ask_for_node(self, purpose: str, wanted: Wanted, until: datetime) -> None:
        """Create a single placeholder. The call does nothing if it exists."""
        # Two replacements must not count on the same room.
        rivals = {
            "labelSelector": {"matchLabels": {_REPLACING: "true"}},
            "topologyKey": "kubernetes.io/hostname",
        }
        spec = self.spec(replace(wanted, repels=[*wanted.repels, rivals]))
        self._create(f"room-{purpose}", purpose, spec, until)

    def delete_request(self, purpose: str) -> None:
        """Delete the placeholder of `ask_for_node`."""
        self._delete(f"room-{purpose}")

    def keep_node(self, purpose: str, node: str, until: datetime) -> None:
        """Keep Karpenter from removing a node as empty, with a placeholder that takes no room."""
        spec = self.spec(Wanted((), ())) | {
            "nodeName": node,
            "tolerations": [{"operator": "Exists"}],
        }
        self._create(f"keep-{purpose}", purpose, spec, until)

    def delete(self, pods: Iterable[Pod]) -> None:
        for pod in pods:
            self._delete(pod.name)

    def _delete(self, name: str) -> None:
        if self._gate.allows(Write.UNDO):
            answer = self._api.send("DELETE", f"{_PODS}/{path(name)}", {"gracePeriodSeconds": 0})
            if answer.status != 404:
                answer.checked()

    @naming_the_fix()
    def _create(self, name: str, purpose: str, spec: Json, until: datetime) -> None:
        # Karpenter would otherwise consolidate the new node before the real pods arrive.
        annotations = {DO_NOT_DISRUPT: "true", _UNTIL: until.isoformat()}
        labels = {PLACEHOLDER: purpose, _REPLACING: "true"}
        meta = {"name": name, "labels": labels, "annotations": annotations}
        dry_run = None if self._gate.allows() else "All"
        answer = self._api.send("POST", _PODS, {"metadata": meta, "spec": spec}, dryRun=dry_run)
        if answer.status != 409:
            answer.checked()

    def spec(self, wanted: Wanted) -> Json:
        """A pod that the `restricted` Pod Security level admits."""
        # Only a placeholder with requirements asks for a node.
        if wanted.requirements and (zones := self._avoided_zones()):
            elsewhere = Requirement(ZONE, "NotIn", tuple(sorted(zones)))
            wanted = replace(wanted, requirements=[*wanted.requirements, elsewhere])
        amounts = {
            name: f"{math.ceil(amount * 1000)}m" if name == "cpu" else str(math.ceil(amount))
            for name, amount in wanted.demand.items()
            if amount and name != "pods"
        }
        container = {
            "name": "placeholder",
            "image": self._image,
            "resources": {"requests": amounts, "limits": amounts},
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "capabilities": {"drop": ["ALL"]},
            },
        }
        return {
            "priorityClassName": "nodemedic-placeholder",
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": False,
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": 65535,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [container],
            "tolerations": [
                {"key": taint.key, "operator": "Exists", "effect": taint.effect}
                for taint in wanted.taints
            ],
            "affinity": _affinity(wanted),
        }


def _affinity(wanted: Wanted) -> Json:
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    to_nodes: Json = {}
    if wanted.requirements:
        to_nodes[required] = {"nodeSelectorTerms": [_term(wanted.requirements)]}
    if wanted.preferences:
        to_nodes["preferredDuringSchedulingIgnoredDuringExecution"] = [
            {"weight": weight, "preference": _term([one])}
            for weight, one in enumerate(reversed(wanted.preferences), 1)
        ]
    to_pods = {required: wanted.repels} if wanted.repels else {}
    affinity = {"nodeAffinity": to_nodes, "podAntiAffinity": to_pods}
    return {kind: rules for kind, rules in affinity.items() if rules}


def _term(requirements: Iterable[Requirement]) -> Json:
    return {"matchExpressions": [one._asdict() for one in dict.fromkeys(requirements)]}
