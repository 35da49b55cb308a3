"""Monitor pods that crash-loop, stay unready, or are Ready but silent."""

from nodemedic.model import requests
from nodemedic.model.signals import MonitorBroken, RolloutBroken
from nodemedic.remedies.monitors.detect import detect
from nodemedic.remedies.monitors.repair import Progress, admit, by_hand, step
from nodemedic.remedy import Remedy

REMEDY = Remedy(
    name="monitors",
    section="monitors",
    takes=(MonitorBroken, RolloutBroken, requests.RestartMonitor),
    admit=admit,
    progress=Progress,
    step=step,
    detect=detect,
    by_hand=by_hand,
)
