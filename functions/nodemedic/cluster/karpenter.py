"""Reads Karpenter's NodePools and NodeClaims, deletes a claim, and scales a static pool."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from nodemedic.cluster import reading
from nodemedic.cluster.api import MERGE_PATCH, Api, Json, path
from nodemedic.cluster.quantities import Quantities
from nodemedic.model.cluster import Taint
from nodemedic.model.errors import PermanentError
from nodemedic.model.gate import Gate, Write
from nodemedic.model.karpenter import APPLY_RBAC, NodeClaim, NodeClassRef, NodePool
from nodemedic.model.nodes import NODE_POOL, Condition
from nodemedic.model.units import parse_duration

_API = "/apis/karpenter.sh/v1"


@contextmanager
def naming_the_fix() -> Iterator[None]:
    """Add the command that grants the rights for pools to an error that says they are missing."""
    try:
        yield
    except PermanentError as error:
        if error.code != "403" or error.cause.is_admission:
            raise
        raise PermanentError(f"{error}. To allow it: {APPLY_RBAC}", error.code) from None


class Karpenter:
    def __init__(self, api: Api, gate: Gate) -> None:
        self._api, self._gate = api, gate

    def is_installed(self) -> bool:
        """Whether the cluster has Karpenter's v1 CRDs. Asking this needs no right."""
        answer = self._api.send("GET", _API)
        return answer.status != 404 and answer.checked().ok

    @naming_the_fix()
    def pools(self) -> list[NodePool]:
        """Empty in a cluster without Karpenter, which costs one call."""
        return [*map(_pool, self._api.items(f"{_API}/nodepools"))] if self.is_installed() else []

    @naming_the_fix()
    def pool(self, name: str) -> NodePool | None:
        """None also where the CRDs are missing."""
        answer = self._api.send("GET", f"{_API}/nodepools/{path(name)}")
        return None if answer.status == 404 else _pool(answer.checked().body)

    @naming_the_fix()
    def claims(self, pool: str | None = None) -> list[NodeClaim]:
        selector = f"{NODE_POOL}={pool}" if pool else None
        return [*map(_claim, self._api.items(f"{_API}/nodeclaims", labelSelector=selector))]

    @naming_the_fix()
    def claim(self, name: str) -> NodeClaim | None:
        answer = self._api.send("GET", f"{_API}/nodeclaims/{path(name)}")
        return None if answer.status == 404 else _claim(answer.checked().body)

    @naming_the_fix()
    def delete(self, claim: NodeClaim) -> None:
        """Karpenter then drains the claim's node, and terminates its instance."""
        if self._gate.allows(Write.DESTROY):
            url = f"{_API}/nodeclaims/{path(claim.name)}"
            answer = self._api.send("DELETE", url, {"preconditions": {"uid": claim.uid}})
            if answer.status != 404:
                answer.checked()

    @naming_the_fix()
    def scale(self, pool: NodePool, replicas: int) -> None:
        """Like `Groups.set_min`, this skips the gate, which the hold that calls it has asked."""
        url, patch = f"{_API}/nodepools/{path(pool.name)}/scale", {"spec": {"replicas": replicas}}
        self._api.send("PATCH", url, patch, content_type=MERGE_PATCH).checked()


def conditions_of(raw: Json) -> dict[str, Condition]:
    found = raw.get("status", {}).get("conditions") or []
    return {one["type"]: reading.condition(one) for one in found}


def _taints(listed: list[Json] | None) -> tuple[Taint, ...]:
    return tuple(Taint(one["key"], one.get("value", ""), one["effect"]) for one in listed or ())


def _amounts(written: Json | None) -> Quantities:
    """In a custom resource, a quantity may be a number."""
    return Quantities({name: str(amount) for name, amount in (written or {}).items()})


def _duration(written: str | None) -> timedelta | None:
    return None if written in (None, "Never") else parse_duration(written, may_be_years=True)


def _pool(raw: Json) -> NodePool:
    meta, spec, status = raw["metadata"], raw["spec"], raw.get("status", {})
    template = spec["template"]["spec"]
    node_class = template["nodeClassRef"]
    [requirements] = reading.terms(
        {"nodeSelectorTerms": [{"matchExpressions": template.get("requirements", ())}]}
    )
    disruption = spec.get("disruption", {})
    return NodePool(
        name=meta["name"],
        uid=meta["uid"],
        annotations=meta.get("annotations", {}),
        node_class=NodeClassRef(node_class["group"], node_class["kind"], node_class["name"]),
        labels=spec["template"].get("metadata", {}).get("labels", {}),
        taints=_taints(template.get("taints")),
        startup_taints=_taints(template.get("startupTaints")),
        requirements=requirements,
        limits=_amounts(spec.get("limits")),
        used=_amounts(status.get("resources")),
        replicas=spec.get("replicas"),
        removes_empty_nodes=disruption.get("consolidateAfter") != "Never",
        conditions=conditions_of(raw),
        managed_by=reading.managed_by(meta),
        consolidates=disruption.get("consolidateAfter") != "Never"
        and disruption.get("consolidationPolicy") != "WhenEmpty",
        replaces_drifted=not any(map(_forbids_drift, disruption.get("budgets") or ())),
    )


def _forbids_drift(budget: Json) -> bool:
    """A budget without reasons is for every reason, and one without a schedule always applies."""
    is_for_drift = "Drifted" in (budget.get("reasons") or ["Drifted"])
    return is_for_drift and budget.get("nodes") in ("0", "0%") and "schedule" not in budget


def _claim(raw: Json) -> NodeClaim:
    meta, spec, status = raw["metadata"], raw["spec"], raw.get("status", {})
    created_at, labels = datetime.fromisoformat(meta["creationTimestamp"]), meta.get("labels", {})
    lifetime = _duration(spec.get("expireAfter"))
    return NodeClaim(
        name=meta["name"],
        uid=meta["uid"],
        pool=labels.get(NODE_POOL, ""),
        instance_id=reading.instance_in(status.get("providerID", "")),
        node=status.get("nodeName"),
        labels=labels,
        capacity=_amounts(status.get("capacity")),
        created_at=created_at,
        expires_at=None if lifetime is None else created_at + lifetime,
        drain_limit=_duration(spec.get("terminationGracePeriod")),
        deleted_at=reading.moment(meta.get("deletionTimestamp")),
        conditions=conditions_of(raw),
    )
