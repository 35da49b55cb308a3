"""The EKS API: the real API server's endpoint, and managed node groups built on Auto Scaling."""

import time
from dataclasses import replace

from nodemedic_sandbox.account import CLUSTER, Json, arn, new_id
from nodemedic_sandbox.aws.fleet import Fleet
from nodemedic_sandbox.aws.groups import Group, taints_of
from nodemedic_sandbox.aws.moto import Moto
from nodemedic_sandbox.aws.service import AwsError, NotHereError, Service, operation
from nodemedic_sandbox.specs import GroupSpec
from nodemedic_sandbox.stack.iam import Access
from nodemedic_sandbox.tasks import Tasks

_UPDATE_TAKES = 1.0
_EFFECTS = {
    "NoSchedule": "NO_SCHEDULE",
    "NoExecute": "NO_EXECUTE",
    "PreferNoSchedule": "PREFER_NO_SCHEDULE",
}


def _arn(request: Json) -> str:
    if "nodegroupName" in request:
        return arn("eks", f"nodegroup/{request['clusterName']}/{request['nodegroupName']}/0")
    return arn("eks", f"cluster/{request.get('clusterName', '*')}")


def _check_cluster(request: Json) -> None:
    if request["clusterName"] != CLUSTER:
        message = f"No cluster found for name: {request['clusterName']}."
        raise NotHereError("ResourceNotFoundException", message, 404)


def _sizes(group: Group) -> dict[str, int]:
    return {"minSize": group.min, "desiredSize": group.desired, "maxSize": group.max}


class Eks(Service):
    prefix = "eks"

    def __init__(
        self, tasks: Tasks, fleet: Fleet, moto: Moto, endpoint: str, authority: str
    ) -> None:
        self._tasks, self._fleet, self._moto = tasks, fleet, moto
        self._updates: dict[str, tuple[str, float, bool]] = {}
        self.is_private = False
        self._connection = {"endpoint": endpoint, "certificateAuthority": {"data": authority}}

    def access(self, action: str, request: Json) -> list[Access]:
        return [Access(action, _arn(request))]

    def names(self) -> set[str]:
        return {CLUSTER}

    @operation
    async def list_clusters(self, request: Json) -> Json:
        others = await self._moto.listed("eks", "ListClusters", {}, "clusters")
        return {"clusters": [CLUSTER, *others]}

    @operation
    def describe_cluster(self, request: Json) -> Json:
        _check_cluster(request)
        cluster: Json = {
            "name": CLUSTER,
            "arn": _arn(request),
            "status": "ACTIVE",
            "version": "1.34",
        }
        cluster["zonalShiftConfig"] = {"enabled": True}
        access = {"accessConfig": {"authenticationMode": "API"}}
        network = {
            "subnetIds": ["subnet-0a1b2c3d4e5f00001", "subnet-0a1b2c3d4e5f00002"],
            "clusterSecurityGroupId": "sg-0a1b2c3d4e5f00001",
            "endpointPublicAccess": not self.is_private,
            "endpointPrivateAccess": True,
            "publicAccessCidrs": ["0.0.0.0/0"],
        }
        return {"cluster": cluster | access | self._connection | {"resourcesVpcConfig": network}}

    @operation
    def list_nodegroups(self, request: Json) -> Json:
        if not (groups := self._managed(request)):
            _check_cluster(request)
        return {"nodegroups": list(groups)}

    @operation
    async def create_nodegroup(self, request: Json) -> Json:
        _check_cluster(request)
        if (name := request["nodegroupName"]) in self._managed(request):
            raise AwsError("ResourceInUseException", f"NodeGroup {name} already exists", 409)
        sizes, effects = request.get("scalingConfig", {}), {v: k for k, v in _EFFECTS.items()}
        spec = GroupSpec(
            name,
            type=(request.get("instanceTypes") or ["t3.medium"])[0],
            size=sizes.get("desiredSize", 2),
            min=sizes.get("minSize", 1),
            max=sizes.get("maxSize", 2),
            spot=request.get("capacityType") == "SPOT",
            managed=True,
            labels=request.get("labels", {}),
            taints=[
                f"{one['key']}={one.get('value', '')}:{effects.get(one['effect'])}"
                for one in request.get("taints", [])
            ],
            tags=request.get("tags", {}),
            node_repair=request.get("nodeRepairConfig", {}).get("enabled", False),
        )
        await self._fleet.add(spec)
        return self.describe_nodegroup(request)

    @operation
    def describe_nodegroup(self, request: Json) -> Json:
        group = self._find(request)
        described = {
            "nodegroupName": group.spec.name,
            "nodegroupArn": _arn(request),
            "clusterName": group.spec.cluster,
            "status": "UPDATING" if group.updating_until > time.time() else "ACTIVE",
            "capacityType": "SPOT" if group.spec.spot else "ON_DEMAND",
            "scalingConfig": _sizes(group),
            "instanceTypes": [group.spec.type],
            "labels": group.spec.labels,
            "taints": [one | {"effect": _EFFECTS[one["effect"]]} for one in taints_of(group.spec)],
            "resources": {"autoScalingGroups": [{"name": group.name}]},
            "tags": group.spec.tags,
            "nodeRepairConfig": {"enabled": group.spec.node_repair},
        }
        return {"nodegroup": described}

    @operation
    def update_nodegroup_config(self, request: Json) -> Json:
        group, asked = self._find(request), request.get("scalingConfig", {})
        if group.updating_until > time.time():
            message = "Nodegroup cannot be updated as it is currently not in Active State"
            raise AwsError("ResourceInUseException", message, 409)
        low, desired, high = (_sizes(group) | asked).values()
        if low > desired:
            message = f"Minimum capacity {low} can't be greater than desired size {desired}"
            raise AwsError("InvalidParameterException", message)
        if desired > high:
            message = f"Desired capacity {desired} can't be greater than max size {high}"
            raise AwsError("InvalidParameterException", message)
        if repair := request.get("nodeRepairConfig"):
            group.spec = replace(group.spec, node_repair=repair.get("enabled", False))
        group.updating_until = time.time() + _UPDATE_TAKES
        if not (fails := group.spec.updates_fail):
            self._tasks.later(
                _UPDATE_TAKES / 2,
                lambda: self._fleet.resize(group, low, asked.get("desiredSize"), high),
            )
        self._updates[update := new_id()] = group.spec.name, group.updating_until, fails
        return self.describe_update({"updateId": update})

    @operation
    def describe_update(self, request: Json) -> Json:
        if (update := request["updateId"]) not in self._updates:
            raise AwsError("ResourceNotFoundException", f"No update found for ID: {update}", 404)
        _, until, fails = self._updates[update]
        status = "InProgress" if until > time.time() else "Failed" if fails else "Successful"
        error = {"errorCode": "AccessDenied", "errorMessage": "Amazon EKS may not update the group"}
        errors = [error] if status == "Failed" else []
        return {
            "update": {"id": update, "status": status, "type": "ConfigUpdate", "errors": errors}
        }

    @operation
    def list_updates(self, request: Json) -> Json:
        wanted = request.get("nodegroupName")
        return {"updateIds": [one for one, (name, *_) in self._updates.items() if name == wanted]}

    def _managed(self, request: Json) -> dict[str, Group]:
        return {
            group.spec.name: group
            for group in self._fleet.groups.values()
            if group.spec.managed and group.spec.cluster == request["clusterName"]
        }

    def _find(self, request: Json) -> Group:
        if group := self._managed(request).get(request["nodegroupName"]):
            return group
        message = f"No node group found for name: {request['nodegroupName']}."
        raise NotHereError("ResourceNotFoundException", message, 404)
