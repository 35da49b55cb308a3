"""Finds the rights that a policy needs and the stack lacks. A policy itself can grant none."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from nodemedic.aws import iam
from nodemedic.commands import declared_rights
from nodemedic.engine.core import Engine
from nodemedic.model.admin_requests import MissingRight
from nodemedic.model.errors import ServiceError
from nodemedic.model.rights import ClusterRight, Permission, Scope
from nodemedic.model.text import some
from nodemedic.policy import SharedPolicy
from nodemedic.runtime.background import side_by_side
from nodemedic.world import World

# A key that is a mode needs no right while it has one of these values.
_INACTIVE = ("off", "notify")


def missing_rights(policy: SharedPolicy, engine: Engine) -> list[MissingRight]:
    written = policy.model_dump(mode="json")
    by_key: dict[tuple[str, str], list[ClusterRight]] = {}
    for right in declared_rights.in_the_cluster():
        keys = (right.policy_key, f"scopes.{right.policy_key}")
        if (
            right.policy_key
            and not right.is_optional
            and any(value not in _INACTIVE for one in keys for value in _values_at(one, written))
        ):
            by_key.setdefault((right.policy_key, right.file), []).append(right)
    world = World(engine.services)
    asked = [partial(_in_the_cluster, rights, written, world) for rights in by_key.values()]
    return [
        *filter(None, side_by_side(asked)),
        *_for_documents(written, world),
        *_for_prometheus(policy, world),
        *_for_growth(written, engine),
    ]


def _values_at(key: str, written: Any) -> list[Any]:
    """What the policy sets for a dotted key, such as `memory.workloads`, in any list on the way."""
    found = [written]
    for name in key.split("."):
        values = (one.get(name) for one in found if isinstance(one, dict))
        found = [one for value in values for one in (value if isinstance(value, list) else [value])]
    return [one for one in found if one]


def _in_the_cluster(rights: list[ClusterRight], written: Any, world: World) -> MissingRight | None:
    """These rights share a key and a file."""
    key, fix = rights[0].policy_key, f"kubectl apply -f infra/{rights[0].file}"
    # Where the policy names namespaces, a RoleBinding in each of them is enough.
    named = sorted(set(_values_at(rights[0].namespaces_key or f"{key}.namespace", written)))

    def is_granted(one: Permission, namespace: str) -> bool:
        if world.access.we_may(*one, namespace or None):
            return True
        return bool(named) and all(world.access.we_may(*one, name) for name in named)

    try:
        lacking = [
            f"{one.verb} {one.resource}"
            for right in rights
            for one in right.each()
            if not is_granted(one, right.namespace)
        ]
    except ServiceError as error:
        return MissingRight(key=key, problem=f"it could not be checked: {error}", fix=fix)
    problem = f"nodemedic may not {some(lacking, 8)}"
    return MissingRight(key=key, problem=problem, fix=fix) if lacking else None


def _for_documents(written: Any, world: World) -> Iterator[MissingRight]:
    key, prefix = "rules.steps.document", world.settings.document_prefix
    if outside := [
        one for one in _values_at(key, written) if not (prefix and one.startswith(prefix))
    ]:
        yield MissingRight(
            key=key,
            problem=f"the stack's role may not run {some(outside, 8)}",
            fix=world.how_to_deploy("the start of their names as DocumentPrefix"),
        )


def _for_growth(written: Any, engine: Engine) -> Iterator[MissingRight]:
    """The template grants the right, but only on tagged volumes, and an account may deny it."""
    key, services = "disk.grow", engine.services
    modes = {*_values_at(key, written), *_values_at(f"scopes.{key}", written)}
    if modes.isdisjoint(("auto", "approve")):
        return
    settings, world = services.settings, World(services)
    rights = [one for one in declared_rights.in_aws() if one.scope is Scope.VOLUMES]
    try:
        nodes = (one for one in world.nodes.all() if not one.is_auto_mode)
        volumes = world.ebs.attached_to(one.instance_id for one in nodes if one.instance_id)
        own = (one for one in volumes if not one.is_a_pods)
        if untagged := [one.id for one in own if not one.is_tagged_for(settings.cluster)]:
            problem = f"the stack's role may not modify {some(untagged)}, without the cluster's tag"
            yield MissingRight(key=key, problem=problem, fix="nodemedic doctor")
        if denied := [one.action for one in iam.denials(services.aws, settings, rights)]:
            problem = f"the stack's role may not call {some(denied)}"
            yield MissingRight(key=key, problem=problem, fix="nodemedic doctor")
    except ServiceError as error:
        problem = f"it could not be checked: {error}"
        yield MissingRight(key=key, problem=problem, fix="nodemedic doctor")


def _for_prometheus(policy: SharedPolicy, world: World) -> Iterator[MissingRight]:
    """The role may use only the secret and the workspace that the stack's parameters name."""
    if policy.metrics.source != "prometheus":
        return
    named, settings = policy.metrics.prometheus, world.settings
    for key, wanted, granted, parameter in (
        ("secret", named.secret, settings.prometheus_secret, "PrometheusSecretArn"),
        ("workspace", named.workspace, settings.prometheus_workspace, "PrometheusWorkspaceArn"),
    ):
        # The policy may give a name or an id, which is then a part of the ARN.
        if wanted not in granted:
            yield MissingRight(
                key=f"metrics.prometheus.{key}",
                problem=f"the stack's role may not use that {key}",
                fix=world.how_to_deploy(f"its ARN as {parameter}"),
            )
