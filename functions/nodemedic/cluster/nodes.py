"""Nodes: finding them, and putting our cordon on and off."""

from collections.abc import Callable, Iterable, Iterator

from nodemedic.cluster import reading
from nodemedic.cluster.api import MERGE_PATCH, METADATA_ONLY, Api, Json, path
from nodemedic.model.clock import now
from nodemedic.model.endings import Displaced
from nodemedic.model.errors import BadInput, TemporaryError
from nodemedic.model.gate import Gate, Write
from nodemedic.model.nodes import Cordon, Node
from nodemedic.model.text import clip, suggestion

EXCLUSION = "node.kubernetes.io/exclude-from-external-load-balancers"
OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"
_NODES = "/api/v1/nodes"
_CONFLICT_TRIES = 8


class Nodes:
    def __init__(self, api: Api, gate: Gate) -> None:
        self._api, self._gate = api, gate

    def get(self, name: str) -> Node | None:
        raw = self._api.get(f"{_NODES}/{path(name)}")
        return reading.node(raw) if raw else None

    def all(self) -> Iterator[Node]:
        return map(reading.node, self._api.items(_NODES))

    def find(self, instance_id: str, *hints: str | None) -> Node | None:
        """By providerID. A name is only a hint that saves the list."""
        return self.guess(instance_id, *hints) or _of_instance(instance_id, self.all())

    def guess(self, instance_id: str, *hints: str | None) -> Node | None:
        """Like `find`, but None where it would take a list."""
        named = map(self.get, _likely_names(instance_id, hints))
        return _of_instance(instance_id, filter(None, named))

    def by_host(self, name: str) -> Node | None:
        """By its name, which reports and metrics may give without the domain."""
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
        page = self._api.send("GET", _NODES, accept=METADATA_ONLY, limit=1).checked().body
        if page["metadata"].get("continue") and "remainingItemCount" not in page["metadata"]:
            return sum(1 for _ in self._api.items(_NODES, METADATA_ONLY))
        return len(page.get("items") or []) + int(page["metadata"].get("remainingItemCount", 0))

    def cordoned(self, *, cached: bool = False) -> dict[str, Cordon | None]:
        """Every cordoned node, with our annotation if the cordon is ours."""
        found = self._api.items(
            _NODES, METADATA_ONLY, cached=cached, fieldSelector="spec.unschedulable=true"
        )
        return {raw["metadata"]["name"]: reading.cordon_of(raw["metadata"]) for raw in found}

    def attached_volumes(self, name: str) -> list[str]:
        return [
            raw["spec"]["source"].get("persistentVolumeName", raw["metadata"]["name"])
            for raw in self._api.items("/apis/storage.k8s.io/v1/volumeattachments")
            if raw["spec"]["nodeName"] == name
        ]

    def cordon(
        self,
        node: Node,
        cordon: Cordon,
        kind: Write = Write.CHANGE,
        *,
        out_of_service: bool = False,
    ) -> bool:
        """One patch holds the change and its undo, so a crash cannot part them. True if made."""

        def patch(current: Node, taints: list[Json]) -> Json:
            before = current.cordon
            if cordon.quarantine and (above := _above_a_quarantine(current)):
                # The other cordon's work goes on, and gives the quarantine back when it ends.
                marks = above.model_dump(include={"set_unschedulable", "set_exclusion"})
                return _annotated(above, covers=cordon.model_copy(update=marks))
            if before and before.forced and not cordon.forced and before.until > now():
                raise Displaced.by_forced_work(node.name, before)
            add_taint = out_of_service and all(t.key != OUT_OF_SERVICE for t in current.taints)
            undo = {
                "set_unschedulable": not current.unschedulable,
                "set_exclusion": EXCLUSION not in current.labels,
                "set_taint": add_taint,
            }
            # Taking over an earlier cordon of ours takes over its undo.
            undo = {key: ours or getattr(before, key, False) for key, ours in undo.items()}
            spec: Json = {"unschedulable": True}
            if add_taint:
                taint = {"key": OUT_OF_SERVICE, "value": "nodeshutdown", "effect": "NoExecute"}
                spec["taints"] = [*taints, taint]
            covers = _covered(before, cordon) if current.unschedulable else None
            annotation = cordon.model_copy(update={**undo, "covers": covers}).model_dump_json()
            labels = {EXCLUSION: current.labels.get(EXCLUSION, "nodemedic")}
            meta = {"labels": labels, "annotations": {reading.CORDON: annotation}}
            return {"metadata": meta, "spec": spec}

        real = self._gate.allows(kind)
        # The patch holds only if the node is still as it was read, so that saves reading it again.
        if not out_of_service and self._send(node, patch(node, []), real=real):
            return real
        return self._patch(
            node, lambda raw: patch(reading.node(raw), raw["spec"].get("taints", [])), real=real
        )

    def uncordon(self, node: Node, incident: str | None) -> bool:
        """Undo what `incident` set, if it is still as we left it, but never a quarantine.

        None lifts anybody's cordon, and a quarantine too.
        """

        def patch(raw: Json) -> Json | None:
            cordon, is_cordoned = (
                reading.cordon_of(raw["metadata"]),
                raw["spec"].get("unschedulable"),
            )
            if incident is None:
                return _taken_off(raw, cordon, whoever_made_it=True)
            if cordon is None or cordon.incident != incident or (cordon.quarantine and is_cordoned):
                return None
            if (earlier := cordon.outlived_by(now())) and is_cordoned:
                return _annotated(earlier) | {"spec": _untainted(raw, cordon)}
            return _taken_off(raw, cordon)

        return self._patch(node, patch, real=self._gate.allows(Write.UNDO))

    def end_quarantine(self, node: Node) -> bool:
        """If it is still the one that `node` was read with. A cordon that covers it stays."""

        def patch(raw: Json) -> Json | None:
            current = reading.node(raw)
            if not (current.cordon and node.quarantine and current.quarantine == node.quarantine):
                return None
            if current.cordon.quarantine:
                return _taken_off(raw, current.cordon)
            return _annotated(current.cordon, covers=None)

        return self._patch(node, patch, real=self._gate.allows(Write.UNDO))

    def _patch(self, node: Node, build: Callable[[Json], Json | None], *, real: bool) -> bool:
        url = f"{_NODES}/{path(node.name)}"
        for _ in range(_CONFLICT_TRIES):
            raw = self._api.get(url)
            patch = build(raw) if raw and raw["metadata"]["uid"] == node.uid else None
            if raw is None or patch is None:
                return False
            if self._send(reading.node(raw), patch, real=real):
                return real
        raise TemporaryError(f"{node.name} is changing too fast to patch")

    def _send(self, node: Node, patch: Json, *, real: bool) -> bool:
        """False if the node has changed or gone since it was read."""
        patch["metadata"]["resourceVersion"] = node.version
        url, dry_run = f"{_NODES}/{path(node.name)}", None if real else "All"
        answer = self._api.send("PATCH", url, patch, content_type=MERGE_PATCH, dryRun=dry_run)
        overtaken = answer.status in (404, 409) and answer.stopped_by is None
        return not overtaken and answer.checked().ok


def _annotated(cordon: Cordon, **changes: object) -> Json:
    written = cordon.model_copy(update=changes).model_dump_json()
    return {"metadata": {"annotations": {reading.CORDON: written}}}


def _taken_off(raw: Json, cordon: Cordon | None, *, whoever_made_it: bool = False) -> Json:
    meta: Json = {"annotations": {reading.CORDON: None}}
    spec = _untainted(raw, cordon)
    if whoever_made_it or (cordon and cordon.set_unschedulable):
        spec["unschedulable"] = None
    if cordon and cordon.set_exclusion:
        ours = raw["metadata"].get("labels", {}).get(EXCLUSION) == "nodemedic"
        meta["labels"] = {EXCLUSION: None} if ours else {}
    return {"metadata": meta, "spec": spec}


def _untainted(raw: Json, cordon: Cordon | None) -> Json:
    others = [taint for taint in raw["spec"].get("taints", []) if taint["key"] != OUT_OF_SERVICE]
    return {"taints": others} if cordon and cordon.set_taint else {}


def _above_a_quarantine(node: Node) -> Cordon | None:
    """The node's cordon, if it is in force and is no quarantine itself."""
    cordon = node.cordon if node.unschedulable else None
    is_in_force = cordon and (cordon.until > now() or cordon.set_taint)
    return cordon if cordon and is_in_force and not cordon.quarantine else None


def _covered(before: Cordon | None, new: Cordon) -> Cordon | None:
    """The node's quarantine. Or else, of its other chosen cordons, the one that lasts longest."""
    if before is None or new.quarantine:
        return None
    if before.quarantine_layer or before.forced or new.forced:
        return before.quarantine_layer
    others = [one for one in (before, before.covers) if one and one.incident != new.incident]
    longest = max(others, key=lambda one: one.until, default=None)
    return longest and longest.model_copy(update={"covers": None})


def _of_instance(instance_id: str, nodes: Iterable[Node]) -> Node | None:
    return next((node for node in nodes if node.instance_id == instance_id), None)


def _likely_names(instance_id: str, hints: Iterable[str | None]) -> list[str]:
    given = [hint for hint in hints if hint]
    return list(dict.fromkeys([*given, *(hint.partition(".")[0] for hint in given), instance_id]))
