"""`nodemedic preview`."""

from pathlib import Path
from typing import Annotated

import typer

from nodemedic.cli import output
from nodemedic.cli.files import read_file, write_file
from nodemedic.cli.stack import AsJson, Profile, Region
from nodemedic.model.errors import BadInput
from nodemedic.policy import read_policy
from nodemedic.present import terminal


def preview(
    policy: Annotated[
        str | None, typer.Option(help="A policy file to try; the defaults if left out.")
    ] = None,
    context: Annotated[str | None, typer.Option(help="The kubeconfig's context.")] = None,
    cluster: Annotated[
        str | None, typer.Option(help="The cluster's name in AWS tags, if it is not found.")
    ] = None,
    write_policy: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the starting policy as a new file.")
    ] = None,
    profile: Profile = None,
    region: Region = None,
    as_json: AsJson = False,
) -> None:
    """Show what nodemedic would find and do in your cluster. It needs no stack, and only reads."""
    # The `kubernetes` package is slow to import, and no other command needs it.
    from nodemedic.preview import connect, next_steps, survey, view

    if write_policy and write_policy.exists():
        raise BadInput(f"{write_policy} exists already; give --write-policy a new file")
    chosen = read_policy(b"" if policy is None else read_file(policy), policy or "")
    target = connect(chosen, context, cluster)
    with output.progress() as progress:
        report = survey(target, progress, has_policy=policy is not None)
    if write_policy:
        write_file(write_policy, report.starting_policy, may_replace=False)
    own_policy = Path(policy) if policy and policy != "-" else None
    options = {"--context": context, "--cluster": cluster, "--profile": profile, "--region": region}
    report.next_steps = next_steps(report, own_policy or write_policy, options)
    if as_json:
        output.as_json(report.model_dump(mode="json"))
    else:
        terminal.show(view(report, write_policy, has_policy=policy is not None))
