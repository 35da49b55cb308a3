"""The types and building blocks of `doctor`'s checks. A failure names the command that fixes it."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from nodemedic.model.base import Stored
from nodemedic.model.text import shell, suggestion
from nodemedic.world import Snapshot

APPLY_RBAC = "kubectl apply -f infra/rbac.yaml"
APPLY_POLICY = "nodemedic policy apply YOUR_POLICY_FILE"


class Check(NamedTuple):
    """One row of `doctor`'s output."""

    name: str
    status: Literal["ok", "failed", "skipped"]
    detail: str
    fix: str | None = None
    # It has not failed, but its fix is among the next steps all the same.
    is_advised: bool = False

    @property
    def ok(self) -> bool:
        return self.status != "failed"


class NextStep(Stored):
    """One of the things to do with which `preview` and `doctor` end."""

    # A name that never changes, for scripts.
    kind: str
    why: str
    # A command to paste, or the page of the manual to follow.
    do: str


@dataclass(frozen=True)
class Examination:
    """A function that `doctor` runs to produce checks, and what that function needs."""

    name: str
    run: Callable[[Snapshot], Iterable[Check]]
    needs_cluster: bool = True
    # False if `preview` can run it without a stack, because it only reads the cluster or the
    # policy.
    needs_stack: bool = True


def fixing(name: str, detail: str, fix: str | None) -> NextStep:
    """The step that fixes a check."""
    why = f"{name[0].upper()}{name[1:]}: {detail}"
    return NextStep(kind="check", why=why, do=fix or "docs/runbook.md")


def judged(name: str, fine: str, problem: str | None, fix: str) -> Check:
    """A failed check if there is a `problem`, and otherwise a passed one with the detail `fine`."""
    return Check(name, "failed", problem, fix) if problem else Check(name, "ok", fine)


def unused_role(name: str, right: str, file: str) -> Check:
    """Report a role that the policy does not need. It stays bound until somebody deletes it."""
    unused = f"nodemedic may {right}, which this policy never does"
    return Check(name, "skipped", unused, f"kubectl delete -f {file}")


def named_in_policy(
    key: str, what: str, named: Iterable[str], known: Collection[str]
) -> Iterator[Check]:
    """Fail on names in the policy that match nothing. A typo is valid, but covers nothing."""
    missing = [name for name in dict.fromkeys(named) if name not in known]
    if missing:
        problem = "; ".join(f'no {what} "{name}"{suggestion(name, known)}' for name in missing[:5])
        fix = f"{APPLY_POLICY}  # once {key} is corrected in the policy"
        yield Check(f"{key} in the policy", "failed", problem, fix)


def tag_command(asg: str, tags: dict[str, str]) -> str:
    common = {"ResourceId": asg, "ResourceType": "auto-scaling-group", "PropagateAtLaunch": False}
    # As JSON, because the shorthand form would split a name that holds a comma.
    listed = json.dumps(
        [{**common, "Key": key, "Value": value} for key, value in tags.items()],
        separators=(",", ":"),
    )
    return shell("aws", "autoscaling", "create-or-update-tags", "--tags", listed)
