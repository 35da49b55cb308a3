"""Full disks: a ladder of ever stronger actions, with a fresh measurement after each."""

from nodemedic.model import requests
from nodemedic.model.signals import Alarm, DiskPressure
from nodemedic.remedies.disk.admit import admit, detect, unresolved
from nodemedic.remedies.disk.ladder import by_hand, finish, step
from nodemedic.remedies.disk.rungs import Progress
from nodemedic.remedy import Remedy

REMEDY = Remedy(
    name="disk",
    section="disk",
    takes=(Alarm, DiskPressure, requests.CleanDisk),
    admit=admit,
    progress=Progress,
    step=step,
    finish=finish,
    detect=detect,
    by_hand=by_hand,
    unresolved=unresolved,
)
