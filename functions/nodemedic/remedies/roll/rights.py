"""The rights needed for a roll, besides those of a replacement and a hold."""

from nodemedic.model.rights import AwsRight, Scope

RIGHTS = (
    AwsRight(
        "autoscaling:DescribeInstanceRefreshes",
        Scope.READ_ONLY,
        "Refuse to roll a group during an instance refresh",
    ),
)
