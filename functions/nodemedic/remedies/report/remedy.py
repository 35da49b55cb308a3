"""Puts the remedy `report` together."""

from nodemedic.kit.remedy import Question, Remedy
from nodemedic.remedies.report import UNCOUNTED, digest, views
from nodemedic.remedies.report.answer import PeriodReport
from nodemedic.remedies.report.figures import answer
from nodemedic.remedies.report.fleet import IN_FLEET
from nodemedic.remedies.report.period import ReportRequest
from nodemedic.remedies.report.policy import Report
from nodemedic.remedies.report.spreadsheet import as_csv

REPORT = Remedy(
    name="report",
    section=Report,
    takes=(digest.WeekEnded,),
    admit=digest.admit,
    ladder=digest.LADDER,
    detect=digest.detect,
    ended_feed=UNCOUNTED,
    questions=[
        Question(
            ReportRequest,
            answer,
            PeriodReport,
            views.view,
            exports={"csv": as_csv, "html": views.as_html},
            in_fleet=IN_FLEET,
        )
    ],
)
