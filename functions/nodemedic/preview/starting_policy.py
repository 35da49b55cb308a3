"""A policy to start from, fitted to what a preview has seen.

Whatever would spend money, delete data or change a workload is left to the reader: it is in
`notify` mode, or commented out.
"""

import json
import textwrap
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from nodemedic.cluster.workloads import KINDS
from nodemedic.model.cloud import OUR_HOOK
from nodemedic.model.memory_limits import limit_of, was_killed
from nodemedic.model.pods import Pod
from nodemedic.model.text import some
from nodemedic.model.units import quantity
from nodemedic.preview.answer import FoundPrometheus, GroupRow
from nodemedic.preview.drains import Drains

_MOST_NAMES = 20
_TERMINATION_HANDLER_HOOKS = ("NTHLifecycleHook", "termination-handler")
_CLEANER_NAMES = ("clean", "prune", "janitor", "volume-monitor", "image-gc")


class Setting(NamedTuple):
    section: str
    key: str
    value: object
    why: str = ""
    is_suggestion: bool = False


def write(
    cluster: str,
    groups: list[GroupRow],
    pods: list[Pod],
    drains: Drains | None,
    fallbacks: dict[str, list[str]],
    prometheus: FoundPrometheus | None,
) -> str:
    settings = [
        *_evacuate(groups, drains),
        *_capacity(groups, fallbacks),
        *_disk(pods),
        *_memory(pods),
        *_metrics(prometheus),
    ]
    lines = _comment(f"A starting policy for {cluster}. docs/policy.md explains each key.", "")
    for section, its_settings in groupby(settings, key=lambda one: one.section):
        lines.append(f"{section}:")
        for one in its_settings:
            value = one.value if isinstance(one.value, str) else json.dumps(one.value)
            lines += _comment(one.why, "  ")
            lines.append(f"  {'# ' if one.is_suggestion else ''}{one.key}: {value}")
    return "\n".join(lines) + "\n"


def _comment(text: str, indent: str) -> list[str]:
    start = f"{indent}# "
    words = "".join(character if character.isprintable() else " " for character in text)
    return textwrap.wrap(
        words, 80, initial_indent=start, subsequent_indent=start, break_on_hyphens=False
    )


def _evacuate(groups: list[GroupRow], drains: Drains | None) -> Iterator[Setting]:
    yield Setting("evacuate", "mode", "auto")
    hooks = {hook for group in groups for hook in group.hooks or []} - {OUR_HOOK}
    if theirs := sorted(h for h in hooks if any(part in h for part in _TERMINATION_HANDLER_HOOKS)):
        why = "To answer aws-node-termination-handler's hooks, once that is gone:"
        yield Setting("evacuate", "hooks", theirs, why, is_suggestion=True)
    if drains and drains.blocking_volumes:
        volumes = sorted(drains.blocking_volumes)[:_MOST_NAMES]
        why = "These emptyDir volumes stop a chosen drain. Keep those whose data may go:"
        yield Setting("evacuate", "expendable_volumes", volumes, why, is_suggestion=True)
    if drains and drains.single_replicas:
        why = f"To start a second pod first, for {some(sorted(drains.single_replicas))}:"
        yield Setting("evacuate", "surge_single_replicas", True, why, is_suggestion=True)


def _capacity(groups: list[GroupRow], fallbacks: dict[str, list[str]]) -> Iterator[Setting]:
    yield Setting("capacity", "mode", "notify", "`auto` raises a group, which spends money.")
    if unlisted := [g.group for g in groups if g.min == 0 and g.may_be_raised is False]:
        why = "These can be at zero, and no autoscaler is known to look after them."
        yield Setting("capacity", "groups", unlisted[:_MOST_NAMES], why)
    if fallbacks:
        why = "Where launches fail, these on-demand groups could run the same pods."
        yield Setting("capacity", "fallbacks", fallbacks, why)


def _disk(pods: list[Pod]) -> Iterator[Setting]:
    yield Setting("disk", "clean_host", "notify", "`auto` deletes unused images and old journals.")
    daemonsets = sorted({pod.workload for pod in pods if pod.belongs_to_node and not pod.mirror})
    named = (key.split("/") for key in daemonsets)
    cleaners = [
        {"namespace": namespace, "daemonset": name}
        for namespace, name in named
        if any(word in name for word in _CLEANER_NAMES)
    ]
    if cleaners:
        why = "By their names, these may keep the disks clean. To have them restarted first:"
        yield Setting("disk", "cleaners", cleaners, why, is_suggestion=True)


def _memory(pods: list[Pod]) -> Iterator[Setting]:
    limits = {
        (pod.namespace, pod.owner.name): limit
        for pod in pods
        if pod.owner and pod.owner.kind in KINDS
        for container in filter(was_killed, pod.spec.containers)
        if (limit := limit_of(container))
    }
    if limits:
        workloads = [
            {"namespace": namespace, "name": name, "ceiling": quantity(4 * limit)}
            for (namespace, name), limit in sorted(limits.items())[:_MOST_NAMES]
        ]
        yield Setting("memory", "mode", "notify", "`auto` raises their limits.")
        why = "These are being OOM-killed. Each ceiling is four times the present limit."
        yield Setting("memory", "workloads", workloads, why)


def _metrics(found: FoundPrometheus | None) -> Iterator[Setting]:
    if found is None:
        return
    why = "Once it is deployed, `doctor` prints the command that lets the stack read it."
    if not found.is_used:
        why = "To read the cluster's Prometheus instead of CloudWatch:"
    yield Setting("metrics", "source", "prometheus", why, is_suggestion=not found.is_used)
    address = {"service": found.service}
    yield Setting("metrics", "prometheus", address, is_suggestion=not found.is_used)
