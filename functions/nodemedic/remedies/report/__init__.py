"""A period in figures: interruptions, incidents, GPU-hours and money.

Every few minutes the sweep adds what it sees to the totals of the hour (meter.py). Hours add up
to days and weeks (books.py), so a report reads a few records however long its period is.
"""

from nodemedic.kit.remedy import Question, Remedy
from nodemedic.remedies.report import digest
from nodemedic.remedies.report.figures import ReportRequest, answer
from nodemedic.remedies.report.policy import Report

REPORT = Remedy(
    name="report",
    section=Report,
    takes=(digest.WeekEnded,),
    admit=digest.admit,
    ladder=digest.LADDER,
    detect=digest.detect,
    questions=[Question(ReportRequest, answer)],
)
