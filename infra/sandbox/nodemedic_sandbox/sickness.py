"""Faults of simulated nodes, as the EKS node monitoring agent, the kubelet and EC2 show them."""

import asyncio
import re
import time
from collections import defaultdict
from typing import NamedTuple

from nodemedic_sandbox.account import Json
from nodemedic_sandbox.aws.groups import Instance
from nodemedic_sandbox.aws.machines import Machines
from nodemedic_sandbox.cluster.api import Api
from nodemedic_sandbox.cluster.kubelets import Kubelets
from nodemedic_sandbox.cluster.node_status import condition, gpu_status
from nodemedic_sandbox.cluster.nodes import Nodes
from nodemedic_sandbox.errors import SandboxError
from nodemedic_sandbox.tasks import Tasks, until

# Seconds from a boot, or a new pod, until the agent listens for Xids and has tried to reach DCGM.
AGENT_STARTS = 1.2
# Seconds until its first health check. The real agent takes five to six minutes.
_FIRST_CHECK = 330
_AGENT, _PLUGIN = "eks-node-monitoring-agent", "nvidia-device-plugin"
_ACCELERATORS = "AcceleratedHardwareReady"
_XID = re.compile(r"xid-[1-9][0-9]{0,3}")
# The EC2 status check that each fault fails.
_CHECKS = {"status-check": "instance", "system-check": "system", "ebs-check": "attached-ebs"}
_OF_THE_MACHINE = ("not-ready", *_CHECKS)
# The reason and the message that the agent writes for each.
_OF_THE_AGENT = {
    "dcgm-error": ("DCGMError", "failed to initialize DCGM: connection refused"),
    "health-check": (
        "DCGMHealthCode4",
        "DCGM detected issues in health check system with error code 4",
    ),
    "nvlink-error": ("NvidiaNVLinkError", "detected 1 NVLink errors on fieldId 409"),
}
# No agent sees it. Only a pod that uses the GPUs does.
_UNDER_LOAD = "under-load"
_NAMED = ("gpu-lost", _UNDER_LOAD, *_OF_THE_AGENT, *_OF_THE_MACHINE)
# For these the agent sets its condition. For any other Xid it only writes an Event.
_FATAL_XIDS = {46, 48, 54, 62, 63, 64, 74, 79, 95, 109, 110, 119, 120, 136, 140, 142, 143}
_FATAL_XIDS |= {151, 155, 156, 158}
# The device plugin withholds a GPU for every Xid that a driver can raise, except six.
_WITHHELD_FOR = set(range(1, 200)) - {13, 31, 43, 45, 68, 109}


class _Fault(NamedTuple):
    name: str
    cleared_by: str
    # Without it, only dcgm-exporter shows an Xid.
    agent: bool = True

    @property
    def xid(self) -> int | None:
        return int(self.name[4:]) if self.name.startswith("xid-") else None

    @property
    def withholds_a_gpu(self) -> bool:
        """Whether the device plugin withholds a GPU. It does not for a false alarm by the agent."""
        return self.agent and self.xid in _WITHHELD_FOR and self.cleared_by != "restart"

    @property
    def outlasts_a_reboot(self) -> bool:
        """A reboot keeps the instance on its host."""
        return self.cleared_by == "never" or self.name in ("system-check", "ebs-check")

    @property
    def watcher(self) -> str:
        """The DaemonSet that reports it."""
        return _PLUGIN if self.name == "gpu-lost" else _AGENT


class Sickness:
    def __init__(
        self, api: Api, tasks: Tasks, kubelets: Kubelets, nodes: Nodes, machines: Machines
    ) -> None:
        self._api, self._tasks, self._kubelets = api, tasks, kubelets
        self._nodes, self._machines = nodes, machines
        self._faults: defaultdict[str, list[_Fault]] = defaultdict(list)
        # The nodes on which the agent has set its condition.
        self._flagged: set[str] = set()
        self._first_checks: dict[str, asyncio.Task[None]] = {}
        # What dcgm-exporter shows on each node, until it starts again.
        self.last_xid: dict[str, int] = {}
        kubelets.on_replaced.append(self._daemon_replaced)
        nodes.on_boot.append(self._booting)
        kubelets.fails_under_load = self._fails_under_load

    async def begin(self, instance: Instance, name: str, cleared_by: str, agent: bool) -> None:
        fault, node = _Fault(name.strip().lower(), cleared_by, agent), instance.node_name
        if not (_XID.fullmatch(fault.name) or fault.name in _NAMED):
            known = f"xid-N, {', '.join(_NAMED[:-1])} or {_NAMED[-1]}"
            raise SandboxError(f'unknown fault "{name}"; use {known}')
        if cleared_by not in ("restart", "reboot", "never"):
            raise SandboxError("a fault is cleared by restart, reboot or never")
        if fault.name in (*_OF_THE_MACHINE, _UNDER_LOAD) and cleared_by == "restart":
            raise SandboxError(f"no pod's restart clears {fault.name}; use reboot or never")
        if not (agent or fault.xid):
            raise SandboxError("only an Xid can be shown without the agent")
        if instance.state != "running":
            raise SandboxError(f"{node} is {instance.state}")
        if fault.name not in _OF_THE_MACHINE and not self._nodes.fitted_gpus(node):
            raise SandboxError(f"{node} is a {instance.spec.type}, which has no GPU")
        if cleared_by == "restart" or fault.name == "gpu-lost":
            await self._ensure_daemon(fault.watcher, node)
        elif fault.withholds_a_gpu and fault.xid not in _FATAL_XIDS:
            await self._ensure_daemon(_PLUGIN, node)
        self._faults[node] = [one for one in self._faults[node] if one.name != fault.name] + [fault]
        await self._show(instance, fault)

    async def end(self, instance: Instance) -> None:
        node = instance.node_name
        if instance.state != "running":
            raise SandboxError(f"{node} is {instance.state}")
        faults, instance.broken_since = self._faults.pop(node, []), None
        status = self._of_a_new_agent(node) | self._of_a_new_plugin(node)
        if any(fault.name == "not-ready" for fault in faults):
            status.setdefault("conditions", []).append(condition("Ready", "True", "KubeletReady"))
            self._kubelets.switch_on(node)
        await self._nodes.patch_status(node, status)

    def _fails_under_load(self, node: str) -> bool:
        instances = self._machines.instances.values()
        has_bad_image = any(one.spec.breaks_gpus for one in instances if one.node_name == node)
        return has_bad_image or any(fault.name == _UNDER_LOAD for fault in self._faults[node])

    async def _show(self, instance: Instance, fault: _Fault) -> None:
        node, gpus = instance.node_name, self._nodes.fitted_gpus(instance.node_name)
        if fault.xid and fault.cleared_by != "restart":
            self.last_xid[node] = fault.xid
        if not fault.agent or fault.name == _UNDER_LOAD:
            return
        if fault.name == "not-ready":
            await self._nodes.stop_kubelet(node)
        elif fault.name in _CHECKS:
            instance.broken_check = _CHECKS[fault.name]
            instance.broken_since = instance.broken_since or time.time()
            self._machines.on_impaired(instance)
        elif fault.name == "gpu-lost":
            await self._nodes.patch_status(node, self._of_a_new_plugin(node))
        elif fault.name in _OF_THE_AGENT:
            await self._flag(node, *_OF_THE_AGENT[fault.name], {})
        else:
            withheld = gpu_status(gpus, gpus - 1) if fault.withholds_a_gpu else {}
            await self._show_xid(node, fault, withheld)

    async def _show_xid(self, node: str, fault: _Fault, status: Json) -> None:
        if fault.xid in _FATAL_XIDS:
            said = f"detected XID-{fault.xid} on the instance"
            await self._flag(node, f"NvidiaXID{fault.xid}Error", said, status)
            return
        said = f"NvidiaXID{fault.xid}Warning: detected unknown XID-{fault.xid} on the instance"
        await self._nodes.warn(node, _AGENT, _ACCELERATORS, said)
        if status:
            await self._nodes.patch_status(node, status)

    async def _flag(self, node: str, reason: str, message: str, status: Json) -> None:
        """A second fault overwrites the reason, keeps the time, and adds its message if new."""
        raw = await self._api.attempt("GET", f"/api/v1/nodes/{node}") or {"status": {}}
        new = condition(_ACCELERATORS, "False", reason, message)
        for old in raw["status"].get("conditions", []):
            if (old["type"], old["status"]) == (_ACCELERATORS, "False"):
                new["lastTransitionTime"] = old["lastTransitionTime"]
                said = old.get("message", "")
                new["message"] = said if message in said else f"{said}; {message}"
        self._flagged.add(node)
        await self._nodes.patch_status(node, status | {"conditions": [new]})

    def _of_a_new_agent(self, node: str) -> Json:
        """The status from a restarted agent, which reports healthy before its first check."""
        good = condition(_ACCELERATORS, "True", "NvidiaGPUIsReady", "Monitoring is active")
        return {"conditions": [good]} if node in self._flagged else {}

    def _of_a_new_plugin(self, node: str) -> Json:
        """A restarted device plugin's status: it lists reachable GPUs and forgets past Xids."""
        gpus = self._nodes.fitted_gpus(node)
        listed = gpus - any(fault.name == "gpu-lost" for fault in self._faults[node])
        return gpu_status(listed, listed) if gpus else {}

    def _daemon_replaced(self, node: str, daemonset: str) -> None:
        watcher = next((one for one in (_AGENT, _PLUGIN) if one in daemonset), None)
        if not (watcher and self._faults[node]):
            return
        self._faults[node] = [
            one
            for one in self._faults[node]
            if (one.watcher, one.cleared_by) != (watcher, "restart")
        ]
        status = self._of_a_new_agent(node) if watcher == _AGENT else self._of_a_new_plugin(node)
        self._tasks.spawn(self._nodes.patch_status(node, status))
        # A new agent misses a past Xid, but finds the faults that its health checks cover.
        if watcher == _AGENT:
            checked = ("dcgm-error", "health-check")
            self._show_again(node, [one for one in self._faults[node] if one.name in checked])

    def _booting(self, node: str, status: Json) -> None:
        self.last_xid.pop(node, None)
        had_faults = bool(self._faults[node])
        lasting = self._faults[node] = [f for f in self._faults[node] if f.outlasts_a_reboot]
        names = {fault.name for fault in lasting}
        status["conditions"] += self._of_a_new_agent(node).get("conditions", [])
        if had_faults and names.isdisjoint(_CHECKS):
            self._machines.find(node).broken_since = None
        if "gpu-lost" in names:
            status |= self._of_a_new_plugin(node)
        if "not-ready" in names:
            runtime_down = "container runtime is down"
            status["conditions"][0] = condition("Ready", "False", "KubeletNotReady", runtime_down)
        self._show_again(node, [one for one in lasting if one.xid or one.name in _OF_THE_AGENT])

    def _show_again(self, node: str, faults: list[_Fault]) -> None:
        """Report the faults again, as a restarted agent would rediscover them."""

        async def show(found: list[_Fault], after: float) -> None:
            await asyncio.sleep(after)
            for fault in found:
                if fault in self._faults[node]:
                    await self._show(self._machines.find(node), fault)

        if of_the_last_agent := self._first_checks.pop(node, None):
            of_the_last_agent.cancel()
        late = [one for one in faults if one.name == "health-check"]
        if late:
            self._first_checks[node] = self._tasks.spawn(show(late, _FIRST_CHECK))
        if soon := [one for one in faults if one not in late]:
            self._tasks.spawn(show(soon, AGENT_STARTS))

    async def _ensure_daemon(self, name: str, node: str) -> None:
        """Add the DaemonSet if missing, so that a restart of its pod can clear a fault."""
        existing = (await self._api.call("GET", "/apis/apps/v1/daemonsets"))["items"]
        if any(name in one["metadata"]["name"] for one in existing):
            return
        labels = {"app.kubernetes.io/name": name}
        pod = {
            "containers": [{"name": name, "image": name}],
            "tolerations": [{"operator": "Exists"}],
        }
        spec = {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        }
        metadata = {"name": name, "namespace": "kube-system"}
        await self._api.apply(
            {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": metadata, "spec": spec}
        )
        query = f"labelSelector=app.kubernetes.io/name={name}"
        query += f"&fieldSelector=spec.nodeName={node},status.phase=Running"

        async def runs() -> object:
            return (await self._api.call("GET", f"/api/v1/pods?{query}"))["items"]

        await until(runs, f"the {name} pod on {node}")
