"""Persistent volumes. A local volume's data is on one node's disks, and is lost with that node."""

from collections.abc import Iterator
from typing import NamedTuple

from nodemedic.cluster import reading
from nodemedic.cluster.api import Api, Json, path
from nodemedic.cluster.quantities import amount
from nodemedic.model.cluster import Terms
from nodemedic.model.errors import PermanentError
from nodemedic.model.fit import unmet
from nodemedic.model.nodes import Node

SCRATCH = "nodemedic/scratch"
_AUTORESIZER_LIMIT = "resize.topolvm.io/storage_limit"


class LocalVolume(NamedTuple):
    name: str
    # As NAMESPACE/NAME.
    claim: str
    storage_class: str
    # Its directory on the host. None if a CSI driver does not reveal it.
    path: str | None


class ClaimSize(NamedTuple):
    """A bound claim's sizes in bytes, and whether it can grow."""

    namespace: str
    name: str
    storage_class: str
    size: int
    requested: int
    # None if its StorageClass cannot be read.
    may_expand: bool | None
    # The size up to which pvc-autoresizer grows it, or 0.
    autoresizer_limit: int


class Volumes:
    def __init__(self, api: Api) -> None:
        self._api = api

    def local_to(self, *nodes: Node) -> list[LocalVolume]:
        """The bound volumes on these nodes, whether or not any pod still uses their claims."""
        bound = self._bound() if nodes else ()
        return [_volume(raw) for raw in bound if any(_is_on(one, raw["spec"]) for one in nodes)]

    def terms_by_claim(self) -> dict[str, Terms]:
        """For each bound claim, as NAMESPACE/NAME, the nodes that can reach its volume."""
        return {_volume(raw).claim: _terms(raw["spec"]) for raw in self._bound()}

    def claim_of(self, volume: str) -> ClaimSize | None:
        """The claim that is bound to a PersistentVolume."""
        raw = self._api.get("/api/v1/" + path("persistentvolumes", volume)) or {}
        if not (bound := raw.get("spec", {}).get("claimRef")):
            return None
        namespace, name = bound["namespace"], bound["name"]
        claim = self._api.get(
            "/api/v1/" + path("namespaces", namespace, "persistentvolumeclaims", name)
        )
        if claim is None:
            return None
        storage_class = claim["spec"].get("storageClassName") or ""
        capacity = claim.get("status", {}).get("capacity") or raw["spec"]["capacity"]
        limit = claim["metadata"].get("annotations", {}).get(_AUTORESIZER_LIMIT, "0")
        return ClaimSize(
            namespace=namespace,
            name=name,
            storage_class=storage_class,
            size=_bytes(capacity["storage"]),
            requested=_bytes(claim["spec"]["resources"]["requests"]["storage"]),
            may_expand=self._allows_expansion(storage_class),
            autoresizer_limit=_bytes(limit),
        )

    def _allows_expansion(self, storage_class: str) -> bool | None:
        url = "/apis/storage.k8s.io/v1/storageclasses/"
        try:
            found = self._api.get(url + path(storage_class)) if storage_class else None
        except PermanentError:
            return None
        return bool(found and found.get("allowVolumeExpansion"))

    def is_scratch(self, volume: LocalVolume) -> bool:
        """Whether its owner allows its data to be lost. The claim overrules its StorageClass."""
        namespace, _, name = volume.claim.partition("/")
        claims = "/api/v1/" + path("namespaces", namespace, "persistentvolumeclaims", name)
        try:
            claim = self._metadata(claims)
            if (said := _says_scratch(claim)) is not None:
                return said
            # A generic ephemeral volume is deleted with its pod anyway.
            if any(owner["kind"] == "Pod" for owner in claim.get("ownerReferences", ())):
                return True
            classes = "/apis/storage.k8s.io/v1/" + path("storageclasses", volume.storage_class)
            return bool(volume.storage_class and _says_scratch(self._metadata(classes)))
        except PermanentError:
            return False

    def _bound(self) -> Iterator[Json]:
        found = self._api.items("/api/v1/persistentvolumes")
        return (raw for raw in found if raw.get("status", {}).get("phase") == "Bound")

    def _metadata(self, url: str) -> Json:
        metadata: Json = (self._api.get(url) or {}).get("metadata", {})
        return metadata


def _bytes(quantity: str) -> int:
    """0 for an annotation that is no quantity."""
    try:
        return int(amount(quantity))
    except (ValueError, OverflowError):
        return 0


def _says_scratch(meta: Json) -> bool | None:
    value = (meta.get("labels", {}) | meta.get("annotations", {})).get(SCRATCH)
    return None if value is None else bool(value.strip().lower() == "true")


def _volume(raw: Json) -> LocalVolume:
    spec = raw["spec"]
    return LocalVolume(
        name=raw["metadata"]["name"],
        claim=f"{spec['claimRef']['namespace']}/{spec['claimRef']['name']}",
        storage_class=spec.get("storageClassName", ""),
        path=(spec.get("local") or spec.get("hostPath") or {}).get("path"),
    )


def _terms(spec: Json) -> Terms:
    return reading.terms(spec.get("nodeAffinity", {}).get("required"))


def _is_on(node: Node, spec: Json) -> bool:
    terms = _terms(spec)
    if not terms or unmet({**node.labels, "metadata.name": node.name}, terms):
        return False
    return "local" in spec or _names_only(node, terms)


def _names_only(node: Node, terms: Terms) -> bool:
    """Whether the terms select only this node. Label keys differ by driver, so compare values."""
    names = {node.name, node.labels.get("kubernetes.io/hostname"), node.instance_id}
    return all(
        any(rule.operator == "In" and names.issuperset(rule.values) for rule in term)
        for term in terms
    )
