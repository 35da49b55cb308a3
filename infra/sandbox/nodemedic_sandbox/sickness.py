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

# Seconds from a boot, or a new pod, until the agent has looked at the GPUs.
AGENT_STARTS = 1.2
_AGENT, _PLUGIN = "eks-node-monitoring-agent", "nvidia-device-plugin"
_ACCELERATORS = "AcceleratedHardwareReady"
_FAULT = re.compile(r"xid-[1-9][0-9]{0,3}|gpu-lost|dcgm-error|not-ready|status-check")
_OF_THE_MACHINE = ("not-ready", "status-check")
# For these the agent sets its condition. For any other Xid it only writes an Event.
_FATAL_XIDS = {46, 48, 54, 62, 63, 64, 74, 79, 95, 109, 110, 119, 120, 136, 140, 142, 143}
_FATAL_XIDS |= {151, 155, 156, 158}


class _Fault(NamedTuple):
    name: str
    cleared_by: str
    # Without it, only dcgm-exporter shows an Xid.
    agent: bool = True

    @property
    def xid(self) -> int | None:
        return int(self.name[4:]) if self.name.startswith("xid-") else None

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
        # What dcgm-exporter shows on each node, until it starts again.
        self.last_xid: dict[str, int] = {}
        kubelets.on_replaced.append(self._daemon_replaced)
        nodes.on_boot.append(self._booting)

    async def begin(self, instance: Instance, name: str, cleared_by: str, agent: bool) -> None:
        fault, node = _Fault(name.strip().lower(), cleared_by, agent), instance.node_name
        if not _FAULT.fullmatch(fault.name):
            known = "xid-N, gpu-lost, dcgm-error, not-ready or status-check"
            raise SandboxError(f'unknown fault "{name}"; use {known}')
        if cleared_by not in ("restart", "reboot", "never"):
            raise SandboxError("a fault is cleared by restart, reboot or never")
        if fault.name in _OF_THE_MACHINE and cleared_by == "restart":
            raise SandboxError(f"no pod's restart clears {fault.name}; use reboot or never")
        if not (agent or fault.xid):
            raise SandboxError("only an Xid can be shown without the agent")
        if instance.state != "running":
            raise SandboxError(f"{node} is {instance.state}")
        if fault.name not in _OF_THE_MACHINE and not self._nodes.fitted_gpus(node):
            raise SandboxError(f"{node} is a {instance.spec.type}, which has no GPU")
        if cleared_by == "restart" or fault.name == "gpu-lost":
            await self._ensure_daemon(fault.watcher, node)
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

    async def _show(self, instance: Instance, fault: _Fault) -> None:
        node, gpus = instance.node_name, self._nodes.fitted_gpus(instance.node_name)
        if fault.xid and fault.cleared_by != "restart":
            self.last_xid[node] = fault.xid
        if not fault.agent:
            return
        if fault.name == "not-ready":
            await self._nodes.stop_kubelet(node)
        elif fault.name == "status-check":
            instance.broken_since = instance.broken_since or time.time()
            self._machines.on_impaired(instance)
        elif fault.name == "gpu-lost":
            await self._nodes.patch_status(node, self._of_a_new_plugin(node))
        elif fault.name == "dcgm-error":
            await self._flag(node, "DCGMError", "failed to initialize DCGM: connection refused", {})
        elif fault.xid in _FATAL_XIDS:
            # The device plugin hears of the Xid too, unless it is the agent's own false alarm.
            withheld = {} if fault.cleared_by == "restart" else gpu_status(gpus, gpus - 1)
            said = f"detected XID-{fault.xid} on the instance"
            await self._flag(node, f"NvidiaXID{fault.xid}Error", said, withheld)
        else:
            said = f"NvidiaXID{fault.xid}Warning: detected unknown XID-{fault.xid} on the instance"
            await self._nodes.warn(node, _AGENT, _ACCELERATORS, said)

    async def _flag(self, node: str, reason: str, message: str, status: Json) -> None:
        """A second fault overwrites the reason, keeps the time, and is added to the message."""
        raw = await self._api.attempt("GET", f"/api/v1/nodes/{node}") or {"status": {}}
        new = condition(_ACCELERATORS, "False", reason, message)
        for old in raw["status"].get("conditions", []):
            if (old["type"], old["status"]) == (_ACCELERATORS, "False"):
                new["lastTransitionTime"] = old["lastTransitionTime"]
                new["message"] = f"{old.get('message', '')}; {message}"
        self._flagged.add(node)
        await self._nodes.patch_status(node, status | {"conditions": [new]})

    def _of_a_new_agent(self, node: str) -> Json:
        """It says that all is well before it has looked."""
        good = condition(_ACCELERATORS, "True", "NvidiaGPUIsReady", "Monitoring is active")
        return {"conditions": [good]} if node in self._flagged else {}

    def _of_a_new_plugin(self, node: str) -> Json:
        """It lists the GPUs that it can reach, and knows of no earlier Xid."""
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
        # An Xid happens once, so a new agent does not see it. It does fail to reach DCGM again.
        if watcher == _AGENT:
            self._show_again(node, [one for one in self._faults[node] if one.name == "dcgm-error"])

    def _booting(self, node: str, status: Json) -> None:
        self.last_xid.pop(node, None)
        had_faults = bool(self._faults[node])
        lasting = self._faults[node] = [f for f in self._faults[node] if f.cleared_by == "never"]
        names = {fault.name for fault in lasting}
        status["conditions"] += self._of_a_new_agent(node).get("conditions", [])
        if had_faults and "status-check" not in names:
            self._machines.find(node).broken_since = None
        if "gpu-lost" in names:
            status |= self._of_a_new_plugin(node)
        if "not-ready" in names:
            runtime_down = "container runtime is down"
            status["conditions"][0] = condition("Ready", "False", "KubeletNotReady", runtime_down)
        self._show_again(node, [one for one in lasting if one.xid or one.name == "dcgm-error"])

    def _show_again(self, node: str, faults: list[_Fault]) -> None:
        async def show() -> None:
            await asyncio.sleep(AGENT_STARTS)
            for fault in faults:
                if fault in self._faults[node]:
                    await self._show(self._machines.find(node), fault)

        if faults:
            self._tasks.spawn(show())

    async def _ensure_daemon(self, name: str, node: str) -> None:
        """It takes a plugin to count GPUs, and a pod for a restart to clear anything."""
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
