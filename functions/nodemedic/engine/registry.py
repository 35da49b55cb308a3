"""Every remedy."""

from typing import Any

from nodemedic.remedies import (
    capacity,
    disk,
    drain,
    evacuate,
    findings,
    gpus,
    holds,
    memory,
    monitors,
    uncordon,
)
from nodemedic.remedy import Remedy

REMEDIES: dict[str, Remedy[Any]] = {
    remedy.name: remedy
    for remedy in (
        evacuate.REMEDY,
        drain.DRAIN,
        drain.REPLACE,
        uncordon.REMEDY,
        disk.REMEDY,
        monitors.REMEDY,
        memory.REMEDY,
        capacity.REMEDY,
        holds.REMEDY,
        gpus.REMEDY,
        findings.REMEDY,
    )
}
