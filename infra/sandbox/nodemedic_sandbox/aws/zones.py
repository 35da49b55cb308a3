"""Availability Zones, and the cluster's zonal shifts with what EKS does about them."""

import time
from collections.abc import Callable

from nodemedic_sandbox.account import CLUSTER, REGION, Json, arn, moment, new_id
from nodemedic_sandbox.aws.machines import Machines
from nodemedic_sandbox.aws.service import AwsError, Service, operation
from nodemedic_sandbox.cluster.api import Api
from nodemedic_sandbox.errors import SandboxError
from nodemedic_sandbox.stack.triggers import Bus
from nodemedic_sandbox.tasks import Tasks

# As in a real account, a zone's letter says nothing about its id.
IDS = {f"{REGION}{letter}": f"use1-az{n}" for letter, n in zip("abcdef", "612435", strict=True)}
_TAINT = "eks-arc-zonal-shift/impaired-zone"
_LONGEST = 72 * 3600
# Seconds from a shift's end until EKS has noticed it. The real one polls, and takes minutes.
_EKS_LAGS = 3


class AvailabilityZones(Service):
    @operation
    def describe_availability_zones(self, request: Json) -> Json:
        common = {"State": "available", "RegionName": REGION, "ZoneType": "availability-zone"}
        zones = [common | {"ZoneName": name, "ZoneId": its} for name, its in IDS.items()]
        return {"AvailabilityZones": zones}


class ZonalShifts(Service):
    prefix = "arc-zonal-shift"

    def __init__(self, api: Api, tasks: Tasks, bus: Bus, machines: Machines) -> None:
        self._api, self._tasks, self._bus, self._machines = api, tasks, bus, machines
        self._arn = arn("eks", f"cluster/{CLUSTER}")
        self._shift: Json | None = None

    async def start(self, zone: str, seconds: float) -> None:
        """A manual shift. Its expiry sends no event."""
        name = next((name for name, its in IDS.items() if zone in (name, its)), None)
        if name is None:
            raise SandboxError(f'no zone "{zone}"; use {", ".join(IDS)}')
        if not 0 < seconds <= _LONGEST:
            raise SandboxError("a zonal shift lasts for more than 0s, and at most 72h")
        if self._machines.shifted_zone:
            raise SandboxError(f"the cluster is still shifted from {self._machines.shifted_zone}")
        self._machines.shifted_zone = name
        self._shift = {
            "zonalShiftId": new_id(),
            "resourceIdentifier": self._arn,
            "appliedStatus": "APPLIED",
            "awayFrom": IDS[name],
            "startTime": moment(),
            "expiryTime": moment(time.time() + seconds),
            "comment": "Started by the sandbox",
        }
        detail = {"version": "0.0.1", "data": "", "metadata": {"awayFrom": IDS[name], "notes": ""}}
        self._bus.emit("aws.arc-zonal-shift", "Manual Shift Started", [self._arn], detail)
        self._tasks.later(seconds, lambda: setattr(self, "_shift", None))
        self._tasks.later(seconds + _EKS_LAGS, lambda: self._tasks.spawn(self._end(name)))
        taint = {"key": _TAINT, "value": name, "effect": "NoSchedule"}
        await self._patch_nodes(name, True, lambda taints: [*taints, taint])

    @operation
    def get_managed_resource(self, request: Json) -> Json:
        if request["resourceIdentifier"] != self._arn:
            raise AwsError("ResourceNotFoundException", "Resource not found", 404)
        shifts = [self._shift] if self._shift else []
        return {"arn": self._arn, "appliedWeights": {}, "zonalShifts": shifts, "autoshifts": []}

    async def _end(self, zone: str) -> None:
        """EKS uncordons every node of the zone, whoever has cordoned it."""
        await self._patch_nodes(
            zone, None, lambda taints: [t for t in taints if t["key"] != _TAINT]
        )
        self._machines.shifted_zone = None

    async def _patch_nodes(
        self, zone: str, unschedulable: bool | None, change: Callable[[list[Json]], list[Json]]
    ) -> None:
        for instance in [one for one in self._machines.instances.values() if one.zone == zone]:
            path = f"/api/v1/nodes/{instance.node_name}"
            # The patch is refused if somebody has changed the node meanwhile.
            while raw := await self._api.attempt("GET", path):
                spec = {
                    "unschedulable": unschedulable,
                    "taints": change(raw["spec"].get("taints", [])),
                }
                version = {"resourceVersion": raw["metadata"]["resourceVersion"]}
                if await self._api.attempt("PATCH", path, {"metadata": version, "spec": spec}):
                    break
