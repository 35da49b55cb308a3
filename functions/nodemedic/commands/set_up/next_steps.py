"""What stands between a new stack and a protected cluster, in the order in which to do it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from nodemedic.engine.core import Engine
from nodemedic.engine.guards import EVERYTHING
from nodemedic.kit.checks import APPLY_POLICY, Check, NextStep, fixing
from nodemedic.model.errors import ServiceError
from nodemedic.model.text import count, shell, some
from nodemedic.world import Snapshot

# A later failure often has the same cause as an earlier one, and goes with it.
_MOST_FAILURES = 3


class Way(NamedTuple):
    # No check has failed, and a node that AWS takes away would be drained.
    is_protected: bool
    steps: list[NextStep]


def way_to_protection(checks: Sequence[Check], snapshot: Snapshot, engine: Engine) -> Way:
    failed = [check for check in checks if not check.ok]
    advised = [_fixing(one) for one in checks if one.ok and one.is_advised]
    switched_off = list(_switched_off(snapshot))
    steps = [*_fixes(failed), *_policy(engine), *advised]
    if switched_off and not failed:
        with suppress(ServiceError):
            steps += _drill(snapshot)
    return Way(not (failed or switched_off), [*steps, *switched_off, *_pause(engine)])


def _fixing(check: Check) -> NextStep:
    return fixing(check.name, check.detail, check.fix)


def _fixes(failed: Sequence[Check]) -> Iterator[NextStep]:
    first_with: dict[str, Check] = {}
    for check in failed:
        first_with.setdefault(check.fix or check.name, check)
    yield from map(_fixing, list(first_with.values())[:_MOST_FAILURES])
    if failed:
        why = f"{count(len(failed), 'check')} failed. After these fixes, see what is left."
        yield NextStep(kind="check_again", why=why, do="nodemedic doctor")


def _policy(engine: Engine) -> Iterator[NextStep]:
    versions = engine.services.policy_versions
    if not (versions.packed.stamp or versions.known.file.text):
        yield NextStep(
            kind="policy",
            why="The stack has no policy yet, so the defaults are in force.",
            do=f"{APPLY_POLICY}  # `nodemedic preview --write-policy` saves one to start from",
        )


def _drill(snapshot: Snapshot) -> Iterator[NextStep]:
    nodes = (one for one in snapshot.nodes.values() if one.instance_id and not one.control_plane)
    if name := min((one.name for one in nodes), default=None):
        why = "Before you let it act, rehearse a spot warning. No pod is evicted."
        yield NextStep(kind="drill", why=why, do=shell("nodemedic", "drill", name))


def _not_drained(snapshot: Snapshot) -> list[str]:
    """The groups whose nodes the policy does not let it drain."""
    policy, groups = snapshot.policy, set[str | None]()
    if policy.differs_by_group("evacuate"):
        # If they cannot be read, a check has failed already.
        with suppress(ServiceError):
            groups |= {group.name for group in snapshot.groups}
            groups |= set(map(snapshot.group_of, snapshot.nodes.values()))
    idle = (g for g in groups or {None} if policy.within(g).evacuate.mode in ("off", "notify"))
    return sorted(group or "the cluster" for group in idle)


def _switched_off(snapshot: Snapshot) -> Iterator[NextStep]:
    if groups := _not_drained(snapshot):
        why = f"Under this policy, a node of {some(groups)} that AWS takes away is not drained."
        do = f"{APPLY_POLICY}  # once its evacuate.mode is auto"
        yield NextStep(kind="evacuate", why=why, do=do)
    if snapshot.world.settings.dry_run:
        why = (
            "The stack is a dry run, and drains nothing. `incidents` shows what it would have done."
        )
        yield NextStep(kind="dry_run", why=why, do=snapshot.world.how_to_deploy("DryRun=false"))


def _pause(engine: Engine) -> Iterator[NextStep]:
    """Forced drains go on during a pause, so the cluster still counts as protected."""
    with suppress(ServiceError):
        if pause := engine.guards.ledger().in_force().get(EVERYTHING):
            why = f"{pause.by} has paused all repairs. Once that is no longer needed:"
            yield NextStep(kind="paused", why=why, do="nodemedic resume")
