"""The policy's `health` section. It is shared, because every quarantine and reboot reads it."""

import re
from collections.abc import Iterable
from datetime import timedelta
from typing import Annotated

from pydantic import BeforeValidator, Field

from nodemedic.model.agents import time_to_find_again
from nodemedic.model.base import Strict
from nodemedic.model.faults import Fault, Verdict
from nodemedic.model.units import Duration, Period
from nodemedic.model.xids import verdict_of as usual_verdict_of
from nodemedic.policy.keys import Mode, Name, NodeLimit, ObjectName, key, lower_case
from nodemedic.policy.scopes import Reach
from nodemedic.policy.sections import Section


def _xid(value: object) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,2}", str(value)):
        raise ValueError("expected the number of an Xid, from 1 to 999, as in 119: replace")
    return int(str(value))


Xid = Annotated[int, BeforeValidator(_xid)]


class LoadTestPod(Strict):
    template: ObjectName = Field(description="A PodTemplate in the namespace `nodemedic-tasks`.")
    timeout: Period = key("15m", "How long its pod may take to start and finish.")


class Health(Section):
    """Sick nodes and dead GPUs."""

    reaches = {
        "mode": Reach.NODE,
        "reboot": Reach.NODE,
        "replace": Reach.NODE,
        "max_sick": Reach.CLUSTER,
    }

    mode: Mode = key("auto", "`auto` restarts a monitor that may be at fault, and quarantines.")
    reboot: Mode = key("approve", "Drain and reboot; `notify` only suggests it.")
    replace: Mode = key("approve", "Replace the node; `notify` only suggests it.")
    gpu_fault_for: Duration = key("2m", "How long a GPU's fault must have lasted.")
    node_fault_for: Duration = key("10m", "How long any other fault must have lasted.")
    verify_for: Duration = key(
        "2m",
        "How long a node must be well before it is put back. If left out, a fault that the EKS"
        " agent found takes 7m or 12m, to outlast that agent's first checks.",
    )
    reboot_wait: Period = key("20m", "How long a node may take to come back from a reboot.")
    remember_for: Duration = key(
        "7d", "If a fault comes back this soon after a reboot, the reboot counts as failed."
    )
    max_sick: NodeLimit = key(
        "20%", "Nodes in quarantine at once; at least one. More sick nodes trip the breaker."
    )
    xids: dict[Xid, Annotated[Verdict, BeforeValidator(lower_case)]] = key(
        {}, "For an Xid's number: `ignore`, `report`, `quarantine`, `reboot` or `replace`."
    )
    ignore: list[Name] = key([], "Other faults to leave alone, by the name that `status` shows.")

    test: LoadTestPod | None = key(
        None, "A load test for GPUs: after a reboot, for new nodes, and for a roll's canary."
    )

    @property
    def time_for_test(self) -> timedelta:
        """How much longer a new or rebooted node may take to be in service."""
        return self.test.timeout if self.test else timedelta(0)

    def judged(self, fault: Fault) -> Fault:
        """A copy of the fault, with the verdict that this policy gives it."""
        # Decide an Xid's verdict anew. A stored fault's may come from a since removed `xids` entry.
        advice = fault.verdict if fault.source == "nvsentinel" else "report"
        verdict = fault.verdict if fault.xid is None else self.verdict_of(fault.xid, advice)
        return fault.model_copy(
            update={"verdict": "ignore" if self.ignores(fault.name) else verdict}
        )

    def wait_for(self, fault: Fault) -> timedelta:
        """How long the fault must last before nodemedic acts on it."""
        if fault.source == "load_test":
            return timedelta(0)
        return self.gpu_fault_for if fault.of_gpu else self.node_fault_for

    def proof_for(self, faults: Iterable[Fault]) -> timedelta:
        """How long a node that had these faults must stay healthy before it returns to service."""
        if "verify_for" in self.model_fields_set:
            return self.verify_for
        return max([self.verify_for, *map(time_to_find_again, faults)])

    @property
    def longest_boot(self) -> timedelta:
        """The longest time from a reboot request until the node is Ready or times out."""
        return self.reboot_wait + self.node_fault_for + timedelta(minutes=2)

    def verdict_of(self, xid: int, otherwise: Verdict = "report") -> Verdict:
        return self.xids.get(xid) or usual_verdict_of(xid, otherwise)

    def ignores(self, name: str) -> bool:
        return name.lower() in map(str.lower, self.ignore)
