"""Patches Nodes: their cordons, quarantines and taints. Each patch passes the write gate."""

from collections.abc import Callable
from datetime import datetime

from nodemedic.cluster import cordons, reading
from nodemedic.cluster.api import MERGE_PATCH, Api, Json, path
from nodemedic.cluster.node_lookup import NODES, NodeLookup
from nodemedic.model.clock import now
from nodemedic.model.errors import TemporaryError
from nodemedic.model.faults import Quarantine
from nodemedic.model.gate import Gate, Write
from nodemedic.model.load_tests import LAST_TEST, STARTUP_TAINT, LastLoadTest
from nodemedic.model.nodes import Cordon, Node
from nodemedic.model.zones import STILL_CORDONED

_CONFLICT_TRIES = 8
# Builds a patch from a freshly read node and its raw taints. It returns None to send nothing.
_Patching = Callable[[Node, list[Json]], Json | None]


class Nodes(NodeLookup):
    def __init__(self, api: Api, gate: Gate) -> None:
        super().__init__(api)
        self._gate = gate

    def cordon(
        self,
        node: Node,
        cordon: Cordon,
        kind: Write = Write.CHANGE,
        *,
        out_of_service: bool = False,
    ) -> bool:
        """Cordon the node. Returns False in a dry run, or if the node has gone."""
        real = self._gate.allows(kind)
        # The patch is conditional on resourceVersion, so first try it without reading the node
        # again.
        if not out_of_service and self._send(node, cordons.put_on(node, cordon, None), real=real):
            return real

        def patch(current: Node, taints: list[Json]) -> Json:
            return cordons.put_on(current, cordon, taints if out_of_service else None)

        return self._patch(node, patch, real=real)

    def uncordon(self, node: Node, incident: str | None) -> bool:
        """Undo `incident`'s cordon if it is still as we left it, but never lift a quarantine.

        With None, lift any cordon, whoever set it, and a quarantine too.
        """

        def patch(current: Node, taints: list[Json]) -> Json | None:
            cordon = current.cordon
            if incident is None:
                return cordons.taken_off(current, taints, whoever_made_it=True)
            below = {"covers": cordon.covers, "beneath": cordon.beneath} if cordon else {}
            its = [key for key, one in below.items() if one and _ends_with(one, incident)]
            if its and cordon and not _ends_with(cordon, incident):
                # It must not come back when the cordon above it ends.
                return cordons.annotated(current, cordon, **dict.fromkeys(its))
            if cordon is None or not _ends_with(cordon, incident):
                return None
            earlier = cordon.outlived_by(now())
            if earlier and (current.unschedulable or earlier.quarantine):
                return cordons.uncovered(current, earlier, taints)
            return cordons.taken_off(current, taints)

        return self._undo(node, patch)

    def end_quarantine(self, node: Node) -> bool:
        """Lift the quarantine if it is unchanged since `node` was read. Another cordon stays."""

        def patch(current: Node, taints: list[Json]) -> Json | None:
            cordon = current.cordon
            if not (cordon and _quarantine_of(node) and _is_unchanged(current, node)):
                return None
            if cordon.quarantine and current.unschedulable and (below := cordon.outlived_by(now())):
                return cordons.uncovered(current, below, taints)
            if cordon.quarantine or not current.unschedulable:
                return cordons.taken_off(current, taints)
            return cordons.annotated(current, cordon, covers=None)

        return self._undo(node, patch)

    def amend_quarantine(self, node: Node, amended: Quarantine) -> bool:
        """Rewrite the quarantine, if it is unchanged since `node` was read."""

        def patch(current: Node, _: list[Json]) -> Json | None:
            is_unchanged = _is_unchanged(current, node)
            return cordons.with_quarantine(current, quarantine=amended) if is_unchanged else None

        return self._undo(node, patch)

    def restore_quarantine(self, node: Node) -> bool:
        """Cordon the node again, if it is uncordoned but still has a quarantine's annotation."""
        if node.was_uncordoned_by_shift:
            return self.restore_after_shift(node)

        def patch(current: Node, _: list[Json]) -> Json | None:
            noted = cordons.with_quarantine(current, restored_in=current.boot_id)
            is_lifted = noted and not current.unschedulable
            return noted | {"spec": {"unschedulable": True}} if noted and is_lifted else None

        return self._undo(node, patch)

    def note_shift(self, node: Node, until: datetime) -> bool:
        """Note in our cordon that EKS may lift it before `until`, when a zonal shift ends.

        A pending pod would land before the cordon is restored, so a taint stands in for it.
        """

        def patch(current: Node, taints: list[Json]) -> Json | None:
            if not (current.cordon and current.unschedulable):
                return None
            tainted = [
                *_without(STILL_CORDONED, taints),
                {"key": STILL_CORDONED, "effect": "NoSchedule"},
            ]
            noted = cordons.annotated(current, current.cordon, shifted_until=until)
            return noted | {"spec": {"taints": tainted}}

        return self._undo(node, patch)

    def restore_after_shift(self, node: Node) -> bool:
        """Cordon the node again, if the end of a zonal shift has lifted our cordon."""

        def patch(current: Node, taints: list[Json]) -> Json | None:
            if not (current.cordon and current.was_uncordoned_by_shift):
                return None
            # The cordon may have been placed on top of that of EKS. From now on it is ours alone.
            ours = {"set_unschedulable": True, "shifted_until": None}
            covers = current.cordon.covers and current.cordon.covers.model_copy(update=ours)
            noted = cordons.annotated(current, current.cordon, covers=covers, **ours)
            spec = {"unschedulable": True, "taints": _without(STILL_CORDONED, taints)}
            return noted | {"spec": spec}

        return self._undo(node, patch)

    def forget_shift(self, node: Node) -> bool:
        """Undo `note_shift` on a node that EKS has left cordoned."""

        def patch(current: Node, taints: list[Json]) -> Json:
            noted = cordons.annotated(current, current.cordon, shifted_until=None)
            return noted | {"spec": {"taints": _without(STILL_CORDONED, taints)}}

        return self._undo(node, patch)

    def note_load_test(self, node: Node, test: LastLoadTest) -> bool:
        """Annotate the node with the result. The same patch lifts the start-up taint for a pass."""

        def patch(_: Node, taints: list[Json]) -> Json:
            spec = {"taints": _without(STARTUP_TAINT, taints)} if test.result == "passed" else {}
            return {"metadata": {"annotations": {LAST_TEST: test.model_dump_json()}}, "spec": spec}

        return self._undo(node, patch)

    def lift_taint(self, node: Node, key: str) -> bool:
        def patch(current: Node, taints: list[Json]) -> Json | None:
            spec = {"taints": _without(key, taints)}
            return {"metadata": {}, "spec": spec} if current.has_taint(key) else None

        return self._undo(node, patch)

    def keep(self, node: Node, incident: str) -> bool:
        """Make autoscalers spare the node for as long as this incident's cordon is on it."""

        def patch(current: Node, _: list[Json]) -> Json | None:
            is_its = current.cordon and current.cordon.incident == incident
            return cordons.annotated(current, current.cordon, keeps_node=True) if is_its else None

        return self._undo(node, patch)

    def set_kept(self, node: Node, keeps: bool) -> bool:
        """Set whether autoscalers must spare it, if its quarantine is unchanged since the read."""

        def patch(current: Node, _: list[Json]) -> Json | None:
            if not _is_unchanged(current, node):
                return None
            changed = cordons.with_quarantine(current, keeps_node=keeps)
            return changed or cordons.annotated(current, current.cordon)

        return self._undo(node, patch)

    def _undo(self, node: Node, build: _Patching) -> bool:
        return self._patch(node, build, real=self._gate.allows(Write.UNDO))

    def _patch(self, node: Node, build: _Patching, *, real: bool) -> bool:
        url = f"{NODES}/{path(node.name)}"
        for _ in range(_CONFLICT_TRIES):
            raw = self._api.get(url)
            if raw is None or raw["metadata"]["uid"] != node.uid:
                return False
            current = reading.node(raw)
            if (patch := build(current, raw["spec"].get("taints", []))) is None:
                return False
            if self._send(current, patch, real=real):
                return real
        raise TemporaryError(f"{node.name} is changing too fast to patch")

    def _send(self, node: Node, patch: Json, *, real: bool) -> bool:
        """False if the node has changed or gone since it was read."""
        patch["metadata"]["resourceVersion"] = node.version
        url, dry_run = f"{NODES}/{path(node.name)}", None if real else "All"
        answer = self._api.send("PATCH", url, patch, content_type=MERGE_PATCH, dryRun=dry_run)
        conflicted = answer.status in (404, 409) and answer.stopped_by is None
        return not conflicted and answer.checked().ok


def _ends_with(cordon: Cordon, incident: str) -> bool:
    return cordon.incident == incident and not cordon.quarantine


def _without(key: str, taints: list[Json]) -> list[Json]:
    return [taint for taint in taints if taint["key"] != key]


def _quarantine_of(node: Node) -> Quarantine | None:
    """The quarantine in its annotation, whether or not the node is still cordoned."""
    layer = node.cordon.quarantine_layer if node.cordon else None
    return layer.quarantine if layer else None


def _is_unchanged(current: Node, read: Node) -> bool:
    is_same = _quarantine_of(current) == _quarantine_of(read)
    return is_same and current.unschedulable == read.unschedulable
