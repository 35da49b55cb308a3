"""Which of a node's filesystems is full.

Container Insights reports only a node's fullest device, which may be the root, an array under
the container runtime, or a pod's own volume. The CloudWatch agent's disk metrics, and the host
clean-up's report, give each filesystem by its path.
"""

import re
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import NamedTuple

from nodemedic.model.cluster import Node
from nodemedic.model.metrics import AGENT, Series
from nodemedic.model.signals import Alarm
from nodemedic.world import World

AGENT_METRIC = "disk_used_percent"
# The kubelet's folder may itself be on another disk, such as /mnt/k8s-disks/0/kubelet.
_POD_VOLUME = re.compile(r"/kubelet/(?:pods/(?P<uid>[^/]+)/|plugins/)")
# Read-only and in-memory filesystems look full by nature.
_NO_DISK = {"squashfs", "erofs", "overlay", "tmpfs", "devtmpfs"}
# Many nodes mount these, and a new node would find them just as full.
_SHARED = ("nfs", "lustre", "cifs", "smb", "fuse", "ceph", "gluster", "beegfs", "weka", "gpfs")
_OF_THE_NODE = {"/", "/var", "/var/lib", "/var/lib/containerd", "/var/lib/kubelet"}
_OF_A_DISK = {"disk", "filesystem", "fs", "inode", "inodes"}
_NOT_OF_ITS_SPACE = {"io", "iops", "ops", "read", "reads", "write", "writes", "queue", "latency"}
_IN_PERCENT = {"percent", "percentage", "pct", "%", "utilization", "utilisation"}


class Filesystem(NamedTuple):
    path: str
    # In percent.
    used: float
    # The CloudWatch agent's series for it, if it has one.
    series: Series | None = None


def is_pod_volume(path: str) -> bool:
    return _POD_VOLUME.search(path) is not None


def pod_uid_in(path: str) -> str | None:
    found = _POD_VOLUME.search(path)
    return found["uid"] if found else None


def _words(metric: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|%", metric)]


def measures_disk_space(series: Series) -> bool:
    """By its name, since agents and scripts each have their own, as `DiskSpaceUtilization`."""
    words = _words(series.name)
    return (
        not _OF_A_DISK.isdisjoint(words)
        and _NOT_OF_ITS_SPACE.isdisjoint(words)
        and words[0] not in ("pod", "container")
        and not series.namespace.startswith("AWS/")
    )


def is_in_percent(alarm: Alarm) -> bool:
    result = next((query for query in alarm.queries if query.is_result), alarm.queries[0])
    by_name = result.series and not _IN_PERCENT.isdisjoint(_words(result.series.name))
    return bool(by_name or "100" in (result.expression or ""))


def path_in(alarm: Alarm) -> str | None:
    return alarm.dimensions.get("path") or alarm.dimensions.get("MountPath")


def is_of_the_fullest(alarm: Alarm) -> bool:
    """It measures the bytes used on a filesystem that it does not name."""
    words = {word for one in alarm.queries if one.series for word in _words(one.series.name)}
    is_of_bytes = words.isdisjoint({"inode", "inodes"})
    return not path_in(alarm) and is_in_percent(alarm) and is_of_bytes and not alarm.alarms_below


def agent_series(node: Node, world: World) -> list[Series]:
    having = {"InstanceId": node.instance_id, "path": None}
    found = world.metrics.find(AGENT, AGENT_METRIC, having) if node.instance_id else []
    return [series for series in found if series.dimensions.get("fstype") not in _NO_DISK]


def shared_type(mount: Mapping[str, str]) -> str | None:
    """Its type, if the mount with these dimensions is of a network filesystem."""
    fstype = mount.get("fstype", "")
    return fstype if fstype.startswith(_SHARED) else None


def mounts_of(path: str, node: Node, world: World) -> list[Mapping[str, str]]:
    """The dimensions of every mount of the filesystem at this path, as the agent reports them."""
    mounts = [one.dimensions for one in agent_series(node, world)]
    devices = {one.get("device") for one in mounts if one["path"] == path} - {None}
    return [one for one in mounts if one["path"] == path or one.get("device") in devices]


def local_volume_among(mounts: Iterable[Mapping[str, str]]) -> str | None:
    """The pod's mount, where a whole disk is given to a local persistent volume."""
    paths = {one["path"] for one in mounts}
    in_pods = (path for path in paths if "/kubernetes.io~local-volume/" in path)
    return min(in_pods, default=None) if paths.isdisjoint(_OF_THE_NODE) else None


def reported_by_agent(node: Node, since: datetime, world: World) -> list[Filesystem]:
    series = [one for one in agent_series(node, world) if not shared_type(one.dimensions)]
    read = zip(series, world.metrics.read(series, since), strict=True)
    return [Filesystem(one.dimensions["path"], got[-1].value, one) for one, got in read if got]


def the_full_one(filesystems: Iterable[Filesystem], threshold: float) -> Filesystem | None:
    """One of the node's own comes first, and then the path that names a volume's pod."""

    def rank(one: Filesystem) -> tuple[object, ...]:
        return not is_pod_volume(one.path), one.used, bool(pod_uid_in(one.path)), -len(one.path)

    return max((one for one in filesystems if one.used >= threshold), key=rank, default=None)
