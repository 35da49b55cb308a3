"""The manual commands `nodemedic quarantine` and `nodemedic reboot`."""

from collections.abc import Iterator
from typing import Literal

from nodemedic.actions.base import Step, Targets
from nodemedic.actions.parts.each_node import OnEachNode
from nodemedic.actions.repair import pool_limits, quarantine
from nodemedic.actions.replace.action import replace_command
from nodemedic.kit.ladder import Ladder, Offer, Rung
from nodemedic.kit.remedy import Case, Remedy, case_of_node
from nodemedic.kit.selection import with_selection
from nodemedic.model.endings import Superseded
from nodemedic.model.errors import BadInput
from nodemedic.model.requests import Emptying, NodeName, Selecting
from nodemedic.model.signals import Asked
from nodemedic.remedies.health import autoscaler_protection, proof
from nodemedic.remedies.health.ladder import restore_the_quarantine, still_sick
from nodemedic.remedies.health.quarantine import QuarantineNode
from nodemedic.remedies.health.recovery import put_back_with_proof
from nodemedic.remedies.health.repair import RebootNode
from nodemedic.remedies.health.signals import cause_is_gone
from nodemedic.remedies.health.symptom import SickNode, examine
from nodemedic.world import World


class QuarantineRequest(Selecting):
    """Cordon a node, or many, until somebody uncordons it. Nothing is evicted."""

    command: Literal["quarantine"] = "quarantine"


class RebootRequest(Emptying):
    """Drain a node, reboot it, see that it is well, and uncordon it."""

    click_warning = RebootNode.click_warning

    command: Literal["reboot"] = "reboot"
    node: NodeName


class QuarantineEach(OnEachNode):
    is_capped_apart = True
    paused_with = ("quarantine",)

    def targets(self, step: Step) -> Targets:
        if not (nodes := self.read_nodes(step)):
            return Targets()
        new_ones = sum(node.quarantine is None for node in nodes)
        return Targets(nodes, share=quarantine.share(new_ones, step), is_capped_apart=True)


def admit(asked: Asked, world: World) -> list[Case]:
    request = asked.request
    assert isinstance(request, QuarantineRequest | RebootRequest)
    node = world.nodes.named(request.node or "")
    if isinstance(request, RebootRequest) and node.instance_id is None:
        raise BadInput(f"{node.name} is not an EC2 instance, so it cannot be rebooted")
    if isinstance(request, RebootRequest) and not pool_limits.may_reboot(node, world):
        why = f"{node.name} cannot be rebooted, since {pool_limits.NO_REBOOTS}"
        raise BadInput(f"{why}. To get a new machine: {replace_command(node)}")
    return [case_of_node(asked, node, world)]


def _reason(step: Step) -> str:
    request = step.incident.request
    assert request
    return request.reason or f"manual {request.command}"


def quarantine_the_node(step: Step) -> Iterator[Offer]:
    node = step.incident.about.node or ""
    yield QuarantineNode(id="quarantine", node=node, faults=[], reason=_reason(step))


def reboot_the_node(sick: SickNode) -> Iterator[Offer]:
    yield RebootNode(
        id="reboot",
        node=sick.node.name,
        instance_id=sick.node.instance_id or "",
        faults=[*sick.faults, *sick.checkup.serious],
        reason=_reason(sick.step),
    )


def respect_an_uncordon(sick: SickNode) -> Iterator[Offer]:
    if sick.was_lifted_by_hand and proof.lack_of(sick.quarantine, sick.checkup):
        yield Superseded(by="uncordon", subject=sick.node.name)


_QUARANTINE_ONE = Remedy(
    name="quarantine",
    takes=(QuarantineRequest,),
    admit=admit,
    ladder=Ladder(symptom=lambda step: step, rungs=[Rung(quarantine_the_node)]),
)
QUARANTINE = with_selection(_QUARANTINE_ONE, QuarantineEach)
REBOOT = Remedy(
    name="reboot",
    takes=(RebootRequest,),
    admit=admit,
    ladder=Ladder(
        symptom=examine,
        rungs=[
            Rung(reboot_the_node),
            Rung(respect_an_uncordon, unless=lambda sick: sick.step.rehearsing),
            Rung(restore_the_quarantine, unless=lambda sick: sick.step.rehearsing),
            Rung(put_back_with_proof, unless=lambda sick: sick.step.rehearsing),
        ],
        out_of_rungs=still_sick,
    ),
    cause_is_gone=cause_is_gone,
    finish=autoscaler_protection.finish,
)
