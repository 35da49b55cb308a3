"""The terms of a drain: why it runs, how long it has, and what it may override or destroy."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import datetime, timedelta

from nodemedic.model.pods import Pod
from nodemedic.policy import SharedPolicy
from nodemedic.policy.sections import Training


@dataclass(frozen=True)
class Terms:
    reason: str
    cordon_until: datetime
    forced: bool = False
    # When the warning or hook arrived, for the metrics.
    noticed_at: datetime | None = None
    # The machine is gone by then; no pod gets more grace than is left.
    deadline: datetime | None = None
    override_budgets: bool = False
    # Treat every pod as being at its last chance, however far away the deadline is.
    overdue: bool = False
    max_shutdown: timedelta = timedelta(seconds=60)
    # A drain that may cause an outage waits until then for a last replica's replacement.
    successors_until: datetime | None = None
    # Whether the pod gets its notice and its wait, so that its checkpoint shield may be passed.
    passes_shield: Callable[[Pod], bool] = lambda _: False
    # Chosen work only.
    timeout: timedelta | None = None
    destroy_unmanaged: bool = False
    destroy_local_data: bool = False
    expendable_volumes: Callable[[Pod], Collection[str]] = lambda _: ()
    # The cordon is lifted once the machine has restarted.
    ends_with_restart: bool = True
    # The node is to come back, so no autoscaler may remove it meanwhile.
    keeps_node: bool = False
    # As in `Cordon`. It is for a node whose drain is still to come.
    keeps_serving: bool = False


def expendable_volumes(policy: SharedPolicy, pod: Pod) -> Collection[str]:
    return policy.in_namespace(pod.namespace).evacuate.expendable_volumes


def gets_checkpoint(policy: SharedPolicy, pod: Pod) -> bool:
    return policy.in_namespace(pod.namespace).section(Training).waits_for_checkpoints
