"""Simulates all nodes' kubelets with two watches.

A pod's status is written only when its health changes, so a test's own patches are not overwritten
in between.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import aiohttp

from nodemedic_sandbox.account import Json
from nodemedic_sandbox.cluster import pod_status
from nodemedic_sandbox.cluster.api import Api
from nodemedic_sandbox.cluster.containers import Container, Containers
from nodemedic_sandbox.cluster.node_status import node_status, resources
from nodemedic_sandbox.cluster.pod_status import Health, Pod
from nodemedic_sandbox.errors import KubeError
from nodemedic_sandbox.tasks import Tasks

_LOOPING = ("crashing", "out-of-memory")
# As `dcgmi diag` exits when a test has failed.
_FAILED_UNDER_LOAD = 226


@dataclass(slots=True)
class _Run:
    pod: Pod
    started: float
    reported: Health | None
    restarts: int = 0
    next_restart: float = 0
    told_to_stop: float | None = None
    exited: bool = False
    is_past_deadline: bool = False
    writing: bool = False
    timer: asyncio.TimerHandle | None = None
    # Set for a pod whose command runs.
    container: Container | None = None
    is_on_bad_gpus: bool = False

    @property
    def exit_code(self) -> int | None:
        if self.container:
            return self.container.exit_code
        if self.told_to_stop is not None or self.pod.exit_code is None:
            return None
        return self.pod.exit_code or (_FAILED_UNDER_LOAD if self.is_on_bad_gpus else 0)


class Kubelets:
    def __init__(self, api: Api, tasks: Tasks, port: int, containers: Containers) -> None:
        self._api, self._tasks, self.port = api, tasks, port
        self._containers = containers
        self._runs: dict[str, _Run] = {}
        self._on_node: defaultdict[str, set[str]] = defaultdict(set)
        self._node_names: dict[str, str] = {}
        self._registered: set[str] = set()
        self._off: set[str] = set()
        self._vacated: set[tuple[str, str]] = set()
        self._under_disk_pressure: set[str] = set()
        # The nodes whose GPU driver is not ready yet.
        self.validating: set[str] = set()
        self.fails_under_load: Callable[[str], bool] = lambda node: False
        self.logs: dict[str, str] = {}
        # Called with the node and the DaemonSet when a DaemonSet's pod has a Ready replacement.
        self.on_replaced: list[Callable[[str, str], None]] = []

    def start(self) -> None:
        nodes, pods = "/api/v1/nodes?fieldSelector=", "/api/v1/pods?fieldSelector=spec.nodeName!="
        self._tasks.spawn(self._api.follow(nodes, self._node_changed, self._node_removed))
        self._tasks.spawn(self._api.follow(pods, self._pod_changed, self._pod_removed))

    def serves(self, uid: str) -> bool:
        return uid in self._runs

    def log_of(self, namespace: str, name: str) -> str:
        written = self._containers.log(namespace, name)
        given = self.logs.get(f"{namespace}/{name}", "")
        return written.read_text(errors="replace") if written.exists() else given

    def end_processes(self, node: str) -> None:
        """Kill the node's container processes, as a power loss would."""
        for uid in self._on_node[node]:
            if container := self._runs[uid].container:
                container.kill()

    async def switch_off(self, node: str) -> None:
        self._off.add(node)
        unready = {"status": {"conditions": pod_status.readiness(False)}}
        for run in [self._runs[uid] for uid in self._on_node[node]]:
            run.reported = None
            await self._api.attempt("PATCH", f"{run.pod.path}/status", unready)

    def switch_on(self, node: str) -> None:
        self._off.discard(node)
        self._sync_node(node)

    def end_validation(self, node: str) -> None:
        self.validating.discard(node)
        self._sync_node(node)

    def _node_changed(self, node: Json) -> None:
        name, uid = node["metadata"]["name"], node["metadata"]["uid"]
        conditions = {c["type"]: c["status"] for c in node.get("status", {}).get("conditions", [])}
        pressed = self._under_disk_pressure
        (pressed.add if conditions.get("DiskPressure") == "True" else pressed.discard)(name)
        if uid in self._node_names:
            return
        self._node_names[uid] = name
        self._registered.add(name)
        given = node.get("status", {})
        if not given.get("conditions"):
            status = node_status(self.port, resources(cpus=8, memory_mib=32768))
            for key in ("capacity", "allocatable"):
                status[key] |= given.get(key, {})
            patch = {"status": status}
            self._tasks.spawn(self._api.attempt("PATCH", f"/api/v1/nodes/{name}/status", patch))
        self._sync_node(name)

    def _node_removed(self, uid: str) -> None:
        self._registered.discard(self._node_names.pop(uid, ""))

    def _pod_changed(self, raw: Json) -> None:
        pod = Pod.read(raw)
        if run := self._runs.get(pod.uid):
            run.pod = pod
        else:
            run = _Run(pod, time.time(), "ready" if pod.phase == "Running" else None)
            if pod.uses_gpus and pod.exit_code is not None:
                run.is_on_bad_gpus = self.fails_under_load(pod.node)
            self._runs[pod.uid] = run
            self._on_node[pod.node].add(pod.uid)
            if pod.deadline:
                self._tasks.later(pod.deadline, partial(self._expire, run))
            if pod.runs_command:
                run.container = Container(raw, self._containers, partial(self._sync, run))
        if run.container and pod.node not in self._off:
            run.container.see(raw)
        if pod.grace is not None and run.told_to_stop is None:
            run.told_to_stop = time.time()
        self._sync(run)

    def _pod_removed(self, uid: str) -> None:
        if run := self._runs.pop(uid, None):
            self._on_node[run.pod.node].discard(uid)
            if run.container:
                run.container.kill()
            if run.pod.daemonset:
                self._vacated.add((run.pod.node, run.pod.daemonset))

    def _sync_node(self, node: str) -> None:
        for uid in self._on_node[node]:
            self._sync(self._runs[uid])

    def _sync(self, run: _Run) -> None:
        pod, now = run.pod, time.time()
        served = pod.node in self._registered and pod.node not in self._off
        if run.writing or run.exited or not served or pod.uid not in self._runs:
            return
        finished = pod.phase in ("Succeeded", "Failed")
        if run.told_to_stop is not None and run.container and run.container.is_active:
            self._stop_command(run, run.container, run.told_to_stop + (pod.grace or 0) - now)
        elif run.told_to_stop is not None:
            exits = run.told_to_stop + min(pod.exit_after, pod.grace or 0)
            if finished or now >= exits:
                self._write(run, "stopped")
            else:
                self._wake(run, exits - now)
        elif finished:
            return
        elif run.is_past_deadline:
            self._write(run, "expired")
        elif self._refuses(run):
            self._write(run, "rejected")
        elif pod.phase == "Pending" and pod.validates and pod.node in self.validating:
            if run.reported is None:
                self._write(run, "initializing")
        elif pod.phase == "Pending" and now < run.started + pod.ready_after:
            if run.reported is None:
                self._write(run, "starting")
            else:
                self._wake(run, run.started + pod.ready_after - now)
        elif run.container:
            self._keep_running(run, run.container)
        elif run.reported != pod.health or (pod.health in _LOOPING and now >= run.next_restart):
            self._write(run, pod.health)
        elif pod.health in _LOOPING:
            self._wake(run, run.next_restart - now)
        elif pod.exit_code is not None:
            if (left := run.started + pod.ready_after + pod.run_for - now) > 0:
                self._wake(run, left)
            else:
                self._write(run, "ended")

    def _expire(self, run: _Run) -> None:
        run.is_past_deadline = True
        if run.container:
            run.container.kill()
        self._sync(run)

    def _stop_command(self, run: _Run, container: Container, grace_left: float) -> None:
        if grace_left > 0:
            container.terminate()
            self._wake(run, grace_left)
        else:
            container.kill()

    def _keep_running(self, run: _Run, container: Container) -> None:
        if container.is_active:
            health: Health = run.pod.health if container.is_running else "starting"
            if run.reported != health and (container.is_running or run.reported is None):
                self._write(run, health)
        elif container.exit_code is None:
            container.start()
            self._keep_running(run, container)
        elif not container.restarts:
            self._write(run, "ended")
        elif run.reported != "crashing":
            self._write(run, "crashing")
        elif time.time() < run.next_restart:
            self._wake(run, run.next_restart - time.time())
        else:
            container.start()
            run.reported = "starting"

    def _refuses(self, run: _Run) -> bool:
        """Under disk pressure, a kubelet admits only critical pods, regardless of tolerations."""
        is_new = run.pod.phase == "Pending" and run.reported in (None, "rejected")
        return is_new and run.pod.node in self._under_disk_pressure and not run.pod.critical

    def _wake(self, run: _Run, seconds: float) -> None:
        if run.timer:
            run.timer.cancel()
        run.timer = self._tasks.later(seconds, lambda: self._sync(run))

    def _write(self, run: _Run, health: Health) -> None:
        run.writing = True
        self._tasks.spawn(self._carry_out(run, health))

    async def _carry_out(self, run: _Run, health: Health) -> None:
        pod = run.pod
        try:
            done = await (self._exit(run) if health == "stopped" else self._report(run, health))
        except (aiohttp.ClientError, KubeError):
            done = False
        run.writing = False
        if done or run.pod is not pod:
            self._sync(run)
        else:
            self._wake(run, 0.5)

    async def _report(self, run: _Run, health: Health) -> bool:
        pod = run.pod
        restarts = run.restarts + (health in _LOOPING)
        status = pod_status.status(pod.containers, health, run.started, restarts, run.exit_code)
        status |= pod_status.of_init_containers(pod, health) | pod_status.address_of(pod)
        patch = {"metadata": {"resourceVersion": pod.version}, "status": status}
        if not (stored := await self._api.attempt("PATCH", f"{pod.path}/status", patch)):
            return False
        if run.pod is pod:
            run.pod = Pod.read(stored)
        run.reported, run.restarts = health, restarts
        run.next_restart = time.time() + min(2.0 ** min(restarts - 1, 9), 300)
        if health == "ready" and pod.daemonset and (pod.node, pod.daemonset) in self._vacated:
            self._vacated.remove((pod.node, pod.daemonset))
            for listener in self.on_replaced:
                listener(pod.node, pod.daemonset)
        return True

    async def _exit(self, run: _Run) -> bool:
        pod = run.pod
        # The final phase is visible only while a finalizer, such as a Job's, keeps the pod.
        if pod.has_finalizers and pod.phase not in ("Succeeded", "Failed"):
            status = pod_status.status(
                pod.containers, "stopped", run.started, run.restarts, run.exit_code
            )
            patch = {"metadata": {"resourceVersion": pod.version}, "status": status}
            if not await self._api.attempt("PATCH", f"{pod.path}/status", patch):
                return False
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod.uid}}
        await self._api.attempt("DELETE", pod.path, options)
        run.exited = True
        return True
