"""The doctor's checks. Each failure comes with the command that fixes it."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from nodemedic.aws.insights import last_heard
from nodemedic.kit import fixes
from nodemedic.model.clock import minutes, now
from nodemedic.model.cluster import Node
from nodemedic.model.text import count, shell, suggestion
from nodemedic.world import Snapshot

APPLY_RBAC = "kubectl apply -f infra/rbac.yaml"
DEPLOY = "sam build && sam deploy"


class Check(NamedTuple):
    name: str
    status: Literal["ok", "failed", "skipped"]
    detail: str
    fix: str | None = None

    @property
    def ok(self) -> bool:
        return self.status != "failed"


@dataclass(frozen=True)
class Examination:
    name: str
    run: Callable[[Snapshot], Iterable[Check]]
    needs_cluster: bool = True
    # False where `preview` can run it: it judges the cluster or the policy, and only reads.
    needs_stack: bool = True


def judged(name: str, fine: str, problem: str | None, fix: str) -> Check:
    return Check(name, "failed", problem, fix) if problem else Check(name, "ok", fine)


def named_in_policy(
    key: str, what: str, named: Iterable[str], known: Collection[str]
) -> Iterator[Check]:
    """A mistyped name fails no deploy. The policy would silently cover nothing."""
    missing = [name for name in dict.fromkeys(named) if name not in known]
    if missing:
        problem = "; ".join(f'no {what} "{name}"{suggestion(name, known)}' for name in missing[:5])
        fix = f"{DEPLOY}  # once {key} is corrected in the policy"
        yield Check(f"{key} in the policy", "failed", problem, fix)


def metrics_arrive(
    name: str, metric: str, nodes: Sequence[Node], snapshot: Snapshot
) -> Iterator[Check]:
    """From Container Insights, for at least one of `nodes`."""
    if not nodes:
        yield Check(name, "skipped", "nothing needs them")
        return
    world, asked = snapshot.world, nodes[:50]
    cluster = world.settings.cluster
    heard = last_heard(world.metrics, cluster, metric, asked, now() - minutes(15))
    if heard:
        yield Check(name, "ok", f"arriving from {len(heard)} of {count(len(asked), 'node')} asked")
    else:
        silent = "Container Insights has sent none for 15 minutes"
        yield Check(name, "failed", silent, fixes.container_insights(nodes, snapshot))


def tag_command(asg: str, tags: dict[str, str]) -> str:
    common = {"ResourceId": asg, "ResourceType": "auto-scaling-group", "PropagateAtLaunch": False}
    # As JSON, because the shorthand form would split a name that holds a comma.
    listed = json.dumps(
        [{**common, "Key": key, "Value": value} for key, value in tags.items()],
        separators=(",", ":"),
    )
    return shell("aws", "autoscaling", "create-or-update-tags", "--tags", listed)
