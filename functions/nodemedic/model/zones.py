"""Availability Zones that are in trouble.

In a *zonal shift*, a person or AWS moves a cluster's traffic away from one zone, and EKS cordons
the nodes in it. AWS names a zone by its id, such as use1-az2, which is the same in every account.
Nodes and groups use its name, such as us-east-1a, which is not.
"""

from datetime import datetime, timedelta
from typing import NamedTuple

from nodemedic.model.base import Stored

# EKS sets this taint together with its cordon, and lifts both some minutes after the shift.
SHIFT_TAINT = "eks-arc-zonal-shift/impaired-zone"
# A manual shift lasts up to three days, and EKS needs up to an hour to notice its end.
LONGEST_SHIFT = timedelta(hours=73)
# During a shift, nodemedic puts this on the nodes of the zone that it has cordoned itself.
STILL_CORDONED = "nodemedic/cordoned"


class Shift(NamedTuple):
    zone_id: str
    began_at: datetime
    # None for an autoshift, which AWS ends once the zone has recovered.
    until: datetime | None


class ImpairedZone(Stored):
    """Written by the zone's incident, and read by whatever has to stay out of the zone."""

    schema_version: int = 1
    name: str
    incident: str
    # EKS has cordoned its nodes. Otherwise AWS has only reported an issue.
    is_shifted: bool
    # The incident keeps renewing this, so that a lost record cannot block repairs for ever.
    until: datetime
