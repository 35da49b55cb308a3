"""Works out which filesystem a signal is about when it names none.

A disk's incident is keyed by its node and its mount point. DiskPressure and an alarm on the fullest
disk give only the node. Unless a reading ties them to a mount point, they get the root's key, and
one full disk becomes two incidents with a page each.
"""

from collections.abc import Iterable

from nodemedic.kit.remedy import policy_of_node
from nodemedic.metrics import filesystems
from nodemedic.metrics.filesystems import Filesystem
from nodemedic.model.clock import minutes, now, since
from nodemedic.model.errors import TemporaryError
from nodemedic.model.nodes import Node
from nodemedic.model.signals import Alarm
from nodemedic.remedies.disk.policy import Disk
from nodemedic.world import Snapshot, World

OLDEST_READING = minutes(10)
# The kubelet itself cleans up from 85% on, so the sweep waits until this many points above the
# target.
_MARGIN = 2
_SCRAPED_WITHIN = minutes(2)
# In percentage points. Sources count a filesystem's reserved blocks differently.
SOURCES_DIFFER_BY = 5


def _found_above(policy: Disk) -> float:
    return min(policy.threshold + _MARGIN, 99)


def is_found_full(filesystem: Filesystem, policy: Disk) -> bool:
    """Whether the sweep starts a repair for it. A path's own threshold has no margin."""
    entry = policy.entry_for(filesystem.path)
    if entry.threshold is not None:
        return filesystem.used >= entry.threshold
    return not entry.ignore and filesystem.used > _found_above(policy)


def lowest_level(policy: Disk) -> float:
    """Every filesystem that `is_found_full` is above this."""
    own = (one.threshold - 1 for one in policy.paths.values() if one.threshold is not None)
    return min([_found_above(policy), *own])


def subject_of(node: Node, path: str) -> str:
    machine = node.instance_id or node.name
    return machine if path == "/" else f"{machine}:{path}"


def the_full_one(found: Iterable[Filesystem], threshold: float, policy: Disk) -> Filesystem | None:
    """The filesystem to act on. It is one that `disk.paths` spares only if no other is full."""
    full = [
        one for one in found if one.used >= min(threshold, policy.threshold_of(one.path, threshold))
    ]
    due = [one for one in full if not policy.spares(one.path, one.used)]
    return filesystems.the_full_one(due or full, 0)


def watched_nodes(snapshot: Snapshot) -> list[Node]:
    nodes = snapshot.nodes.values()
    return [node for node in nodes if snapshot.policy_of(node).section(Disk).mode != "off"]


def policy_of(node: Node, world: World) -> Disk:
    """For admitting a signal, when no incident has given the world its policy yet."""
    return policy_of_node(node, "disk", world).section(Disk)


def filesystem_behind(alarm: Alarm, node: Node, world: World) -> Filesystem | None:
    """The filesystem that raised an alarm on the node's fullest disk, if a reading shows it.

    Raises TemporaryError, which requeues the alarm, if the next reading is likely to show it.
    """
    disks, oldest = world.metrics.disks, now() - OLDEST_READING
    policy = policy_of(node, world)
    threshold = alarm.threshold or policy.threshold
    found = disks.filesystems(node, oldest)
    if full := the_full_one(found, threshold, policy):
        return full
    gauge = disks.gauge(node, "/", alarm, threshold, asked=False)
    # An alarm from another source can be ahead of our source, whose next reading will name the
    # disk.
    may_be_ahead = gauge.stands_in and abs(since(alarm.at)) < _SCRAPED_WITHIN
    # The gauge has no value if a mount has appeared since that reading, so it cannot tell the age.
    is_stale = may_be_ahead and found and not disks.filesystems(node, alarm.at)
    if is_stale and not ((last := gauge.read(oldest)) and gauge.is_full(last.value)):
        raise TemporaryError(f"the disks of {node.name} have not been measured since the alarm")
    return None


def filesystem_at(level: float, node: Node, world: World) -> Filesystem | None:
    """The node's fullest filesystem, if a reading shows one at about this level."""
    found = world.metrics.disks.filesystems(node, now() - OLDEST_READING)
    fullest = max((one.used for one in found), default=0)
    is_it = fullest >= level - SOURCES_DIFFER_BY
    return filesystems.the_full_one(found, fullest) if is_it else None


def path_under_pressure(node: Node, world: World) -> str:
    """The mount point that DiskPressure is about: the root, unless a reading shows another.

    Only a source that the sweep scans for full disks can name another mount. With any other source,
    DiskPressure may be the only sign of a full root, and must not be absorbed by the incident of a
    data disk that is always full.
    """
    disks, policy = world.metrics.disks, policy_of(node, world)
    above = disks.above([node], lowest_level(policy))
    found = [one for _, one in above if is_found_full(one, policy)]
    mounts = disks.mounts(node) if found else []
    own = [
        one
        for one in found
        if not filesystems.local_volume_among(filesystems.mounts_of(one.path, mounts))
    ]
    full = max(
        own, key=lambda one: (filesystems.is_of_the_kubelet(one.path), one.used), default=None
    )
    return full.path if full else "/"
