"""Target groups, whose leaving instances drain for a while."""

import time

from nodemedic_sandbox.account import Json
from nodemedic_sandbox.aws.fleet import Fleet
from nodemedic_sandbox.aws.service import AwsError, Service, operation


class LoadBalancing(Service):
    prefix = "elasticloadbalancing"

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet

    @operation
    def describe_target_health(self, request: Json) -> Json:
        groups = {group.target_group: group for group in self._fleet.groups.values()}
        if not (group := groups.get(request["TargetGroupArn"])):
            raise AwsError("TargetGroupNotFound", "One or more target groups not found")
        states = {one: "draining" for one, end in group.draining_until.items() if end > time.time()}
        states |= {one.id: "healthy" for one in group.members if one.lifecycle == "InService"}
        asked = [target["Id"] for target in request.get("Targets", [])] or states
        targets = [
            {
                "Target": {"Id": one, "Port": 80},
                "TargetHealth": {"State": states.get(one, "unused")},
            }
            for one in asked
        ]
        return {"TargetHealthDescriptions": targets}
