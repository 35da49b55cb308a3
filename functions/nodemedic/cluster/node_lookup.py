"""Finds Nodes. cluster/nodes.py adds the changes to them."""

from collections.abc import Iterable, Iterator

from nodemedic.cluster import reading
from nodemedic.cluster.api import METADATA_ONLY, Api, path
from nodemedic.cluster.devices import Slices
from nodemedic.model.errors import BadInput
from nodemedic.model.nodes import NODE_POOL, Cordon, Node
from nodemedic.model.text import clip, suggestion

# Every sweep lists the nodes. With this size, as in kubectl, 500 cost no more calls than 5.
_PAGE = "500"
NODES = "/api/v1/nodes"


class NodeLookup:
    def __init__(self, api: Api) -> None:
        self._api = api

    def get(self, name: str) -> Node | None:
        raw = self._api.get(f"{NODES}/{path(name)}")
        return reading.node(raw, Slices(self._api, name)) if raw else None

    def all(self) -> Iterator[Node]:
        slices = Slices(self._api)
        return (reading.node(raw, slices) for raw in self._api.items(NODES, per_page=_PAGE))

    def matching(self, selector: str) -> Iterator[Node]:
        """The nodes that a label selector matches."""
        found = self._api.items(NODES, per_page=_PAGE, labelSelector=selector)
        slices = Slices(self._api)
        return (reading.node(raw, slices) for raw in found)

    def unschedulable(self) -> Iterator[Node]:
        return map(reading.node, self._api.items(NODES, fieldSelector="spec.unschedulable=true"))

    def of_node_pools(self) -> Iterator[Node]:
        return map(reading.node, self._api.items(NODES, labelSelector=NODE_POOL))

    def find(self, instance_id: str, *hints: str | None) -> Node | None:
        """Find a Node by its providerID. The hints are likely names, which save listing all."""
        return self.guess(instance_id, *hints) or _of_instance(instance_id, self.all())

    def guess(self, instance_id: str, *hints: str | None) -> Node | None:
        """Like `find`, but tries only the likely names, and never lists all nodes."""
        named = map(self.get, _likely_names(instance_id, hints))
        return _of_instance(instance_id, filter(None, named))

    def by_host(self, name: str) -> Node | None:
        """Find a Node by its name, which reports and metrics may give without the domain."""
        if (node := self.get(name)) or "." in name:
            return node
        longer = [node for node in self.all() if node.name.startswith(f"{name}.")]
        return longer[0] if len(longer) == 1 else None

    def named(self, name: str) -> Node:
        """The node that a person means by a name or an instance id."""
        if node := (self.find(name) if name.startswith("i-") else None) or self.by_host(name):
            return node
        known = [word for node in self.all() for word in (node.name, node.instance_id) if word]
        raise BadInput(f'no node "{clip(name, 80)}" in this cluster{suggestion(name, known)}')

    def count(self) -> int:
        page = self._api.send("GET", NODES, accept=METADATA_ONLY, limit=1).checked().body
        if page["metadata"].get("continue") and "remainingItemCount" not in page["metadata"]:
            return sum(1 for _ in self._api.items(NODES, METADATA_ONLY))
        return len(page.get("items") or []) + int(page["metadata"].get("remainingItemCount", 0))

    def cordoned(self, *, cached: bool = False) -> dict[str, Cordon | None]:
        """Every cordoned node, with our annotation if the cordon is ours."""
        found = self._api.items(
            NODES, METADATA_ONLY, cached=cached, fieldSelector="spec.unschedulable=true"
        )
        return {raw["metadata"]["name"]: reading.cordon_of(raw["metadata"]) for raw in found}

    def attached_volumes(self, name: str) -> list[str]:
        return [
            raw["spec"]["source"].get("persistentVolumeName", raw["metadata"]["name"])
            for raw in self._api.items("/apis/storage.k8s.io/v1/volumeattachments")
            if raw["spec"]["nodeName"] == name
        ]


def _of_instance(instance_id: str, nodes: Iterable[Node]) -> Node | None:
    return next((node for node in nodes if node.instance_id == instance_id), None)


def _likely_names(instance_id: str, hints: Iterable[str | None]) -> list[str]:
    given = [hint for hint in hints if hint]
    return list(dict.fromkeys([*given, *(hint.partition(".")[0] for hint in given), instance_id]))
