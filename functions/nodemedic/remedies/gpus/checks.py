"""What the doctor checks for the GPU report."""

from collections.abc import Iterator

from nodemedic.aws.insights import GPU_METRIC
from nodemedic.kit.checks import Check, Examination, metrics_arrive
from nodemedic.remedies.gpus.policy import Gpus
from nodemedic.world import Snapshot


def metrics(snapshot: Snapshot) -> Iterator[Check]:
    watched = snapshot.policy.section(Gpus).mode != "off"
    # A node under MIG sends no utilisation.
    nodes = [n for n in snapshot.nodes.values() if n.advertises_gpus and not n.uses_mig]
    nodes = [node for node in nodes if node.ready and watched]
    return metrics_arrive("GPU metrics", GPU_METRIC, nodes, snapshot)


CHECKS = (Examination("GPU metrics", metrics, needs_stack=False),)
