"""Gathers a preview, one section after another. What cannot be read stops no other section."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from nodemedic.cluster.budgets import budgets_in
from nodemedic.kit.checks import Examination
from nodemedic.kit.remedy import preview_parts
from nodemedic.kit.scope_checks import SCOPES
from nodemedic.kit.views import Previewing
from nodemedic.model.cloud import Group
from nodemedic.model.errors import ServiceError
from nodemedic.model.karpenter import APPLY_RBAC
from nodemedic.model.text import redact, some
from nodemedic.pools.auto_scaling import AutoScalingPool
from nodemedic.pools.node_pool import KarpenterPool
from nodemedic.pools.readable import readable_node_pools
from nodemedic.preview import finding_prometheus, jobs, sections, starting_policy
from nodemedic.preview.answer import FindingRow, GroupRow, Karpenter, NodeRow, Preview, Unread
from nodemedic.preview.connecting import Target
from nodemedic.preview.drains import Drains
from nodemedic.preview.fallbacks import usable_fallbacks
from nodemedic.preview.stackless import PreviewSnapshot
from nodemedic.remedies.registry import REMEDIES
from nodemedic.views import say_alone
from nodemedic.views.sections import CheckRow
from nodemedic.world import last_nodes
from nodemedic.world.next_nodes import Prospect, prospects_of

T = TypeVar("T")
# What these remedies find is shown in another section.
_SHOWN_ELSEWHERE = ("gpus", "finding")
# The report's detector finds nothing. It only updates records, which a preview does not have.
_NOT_RUN = ("report",)


def survey(target: Target, progress: Callable[[str], None], *, has_policy: bool) -> Preview:
    return _Survey(target, progress, has_policy=has_policy).run()


class _Survey:
    def __init__(
        self, target: Target, progress: Callable[[str], None], *, has_policy: bool
    ) -> None:
        self._target, self._progress, services = target, progress, target.services
        # What each error kept from being read. One missing right may cost several sections.
        self._unread: dict[str, list[str]] = {}
        self._policy_hash = services.policy.hash
        progress("Looking for Prometheus")
        look = partial(finding_prometheus.find, services, has_policy=has_policy)
        self._prometheus = found = self._attempt("the Services", look)
        if found and found.is_used:
            services.policy = finding_prometheus.reading_from(found.service, services.policy)
        self._snapshot = PreviewSnapshot(services)
        self._world = self._snapshot.world

    def run(self) -> Preview:
        target, progress = self._target, self._progress
        snapshot, settings = self._snapshot, self._world.settings
        progress("Reading the nodes and groups")
        self._attempt("the nodes", lambda: snapshot.nodes)
        groups = self._attempt("the groups", lambda: snapshot.groups)
        known = self._prospects(groups or [])
        group_rows = None if groups is None else [self._group_row(one, known) for one in groups]
        node_pools = self._node_pools()
        if node_pools:
            of_node_pools = (sections.node_pool_row(one, snapshot) for one in node_pools)
            group_rows = [*(group_rows or []), *of_node_pools]
        progress("Reading the pods, and planning a drain of each node")
        budgets = self._attempt("the disruption budgets", partial(budgets_in, snapshot.api))
        drains = self._attempt("the pods", partial(Drains, snapshot, budgets))
        nodes = self._node_rows(drains, groups or [], node_pools) if drains else None
        job_rows = self._attempt("the training jobs", partial(jobs.job_rows, snapshot, budgets))
        progress("Looking at stuck pods, sick nodes, monitors and GPUs")
        previewing = Previewing(snapshot, known, self._attempt, say_alone)
        parts = preview_parts(REMEDIES.values())
        of_remedies = {k: v for part in parts for k, v in part.read(previewing).items()}

        progress("Running the detectors, and checking the metrics")
        findings = self._findings()
        checks = sections.merged_by_group(self._checks(), groups or [])
        pods = list(self._world.pods.unfinished()) if drains else []
        fallbacks = self._attempt(
            "the fallbacks",
            partial(usable_fallbacks, group_rows or [], known, nodes or [], pods, snapshot),
        )
        return Preview(
            cluster=settings.cluster,
            context=target.context,
            region=settings.region,
            kubernetes=target.version,
            policy_hash=self._policy_hash,
            groups=group_rows,
            karpenter=self._karpenter(node_pools),
            nodes=nodes,
            jobs=job_rows,
            findings=findings,
            checks=checks,
            unreadable=self._unreadable(),
            prometheus=self._prometheus,
            starting_policy=starting_policy.write(
                settings.cluster, group_rows or [], pods, drains, fallbacks or {}, self._prometheus
            ),
            **of_remedies,
        )

    def _attempt(self, what: str, read: Callable[[], T]) -> T | None:
        try:
            return read()
        except ServiceError as error:
            self._unread.setdefault(redact(str(error)), []).append(what)
            return None

    def _prospects(self, groups: list[Group]) -> list[Prospect]:
        if not groups:
            return []
        self._attempt("the groups' nodes", partial(last_nodes.remember, self._snapshot))
        return (
            self._attempt("the groups' new nodes", partial(prospects_of, groups, self._snapshot))
            or []
        )

    def _group_row(self, group: Group, known: list[Prospect]) -> GroupRow:
        prospect = next((one for one in known if one.group.asg == group.asg), None)
        row = sections.group_row(group, prospect, self._snapshot)
        if group.wants_hook:
            row.hooks = self._attempt("the hooks", partial(self._world.hooks.on_terminate, group))
        return row

    def _node_pools(self) -> list[KarpenterPool]:
        known, why = readable_node_pools(self._snapshot)
        if why:
            self._snapshot.unknown.add("resource", "nodepools.karpenter.sh", why)
        return known

    def _karpenter(self, node_pools: list[KarpenterPool]) -> Karpenter | None:
        """The nodes' labels tell too, for a caller who may not read the NodePools."""
        nodes = (self._attempt("the nodes", lambda: self._snapshot.nodes) or {}).values()
        names = {*(one.name for one in node_pools), *(n.node_pool for n in nodes if n.node_pool)}
        auto_mode = any(one.spec.is_auto_mode for one in node_pools) or any(
            n.is_auto_mode for n in nodes
        )
        if not names:
            return None
        return Karpenter(node_pools=sorted(names), auto_mode=auto_mode, setup=APPLY_RBAC)

    def _node_rows(
        self, drains: Drains, groups: list[Group], node_pools: list[KarpenterPool]
    ) -> list[NodeRow]:
        # Kubernetes' own role `view` may read pods, and no nodes.
        nodes = self._attempt("the nodes", lambda: self._snapshot.nodes) or {}
        names = {*nodes, *(pod.node for pod in self._world.pods.unfinished() if pod.node)}
        each = [*(AutoScalingPool(group, self._world) for group in groups), *node_pools]
        pool_of = {
            n.name: pool for pool in (each if nodes else ()) for n in pool.nodes(self._snapshot)
        }
        instances = (
            self._attempt("the instances", lambda: self._snapshot.instance_of) if nodes else None
        )
        market_of = {name: instance.market for name, instance in (instances or {}).items()}
        rows = []
        for name in sorted(names):
            with self._snapshot.unknown.about("node", name):
                row = drains.on(name, nodes.get(name), pool_of.get(name))
                row.market = market_of.get(name)
                rows.append(row)
        return rows

    def _findings(self) -> list[FindingRow] | None:
        """None if nothing was found and some detector failed, since the answer is then unknown."""
        each = [
            self._attempt(
                f"the {name} detector", partial(sections.findings_of, one, self._snapshot)
            )
            for name, one in REMEDIES.items()
            if name not in (*_SHOWN_ELSEWHERE, *_NOT_RUN)
        ]
        return [row for rows in each for row in rows or []] or (None if None in each else [])

    def _checks(self) -> list[CheckRow]:
        examinations = (one for r in REMEDIES.values() for one in r.checks if not one.needs_stack)

        def run(examination: Examination) -> list[CheckRow]:
            return [CheckRow(**check._asdict()) for check in examination.run(self._snapshot)]

        return [
            row
            for one in (*examinations, SCOPES)
            for row in self._attempt(f'the check "{one.name}"', partial(run, one)) or []
        ]

    def _unreadable(self) -> list[Unread]:
        for one in self._snapshot.unknown.by_name.values():
            self._unread.setdefault(one.why, []).append(f"the {one.kind} {one.name}")
        # That file gives rights to the deployed stack, and none to the person who runs a preview.
        for_the_stack = f". To allow it: {APPLY_RBAC}"
        return [
            Unread(what=some(whats, 6), why=why.removesuffix(for_the_stack))
            for why, whats in self._unread.items()
        ]
