"""Disruption budgets. Only `preview` reads them: a real drain asks the API server instead."""

from nodemedic.cluster.api import Api, Json
from nodemedic.model.budgets import Budget
from nodemedic.model.cluster import Requirement


def budgets_in(api: Api) -> list[Budget]:
    found = api.items("/apis/policy/v1/poddisruptionbudgets")
    # A budget without a selector covers no pod, and one with an empty selector covers all.
    return [_budget(raw) for raw in found if raw["spec"].get("selector") is not None]


def _budget(raw: Json) -> Budget:
    selector, status = raw["spec"]["selector"], raw.get("status", {})
    equal = [Requirement(k, "In", (v,)) for k, v in selector.get("matchLabels", {}).items()]
    rules = [
        Requirement(rule["key"], rule["operator"], tuple(rule.get("values", ())))
        for rule in selector.get("matchExpressions", ())
    ]
    desired = status.get("desiredHealthy", 0)
    return Budget(
        namespace=raw["metadata"]["namespace"],
        name=raw["metadata"]["name"],
        selector=(*equal, *rules),
        allows=status.get("disruptionsAllowed", 0),
        lets_unready_go=raw["spec"].get("unhealthyPodEvictionPolicy") == "AlwaysAllow"
        or status.get("currentHealthy", 0) >= desired > 0,
    )
