"""GPUs allocated against GPUs used. It only reports: nothing of a user's is stopped."""

from nodemedic.kit.remedy import Question, Remedy
from nodemedic.policy.sections import Gpus
from nodemedic.remedies.gpus.checks import CHECKS
from nodemedic.remedies.gpus.digest import LADDER, IdleGpus, admit
from nodemedic.remedies.gpus.idle import detect
from nodemedic.remedies.gpus.report import GpusRequest, report

GPUS = Remedy(
    name="gpus",
    section=Gpus,
    takes=(IdleGpus,),
    admit=admit,
    ladder=LADDER,
    detect=detect,
    questions=[Question(GpusRequest, report)],
    checks=CHECKS,
)
