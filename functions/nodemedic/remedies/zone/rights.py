"""The rights needed for following a zone in trouble."""

from nodemedic.model.rights import AwsRight, Scope

RIGHTS = (
    AwsRight("ec2:DescribeAvailabilityZones", Scope.READ_ONLY, "Learn a zone's name from its id"),
    AwsRight(
        "arc-zonal-shift:GetManagedResource", Scope.READ_ONLY, "Read the cluster's zonal shifts"
    ),
)
