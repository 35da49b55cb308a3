"""The doctor's checks for groups that scale from zero."""

from collections.abc import Iterator

from nodemedic.kit.checks import (
    APPLY_POLICY,
    Check,
    Examination,
    judged,
    named_in_policy,
    tag_command,
)
from nodemedic.model.autoscaler import ENABLED
from nodemedic.model.cloud import GROUP_PREFIX
from nodemedic.model.text import some
from nodemedic.pools.auto_scaling import AutoScalingPool
from nodemedic.pools.readable import readable_node_pools
from nodemedic.remedies.capacity import advice, eligibility
from nodemedic.remedies.capacity.policy import Capacity
from nodemedic.world import Snapshot, last_nodes
from nodemedic.world.next_nodes import prospects_of


def autoscaler_tags(snapshot: Snapshot) -> Iterator[Check]:
    last_nodes.remember(snapshot)
    # Tags matter only at zero, where the autoscaler has no live node to copy.
    scaled = [g for g in snapshot.groups if g.min == 0 and eligibility.has_autoscaler(g, snapshot)]
    for prospect in prospects_of(scaled, snapshot):
        tags = advice.missing_tags(prospect)
        fine = (
            "they match its real node"
            if prospect.last_node
            else "they match its launch template; no real node yet"
        )
        problem = f"missing or wrong: {some(tags, 10)}" if tags else None
        if problem and prospect.group.made_by_kops:
            problem += "; kops takes them off again unless the InstanceGroup's cloudLabels has them"
        yield judged(
            f"autoscaler tags of {prospect.group.name}",
            fine,
            problem,
            tag_command(prospect.group.asg, tags),
        )
    if not scaled:
        yield Check("autoscaler tags", "skipped", f"no group with min 0 is tagged {ENABLED}")


def quotas(snapshot: Snapshot) -> Iterator[Check]:
    world, seen = snapshot.world, set()
    for group in snapshot.groups:
        with snapshot.unknown.about("group", group.asg):
            launch = world.launches.of(group)
            kind = launch.type
            quota = world.instances.quota(kind.name, launch.market) if kind and kind.gpus else None
            if not (kind and quota) or (quota.code, kind.name) in seen:
                continue
            seen.add((quota.code, kind.name))
            name = f"GPU quota for {kind.name} ({quota.code})"
            if quota.value is None:
                yield Check(name, "skipped", "Service Quotas gave no value")
                continue
            has = f"{quota.value:g} vCPUs for {quota.name}"
            short = f"{has}; one {kind.name} needs {kind.cpus}" if quota.value < kind.cpus else None
            wanted = kind.cpus * max(group.nodes_in(group.max, kind), 1)
            yield judged(name, has, short, advice.quota_command(quota.code, wanted))


def suspended_launches(snapshot: Snapshot) -> Iterator[Check]:
    for group in snapshot.groups:
        if group.launch_is_suspended:
            problem = "its Launch process is suspended, so it neither grows nor replaces a node"
            yield Check(f"launches of {group.name}", "failed", problem, group.launch_command)


def groups_in_policy(snapshot: Snapshot) -> Iterator[Check]:
    policy = snapshot.policy.section(Capacity)
    scheduled = [one.group for one in policy.schedules]
    if not (named := [*policy.named_groups, *scheduled]):
        return
    node_pools, unread = readable_node_pools(snapshot)
    of_groups = [name for group in snapshot.groups for name in (group.name, group.asg)]
    known = [*of_groups, *(GROUP_PREFIX + name for name in of_groups)]
    known += [name for pool in node_pools for name in (pool.name, pool.key)]
    what = "group or NodePool" if node_pools else "group"
    if unread and (others := [name for name in named if name not in known]):
        doubt = f"no group is called {some(others)}, and the NodePools are unknown"
        yield Check("capacity in the policy", "skipped", doubt)
    else:
        yield from named_in_policy("capacity", what, policy.named_groups, known)
        yield from named_in_policy("capacity.schedules", what, scheduled, known)
    for pool in (one for one in node_pools if one.name in named and one.name in of_groups):
        both = f'"{pool.name}" names both a node group and a NodePool'
        fix = f"{APPLY_POLICY}  # once the policy has {pool.key} or {GROUP_PREFIX}{pool.name}"
        yield Check(f"{pool.name} in the policy", "failed", both, fix)
    groups = (AutoScalingPool(group, snapshot.world) for group in snapshot.groups)
    for one in (*groups, *node_pools):
        size = max((schedule.min for schedule in policy.schedules_of(one)), default=0)
        if size and size > one.max:
            why, fix = one.ceiling(size)
            problem = f"its min of {size} is above the group's max, which is {one.max}"
            detail = f"{problem}: {why}" if why else problem
            yield Check(f"{one.name} in capacity.schedules", "failed", detail, fix)


CHECKS = (
    Examination("autoscaler tags", autoscaler_tags, needs_stack=False),
    Examination("GPU quotas", quotas, needs_cluster=False, needs_stack=False),
    Examination("launches", suspended_launches, needs_cluster=False, needs_stack=False),
    Examination("capacity in the policy", groups_in_policy, needs_cluster=False, needs_stack=False),
)
