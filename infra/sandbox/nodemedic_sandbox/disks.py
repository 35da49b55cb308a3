"""Disks that fill, report their metric every second and raise the template's alarms."""

import asyncio
import hashlib
import re
import time
from dataclasses import dataclass

from nodemedic_sandbox.account import CLUSTER, Json, moment, timestamp
from nodemedic_sandbox.aws.cloudwatch import CloudWatch
from nodemedic_sandbox.aws.groups import Instance
from nodemedic_sandbox.errors import SandboxError
from nodemedic_sandbox.stack.triggers import Bus
from nodemedic_sandbox.tasks import Tasks

_CLEARED = 43.0
_BYTES_PER_PERCENT = 2**30


@dataclass
class Disk:
    instance: Instance
    path: str
    used: float
    cleared_by: str
    state: str = "OK"

    @property
    def metric(self) -> tuple[str, str]:
        if self.path == "/":
            return "ContainerInsights", "node_filesystem_utilization"
        return "CWAgent", "disk_used_percent"

    @property
    def dimensions(self) -> dict[str, str]:
        machine = {"InstanceId": self.instance.id}
        if self.path == "/":
            return machine | {"ClusterName": CLUSTER, "NodeName": self.instance.node_name}
        # More than an alarm groups by, as the agent really reports.
        return machine | {"path": self.path, "device": "nvme1n1", "fstype": "xfs"}


class Disks:
    def __init__(self, tasks: Tasks, bus: Bus, cloudwatch: CloudWatch) -> None:
        self._tasks, self._bus, self._cloudwatch = tasks, bus, cloudwatch
        self._disks: dict[tuple[str, str], Disk] = {}

    def fill(self, instance: Instance, used: float, cleared_by: str, path: str) -> None:
        if cleared_by not in ("restart", "host", "never"):
            raise SandboxError("a disk is cleared by restart, host or never")
        if not 0 <= used <= 100:
            raise SandboxError("a disk is from 0 to 100 percent used")
        if not self._disks:
            self._tasks.spawn(self._keep_reporting())
        disk = self._disks.setdefault((instance.id, path), Disk(instance, path, used, cleared_by))
        disk.used, disk.cleared_by = float(used), cleared_by
        self._report(disk)

    def daemon_replaced(self, node: str, daemonset: str) -> None:
        for disk in self._disks.values():
            if disk.instance.node_name == node and disk.cleared_by == "restart":
                disk.used = min(disk.used, _CLEARED)

    def clean_host(self, instance: Instance, parameters: Json) -> str:
        """What the template's clean-up document would print."""
        path, freed = parameters.get("Mount", ["/"])[0], 0.0
        disk = self._disks.get((instance.id, path))
        if disk and disk.cleared_by == "host" and disk.used > _CLEARED:
            freed, disk.used = disk.used - _CLEARED, _CLEARED
        left = (disk.used if disk else _CLEARED) * _BYTES_PER_PERCENT
        shares = {"var/lib/containerd": 0.5, "var/lib/kubelet": 0.3, "var/log": 0.1}
        lines = [f"freed_bytes={int(freed * _BYTES_PER_PERCENT)}"]
        for folder, share in shares.items():
            lines.append(f"largest={int(left * share)} {path.rstrip('/')}/{folder}")
        return "\n".join(lines) + "\n"

    async def _keep_reporting(self) -> None:
        while True:
            await asyncio.sleep(1)
            for disk in self._disks.values():
                if disk.instance.state == "running":
                    self._report(disk)

    def _report(self, disk: Disk) -> None:
        self._cloudwatch.record(*disk.metric, disk.dimensions, disk.used, time.time())
        for alarm in self._cloudwatch.alarms.values():
            query = (alarm.get("Metrics") or [{}])[0]
            watched = rf"SELECT \w+\({disk.metric[1]}\).*GROUP BY (.+) ORDER BY"
            if match := re.search(watched, query.get("Expression", ""), re.DOTALL):
                state = "ALARM" if disk.used > alarm["Threshold"] else "OK"
                if state != disk.state:
                    disk.state = state
                    self._announce(disk, alarm, query, re.findall(r"\w+", match[1]))
                return

    def _announce(self, disk: Disk, alarm: Json, query: Json, keys: list[str]) -> None:
        attributes = {key: disk.dimensions[key] for key in keys if key in disk.dimensions}
        verb = "was" if disk.state == "ALARM" else "was not"
        reason = (
            f"Threshold Crossed: 1 datapoint {verb} greater than the threshold "
            f"({float(alarm['Threshold'])}). The most recent datapoint which crossed the "
            f"threshold: [{disk.used} ({moment():%d/%m/%y %H:%M:%S})]."
        )
        at = timestamp(precision="milliseconds").replace("Z", "+0000")
        name = hashlib.sha256(repr(attributes).encode()).hexdigest()[:16]
        contributors = self._cloudwatch.contributors[alarm["AlarmName"]]
        contributors.pop(name, None)
        if disk.state == "ALARM":
            contributors[name] = {
                "ContributorId": name,
                "ContributorAttributes": attributes,
                "StateReason": reason,
                "StateTransitionedTimestamp": moment(),
            }
        alarm["StateValue"] = "ALARM" if contributors else "OK"
        detail = {
            "alarmName": alarm["AlarmName"],
            "alarmContributor": {"id": name, "attributes": attributes},
            "state": {"value": disk.state, "reason": reason, "timestamp": at},
            "configuration": {
                "metrics": [{key[0].lower() + key[1:]: value for key, value in query.items()}],
                "description": alarm.get("AlarmDescription", ""),
            },
        }
        kind = "CloudWatch Alarm Contributor State Change"
        self._bus.emit("aws.cloudwatch", kind, [alarm["AlarmArn"]], detail)
