"""The health remedy's signals, the detector that sends them, and the incident that each joins."""

from collections.abc import Iterator
from typing import Literal

from nodemedic.actions.cordon.cordon import QuarantineSeen
from nodemedic.actions.load_test.action import is_owed_after_reboot
from nodemedic.actions.load_test.facts import FailedUnderLoad
from nodemedic.actions.repair.breaker import Wave
from nodemedic.kit.remedy import Case, about_node
from nodemedic.model.clock import minutes, since
from nodemedic.model.faults import Fault, worst_of_each
from nodemedic.model.incident import About, Incident
from nodemedic.model.nodes import subject_of
from nodemedic.model.signals import AnySignal, Detected, StateChange
from nodemedic.policy.health import Health
from nodemedic.remedies.health import breaker, other_repairers, proof, survey, watchlist
from nodemedic.remedies.health.checkup import Checkup
from nodemedic.remedies.health.watchlist import Watchlist
from nodemedic.world import Snapshot, World

_TEST_AGAIN_AFTER = minutes(60)


class OfANode(Detected):
    node: str
    # The instance id, since a later instance may get the same node name.
    subject: str
    boot_id: str


class NodeSick(OfANode):
    kind: Literal["node_sick"] = "node_sick"
    faults: list[Fault]
    # How many nodes the sweep found sick and not yet in quarantine.
    among: int = 1
    # The last incident left the node quarantined, and something other than a person lifted that.
    has_lost_quarantine: bool = False
    # The last incident deferred to another system, which turns out not to be repairing the node.
    has_lost_repairer: bool = False

    @property
    def cannot_wait_for_a_reminder(self) -> bool:
        return self.has_lost_quarantine or self.has_lost_repairer

    @property
    def symptom(self) -> str:
        return f"{self.kind} {self.subject} {self.boot_id} {sorted(f.name for f in self.faults)}"


class FaultReported(OfANode):
    """A fault that is only reported. It gets its own incident, apart from any repair."""

    kind: Literal["fault_reported"] = "fault_reported"
    fault: Fault
    is_old: bool = False

    @property
    def symptom(self) -> str:
        return f"{self.kind} {self.subject} {self.fault.name}"


class NodeMayBeWell(OfANode):
    """A quarantined node looks healthy, and no incident is watching it."""

    is_undo = True

    kind: Literal["node_may_be_well"] = "node_may_be_well"


class ManyNodesSick(Detected):
    incidental = {"at", "wave"}

    kind: Literal["many_nodes_sick"] = "many_nodes_sick"
    wave: Wave


def detect(snapshot: Snapshot) -> Iterator[AnySignal]:
    is_on = snapshot.policy.is_on_anywhere(Health)
    if not (is_on or any(node.quarantine for node in snapshot.nodes.values())):
        return
    found = survey.of_cluster(snapshot)
    checkups = found.checkups
    wave = breaker.state_of(found, snapshot) if is_on else None
    if (
        wave
        and wave.is_certain
        and snapshot.policy.about(_about_a_wave(wave)).section(Health).mode != "off"
    ):
        yield ManyNodesSick(at=snapshot.at, wave=wave)
    before = found.watchlist
    if (checkups or before.nodes or before.wave) and survey.WATCHLIST not in found.unread:
        watched = {subject_of(one.node): one.watched for one in checkups}
        # If this write fails, each repair still checks for a wave before its first change.
        with snapshot.bookkeeping("the watchlist"):
            seen = Watchlist(at=snapshot.at, nodes=watched, wave=wave)
            watchlist.write(seen, before, snapshot.world)
    by_hand = {incident.subject for incident in snapshot.open_incidents("reboot")}
    watching = {incident.subject for incident in snapshot.open_incidents("health")}
    left_in_quarantine = {
        one.subject
        for one in snapshot.incidents
        if one.remedy == "health" and one.has(QuarantineSeen)
    }
    among = sum(bool(one.due and not one.node.quarantine) for one in checkups)
    for checkup in checkups:
        subject, is_on = subject_of(checkup.node), checkup.policy.mode != "off"
        if checkup.instance.off:
            yield from _switched_off(checkup) if is_on else ()
        elif not (checkup.is_leaving or subject in by_hand):
            is_lost = subject in left_in_quarantine and checkup.node.cordon is None
            yield from _fault_signals(checkup, among, snapshot, is_lost=is_lost) if is_on else ()
            yield from _recovery(checkup, snapshot) if subject not in watching else ()


def _about_a_wave(wave: Wave) -> About:
    return About(group=wave.common.get("group"), digest="many sick nodes")


def _about(checkup: Checkup, snapshot: Snapshot) -> dict[str, object]:
    node = checkup.node
    return {
        "at": snapshot.at,
        "node": node.name,
        "subject": subject_of(node),
        "boot_id": node.boot_id,
    }


def _fault_signals(
    checkup: Checkup, among: int, snapshot: Snapshot, *, is_lost: bool
) -> Iterator[AnySignal]:
    quarantine, about = checkup.node.quarantine, _about(checkup, snapshot)
    latched = proof.latched(quarantine, checkup) if quarantine else []
    faults = worst_of_each([*checkup.due, *latched, *(checkup.watched.unproved if is_lost else ())])
    if faults and not (checkup.was_let_back or proof.is_rebooting(quarantine, checkup)):
        found = {"faults": faults, "among": among, "has_lost_quarantine": is_lost}
        found["has_lost_repairer"] = other_repairers.has_lost_its_repairer(checkup, snapshot)
        yield NodeSick.model_validate(about | found)
    for fault in checkup.faults:
        # Do not report minor faults, such as an application's Xid, beside a serious one.
        if not (fault.needs_action or checkup.serious) and checkup.is_due(fault):
            yield FaultReported.model_validate(about | {"fault": fault})
    for fault in checkup.repeated if not quarantine else ():
        yield FaultReported.model_validate(about | {"fault": fault, "is_old": True})


def _recovery(checkup: Checkup, snapshot: Snapshot) -> Iterator[NodeMayBeWell]:
    quarantine = checkup.node.quarantine
    is_ours_to_end = quarantine and not (quarantine.by_hand or quarantine.rules)
    if is_ours_to_end and not (proof.lack_of(quarantine, checkup) or _test_must_wait(checkup)):
        yield NodeMayBeWell.model_validate(_about(checkup, snapshot))


def _test_must_wait(checkup: Checkup) -> bool:
    """A load test that had no verdict is tried again, but not at every sweep."""
    last, policy = checkup.node.load_test, checkup.policy
    if not (last and is_owed_after_reboot(checkup.node, policy)):
        return False
    return since(last.at) < _TEST_AGAIN_AFTER or policy.mode in ("off", "notify")


def _switched_off(checkup: Checkup) -> Iterator[StateChange]:
    """Stand in for a lost EC2 state-change event, so that the evacuation frees the node's pods.

    The evacuation's own detector finds the nodes that are already cordoned.
    """
    node, instance = checkup.node, checkup.instance
    if checkup.due and not (node.ready or node.cordon):
        change = {"at": node.ready_since, "instance_id": instance.id, "state": instance.state}
        yield StateChange.model_validate(change)


def admit(signal: OfANode | FailedUnderLoad | ManyNodesSick, world: World) -> list[Case]:
    if isinstance(signal, ManyNodesSick):
        return [Case("many sick nodes", signal, _about_a_wave(signal.wave))]
    node = world.nodes.get(signal.node)
    if node is None or subject_of(node) != signal.subject:
        return []
    about = about_node(node, world)
    if isinstance(signal, FaultReported):
        about.digest = f"fault {signal.fault.name}"
        return [Case(f"{signal.subject} {signal.fault.name}", signal, about)]
    return [Case(signal.subject, signal, about)]


def cause_is_gone(incident: Incident, snapshot: Snapshot) -> bool:
    if incident.signals_of(ManyNodesSick):
        return snapshot.no_longer_finds(incident)
    node = snapshot.nodes.get(incident.about.node or "")
    if node is None or subject_of(node) != incident.subject:
        return True
    return not (node.quarantine or survey.of_node(node, snapshot.world).serious)
