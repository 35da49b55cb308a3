"""What happened, in a few words."""

from nodemedic.model.clock import clock_time
from nodemedic.model.signals import (
    Interruption,
    LifecycleHook,
    Maintenance,
    Rebalance,
    Signal,
    StateChange,
)

_ACTIONS = {"terminate": "terminated", "stop": "stopped", "hibernate": "hibernated"}


def title(signal: Signal) -> str:
    match signal:
        case Interruption(drill=str()):
            return "Drill: a rehearsed spot interruption"
        case Interruption():
            return f"{signal.cause.capitalize()} interruption"
        case LifecycleHook(action="ReplaceRootVolume"):
            return "Root volume replacement"
        case LifecycleHook(destination="WarmPool"):
            return "Scale-in to the warm pool"
        case LifecycleHook():
            return "Scale-in or instance refresh"
        case Maintenance():
            return "Scheduled retirement" if signal.ends_instance else "Scheduled maintenance"
        case Rebalance():
            return "Rebalance recommendation"
    return "Instance off"


def entry(signal: Signal) -> str:
    match signal:
        case Interruption():
            fate = f"{_ACTIONS[signal.action]} at {clock_time(signal.deadline)}"
            return f"{title(signal)}: the instance will be {fate}"
        case LifecycleHook():
            return f"{title(signal)}: the instance waits on the hook {signal.hook}"
        case Maintenance(closed=True):
            return f"AWS closed {signal.code}"
        case Maintenance():
            return f"{title(signal)} from {clock_time(signal.start)} ({signal.code})"
        case StateChange():
            return f"EC2 reported the instance {signal.state} at {clock_time(signal.at)}"
    return f"{title(signal)}: the risk of an interruption is raised"
