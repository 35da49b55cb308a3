"""Picks the few things that are most worth doing in a cluster, from what a preview has found."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from nodemedic.kit.checks import NextStep, fixing
from nodemedic.kit.remedy import preview_parts
from nodemedic.kit.views import read_answer
from nodemedic.model.text import count, shell, some
from nodemedic.preview.answer import NodeRow, Preview
from nodemedic.remedies.registry import REMEDIES

_MOST_FINDINGS = 4
# What loses work comes first. Then come what would keep nodemedic from helping, and what wastes
# money. A kind that is not listed comes last.
_ORDER = (
    *("sick_nodes", "training_jobs", "spot_losses", "spot_budgets"),
    *("stuck_pods", "monitors", "check", "blocked_drains", "idle_gpus"),
)


def next_steps(
    preview: Preview, policy_file: Path | None, options: Mapping[str, str | None]
) -> list[NextStep]:
    """The last step always leads to a deploy. `policy_file` is the policy to deploy, if any.

    `options` are those that chose the cluster, which the suggested commands must repeat.
    """
    whole = preview.model_dump(mode="json", exclude={"nodes"})
    parts = preview_parts(REMEDIES.values())
    found = [
        *(step for part in parts for step in part.next_steps(read_answer(part.model, whole))),
        *_for_jobs(preview),
        *_for_drains(preview.nodes or [], preview.context),
        *_for_checks(preview),
    ]
    found.sort(key=lambda step: (*_ORDER, step.kind).index(step.kind))
    return [
        *found[:_MOST_FINDINGS],
        *_for_unknowns(preview),
        _deploy(preview, policy_file, options),
    ]


def _for_jobs(preview: Preview) -> Iterator[NextStep]:
    at_risk = (job for job in preview.jobs or () if job.spot_nodes or job.fix)
    if deaf := [job for job in at_risk if not job.hears_notice]:
        names = some(job.job for job in deaf)
        why = f"Let {names} save a checkpoint before an interruption: {deaf[0].problems[0]}."
        do = deaf[0].fix or "docs/training.md#what-your-job-needs"
        yield NextStep(kind="training_jobs", why=why, do=do)


def _for_drains(nodes: list[NodeRow], context: str) -> Iterator[NextStep]:
    on_spot = [node.spot_warning for node in nodes if node.market == "spot"]
    if losing := [note for drain in on_spot for note in drain.losing]:
        pods, first = count(len({note.pod for note in losing}), "pod"), losing[0]
        why = f"A spot interruption would harm {pods}, such as {first.pod}: {first.why}."
        do = "add a replica, keep the data on a volume, or move the pod to an on-demand group"
        yield NextStep(kind="spot_losses", why=why, do=do)
    if refused := [note.pod for drain in on_spot for note in drain.blocking]:
        why = f"A disruption budget would refuse to let {some(refused)} leave a spot node in time."
        do = shell("kubectl", "--context", context, "get", "pdb", "-A") + "  # allow one disruption"
        yield NextStep(kind="spot_budgets", why=why, do=do)
    blocked = [node.chosen_drain for node in nodes if node.chosen_drain.outcome == "refused"]
    if blocked:
        notes = (note for drain in blocked for note in (*drain.blocking, *drain.losing))
        example = next((f", as for {note.pod}: {note.why}" for note in notes), "")
        why = f"A repair could not drain {count(len(blocked), 'node')}{example}."
        do = "docs/draining.md#what-a-chosen-drain-may-not-move"
        yield NextStep(kind="blocked_drains", why=why, do=do)


def _for_checks(preview: Preview) -> Iterator[NextStep]:
    """Only the first failure, since the others are listed above and `doctor` repeats them."""
    if check := next((one for one in preview.checks if one.status == "failed" and one.fix), None):
        yield fixing(check.name, check.detail, check.fix)


def _for_unknowns(preview: Preview) -> Iterator[NextStep]:
    if preview.unreadable:
        why = "Some of the cluster could not be read, so there may be more to do."
        yield NextStep(kind="unreadable", why=why, do="docs/preview.md#what-it-needs")


def _deploy(
    preview: Preview, policy_file: Path | None, options: Mapping[str, str | None]
) -> NextStep:
    def given(*flags: str) -> list[str]:
        return [word for flag in flags if (value := options[flag]) for word in (flag, value)]

    spot = sum(node.market == "spot" for node in preview.nodes or ())
    gain = f", to have {count(spot, 'spot node')} drained in time" if spot else ""
    if policy_file is None:
        do = shell("nodemedic", "preview", *given(*options), "--write-policy", "policy.yaml")
        return NextStep(
            kind="policy", why=f"Save the starting policy, and then deploy{gain}.", do=do
        )
    why = (
        f"In the checkout, deploy with ClusterName {preview.cluster} and DryRun true{gain}."
        " `nodemedic doctor` leads on from there."
    )
    # Every later `sam build` packs that file too, and would otherwise put the defaults back.
    packed, source = "infra/policy.yaml", policy_file.resolve()
    commands = [
        *([] if source.match(packed) else [("cp", "-i", source, packed)]),
        ("kubectl", "--context", preview.context, "apply", "-f", "infra/rbac.yaml"),
        ("sam", "build"),
        ("sam", "deploy", "--guided", "--region", preview.region, *given("--profile")),
    ]
    return NextStep(kind="deploy", why=why, do="\n".join(shell(*words) for words in commands))
