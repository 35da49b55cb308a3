"""`policy show`, `policy history` and `override`, and the doctor's check of the policy."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import islice
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, RootModel

from nodemedic.commands import audit
from nodemedic.commands.live_policy import policy_of_node
from nodemedic.commands.live_policy.policy_changes import store_deployed
from nodemedic.engine.core import Engine
from nodemedic.engine.follow_ups import wake_held
from nodemedic.engine.guards import Ledger
from nodemedic.kit.checks import Check
from nodemedic.model import admin_requests as admin
from nodemedic.model.answers import IncidentView
from nodemedic.model.base import Stored
from nodemedic.model.clock import clock_time, now
from nodemedic.model.errors import BadInput
from nodemedic.model.requests import Name, Positional, Request
from nodemedic.model.text import clip, some
from nodemedic.model.units import as_written
from nodemedic.policy import overrides
from nodemedic.policy.changes import as_yaml
from nodemedic.policy.keys import lower_case
from nodemedic.policy.overrides import Override
from nodemedic.present.blocks import Blocks, Code, Heading, Paragraph, Table
from nodemedic.world.policy_versions import PolicyVersion

# An override is for a night or a weekend. A lasting change belongs in the policy file.
_LONGEST = timedelta(days=7)
_MOST_VERSIONS = 100


class PolicyRequest(Request):
    """Show the policy that is in force, with its overrides, or the history of its versions."""

    command: Literal["policy"] = "policy"
    action: Annotated[
        Literal["show", "history"], BeforeValidator(lower_case), Positional("show|history")
    ] = Field("show", description="Only the CLI can apply a policy or roll it back.")
    node: Name | None = Field(None, description="With show: what applies to this node, and why.")


class OverrideRow(Stored):
    key: str
    value: str
    by: str
    reason: str
    until: datetime


class LivePolicy(Stored):
    # Both are those of the version in force, without the overrides.
    version: int | None = None
    hash: str
    # The faults of each newer version that this release cannot read.
    unreadable: dict[int, str] = {}
    # With durations in seconds and sizes in bytes.
    policy: dict[str, Any]
    # The same, with the units of a policy file.
    as_written: dict[str, Any]
    overrides: list[OverrideRow]
    # With --node. `policy` then has the values that apply to that node.
    node: policy_of_node.NodePolicy | None = None


class VersionRow(Stored):
    version: int
    at: datetime
    by: str
    reason: str
    source: str
    restores: int | None
    hash: str
    # The first few keys that it has changed, and how many there were.
    changed: list[str]
    changed_total: int
    in_force: bool


class PolicyAnswer(RootModel[LivePolicy | list[VersionRow]]):
    pass


def override_rows(ledger: Ledger) -> list[OverrideRow]:
    return [OverrideRow(key=key, **dict(one)) for key, one in ledger.overrides_in_force().items()]


def answer(request: PolicyRequest, engine: Engine) -> PolicyAnswer:
    if request.node and request.action != "show":
        raise BadInput("only policy show takes a node")
    return PolicyAnswer(_history(engine) if request.action == "history" else show(request, engine))


def view(answer: PolicyAnswer, _: object) -> Blocks:
    found = answer.root
    return _history_view(found) if isinstance(found, list) else _live_view(found)


def show(request: PolicyRequest, engine: Engine) -> LivePolicy:
    present, rows = store_deployed(engine), override_rows(engine.guards.ledger())
    node, policy = None, engine.services.live_policy
    if request.node:
        node, policy = policy_of_node.of_node(request.node, engine.services)
    return LivePolicy(
        version=present.number,
        hash=present.file.policy.hash,
        unreadable=present.unreadable,
        policy=policy.model_dump(mode="json"),
        as_written=as_written(policy),
        overrides=rows,
        node=node,
    )


def _live_view(live: LivePolicy) -> Blocks:
    overridden = {row.key for row in live.overrides}
    yield Heading(f"In force: {name_of(live.version, live.hash)}")
    yield from unreadable_view(live.unreadable)
    yield from overrides_view(live.overrides)
    yield from policy_of_node.view(live.node) if live.node else ()
    for section, keys in live.as_written.items():
        if keys == []:
            continue
        yield Code(f"{section}:", "strong")
        if isinstance(keys, list):
            yield from (Code(f"- {as_yaml(one)}", depth=1) for one in keys)
            continue
        for key, value in keys.items():
            line, is_overridden = f"{key}: {as_yaml(value)}", f"{section}.{key}" in overridden
            yield (
                Code(f"{line}  # overridden", "warning", 1)
                if is_overridden
                else Code(line, depth=1)
            )


def _history(engine: Engine) -> list[VersionRow]:
    in_force = store_deployed(engine).number

    def row(one: PolicyVersion) -> VersionRow:
        changed = {"changed": one.changed.names, "changed_total": one.changed.total}
        return VersionRow(
            version=one.number, in_force=one.number == in_force, **dict(one) | changed
        )

    return [*map(row, islice(engine.services.policy_versions.newest_first(), _MOST_VERSIONS))]


def _history_view(rows: list[VersionRow]) -> Blocks:
    def cells(row: VersionRow) -> list[str]:
        more = row.changed_total - len(row.changed)
        return [
            f"{row.version} (in force)" if row.in_force else str(row.version),
            f"{row.at:%Y-%m-%d %H:%M} UTC",
            row.by,
            f"rollback to {row.restores}" if row.restores else row.source,
            ", ".join(row.changed) + (f" and {more} more" if more else ""),
            row.reason,
        ]

    yield Table(["Version", "When", "By", "How", "Changed", "Reason"], [*map(cells, rows)])


def name_of(version: int | None, its_hash: str) -> str:
    return (
        f"policy version {version} ({its_hash})" if version else f"the packed policy ({its_hash})"
    )


def unreadable_view(unreadable: dict[int, str]) -> Blocks:
    for number, faults in unreadable.items():
        why = some(faults.splitlines())
        yield Paragraph(
            f"Policy version {number} cannot be read, and is not in force: {why}", "bad"
        )


def check(engine: Engine) -> Iterator[Check]:
    present, packed = store_deployed(engine), engine.services.policy_versions.packed
    version, in_force = present.version, name_of(present.number, present.file.policy.hash)
    roll_back = "nodemedic policy rollback"
    if present.unreadable:
        number = max(present.unreadable)
        why = some(present.unreadable[number].splitlines())
        problem = f"version {number} cannot be read, so {in_force} stays in force: {why}"
        yield Check("policy", "failed", problem, f"{roll_back}  # or deploy the newer release")
    elif version and version.source == "deploy" and packed.differs_from(version.deployed):
        problem = (
            f"{in_force} came with a later build than the stack runs, as after a failed deploy"
        )
        keep = engine.services.how_to_deploy()
        yield Check("policy", "failed", problem, f"{roll_back}  # or, to keep it: {keep}")
    else:
        yield Check("policy", "ok", f"{in_force} is in force")


def overrides_view(rows: list[OverrideRow]) -> Blocks:
    for row in rows:
        setting = f"{row.key}={row.value} until {clock_time(row.until)}"
        yield Paragraph(f"Override: {setting}, by {row.by}. {row.reason}".strip(), "warning")


def override(request: admin.OverrideRequest, engine: Engine) -> IncidentView:
    key, has_value, value = (part.strip() for part in (request.setting or "").partition("="))
    key, wanted = key.lower(), None
    if request.clear:
        if has_value or request.lasts:
            raise BadInput("--clear takes a KEY or nothing, and no value or --for")
    elif not (key and value and request.lasts):
        raise BadInput("expected KEY=VALUE and --for, as in disk.mode=off --for 8h; or --clear")
    elif request.lasts > _LONGEST:
        raise BadInput("an override lasts at most 7d; put a lasting change into the policy")
    else:
        overrides.with_one(engine.services.policy, key, value)
        by, until = request.requested_by, now() + request.lasts
        wanted = Override(value=value.lower(), by=by, reason=request.reason, until=until)

    def change(ledger: Ledger) -> None:
        present = ledger.overrides_in_force()
        if wanted:
            # As with a pause, setting the same value again never shortens an override.
            same = [one for one in (wanted, present.get(key)) if one and one.value == wanted.value]
            ledger.overrides = present | {key: max(same, key=lambda one: one.until)}
        elif key and key not in present:
            raise BadInput(f'"{clip(key, 60)}" is not overridden')
        else:
            ledger.overrides = {name: one for name, one in present.items() if key and name != key}

    if request.dry_run:
        change(ledger := engine.guards.ledger())
    else:
        ledger = engine.guards.amend(change)
        wake_held(engine)
    in_force = {f"{k}={one.value}": one.until for k, one in ledger.overrides_in_force().items()}
    return audit.record(request, admin.Overridden(settings=in_force), engine)
