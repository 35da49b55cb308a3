"""`policy show --node`: the values that scopes give one node and its pods, and why."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from nodemedic.kit.remedy import about_node
from nodemedic.model.base import Stored
from nodemedic.model.clock import clock_time, now
from nodemedic.model.text import some
from nodemedic.model.units import as_written
from nodemedic.policy import SharedPolicy
from nodemedic.policy.changes import as_yaml
from nodemedic.policy.scopes import Reach, changed, strictest
from nodemedic.policy.windows import next_open
from nodemedic.present.blocks import Blocks, Paragraph, Table
from nodemedic.world import Services, World


class ScopedKey(Stored):
    """A key that a scope sets for the node, or for its pods of one namespace."""

    key: str
    value: Any
    namespace: str | None
    # The scope's place in `scopes`, from 0, and what it selects.
    scope: int
    selector: str
    outside_scopes: Any
    # An override has made the value stricter than the scope has it.
    overridden: bool
    # False for a namespace's mode where the node's own, or another namespace's, is stricter.
    applies: bool


class NodePolicy(Stored):
    name: str
    group: str | None
    # Those that have work on the node.
    namespaces: list[str]
    keys: list[ScopedKey]
    window_is_open: bool
    # While none is open. None if its namespaces' windows are never open together.
    window_opens_at: datetime | None


def of_node(name: str, services: Services) -> tuple[NodePolicy, SharedPolicy]:
    """The explanation, and the policy under which the node's remedies run now."""
    world = World(services)
    node = world.nodes.named(name)
    group = about_node(node, world).group
    namespaces = sorted({pod.namespace for pod in world.pods.on_node(node.name) if pod.is_work})
    own = world.policy.within(group)
    of_pods = [own.in_namespace(one) for one in namespaces]
    in_force = _with_strictest_modes(own, of_pods)
    at = now()
    opens = next_open([one.guards.windows for one in of_pods or [own]], at)
    explained = NodePolicy(
        name=node.name,
        group=group,
        namespaces=namespaces,
        keys=[key for one in (None, *namespaces) for key in _keys(group, one, in_force, services)],
        window_is_open=opens == at,
        window_opens_at=None if opens == at else opens,
    )
    return explained, in_force


def _is_a_nodes_mode(policy: SharedPolicy, section: str, name: str) -> bool:
    keys = getattr(policy, section)
    return keys.reach_of(name) is Reach.NODE and bool(keys.is_mode(name))


def _with_strictest_modes(own: SharedPolicy, of_pods: list[SharedPolicy]) -> SharedPolicy:
    policy = changed(own, {"scopes": []})
    for section, name in {key for scope in own.scopes for key in scope.written()}:
        if _is_a_nodes_mode(own, section, name):
            mode = strictest([getattr(getattr(one, section), name) for one in (own, *of_pods)])
            policy = changed(policy, {section: changed(getattr(policy, section), {name: mode})})
    return policy


def _keys(
    group: str | None, namespace: str | None, in_force: SharedPolicy, services: Services
) -> Iterator[ScopedKey]:
    live, written = services.live_policy, services.policy
    top, seen = as_written(live), set()
    for index, (scope, in_file) in enumerate(zip(live.scopes, written.scopes, strict=True)):
        for section, name in scope.written() if scope.fits(group, namespace) else ():
            # The node's own rows already show what a scope without namespaces sets.
            if (section, name) not in seen and (scope.namespaces or namespace is None):
                value = scope.settings(section)[name]
                yield ScopedKey(
                    key=f"{section}.{name}",
                    value=top["scopes"][index][section][name],
                    namespace=namespace,
                    scope=index,
                    selector=scope.selector,
                    outside_scopes=top[section][name],
                    overridden=value != in_file.settings(section)[name],
                    applies=not _is_a_nodes_mode(live, section, name)
                    or value == getattr(getattr(in_force, section), name),
                )
            seen.add((section, name))


def view(node: NodePolicy) -> Blocks:
    group = f"is in {node.group}" if node.group else "is in no group"
    pods = f"has pods of {some(node.namespaces, 10)}" if node.namespaces else "has no work on it"
    yield Paragraph(f"{node.name} {group}, and {pods}.")
    if node.keys:
        yield Table(["Key", "Value", "For", "Set by", "Otherwise"], [*map(_cells, node.keys)])
    else:
        yield Paragraph("No scope sets a key for it.")
    if opens := node.window_opens_at:
        yield Paragraph(f"Its next window opens at {clock_time(opens)}.", "warning")
    elif not node.window_is_open:
        yield Paragraph("The windows of its namespaces are never open together.", "warning")


def _cells(one: ScopedKey) -> list[str]:
    note = " (overridden)" if one.overridden else ""
    note += "" if one.applies else " (a stricter one applies)"
    return [
        one.key,
        as_yaml(one.value) + note,
        f"pods of {one.namespace}" if one.namespace else "the node",
        f"scopes.{one.scope} ({one.selector})",
        as_yaml(one.outside_scopes),
    ]
