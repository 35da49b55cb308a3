"""GPUs allocated against GPUs used. It only reports: nothing of a user's is stopped."""

from nodemedic.model.signals import IdleGpus
from nodemedic.remedies.gpus.idle import admit, detect, step
from nodemedic.remedies.gpus.report import report
from nodemedic.remedy import NoProgress, Remedy

__all__ = ["REMEDY", "report"]

REMEDY = Remedy(
    name="gpus",
    section="gpus",
    takes=(IdleGpus,),
    admit=admit,
    progress=NoProgress,
    step=step,
    detect=detect,
)
