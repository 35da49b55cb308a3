"""OOM-killed workloads: raise the limit in steps, and confirm that the pods stay up."""

from nodemedic.model import requests
from nodemedic.model.signals import Alarm, OutOfMemory
from nodemedic.remedies.memory.detect import admit, detect
from nodemedic.remedies.memory.raising import Progress, Raised, by_hand, records, step
from nodemedic.remedy import Remedy

__all__ = ["REMEDY", "Raised", "records"]

REMEDY = Remedy(
    name="memory",
    section="memory",
    takes=(OutOfMemory, Alarm, requests.RaiseMemory),
    admit=admit,
    progress=Progress,
    step=step,
    detect=detect,
    by_hand=by_hand,
)
