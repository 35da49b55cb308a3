"""What the doctor checks for the disk ladder."""

from collections.abc import Iterator

from nodemedic.aws.insights import DISK_METRIC
from nodemedic.kit import fixes
from nodemedic.kit.checks import Check, Examination, metrics_arrive, named_in_policy
from nodemedic.model.metrics import AGENT
from nodemedic.model.text import count, some
from nodemedic.remedies.disk.filesystems import AGENT_METRIC
from nodemedic.remedies.disk.policy import Disk
from nodemedic.world import Snapshot


def metrics(snapshot: Snapshot) -> Iterator[Check]:
    watched = snapshot.policy.section(Disk).mode != "off"
    nodes = [node for node in snapshot.nodes.values() if node.ready and watched]
    return metrics_arrive("disk metrics", DISK_METRIC, nodes, snapshot)


def ssm(snapshot: Snapshot) -> Iterator[Check]:
    policy = snapshot.policy.section(Disk)
    if "off" in (policy.mode, policy.clean_host):
        yield Check("SSM", "skipped", "the host clean-up is off")
        return
    # Bottlerocket and Auto Mode have no shell for the clean-up, so their agents do not matter.
    nodes = {
        n.instance_id: n
        for n in snapshot.nodes.values()
        if n.instance_id and n.ready and n.has_shell
    }
    if not nodes:
        yield Check("SSM", "skipped", "no node has a shell for the host clean-up")
        return
    online = snapshot.world.hosts.online(list(nodes))
    if offline := [node for instance_id, node in nodes.items() if instance_id not in online]:
        fix = fixes.node_policy("AmazonSSMManagedInstanceCore", offline, snapshot)
        yield Check("SSM", "failed", f"no agent online on {some(n.name for n in offline)}", fix)
    else:
        yield Check("SSM", "ok", f"{count(len(online), 'node')} online")


def metrics_by_path(snapshot: Snapshot) -> Iterator[Check]:
    """The mount alarm reads them, and they tell which filesystem is full."""
    name, world = "mount alarm's metric", snapshot.world
    if snapshot.policy.section(Disk).mode == "off" or not world.settings.mount_alarm:
        yield Check(name, "skipped", "the mount alarm or the disk remedy is off")
        return
    sent = [one.dimensions for one in world.metrics.find(AGENT, AGENT_METRIC, {"path": None})]
    ids, hosts = (
        {one.get(key, "").partition(".")[0] for one in sent} for key in ("InstanceId", "host")
    )
    nodes = snapshot.nodes.values()
    configure = "configure the agent as in docs/repairs.md#alarms"
    if heard := [node for node in nodes if node.instance_id in ids]:
        yield Check(name, "ok", f"arriving from {len(heard)} of {count(len(nodes), 'node')}")
    elif any(node.name.partition(".")[0] in hosts for node in nodes):
        unnamed = f"{AGENT_METRIC} has no InstanceId dimension, so the alarm cannot name a node"
        yield Check(name, "failed", unnamed, configure)
    else:
        unsent = (
            f"no node sends {AGENT_METRIC}, so the alarm never fires, and it may stay unknown"
            " which filesystem is full"
        )
        yield Check(name, "skipped", unsent, configure)


def cleaners_in_policy(snapshot: Snapshot) -> Iterator[Check]:
    named = [cleaner.key for cleaner in snapshot.policy.section(Disk).cleaners]
    known = [daemonset.key for daemonset in snapshot.daemonsets]
    return named_in_policy("disk.cleaners", "DaemonSet", named, known)


CHECKS = (
    Examination("disk metrics", metrics, needs_stack=False),
    Examination("mount alarm's metric", metrics_by_path, needs_stack=False),
    Examination("SSM", ssm, needs_stack=False),
    Examination("disk.cleaners in the policy", cleaners_in_policy, needs_stack=False),
)
