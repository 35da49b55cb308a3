"""Boots, stops and terminates simulated instances, and updates their Nodes to match."""

import asyncio
import itertools
import secrets
import time
from collections.abc import Callable

from nodemedic_sandbox.aws.groups import Group, Instance
from nodemedic_sandbox.cluster.nodes import Nodes
from nodemedic_sandbox.errors import SandboxError
from nodemedic_sandbox.stack.triggers import Bus
from nodemedic_sandbox.tasks import Tasks

_POWER_OFF = 1
_NODE_LINGERS = 10


class Machines:
    def __init__(self, tasks: Tasks, bus: Bus, nodes: Nodes) -> None:
        self._tasks, self._bus, self._nodes = tasks, bus, nodes
        # The controllers remember node names for a while, so a reset must not repeat them.
        self._addresses = itertools.count(secrets.randbelow(50_000))
        self.instances: dict[str, Instance] = {}
        # The zone that a zonal shift keeps the managed groups out of.
        self.shifted_zone: str | None = None
        self.on_terminated: Callable[[Instance], None] = lambda instance: None
        self.on_rebooted: Callable[[Instance], None] = lambda instance: None
        self.on_impaired: Callable[[Instance], object] = lambda instance: None

    def find(self, name: str) -> Instance:
        for instance in self.instances.values():
            if name in (instance.id, instance.node_name):
                return instance
        raise SandboxError(f'no simulated instance or node "{name}"; see kubectl get nodes')

    def create(self, group: Group, zone: str | None = None) -> Instance:
        high, low = divmod(next(self._addresses), 250)
        others = [one for one in group.spec.zones if one != self.shifted_zone]
        zones = others if others and group.spec.managed else group.spec.zones
        zone = zone or min(zones, key=[one.zone for one in group.active].count)
        tags = {key: value for key, value in group.tags.items() if key not in group.kept_tags}
        tags["aws:autoscaling:groupName"] = group.name
        instance = Instance(group, zone, f"10.0.{high}.{low + 4}", tags)
        self.instances[instance.id] = instance
        return instance

    async def join(self, instance: Instance) -> None:
        if instance.joins:
            await self._nodes.join(instance.registration(), instance.origin.spec.gpu_after)

    def power_on(self, instance: Instance) -> None:
        async def boot() -> None:
            await asyncio.sleep(instance.origin.spec.boot_time)
            await self.join(instance)

        self._enter(instance, "pending")
        self._enter(instance, "running")
        instance.boot = self._tasks.spawn(boot())

    def start(self, instance: Instance) -> None:
        if instance.state == "stopped":
            instance.first_launched = instance.first_launched or instance.launched
            instance.launched = time.time()
            self.power_on(instance)

    def reboot(self, instance: Instance) -> None:
        """As on EC2, the request is only queued, and the instance stays `running` throughout."""

        async def restart() -> None:
            takes = instance.origin.spec.reboot_time
            await asyncio.sleep(min(takes / 4, _POWER_OFF))
            instance.down_since = time.time()
            self.on_impaired(instance)
            await self._nodes.stop(instance.node_name)
            await asyncio.sleep(takes - min(takes / 4, _POWER_OFF))
            instance.down_since = None
            self.on_rebooted(instance)
            await self._nodes.boot_again(instance.node_name, instance.origin.spec.gpu_after)

        if instance.state == "running" and (instance.boot is None or instance.boot.done()):
            instance.boot = self._tasks.spawn(restart())

    def stop(self, instance: Instance) -> None:
        if instance.state == "running":
            self._enter(instance, "stopping")
            self._tasks.spawn(self._power_off(instance, "stopped"))

    def terminate(self, instance: Instance) -> None:
        if instance.state not in ("shutting-down", "terminated"):
            self._enter(instance, "shutting-down")
            self._tasks.spawn(self._power_off(instance, "terminated"))

    async def _power_off(self, instance: Instance, end: str) -> None:
        passing = instance.state
        if instance.boot:
            instance.boot.cancel()
        instance.down_since = instance.broken_since = None
        await self._nodes.stop(instance.node_name)
        await asyncio.sleep(_POWER_OFF)
        if instance.state != passing:
            return
        self._enter(instance, end)
        if end == "terminated":
            self.on_terminated(instance)
            await asyncio.sleep(_NODE_LINGERS)
            await self._nodes.remove(instance.node_name)

    def _enter(self, instance: Instance, state: str) -> None:
        instance.state = state
        detail = {"instance-id": instance.id, "state": state}
        self._bus.emit("aws.ec2", "EC2 Instance State-change Notification", [instance.arn], detail)
