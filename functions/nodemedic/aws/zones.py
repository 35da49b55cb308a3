"""The region's Availability Zones, and the cluster's zonal shifts."""

from nodemedic.aws.clients import Aws
from nodemedic.model.errors import PermanentError
from nodemedic.model.zones import Shift
from nodemedic.runtime.settings import Settings


class Zones:
    def __init__(self, aws: Aws, settings: Settings) -> None:
        self._aws, self._settings = aws, settings

    def names_by_id(self) -> dict[str, str]:
        found = self._aws.ec2.describe_availability_zones()["AvailabilityZones"]
        return {one["ZoneId"]: one["ZoneName"] for one in found}

    def shifts(self) -> list[Shift]:
        """The shifts that are in force. Only an EKS cluster that has opted in can have one."""
        if not self._settings.is_eks:
            return []
        cluster = self._aws.eks.describe_cluster(name=self._settings.cluster)["cluster"]
        if not cluster.get("zonalShiftConfig", {}).get("enabled"):
            return []
        try:
            found = self._aws.zonal_shift.get_managed_resource(resourceIdentifier=cluster["arn"])
        except PermanentError as error:
            if error.code != "ResourceNotFoundException":
                raise
            return []
        return [
            Shift(one["awayFrom"], one["startTime"], one.get("expiryTime"))
            for one in (*found["zonalShifts"], *found.get("autoshifts", ()))
            # Of several shifts, only one is applied at a time.
            if one["appliedStatus"] == "APPLIED"
        ]
