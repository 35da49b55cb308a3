"""`doctor`: runs every check, even if others fail. The daily run also posts new failures."""

from datetime import timedelta
from functools import partial
from typing import Annotated, Literal

from nodemedic.commands.live_policy import policy
from nodemedic.commands.set_up import checks, reachability
from nodemedic.commands.set_up.next_steps import way_to_protection
from nodemedic.engine.core import Engine
from nodemedic.engine.intake import Intake
from nodemedic.kit.checks import APPLY_RBAC, Check, Examination, NextStep
from nodemedic.kit.findings import Finding
from nodemedic.kit.fleet import Column, InFleet
from nodemedic.model.admin_requests import ChecksFailed
from nodemedic.model.base import Sample, Stored
from nodemedic.model.clock import now
from nodemedic.model.errors import ServiceError
from nodemedic.model.requests import Hidden, Request
from nodemedic.model.text import count
from nodemedic.present.blocks import Blocks, Code, Paragraph
from nodemedic.views import sections
from nodemedic.world import Snapshot, World


class DoctorRequest(Request):
    """Check the wiring from inside the deployed function."""

    command: Literal["doctor"] = "doctor"
    announce: Annotated[bool, Hidden()] = False


class CheckRow(sections.CheckRow):
    ok: bool


class Diagnosis(Stored):
    ok: bool
    checks: list[CheckRow]
    # None in the answer of an earlier release.
    protected: bool | None = None
    next_steps: list[NextStep] = []


class Known(Stored):
    """The failures that the last daily run found."""

    schema_version: int = 1
    failures: list[str] = []


def examine(request: DoctorRequest, engine: Engine) -> Diagnosis:
    snapshot = Snapshot(World(engine.services), [])
    results = list(reachability.checks(engine.services))
    reachable = all(result.ok for result in results)
    of_remedies = (one for remedy in engine.remedies.values() for one in remedy.checks)
    of_the_policy = Examination("policy", lambda _: policy.check(engine), needs_cluster=False)
    for examination in (
        checks.RBAC,
        of_the_policy,
        *of_remedies,
        *checks.of_the_stack(engine.services),
    ):
        if examination.needs_cluster and not reachable:
            results.append(Check(examination.name, "skipped", "the cluster is out of reach"))
            continue
        try:
            results += examination.run(snapshot)
        except ServiceError as error:
            fix = APPLY_RBAC if error.code == "403" else engine.services.how_to_deploy()
            results.append(Check(examination.name, "failed", f"could not be checked: {error}", fix))
    results += [
        Check(f"{one.kind} {one.name}", "failed", f"it cannot be read, and is left out: {one.why}")
        for one in snapshot.unknown.by_name.values()
    ]
    if request.announce:
        _announce([result for result in results if not result.ok], engine)
    rows = [CheckRow(**result._asdict(), ok=result.ok) for result in results]
    protected, steps = way_to_protection(results, snapshot, engine)
    ok = all(row.ok for row in rows)
    return Diagnosis(ok=ok, checks=rows, protected=protected, next_steps=steps)


def _announce(failures: list[Check], engine: Engine) -> None:
    memory = engine.services.records("doctor", Known, lambda _: timedelta(days=30))
    known = memory.get("daily") or Known()
    if new := {one.name: one for one in failures if one.name not in known.failures}:
        problems = [(one.detail, one.fix or "") for one in new.values()]
        found = ChecksFailed(names=Sample.of(new), problems=problems[:8])
        finding = Finding(at=now(), subject=f"doctor {now().isoformat()}", found=found)
        Intake(engine, 10).accept(finding)
    memory.put("daily", Known(failures=[failure.name for failure in failures]))


def view(diagnosis: Diagnosis, _: object) -> Blocks:
    yield from sections.checks(diagnosis.checks)
    passed = f"{_counted('ok', diagnosis)} of {count(len(diagnosis.checks), 'check')} passed"
    skipped = _counted("skipped", diagnosis)
    yield Paragraph(f"{passed}, with {skipped} skipped." if skipped else f"{passed}.")
    if diagnosis.protected:
        yield Paragraph("The cluster is protected: a node that AWS takes away is drained.", "good")
    if diagnosis.next_steps:
        yield from sections.next_steps(diagnosis.next_steps)


def _counted(status: str, diagnosis: Diagnosis) -> int:
    return sum(check.status == status for check in diagnosis.checks)


def _fleet_notes(diagnosis: Diagnosis) -> Blocks:
    if failed := [check for check in diagnosis.checks if not check.ok]:
        yield from sections.checks(failed)
    for step in diagnosis.next_steps:
        if step.kind in ("evacuate", "dry_run", "paused"):
            yield from (Paragraph(step.why, "warning"), Code(step.do, depth=1))


IN_FLEET = InFleet(
    [
        Column("passed", "Passed", partial(_counted, "ok")),
        Column("failed", "Failed", partial(_counted, "failed")),
        Column("skipped", "Skipped", partial(_counted, "skipped")),
        Column("protected", "Protected", lambda one: one.protected),
    ],
    _fleet_notes,
)
