"""Installs the simulated Karpenter with its first pool, and runs its control loop.

The loop takes all steps in turn, shortly after a watched object changes or a step's timer expires.
Each step looks at the present state, so a write that fails is simply made again in a later round.
"""

import asyncio
import dataclasses
import re
import time
from collections import Counter

from nodemedic_sandbox.account import Json
from nodemedic_sandbox.aws import instance_types
from nodemedic_sandbox.aws.groups import Instance
from nodemedic_sandbox.aws.machines import Machines
from nodemedic_sandbox.cluster.control_plane import Plane
from nodemedic_sandbox.cluster.node_status import GPU
from nodemedic_sandbox.errors import SandboxError
from nodemedic_sandbox.karpenter import manifests, pools
from nodemedic_sandbox.karpenter.claims import new_claim
from nodemedic_sandbox.karpenter.cloud import BAD_KEY, FAILURES, NO_CAPACITY, Cloud, instance_id_of
from nodemedic_sandbox.karpenter.cluster import Cluster, path_of
from nodemedic_sandbox.karpenter.conditions import Verdict, is_true
from nodemedic_sandbox.karpenter.context import Context
from nodemedic_sandbox.karpenter.emptiness import Emptiness
from nodemedic_sandbox.karpenter.interruptions import Interruptions
from nodemedic_sandbox.karpenter.lifecycle import Lifecycle
from nodemedic_sandbox.karpenter.offerings import offerings_for
from nodemedic_sandbox.karpenter.provisioner import Provisioner
from nodemedic_sandbox.karpenter.recorder import Recorder
from nodemedic_sandbox.karpenter.termination import Termination
from nodemedic_sandbox.memory.kube.objects import KINDS
from nodemedic_sandbox.memory.kube.patches import with_removals
from nodemedic_sandbox.specs import PoolSpec
from nodemedic_sandbox.stack.triggers import Bus
from nodemedic_sandbox.tasks import Tasks, until

# In seconds, how long changes gather before a round, and the wait after a round that failed.
_LAG, _AFTER_A_FAILURE = 0.03, 1
_FIXED = ("name", "size", "static", "auto_mode")


class Karpenter:
    def __init__(
        self, plane: Plane, tasks: Tasks, bus: Bus, machines: Machines, without_ssm: set[str]
    ) -> None:
        self._plane, self._tasks = plane, tasks
        self._woken, self._turn = asyncio.Event(), asyncio.Lock()
        self._cluster = Cluster(plane.api, self._woken.set)
        self._cloud = Cloud(machines, without_ssm)
        self._context = context = Context(self._cluster, self._cloud, Recorder(plane.api))
        self._lifecycle, self._interruptions = Lifecycle(context), Interruptions(context)
        self._steps = (
            self._interruptions.run,
            lambda: pools.report_classes(context),
            lambda: pools.report_pools(context),
            lambda: pools.scale_static_pools(context),
            Provisioner(context).run,
            self._lifecycle.run,
            Emptiness(context).run,
            Termination(context).run,
        )
        self._watched: set[str] = set()
        bus.listeners.append(self._hear)
        tasks.spawn(self._keep_running())

    async def add_pool(self, spec: PoolSpec) -> list[Instance]:
        """The first nodes are launched as if a pod had asked for each, and boot at once."""
        _check(spec)
        if spec.reserved is not None and spec.size > spec.reserved:
            raise SandboxError(f"a reservation of {spec.reserved} cannot hold {spec.size} nodes")
        manifest, kind = manifests.node_pool(spec), manifests.class_kind(spec).name
        async with self._turn:
            if self._cluster.find("NodePool", spec.name):
                raise SandboxError(f'there is a pool "{spec.name}" already')
            await self._install(kind)
            self._cloud.configure(spec)
            if not self._cluster.find(kind, spec.name):
                await self._cluster.create(kind, manifests.node_class(spec))
            pool = await self._cluster.create("NodePool", manifest)
            instances = [await self._launch_first(pool, spec, index) for index in range(spec.size)]

        async def is_settled() -> bool:
            is_slow = spec.gpu_after or (spec.startup_taints and spec.startup_time)
            stage = "Launched" if not spec.join else "Registered" if is_slow else "Initialized"
            claims = self._cluster.all("NodeClaim")
            there = {instance_id_of(one) for one in claims if is_true(one, stage)}
            counted = self._cluster.find("NodePool", spec.name)["status"].get("nodes", -1)
            return counted >= spec.size and all(one.id in there for one in instances)

        await until(is_settled, f"the nodes of {spec.name}")
        return instances

    async def configure_pool(self, name: str, changes: Json) -> None:
        if not (old := self._cloud.pools.get(name)):
            raise SandboxError(f'no pool "{name}"; see kubectl get nodepools')
        if fixed := changes.keys() - (vars(old).keys() - set(_FIXED)):
            raise SandboxError(f"a pool's {min(fixed)} cannot be changed")
        _check(new := dataclasses.replace(old, **changes))
        before, after = (manifests.node_pool(one)["spec"] for one in (old, new))
        async with self._turn:
            self._cloud.configure(new)
            # What somebody has since changed in the NodePool, such as its replicas, stays.
            patch = {
                key: value
                for key, value in with_removals(before, after).items()
                if before.get(key) != after.get(key)
            }
            if patch and (pool := self._cluster.find("NodePool", name)):
                await self._cluster.patch(pool, {"spec": patch})
            if (old.os_image, old.breaks_gpus) != (new.os_image, new.breaks_gpus):
                await self._mark_drifted(name)
            await pools.report_classes(self._context)
            await pools.report_pools(self._context)

    async def _mark_drifted(self, pool: str) -> None:
        """Unlike the real Karpenter, this one goes on to replace none of them."""
        for host in self._cluster.claimed():
            if host.pool == pool:
                await self._cluster.report(host.claim, {"Drifted": Verdict("True", "AMIDrift")})

    async def _install(self, class_kind: str) -> None:
        api = self._plane.api
        if not self._watched:
            await self._plane.apply_rbac("infra/rbac-karpenter.yaml")
        if class_kind == "NodeClass":
            self._context.events.component = "eks-auto-mode/compute"
        kinds = ("Node", "Pod", "NodePool", "NodeClaim", class_kind)
        new = [KINDS[name] for name in kinds if name not in self._watched]
        custom = [kind for kind in new if kind.is_custom]
        for kind in custom:
            await api.apply(manifests.definition(kind))

        async def are_served() -> bool:
            paths = [p for k in custom for p in (f"/apis/{k.api_version}", path_of(k.name))]
            return all([await api.attempt("GET", path) for path in paths])

        await until(are_served, "Karpenter's CRDs")
        for kind in new:
            self._watched.add(kind.name)
            self._tasks.spawn(self._cluster.watch(kind.name))

    async def _launch_first(self, pool: Json, spec: PoolSpec, index: int) -> Instance:
        offerings = offerings_for(pool["spec"]["template"]["spec"], spec.reservation_id)
        offering = offerings[index % (len(spec.zones) or 1)]
        requests = None if spec.static else +Counter(pods=1000, **{GPU: offering.resources[GPU]})
        claim = await self._cluster.create("NodeClaim", new_claim(pool, [offering], requests))
        return await self._lifecycle.launch(claim, offering, boot_time=0, launch_error=None)

    def _hear(self, event: Json) -> None:
        self._interruptions.hear(event)
        self._woken.set()

    async def _keep_running(self) -> None:
        timers = self._context.timers
        while True:
            await self._woken.wait()
            await asyncio.sleep(_LAG)
            self._woken.clear()
            # As a task of its own, a round that fails is logged and does not end the loop.
            await asyncio.wait([done := self._tasks.spawn(self._take_steps())])
            has_failed = done.cancelled() or done.exception()
            wait = _AFTER_A_FAILURE if has_failed else timers.next_at - time.time()
            alarm = self._tasks.later(wait, self._woken.set)
            await self._woken.wait()
            alarm.cancel()

    async def _take_steps(self) -> None:
        async with self._turn:
            self._context.timers.begin_round()
            for step in self._steps:
                await step()


def _check(spec: PoolSpec) -> None:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9.]{0,55}[a-z0-9])?", spec.name):
        raise SandboxError(f'"{spec.name}" is no name for a pool; use a-z, 0-9 and -')
    instance_types.describe(spec.type)
    for name in ("size", "limit_gpus", "limit_nodes", "reserved"):
        if (getattr(spec, name) or 0) < 0:
            raise SandboxError(f"{name.replace('_', '-')} cannot be negative")
    if spec.static and spec.limit_gpus is not None:
        raise SandboxError("a static pool can limit only its number of nodes, not its GPUs")
    for what, code, known in (
        ("launch error", spec.launch_error, [*NO_CAPACITY, *FAILURES, BAD_KEY]),
        ("class error", spec.class_error, [*pools.CLASS_ERRORS]),
    ):
        if code and code not in known:
            raise SandboxError(f'unknown {what} "{code}"; use {", ".join(known)}')
