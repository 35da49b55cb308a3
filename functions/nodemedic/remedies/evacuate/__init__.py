"""Every way in which AWS takes a node away. All of them merge into the instance's one incident."""

from nodemedic.model.clock import minutes
from nodemedic.model.signals import (
    CapacityBlockEnding,
    Interruption,
    LifecycleHook,
    Maintenance,
    Rebalance,
    StateChange,
)
from nodemedic.remedies.evacuate.admit import admit
from nodemedic.remedies.evacuate.detect import detect
from nodemedic.remedies.evacuate.progress import Progress
from nodemedic.remedies.evacuate.step import by_hand, finish, step
from nodemedic.remedy import Remedy

REMEDY = Remedy(
    name="evacuate",
    section="evacuate",
    takes=(Interruption, CapacityBlockEnding, LifecycleHook, Rebalance, Maintenance, StateChange),
    admit=admit,
    progress=Progress,
    step=step,
    finish=finish,
    detect=detect,
    by_hand=by_hand,
    reopens_for=minutes(15),
    always=lambda signal: isinstance(signal, LifecycleHook) or bool(getattr(signal, "drill", None)),
)
