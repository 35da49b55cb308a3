"""The other systems that repair nodes. Two of them at work on one node would only do harm."""

from collections.abc import Sequence

from nodemedic.model.faults import Fault
from nodemedic.remedies.health.checkup import Checkup
from nodemedic.remedies.health.facts import LeftToAnother
from nodemedic.world import World

_NVSENTINEL_STATE = "dgxc.nvidia.com/nvsentinel-state"
_HYPERPOD_STATE = "sagemaker.amazonaws.com/node-health-status"


def repairer_of(checkup: Checkup, faults: Sequence[Fault], world: World) -> LeftToAnother | None:
    node, sources = checkup.node, {fault.source for fault in faults}
    if state := node.labels.get(_NVSENTINEL_STATE):
        return LeftToAnother(repairer="nvsentinel", its_state=state)
    if state := node.labels.get(_HYPERPOD_STATE):
        return LeftToAnother(repairer="hyperpod", its_state=state)
    # EKS and Karpenter go by Ready and by the EKS agent's conditions, and see no other fault.
    if sources.isdisjoint({"kubelet", "eks_agent"}):
        return None
    if node.is_auto_mode:
        return LeftToAnother(repairer="auto_mode")
    if node.by_karpenter and (repairs := world.autoscalers.karpenter_repairs()) is not False:
        return LeftToAnother(repairer="karpenter" if repairs else "karpenter_maybe")
    managed_group = checkup.instance.tags.get("eks:nodegroup-name")
    if managed_group and world.groups.repairs_its_nodes(managed_group):
        return LeftToAnother(repairer="eks")
    return None
