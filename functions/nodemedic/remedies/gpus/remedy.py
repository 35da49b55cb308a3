"""Puts the remedy `gpus` together."""

from nodemedic.kit.remedy import Question, Remedy
from nodemedic.policy.sections import Gpus
from nodemedic.remedies.gpus import views
from nodemedic.remedies.gpus.answer import GpuReport
from nodemedic.remedies.gpus.checks import CHECKS
from nodemedic.remedies.gpus.digest import LADDER, IdleGpus, admit
from nodemedic.remedies.gpus.idle import detect
from nodemedic.remedies.gpus.preview import IN_PREVIEW
from nodemedic.remedies.gpus.report import GpusRequest, report

GPUS = Remedy(
    name="gpus",
    section=Gpus,
    takes=(IdleGpus,),
    admit=admit,
    ladder=LADDER,
    detect=detect,
    questions=[
        Question(
            GpusRequest, report, GpuReport, views.view, views.for_team, in_fleet=views.IN_FLEET
        )
    ],
    checks=CHECKS,
    in_preview=IN_PREVIEW,
)
