"""One cluster's row and notes in the report of several."""

from nodemedic.kit.fleet import Column, InFleet
from nodemedic.present.blocks import Blocks, Paragraph
from nodemedic.remedies.report import views
from nodemedic.remedies.report.amounts import dollars, number
from nodemedic.remedies.report.answer import PeriodReport


def _notes(report: PeriodReport) -> Blocks:
    yield Paragraph(views.period_words(report), "muted")
    if missing := views.gap(report):
        yield Paragraph(missing, "warning")
    if report.savings:
        yield from (Paragraph("What would save most:"), views.savings(report.savings[:3]))


IN_FLEET = InFleet(
    [
        Column("usd", "Est. cost", lambda one: one.money.nodes.usd, dollars),
        Column("saved_by_spot_usd", "Spot saved", lambda one: one.money.saved_by_spot.usd, dollars),
        Column("paid_gpu_hours", "GPU-h paid", lambda one: one.gpu_hours.paid, number),
        Column("used_gpu_hours", "Used", lambda one: one.gpu_hours.used, number),
        Column("interruptions", "Interrupted", lambda one: one.interruptions.total),
        Column("needed_person", "For a person", lambda one: one.incidents.needed_person),
    ],
    _notes,
)
