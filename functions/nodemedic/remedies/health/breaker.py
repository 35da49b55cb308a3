"""The breaker. When many nodes are sick at once, the cause is probably none of theirs."""

from collections import Counter
from collections.abc import Sequence

from nodemedic.actions.base import Step
from nodemedic.model.base import Sample
from nodemedic.model.cluster import INSTANCE_TYPE, ZONE
from nodemedic.model.errors import TemporaryError
from nodemedic.model.holding import Approved, Held, HeldBy
from nodemedic.model.nodes import Node
from nodemedic.policy.keys import nodes_within
from nodemedic.remedies.health import survey, watchlist
from nodemedic.remedies.health.checkup import Checkup
from nodemedic.remedies.health.policy import Health
from nodemedic.remedies.health.watchlist import Wave
from nodemedic.world import Snapshot

GUARD = "breaker"


def wave_in(checkups: Sequence[Checkup], snapshot: Snapshot) -> Wave | None:
    """A wave's nodes do not fall sick in the same second, so young faults count towards one too."""
    sick = [
        one for one in checkups if one.serious and not (one.is_leaving or _is_only_rebooting(one))
    ]
    if certain := _widest([one for one in sick if one.due], snapshot):
        return certain
    likely = _widest(sick, snapshot)
    return likely and likely.model_copy(update={"is_certain": False})


def state_of(found: survey.Survey, snapshot: Snapshot) -> Wave | None:
    """A wave has not passed while one of the sources cannot be read."""
    return wave_in(found.checkups, snapshot) or (found.watchlist.wave if found.unread else None)


def mind(action_key: str, step: Step, *, afresh: bool = False) -> None:
    """Raises Held during a wave, unless a person has asked for the action or approved it."""
    if step.incident.request or step.incident.facts.of(Approved, action_key):
        return
    if afresh:
        snapshot = Snapshot(step.world, [])
        found = survey.of_cluster(snapshot)
        wave = state_of(found, snapshot)
        if found.unread and not wave:
            raise TemporaryError(f"the breaker cannot be checked without the {found.unread[0]}")
    else:
        wave = watchlist.read(step.world).wave
    if wave:
        raise Held(HeldBy(guard=GUARD, is_cap=True, subjects=wave.sick, limit=wave.nodes))


def _is_only_rebooting(checkup: Checkup) -> bool:
    """A person has had a healthy node rebooted."""
    quarantine = checkup.node.quarantine
    return bool(quarantine and quarantine.reboot_at and not quarantine.faults)


def _widest(sick: list[Checkup], snapshot: Snapshot) -> Wave | None:
    if len(sick) < 2:
        return None
    limit = snapshot.policy.section(Health).max_sick
    group_of = {member: group.name for group in snapshot.groups for member in group.members}

    def places(node: Node) -> dict[str, str | None]:
        group = group_of.get(node.instance_id or "") or node.labels.get("karpenter.sh/nodepool")
        return {"cluster": "", "zone": node.labels.get(ZONE), "group": group}

    sizes = Counter(place for node in snapshot.nodes.values() for place in places(node).items())
    counts = Counter(place for one in sick for place in places(one.node).items())
    over = [p for p, n in counts.items() if p[1] is not None and n > nodes_within(limit, sizes[p])]
    if not over:
        return None
    # Of the places that hold the most sick nodes, the smallest says the most.
    scope, name = place = min(over, key=lambda one: (-counts[one], sizes[one], one[0] != "group"))
    members = [one for one in sick if place in places(one.node).items()]
    return Wave(
        scope=scope,
        name=name or "",
        sick=Sample.of(sorted(one.node.name for one in members)),
        nodes=sizes[place],
        common=_in_common([places(one.node) | _traits(one) for one in members]),
    )


def _traits(checkup: Checkup) -> dict[str, str | None]:
    node = checkup.node
    return {
        "fault": checkup.serious[0].name,
        "instance type": node.labels.get(INSTANCE_TYPE),
        "image": node.os_image,
        "driver": node.labels.get("nvidia.com/cuda.driver-version.full"),
    }


def _in_common(each: list[dict[str, str | None]]) -> dict[str, str]:
    first, *others = each
    return {k: v for k, v in first.items() if v and all(one[k] == v for one in others)}
