"""The daemon's side of `Sandbox`: each public method is one command, in and out as JSON."""

import asyncio
import dataclasses
from pathlib import Path
from typing import Any

from nodemedic_sandbox import ml_cluster
from nodemedic_sandbox.account import Json, new_id
from nodemedic_sandbox.aws.groups import Group
from nodemedic_sandbox.aws.reservations import Reservation
from nodemedic_sandbox.cluster import bulk
from nodemedic_sandbox.disks import Disk
from nodemedic_sandbox.errors import FunctionError, SandboxError
from nodemedic_sandbox.sickness import AGENT_STARTS
from nodemedic_sandbox.simulation import Fixtures, Simulation
from nodemedic_sandbox.specs import Deployment, GroupSpec, PoolSpec
from nodemedic_sandbox.stack.triggers import envelope, scheduled_event

_EVENTS = "EventsFunction"
_OF_THE_TEMPLATE = ("type", "labels", "taints", "startup_taints", "os_image", "breaks_gpus")
_OF_LATER_LAUNCHES = (
    "boot_time",
    "gpu_after",
    "startup_time",
    "launch_error",
    "failing_zones",
    "join",
    "updates_fail",
    "reboot_time",
    "unhealthy_after",
    "node_repair",
)


class Commands:
    def __init__(self, fixtures: Fixtures) -> None:
        self._fixtures, self._plane = fixtures, fixtures.plane
        self.simulation = Simulation(fixtures)
        # The path of the Prometheus binary, if Prometheus is to survive resets.
        self._lasting_prometheus: str | None = None

    async def reset(self, **deployment: Any) -> None:
        await self.simulation.close()
        self.simulation = Simulation(self._fixtures)
        await self._plane.empty()
        self._fixtures.runtime.clear_log()
        self.simulation.kubelets.start()
        await self.simulation.deploy(Deployment(**deployment))
        if self._lasting_prometheus:
            await self.add_prometheus(self._lasting_prometheus)

    async def add_prometheus(self, program: str, lasting: bool = False) -> None:
        self._lasting_prometheus = program if lasting else self._lasting_prometheus
        self.simulation.prometheus.is_on = True
        await self.simulation.prometheus.server.start(Path(program))
        await self.simulation.prometheus.server.add_service(self._plane)
        await self.await_scrapes()

    async def await_scrapes(self) -> None:
        if self.simulation.prometheus.is_on:
            await self.simulation.prometheus.server.await_scrapes(self.simulation.exporters)

    def prometheus_url(self) -> str | None:
        return self.simulation.prometheus.server.url if self.simulation.prometheus.is_on else None

    async def silence_exporter(self, node: str, exporter: str, cleared_by: str) -> None:
        name = self.simulation.machines.find(node).node_name
        self.simulation.exporters.silence(name, exporter, cleared_by)
        await self.await_scrapes()

    async def redeploy(self, **changes: Any) -> None:
        await self.simulation.deploy(dataclasses.replace(self.simulation.deployment, **changes))

    def set_account(self, concurrency: int, latency: float) -> None:
        deployment = self.simulation.deployment
        self.simulation.set_account(
            dataclasses.replace(deployment, concurrency=concurrency, latency=latency)
        )

    async def apply(self, manifests: list[Json]) -> None:
        for manifest in manifests:
            await self._plane.api.apply(manifest)

    async def add_ml_cluster(self) -> list[tuple[str, str]]:
        instances = await ml_cluster.build(self._plane.api, self.simulation.fleet)
        return [(instance.node_name, instance.id) for instance in instances]

    async def add_group(self, **spec: Any) -> list[tuple[str, str]]:
        instances = await self.simulation.fleet.add(GroupSpec(**spec))
        await self.await_scrapes()
        return [(instance.node_name, instance.id) for instance in instances]

    def configure_group(self, name: str, changes: Json) -> None:
        if unknown := changes.keys() - {*_OF_THE_TEMPLATE, *_OF_LATER_LAUNCHES}:
            raise SandboxError(f"a group's {min(unknown)} cannot be changed")
        fleet = self.simulation.fleet
        managed = {group.spec.name: group for group in fleet.groups.values()}
        group = managed.get(name) or fleet.find(name)
        # Constructing a `Group` validates the spec.
        group.spec = Group(dataclasses.replace(group.spec, **changes)).spec
        if group.version and not changes.keys().isdisjoint(_OF_THE_TEMPLATE):
            group.version += 1
        fleet.reconcile(group)

    async def add_pool(self, **spec: Any) -> list[tuple[str, str]]:
        instances = await self.simulation.karpenter.add_pool(PoolSpec(**spec))
        await self.await_scrapes()
        return [(instance.node_name, instance.id) for instance in instances]

    async def configure_pool(self, name: str, changes: Json) -> None:
        await self.simulation.karpenter.configure_pool(name, changes)

    async def new_image(self, name: str, breaks_gpus: bool) -> None:
        changes = {"os_image": f"Amazon Linux 2023 ({new_id()[:8]})", "breaks_gpus": breaks_gpus}
        if any(name in (one.name, one.spec.name) for one in self.simulation.fleet.groups.values()):
            self.configure_group(name, changes)
        else:
            await self.configure_pool(name, changes)

    async def zonal_shift(self, zone: str, seconds: float) -> None:
        await self.simulation.zonal_shifts.start(zone, seconds)

    async def bulk(self, namespaces: int, pods: int, nodes: int, kind: str) -> None:
        await bulk.fill(self._plane, self.simulation.kubelets, namespaces, pods, nodes, kind)

    def send(self, events: list[object]) -> list[list[str]]:
        return [self._deliver(event) for event in events]

    def interrupt(self, node: str, action: str, age: float) -> None:
        self.simulation.fleet.interrupt(self.simulation.machines.find(node), action, age)

    async def reboot(self, node: str) -> None:
        name = self._node_name(node)
        await self._plane.api.call("GET", f"/api/v1/nodes/{name}")
        await self.simulation.nodes.boot_again(name)
        await asyncio.sleep(AGENT_STARTS)

    async def break_node(self, node: str, fault: str, cleared_by: str, agent: bool) -> None:
        instance = self.simulation.machines.find(node)
        await self.simulation.sickness.begin(instance, fault, cleared_by, agent)
        await self.await_scrapes()

    async def mend_node(self, node: str) -> None:
        await self.simulation.sickness.end(self.simulation.machines.find(node))

    async def set_gpus(self, node: str, advertised: int | None) -> None:
        await self.simulation.nodes.set_gpus(self._node_name(node), advertised)

    async def disk(self, node: str, used: float, **how: Any) -> None:
        instance = self.simulation.machines.find(node)
        await self.simulation.disks.fill(Disk(instance, used=float(used), **how))
        await self.await_scrapes()

    def deny(self, actions: list[str]) -> None:
        self.simulation.iam.denied = set(actions)

    def set_private_endpoint(self, is_private: bool) -> None:
        self.simulation.eks.is_private = is_private

    def set_ssm(self, node: str, online: bool) -> None:
        offline = self.simulation.ssm.offline
        (offline.discard if online else offline.add)(self.simulation.machines.find(node).id)

    def add_reservation(self, **fields: Any) -> None:
        self.simulation.reservations.by_id[fields["id"]] = Reservation(**fields)

    def set_quota(self, code: str, value: float) -> None:
        self.simulation.quotas.set(code, value)

    def set_pod_log(self, namespace: str, name: str, text: str) -> None:
        self.simulation.kubelets.logs[f"{namespace}/{name}"] = text

    def pod_log(self, namespace: str, name: str) -> str:
        return self.simulation.kubelets.log_of(namespace, name)

    async def slack_command(self, text: str, user: str, channel: str | None) -> Json:
        return await self.simulation.slack_app.command(text, user, channel)

    async def slack_click(self, incident: str, label: str, user: str, shown: Json | None) -> Json:
        return await self.simulation.slack_app.click(incident, label, user, shown)

    def slack_channel(self, channel: str) -> list[Json]:
        channels = self.simulation.slack.channels
        if channel not in channels:
            raise SandboxError(f'no channel "{channel}"; there are {", ".join(channels)}')
        return channels[channel]

    def drop_events(self, dropping: bool) -> None:
        self.simulation.bus.dropping = dropping

    def map_identity(self, mapped: bool) -> None:
        self.simulation.identity_mapped = mapped
        # The API server trusts a token for two minutes; new workers sign new ones.
        self.simulation.functions.retire_workers()

    async def sweep(self) -> object:
        function = self.simulation.functions.find("SweepFunction")
        event = scheduled_event(function, next(iter(function.schedules), None))
        return await self.invoke(function.logical_id, event)

    async def invoke(self, function: str, payload: object) -> object:
        functions = self.simulation.functions
        await functions.wait_for_slot()
        record = await functions.start(functions.find(function), payload)
        if record.error:
            raise FunctionError(f"{function} failed: {record.error}")
        return record.result

    async def cold_start(self, function: str, event: object) -> Json:
        functions = self.simulation.functions
        await functions.wait_for_slot()
        return vars(await functions.start(functions.find(function), event, fresh_interpreter=True))

    async def warm(self, function: str, count: int, event: object) -> None:
        target = self.simulation.functions.find(function)
        if event is None:
            nothing = envelope("nodemedic.sandbox", "Warm-up", [], {})
            event = {"Records": []} if target.queues and not target.rules else nothing
        await self.simulation.functions.warm(target, count, event)

    def fault(self, service: str, kind: str, seconds: float, status: int | None) -> None:
        known = ["kubernetes", "slack", "prometheus", *self.simulation.gateway.services]
        if service not in known:
            raise SandboxError(f'unknown service "{service}"; use {", ".join(known)}')
        self.simulation.faults.set(service, kind, seconds, status)

    def clear_faults(self) -> None:
        self.simulation.faults.clear()

    def kill_at_call(self, count: int) -> None:
        self.simulation.faults.kill_at_write(count)

    def kill_workers(self) -> int:
        alive = [worker for worker in self.simulation.functions.workers if worker.alive]
        for worker in alive:
            worker.kill()
        return len(alive)

    def pause_workers(self) -> int:
        busy = [worker for worker in self.simulation.functions.workers if worker.busy]
        for worker in busy:
            worker.pause()
        return len(busy)

    def resume_workers(self) -> None:
        for worker in self.simulation.functions.workers:
            worker.resume()

    async def idle(self) -> bool:
        # Lets an invocation that has just ended settle its messages first.
        await asyncio.sleep(0)
        queues = [queue for queue in self.simulation.sqs.queues.values() if queue.consumer]
        waiting = any(any(queue.available()) for queue in queues)
        return not waiting and all(one.end for one in self.simulation.functions.invocations)

    def report(self, name: str) -> object:
        simulation = self.simulation
        return {
            "slack": simulation.slack.messages,
            "invocations": simulation.functions.invocations,
            "throttles": simulation.functions.throttles,
            "aws_calls": simulation.gateway.calls,
            "admin_aws_calls": simulation.gateway.admin_calls,
            "hook_results": simulation.hooks.actions,
            "ssm_commands": simulation.ssm.commands,
            "events": simulation.bus.put,
            "published": simulation.sns.published,
            "prometheus_queries": simulation.prometheus.queries,
            "resources": simulation.resources,
        }[name]

    def _node_name(self, node: str) -> str:
        instance = self.simulation.machines.instances.get(node)
        return instance.node_name if instance else node

    def _deliver(self, event: object) -> list[str]:
        functions = self.simulation.functions
        match event:
            case {"alarmArn": _} | {"alarmData": _}:
                if not functions.find(_EVENTS).takes_alarm_actions:
                    return []
            case {"Records": _}:
                pass
            case dict():
                return self.simulation.bus.route(event)
            case _:
                return []
        functions.start_async(functions.find(_EVENTS), event)
        return [_EVENTS]
