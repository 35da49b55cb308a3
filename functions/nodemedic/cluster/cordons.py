"""Builds the patches that put our cordon on a Node and take it off.

Each patch carries a change together with its undo, which is in the annotation `nodemedic/cordon`. A
crash therefore cannot leave a cordon that nobody knows how to lift. These functions do no I/O:
cluster/nodes.py sends the patches.
"""

from nodemedic.cluster.api import Json
from nodemedic.cluster.reading import CORDON
from nodemedic.model.clock import now
from nodemedic.model.endings import Displaced
from nodemedic.model.nodes import KEEP_ANNOTATIONS, Cordon, Node
from nodemedic.model.zones import LONGEST_SHIFT, SHIFT_TAINT, STILL_CORDONED

EXCLUSION = "node.kubernetes.io/exclude-from-external-load-balancers"
OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"
_OURS = "nodemedic"


def put_on(node: Node, cordon: Cordon, taints: list[Json] | None) -> Json:
    """The patch for a cordon. If the node's `taints` are given, it adds out-of-service to them."""
    before = node.cordon
    if cordon.keeps_serving and before and node.unschedulable:
        return annotated(node, before, beneath=before.beneath or cordon)
    if cordon.quarantine and (above := _above_a_quarantine(node)):
        # The other cordon stays in charge, and restores the quarantine when it ends.
        fields = above.model_dump(include={"set_unschedulable", "set_exclusion"})
        return annotated(node, above, covers=cordon.model_copy(update=fields))
    if before and before.forced and not cordon.forced and before.until > now():
        raise Displaced.by_forced_work(node.name, before)
    add_taint = taints is not None and all(taint.key != OUT_OF_SERVICE for taint in node.taints)
    undo = {
        "set_unschedulable": not node.unschedulable or node.is_cordoned_by_us,
        "set_exclusion": not cordon.keeps_serving and node.labels.get(EXCLUSION, _OURS) == _OURS,
        "set_taint": add_taint,
    }
    # When we replace an earlier cordon of ours, we also inherit what it had to undo.
    undo = {key: ours or getattr(before, key, False) for key, ours in undo.items()}
    covers = _covered(before, cordon) if node.unschedulable else None
    carried = _carried_over(node) if node.unschedulable else {}
    patch = annotated(node, cordon, **undo, **carried, covers=covers)
    patch["spec"] = {"unschedulable": True}
    if not cordon.keeps_serving:
        patch["metadata"]["labels"] = {EXCLUSION: node.labels.get(EXCLUSION, _OURS)}
    if add_taint:
        taint = {"key": OUT_OF_SERVICE, "value": "nodeshutdown", "effect": "NoExecute"}
        patch["spec"]["taints"] = [*(taints or ()), taint]
    return patch


def annotated(node: Node, cordon: Cordon | None, **changes: object) -> Json:
    """The patch that writes or removes the annotation, and the KEEP_ANNOTATIONS with it."""
    cordon = cordon and cordon.model_copy(update=changes)
    keeps = cordon is not None and cordon.is_keeping
    ours = [
        m
        for m in KEEP_ANNOTATIONS
        if keeps and (m in node.our_keep_annotations or m not in node.annotations)
    ]
    written = cordon and cordon.model_copy(update={"set_marks": ours}).model_dump_json()
    fields = dict.fromkeys(node.our_keep_annotations) | dict.fromkeys(ours, "true")
    return {"metadata": {"annotations": {CORDON: written, **fields}}}


def with_quarantine(node: Node, **changes: object) -> Json | None:
    """The patch that changes the quarantine's fields, even if another cordon covers it."""
    cordon = node.cordon
    if cordon and cordon.quarantine:
        return annotated(node, cordon, **changes)
    layer = cordon.quarantine_layer if cordon else None
    return annotated(node, cordon, covers=layer.model_copy(update=changes)) if layer else None


def taken_off(node: Node, taints: list[Json], *, whoever_made_it: bool = False) -> Json:
    cordon = node.cordon
    taints = [taint for taint in taints if taint["key"] != STILL_CORDONED]
    spec = {"taints": taints} if node.has_taint(STILL_CORDONED) else {}
    patch = annotated(node, None) | {"spec": spec | untainted(node, taints)}
    if whoever_made_it or (cordon and cordon.set_unschedulable):
        patch["spec"]["unschedulable"] = None
    if node.labels.get(EXCLUSION) == _OURS:
        patch["metadata"]["labels"] = {EXCLUSION: None}
    return patch


def uncovered(node: Node, earlier: Cordon, taints: list[Json]) -> Json:
    """The patch that ends the present cordon, and restores one that lies below it."""
    ending = node.cordon
    assert ending
    carried: Json = {"shifted_until": ending.shifted_until, "beneath": ending.beneath}
    if earlier.keeps_serving:
        carried |= {"beneath": None, "set_unschedulable": ending.set_unschedulable}
    patch = annotated(node, earlier, **carried) | {"spec": untainted(node, taints)}
    if earlier.keeps_serving and node.labels.get(EXCLUSION) == _OURS:
        patch["metadata"]["labels"] = {EXCLUSION: None}
    return patch


def untainted(node: Node, taints: list[Json]) -> Json:
    others = [taint for taint in taints if taint["key"] != OUT_OF_SERVICE]
    return {"taints": others} if node.cordon and node.cordon.set_taint else {}


def _above_a_quarantine(node: Node) -> Cordon | None:
    """The node's cordon, if it is in force and is no quarantine itself."""
    cordon = node.cordon if node.unschedulable else None
    is_in_force = cordon and (cordon.until > now() or cordon.set_taint)
    return cordon if cordon and is_in_force and not cordon.is_capped_apart else None


def _carried_over(node: Node) -> Json:
    """What a new cordon takes over from the one that the node has, or from a zonal shift."""
    before = node.cordon
    beneath = before if before and before.keeps_serving else before and before.beneath
    shifted_until = now() + LONGEST_SHIFT if node.has_taint(SHIFT_TAINT) else None
    return {"beneath": beneath, "shifted_until": (before and before.shifted_until) or shifted_until}


def _covered(before: Cordon | None, new: Cordon) -> Cordon | None:
    """The cordon to restore later: the quarantine, or else the longest other chosen cordon."""
    if before is None or new.quarantine or before.keeps_serving:
        return None
    if before.quarantine_layer or before.forced or new.forced:
        layer = before.quarantine_layer
        return layer and layer.model_copy(update={"beneath": None})
    others = [one for one in (before, before.covers) if one and one.incident != new.incident]
    longest = max(others, key=lambda one: one.until, default=None)
    return longest and longest.model_copy(update={"covers": None, "beneath": None})
