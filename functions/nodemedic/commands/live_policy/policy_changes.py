"""`policy apply` and `policy rollback`, and the version that a deploy brings.

All three store the next version in the same way. They then tell Slack, and wake the open incidents
so that none sleeps through the change.
"""

import contextlib
from collections.abc import Iterator

from nodemedic.commands import audit
from nodemedic.commands.live_policy.policy_rights import missing_rights
from nodemedic.engine.core import Engine
from nodemedic.engine.follow_ups import wake
from nodemedic.model import admin_requests as admin
from nodemedic.model.base import Sample, Stored
from nodemedic.model.clock import clock_time, now
from nodemedic.model.errors import BadInput, ServiceError
from nodemedic.policy.changes import KeyChange, are_written_alike, changes_between
from nodemedic.policy.reader import PolicyFile, read_policy_file
from nodemedic.present.blocks import Blocks, Code, Paragraph
from nodemedic.world.policy_versions import NOW, InForce, PolicyVersion

_MOST_LINES_IN_SLACK = 20


class Applied(Stored):
    """The answer to an apply or a rollback."""

    # The version that is in force afterwards. After a dry run it equals `previous`.
    version: int
    previous: int
    previous_by: str
    hash: str
    dry_run: bool
    # False if the version in force already says the same.
    is_new: bool
    changes: list[KeyChange]
    # The changed keys for which an override still applies instead.
    overridden: list[str]
    missing_rights: list[admin.MissingRight]


def apply(request: admin.ApplyPolicyRequest, engine: Engine) -> Applied:
    if request.policy is None:
        raise BadInput("apply-policy: policy: expected the text of a policy file")
    file = read_policy_file(request.policy.encode(), request.file)
    # The version keeps the text. In the audit trail it would only take up room.
    recorded = request.model_copy(update={"policy": None})
    return _replace(_expected(request, engine), file, None, recorded, engine)


def roll_back(request: admin.RollBackPolicyRequest, engine: Engine) -> Applied:
    present, versions = _expected(request, engine), engine.services.policy_versions
    assert present.latest
    newest = present.latest.number
    if request.to is None:
        target = next(
            _readable(one for one in versions.newest_first() if one.number < newest), None
        )
        if target is None:
            raise BadInput(f"there is no version before {newest} to roll back to")
    elif (target := versions.get(request.to)) is None:
        raise BadInput(f"there is no version {request.to}; the latest is {newest}")
    try:
        file = target.file
    except BadInput as error:
        raise BadInput(f"this release cannot read version {target.number}:\n{error}") from None
    return _replace(present, file, target.number, request, engine)


def store_deployed(engine: Engine) -> InForce:
    """The policy in force. If a deploy has changed the packed file, this stores it first.

    The sweep calls this, and so does every command that names a version.
    """
    versions = engine.services.policy_versions
    present, packed = versions.current(), versions.packed
    if present.latest and not packed.replaces(present.latest.deployed):
        return present
    before = next(_readable(versions.newest_first(page=1)), None) if present.latest else None
    changes = changes_between(before.file.policy, packed.file.policy) if before else []
    request = admin.ApplyPolicyRequest(
        requested_by="sam deploy" if packed.stamp else "the defaults"
    )
    version = _after(present, packed.file, changes, request, "deploy")
    version.deployed = packed.stamp
    stored = versions.add(version)
    after = versions.current(NOW)
    if not _is_ours(stored, version):
        # Usually another function has just stored the same file, but it may have been an apply.
        return store_deployed(engine)
    if present.latest:
        # Whoever deploys knows of it, but whoever applied the version that it replaces may not.
        if present.latest.source != "deploy":
            _announce(stored, changes, missing_rights(packed.file.policy, engine), request, engine)
        _wake_open_incidents(engine)
    return after


def _expected(request: admin.PolicyChange, engine: Engine) -> InForce:
    present = store_deployed(engine)
    assert present.latest, "the packed policy is always stored as the first version"
    if request.if_version not in (None, present.latest.number):
        raise _overtaken(f"version {request.if_version} was expected", present.latest)
    return present


def _replace(
    present: InForce,
    file: PolicyFile,
    restores: int | None,
    request: admin.PolicyChange,
    engine: Engine,
) -> Applied:
    versions, latest = engine.services.policy_versions, present.latest
    assert latest
    changes = changes_between(present.file.policy, file.policy)
    is_new = bool(present.unreadable) or not are_written_alike(present.file.policy, file.policy)
    overrides, missing = (
        engine.guards.ledger().overrides_in_force(),
        missing_rights(file.policy, engine),
    )
    stored = latest
    if is_new and not request.dry_run:
        version = _after(present, file, changes, request, "rollback" if restores else "apply")
        version.restores = restores
        if not _is_ours(stored := versions.add(version), version):
            raise _overtaken("somebody else has just changed the policy", stored)
        with contextlib.suppress(ServiceError):
            versions.current(NOW)
        _announce(stored, changes, missing, request, engine)
        _wake_open_incidents(engine)
    return Applied(
        version=stored.number,
        previous=latest.number,
        previous_by=latest.by,
        hash=file.policy.hash,
        dry_run=request.dry_run,
        is_new=is_new,
        changes=changes,
        overridden=[key for key in _changed_keys(changes, present, file) if key in overrides],
        missing_rights=missing,
    )


def _changed_keys(changes: list[KeyChange], present: InForce, file: PolicyFile) -> Iterator[str]:
    """As an override names them. All the rules are one change, but each has a mode to override."""
    yield from (one.key for one in changes)
    for rule in file.policy.rules:
        before = present.file.policy.rule(rule.name)
        if before is None or before.mode != rule.mode:
            yield f"rules.{rule.name}.mode"


def _after(
    present: InForce,
    file: PolicyFile,
    changes: list[KeyChange],
    request: admin.PolicyChange,
    source: str,
) -> PolicyVersion:
    latest = present.latest
    return PolicyVersion(
        number=latest.number + 1 if latest else 1,
        at=now(),
        by=request.requested_by,
        reason=request.reason,
        source=source,
        text=file.text,
        hash=file.policy.hash,
        changed=Sample.of(one.key for one in changes),
        deployed=latest.deployed if latest else None,
    )


def _is_ours(stored: PolicyVersion, version: PolicyVersion) -> bool:
    """The SDK repeats a write whose answer was lost, and then finds the number taken by itself."""
    return stored.id == version.id


def _readable(versions: Iterator[PolicyVersion]) -> Iterator[PolicyVersion]:
    return (version for version in versions if version.is_readable)


def _overtaken(cause: str, latest: PolicyVersion) -> BadInput:
    return BadInput(
        f"Nothing was changed: {cause}. The latest is version {latest.number}, by {latest.by} at"
        f" {clock_time(latest.at)}. See `nodemedic policy history`, and then try again."
    )


def _announce(
    version: PolicyVersion,
    changes: list[KeyChange],
    missing: list[admin.MissingRight],
    request: admin.PolicyChange,
    engine: Engine,
) -> None:
    lines = [line for change in changes for line in change.lines()]
    outcome = admin.PolicyChanged(
        version=version.number,
        source=version.source,
        restores=version.restores,
        changes=Sample.of(lines, _MOST_LINES_IN_SLACK),
        missing_rights=missing[:_MOST_LINES_IN_SLACK],
    )
    audit.record(request, outcome, engine)


def _wake_open_incidents(engine: Engine) -> None:
    """The version is stored by now, so a failure here must not look like a failed command."""
    with contextlib.suppress(ServiceError):
        for incident in engine.store.open_ones():
            wake(incident, engine)


def view(applied: Applied, _: object) -> Blocks:
    present = f"version {applied.previous}, by {applied.previous_by}"
    if not applied.is_new:
        yield Paragraph(f"Nothing to change: the policy in force says the same ({present}).")
    else:
        yield Paragraph(f"Compared with {present}:", "strong")
        yield from (Code(line, depth=1) for one in applied.changes for line in one.lines())
        if not applied.changes:
            yield Paragraph("No value changes.", depth=1)
    for key in applied.overridden:
        yield Paragraph(f"{key} is overridden, and stays so until that override ends.", "warning")
    for right in applied.missing_rights:
        yield Paragraph(f"{right.key} needs a right: {right.problem}.", "warning")
        yield Code(right.fix, depth=1)
    if applied.dry_run:
        yield Paragraph("Dry run, nothing was changed.")
    elif applied.is_new:
        yield Paragraph(f"Stored as version {applied.version}, in force within a minute.", "good")
