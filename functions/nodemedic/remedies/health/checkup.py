"""Turns the evidence about one node into a `Checkup`: its faults, with their ages and verdicts.

Sources disagree, repeat old news after a reboot, and forget faults when they restart. This module
ties each report to a boot, merges duplicates, and applies the policy. It reads nothing itself;
survey.py collects the evidence.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from nodemedic.actions.cordon import manual_uncordons
from nodemedic.actions.cordon.manual_uncordons import Uncordon
from nodemedic.metrics.interface import ShownXid
from nodemedic.model import agents
from nodemedic.model.clock import now, seconds, since
from nodemedic.model.cloud import Instance, StatusCheck
from nodemedic.model.faults import (
    LOAD_TEST,
    MOST_FAULTS,
    NOT_READY,
    OLD_XID,
    STATUS_CHECK,
    Fault,
    worst_of_each,
)
from nodemedic.model.load_tests import ISOLATE_GPU
from nodemedic.model.nodes import Node, NodeEvent, subject_of
from nodemedic.policy.health import Health
from nodemedic.remedies.health import withheld_gpus, xid_metrics
from nodemedic.remedies.health.watchlist import Watched, Watchlist

_MOST_UNPROVED = 2
# These status checks blame AWS's side of the machine, and a reboot keeps the same host.
_HOST_STATUS_CHECKS = ("system", "attached-ebs")


@dataclass
class Evidence:
    """The raw reports about one node, from every source."""

    node: Node
    checks: list[StatusCheck] = field(default_factory=list)
    events: list[NodeEvent] = field(default_factory=list)
    # Missing or unhealthy GPUs, as gpu_count.py finds them.
    count_faults: list[Fault] = field(default_factory=list)
    # None while the metrics are unknown.
    xids: Sequence[ShownXid] | None = ()
    # When the node's GPUs last sent metrics. Read only if a quarantine's proof needs it.
    gpus_heard_at: datetime | None = None
    # The last manual uncordon of this node that is stored in the table.
    uncordon: Uncordon | None = None

    @property
    def is_clean(self) -> bool:
        node = self.node
        reported = self.events or self.xids or any(map(agents.is_bad, node.conditions))
        has_quarantine = node.quarantine or node.lifted_quarantine
        return not (reported or has_quarantine or any(self.states()))

    def states(self) -> Iterator[Fault]:
        """The faults that are measured anew each time, and so belong to the current boot."""
        node = self.node
        yield from self.count_faults
        if not node.ready:
            yield Fault(
                name=NOT_READY,
                source="kubelet",
                verdict="reboot",
                since=node.ready_since,
                may_pass=True,
            )
        if (test := node.load_test) and test.result == "failed":
            yield Fault(
                name=LOAD_TEST,
                source="load_test",
                verdict="replace" if test.exit_code == ISOLATE_GPU else "reboot",
                since=test.at,
                of_gpu=True,
                # A later test that passes clears it, as after a mistake in the test itself.
                may_pass=True,
                detail=f"exit code {test.exit_code}" + (test.message and f": {test.message}"),
            )
        for check in self.checks:
            if check.status == "impaired":
                yield Fault(
                    name=STATUS_CHECK,
                    source="ec2",
                    verdict="replace" if check.name in _HOST_STATUS_CHECKS else "reboot",
                    since=check.impaired_since,
                    of_gpu=check.name == "performance",
                    may_pass=True,
                    detail=f"its {check.name} status is impaired",
                )


@dataclass(frozen=True)
class Checkup:
    """The assessment of one node's health."""

    node: Node
    instance: Instance
    policy: Health
    # The faults of the current boot, worst first.
    faults: list[Fault]
    # Conditions that turned bad before the last boot, and that no agent has cleared.
    left_over: list[Fault]
    # The `left_over` faults that their agent has written again since that boot.
    repeated: list[Fault]
    # EC2's status checks have no result yet, as is normal for some minutes after a boot.
    has_open_checks: bool
    watched: Watched
    # GPU metrics have arrived in the current boot, so they would show an Xid if there were one.
    shows_xids: bool = False
    # The node's group is removing it. EC2 may not show that for a long time.
    is_retired: bool = False
    # A manual uncordon that is still in force.
    uncordon: Uncordon | None = None

    @property
    def serious(self) -> list[Fault]:
        return [fault for fault in self.faults if fault.needs_action]

    @property
    def due(self) -> list[Fault]:
        """The serious faults that have lasted long enough to act on."""
        return [fault for fault in self.serious if self.is_due(fault)]

    @property
    def is_leaving(self) -> bool:
        return self.node.is_being_evacuated or self.is_retired or self.instance.going_or_off

    @property
    def was_let_back(self) -> bool:
        """True if a person recently uncordoned the node, and it has had no new fault since."""
        uncordon = None if self.node.quarantine else self.uncordon
        return uncordon is not None and all(_was_accepted(one, uncordon) for one in self.serious)

    def is_due(self, fault: Fault) -> bool:
        return self.due_at(fault) <= now()

    def due_at(self, fault: Fault) -> datetime:
        return (fault.since or now()) + self.policy.wait_for(fault)


def judge(
    evidence: Evidence, instance: Instance, watched: Watched, policy: Health, at: datetime
) -> Checkup:
    node, started_at = evidence.node, instance.started_at
    booted_after = max(filter(None, (watched.booted_after, started_at)), default=None)
    booted_by = max(filter(None, (watched.booted_by, started_at)), default=None)

    def is_old(moment: datetime | None, boot: datetime | None = booted_after) -> bool:
        return moment is not None and boot is not None and moment < boot

    reported, left_over, repeated = [], [], []
    for condition in node.conditions:
        faults = [] if policy.ignores(condition.type) else list(agents.faults_in(condition))
        if not is_old(condition.since):
            reported += faults
            continue
        left_over += faults
        if condition.heard_at and not is_old(condition.heard_at, booted_by):
            repeated += faults
    for event in evidence.events:
        # Kubernetes merges a repeated Event into the first one, so its last time counts.
        reported += [] if is_old(event.heard_at) else agents.faults_in_event(event)
    booted_at = booted_after or node.created_at
    in_metrics = xid_metrics.faults_in(evidence.xids, watched.in_metrics, booted_at, policy, at)
    # If an agent reports the same Xid, prefer that report, because it has a time.
    dated_xids = {f"{OLD_XID}{one.xid}" for one in reported}
    reported += [one for one in in_metrics if one.name not in dated_xids]
    states, withheld_for = withheld_gpus.explained(
        list(evidence.states()), reported, {watched.withheld_for, *node.dra.xids}, policy
    )

    first_seen, dated = {}, []
    for fault in (*reported, *states):
        if (began := fault.since) is None:
            began = first_seen[fault.name] = watched.first_seen.get(fault.name, at)
        dated.append(fault.model_copy(update={"since": max(began, booted_after or began)}))

    def judged(faults: list[Fault]) -> list[Fault]:
        return worst_of_each([one for one in map(policy.judged, faults) if one.verdict != "ignore"])

    present = judged(dated)
    uncordon = _uncordon_in_force(evidence, watched)
    seen = {
        "first_seen": first_seen,
        "withheld_for": withheld_for,
        "in_metrics": [one for one in in_metrics if policy.judged(one).needs_action][:MOST_FAULTS],
        "unproved": _unproved(judged([*watched.unproved, *present]), uncordon, policy),
    }
    return Checkup(
        node=node,
        instance=instance,
        policy=policy,
        faults=present,
        left_over=judged(left_over),
        repeated=judged(repeated),
        has_open_checks=any(
            check.status in ("initializing", "insufficient-data")
            for check in evidence.checks
            if check.name in ("instance", "system")
        ),
        watched=watched.model_copy(update=seen),
        shows_xids=evidence.xids is not None
        and evidence.gpus_heard_at is not None
        and not is_old(evidence.gpus_heard_at, booted_by),
        uncordon=uncordon,
    )


def _uncordon_in_force(evidence: Evidence, watched: Watched) -> Uncordon | None:
    uncordon = manual_uncordons.unrecorded(evidence.node) or evidence.uncordon
    if uncordon is None and watched.uncordoned_at:
        uncordon = Uncordon(subject="", at=watched.uncordoned_at, faults=[*watched.quarantined_for])
    return uncordon if uncordon and since(uncordon.at) < manual_uncordons.STANDS_FOR else None


def _was_accepted(fault: Fault, uncordon: Uncordon) -> bool:
    """True if the node already had this fault when a person uncordoned it."""
    return fault.name in uncordon.faults and (fault.since or now()) <= uncordon.at


def _unproved(faults: list[Fault], uncordon: Uncordon | None, policy: Health) -> list[Fault]:
    """The faults to remember until a reboot.

    An agent that restarts clears its reports, although the node is as broken as before.
    """
    lasting = [
        fault.model_copy(update={"detail": ""})
        for fault in faults
        if fault.needs_action
        and not (fault.may_pass or fault.monitor or (uncordon and _was_accepted(fault, uncordon)))
        and policy.wait_for(fault) <= since(fault.since or now()) < policy.remember_for
    ]
    return lasting[:_MOST_UNPROVED]


def knows_its_boot(node: Node, watchlist: Watchlist) -> bool:
    known = watchlist.nodes.get(subject_of(node))
    return known is not None and known.boot_id == node.boot_id


def watched_of(node: Node, watchlist: Watchlist, reboots: Sequence[NodeEvent]) -> Watched:
    """The node's watchlist entry for its current boot, which is new if the boot ID has changed.

    `reboots` are the Events that a kubelet writes when it finds a new boot ID.
    """
    known = watchlist.nodes.get(subject_of(node))
    if known and known.boot_id == node.boot_id:
        return known
    # The last sweep still saw the old boot.
    last_look = watchlist.at if known else None
    # Event times are in whole seconds, and no agent reports within the kubelet's first second.
    told = [event.since + seconds(1) for event in reboots if event.node == node.name]
    if told and (last_look is None or max(told) > last_look - seconds(5)):
        return Watched(boot_id=node.boot_id, booted_after=max(told), booted_by=max(told))
    return Watched(boot_id=node.boot_id, booted_after=last_look, booted_by=now() if known else None)
