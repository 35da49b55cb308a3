"""The largest cluster that nodemedic is made for, and what may be missed in a larger one."""

from collections.abc import Iterator

from nodemedic.kit.checks import Check, judged
from nodemedic.world import Snapshot

# Kubernetes states the same limit for itself.
MOST_NODES = 5000


def uncovered(nodes: int) -> str | None:
    if nodes <= MOST_NODES:
        return None
    return (
        f"the cluster has {nodes:,} nodes, and the sweep is made for {MOST_NODES:,}. It may run out"
        " of time or memory, and then miss sick nodes, pending pods, dead monitors, idle GPUs,"
        " schedules, the report's readings and the expiry of cordons and holds. Spot warnings,"
        " hooks and alarms are still answered"
    )


def check(snapshot: Snapshot) -> Iterator[Check]:
    nodes = snapshot.world.nodes.count()
    fine, fix = (
        f"within {MOST_NODES:,} nodes",
        "split the cluster, and deploy a stack for each part",
    )
    yield judged("cluster size", fine, uncovered(nodes), fix)
