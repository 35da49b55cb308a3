"""Groups that do not leave zero, and launches that fail."""

from nodemedic.model.signals import LaunchFailed, PodsPending
from nodemedic.remedies.capacity.detect import detect
from nodemedic.remedies.capacity.explain import why_pending
from nodemedic.remedies.capacity.scaling import Progress, admit, by_hand, finish, step
from nodemedic.remedy import Remedy

__all__ = ["REMEDY", "why_pending"]

REMEDY = Remedy(
    name="capacity",
    section="capacity",
    takes=(PodsPending, LaunchFailed),
    admit=admit,
    progress=Progress,
    step=step,
    finish=finish,
    detect=detect,
    by_hand=by_hand,
)
