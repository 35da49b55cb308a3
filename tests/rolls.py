"""What the scenarios about rolls share."""

from tests import node_pools
from tests.load_tests import ON_A_GPU, with_a_test
from tests.manifests import deployment, service

TWO_AT_A_TIME = "guards: {max_nodes: 2}"
POOL = f"{node_pools.KARPENTER}/nodepools/gpu"


def outdated_group(rig, size=4, policy=TWO_AT_A_TIME, breaks_gpus=False, **options):
    """Each node runs one replica of a service."""
    with_a_test(rig, policy)
    old = rig.group(**{"size": size, "min": 1, "max": size + 2, "boot_time": 5} | options)
    rig.run(deployment("server", size, **ON_A_GPU), service("server"))
    rig.new_image("gpu", breaks_gpus=breaks_gpus)
    return old


def roll(rig, **options):
    rig.ask("roll", group="gpu", **options)
    return rig.ended("roll", timeout=900)
