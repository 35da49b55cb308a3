"""The view of `report`, and the shorter text of the weekly digest, which shares its sentences."""

from collections.abc import Iterable, Iterator
from datetime import timedelta

from nodemedic.model.clock import seconds, span
from nodemedic.model.text import count
from nodemedic.present import html
from nodemedic.present.blocks import (
    Bar,
    Blocks,
    Chart,
    Code,
    Facts,
    Heading,
    Items,
    Paragraph,
    Point,
    Series,
    Table,
)
from nodemedic.present.nodes import short_node_name
from nodemedic.remedies.report import amounts, answer, bill
from nodemedic.remedies.report.answer import Money, PeriodReport

_MOST_BARS = 15
_CHANGES = {
    "lower_min": "Let {} scale to zero; its min size kept empty GPU nodes",
    "scale_in": "Have the autoscaler remove the empty GPU nodes of {} sooner",
    "stop": "Ask the owner of {} to stop it; its GPUs were nearly always idle",
    "schedule": "Cut back the schedule of {}; it kept empty nodes",
    "release": "End holds on {} sooner; their nodes were empty",
    "reboot": "Reboot sick GPU nodes without waiting for a person",
    "spot": "Move the work of {} to a spot group with the same labels and taints, if it may stop",
}


def view(report: PeriodReport, _: object = None) -> Blocks:
    hours, costs = report.gpu_hours, report.money
    yield Paragraph(f"Cluster {report.cluster}, {period_words(report)}", "strong")
    if missing := gap(report):
        yield Paragraph(missing, "warning")
    yield Facts(
        {
            "Estimated cost": amounts.money(costs.nodes),
            "Saved by spot": amounts.money(costs.saved_by_spot),
            "Paid GPU-hours": amounts.number(hours.paid),
            "Used GPU-hours": amounts.number(hours.used),
            "Interruptions": amounts.number(report.interruptions.total),
            "Needed a person": amounts.number(report.incidents.needed_person),
        }
    )
    if report.savings:
        yield Heading("What would save most")
        yield savings(report.savings)
    if report.bill.by_namespace:
        yield Heading("Cost by namespace")
        yield Paragraph(_bill(report.bill))
        rows = [[one.namespace, amounts.cents(one)] for one in report.bill.by_namespace]
        yield Table(("Namespace", "Cost"), [*rows, ["Total", amounts.cents(report.bill.total)]])
    if saved := [*_saved(report.saved)]:
        yield from _section("What nodemedic has saved", [*saved, report.saved.method], {})
    if report.reservations:
        yield Heading("Reserved GPUs, as of the last hour")
        yield Items([[Paragraph(_reservation(one))] for one in report.reservations])
    if any(day.paid for day in report.days):
        yield Heading("GPU-hours each day")
        yield Series(("Paid for", "Allocated", "Used"), [*map(_day, report.days)])
    yield from _section("GPU-hours", _unmeasured(hours), _hour_charts(hours))
    yield from _section("Money, estimated in US dollars", [costs.method], _cost_charts(costs))
    yield from _section("Quarantine", [_quarantine(report)], {})
    if report.growth.count:
        yield from _section("Grown volumes", [_growth(report.growth)], {})
    hit, ended = report.interruptions, report.incidents
    yield from _section("Interruptions", _interruptions(hit), _interruption_charts(hit))
    yield from _section("Incidents", [_incidents(ended)], _incident_charts(ended))


def as_html(report: PeriodReport) -> str:
    return html.page(f"nodemedic report for {report.cluster}", view(report))


def headline(report: PeriodReport) -> str:
    hours, costs = report.gpu_hours, report.money
    paid, allocated, used = map(amounts.number, (hours.paid, hours.allocated, hours.used))
    return (
        f"GPU-hours: {paid} paid for, {allocated} allocated, {used} used."
        f" Estimated cost: {amounts.money(costs.nodes)};"
        f" saved by spot: {amounts.money(costs.saved_by_spot)}"
    )


def in_brief(report: PeriodReport) -> Iterator[str]:
    """The digest's lines below its headline."""
    yield period_words(report)
    yield from filter(None, [gap(report), *_unmeasured(report.gpu_hours)])
    yield from _interruptions(report.interruptions)
    yield _incidents(report.incidents)
    for row in report.incidents.recurring[:3]:
        yield f"Keeps coming back: {row.remedy} on {row.subject}, {row.count} times"
    if lines := report.bill.by_namespace:
        yield f"By namespace: {'; '.join(f'{one.namespace} {amounts.cents(one)}' for one in lines)}"
    yield from _saved(report.saved)
    for name, amount in _avoidable_costs(report.money).items():
        if amount.usd != 0:
            yield f"{name}: {amounts.best_known(amount)}"
    if report.quarantine.node_hours:
        yield _quarantine(report)
    if report.growth.count:
        yield _growth(report.growth)
    for one in report.savings[:3]:
        yield from (f"To save {_saving(one)}", f"  {_how(one)}")
    yield "Money is at list and spot prices, with no discount but those in report.prices."


def gap(report: PeriodReport) -> str:
    """Says how much of the period was not recorded. Empty if all of it was."""
    unknown, recorded = (timedelta(hours=n) for n in (report.unknown_hours, report.recorded_hours))
    if not recorded:
        return "No node was recorded in this period. Recording begins minutes after a deploy."
    if not unknown:
        return ""
    text = (
        f"{span(unknown)} of this period were not recorded, and are unknown."
        f" GPU-hours and money cover the other {span(recorded)}."
    )
    if (began := report.counted_since) and began != report.since:
        text += f" Incidents and interruptions are counted from {began:%Y-%m-%d %H:%M} UTC."
    return text


def _section(title: str, sentences: Iterable[str], charts: dict[str, list[Bar]]) -> Blocks:
    yield Heading(title)
    yield from map(Paragraph, sentences)
    yield from (Chart(name, bars, most=_MOST_BARS) for name, bars in charts.items() if bars)


def _bill(found: answer.Bill) -> str:
    """It repeats the table's last lines, which Slack leaves out of a long one."""
    nobody = next(one for one in found.by_namespace if one.namespace == bill.NOBODY)
    text = (
        f"The total is {amounts.cents(found.total)}. A namespace pays for the GPUs that its pods"
        f" held, used or not. GPUs that no pod held cost {amounts.cents(nobody)}."
    )
    if any(one.namespace == bill.UNKNOWN for one in found.by_namespace):
        text += f" {bill.UNKNOWN} is for GPUs whose cost was not recorded by namespace."
    return text


def _saved(found: answer.Saved) -> Iterator[str]:
    if found.workloads_stopped or found.gpu_hours_reclaimed:
        yield (
            f"Saved by reclaiming: {amounts.best_known(found.by_reclaiming)}."
            f" {_counted(found.workloads_stopped, 'idle workload')} stopped;"
            f" {_hours(found.gpu_hours_reclaimed, 'GPU')} not paid for."
        )
    if found.nodes_returned or found.by_returning.known_usd:
        yield (
            f"Saved by returning to spot: {amounts.best_known(found.by_returning)}."
            f" The work of {_counted(found.nodes_returned, 'node')} moved."
        )


def reserved_gpus(one: answer.ReservedGpus) -> str:
    kind = "Capacity Block" if one.is_block else "Reservation"
    return f"{kind} {one.id} ({count(one.gpus, 'GPU')} of {one.type} in {one.zone})"


def _reservation(one: answer.ReservedGpus) -> str:
    end = f"; ends {one.ends_at:%Y-%m-%d %H:%M} UTC" if one.ends_at else ""
    return f"{reserved_gpus(one)}: {one.unused_gpus} unused{end}"


def period_words(report: PeriodReport) -> str:
    return f"{report.since:%Y-%m-%d %H:%M} to {report.until:%Y-%m-%d %H:%M} UTC"


def _counted(number: int | None, noun: str) -> str:
    return f"An unknown number of {noun}s" if number is None else count(number, noun)


def _interruptions(found: answer.Interruptions) -> Iterator[str]:
    total, share, again = found.total, found.share_told_in_time, found.running_again
    if not total:
        yield f"{_counted(total, 'interruption')}."
        return
    told = f"{found.pods_told_in_time} of {count(found.pods, 'pod')} told in time"
    how_many = ", of those that were listed" if share is None else f" ({int(share * 10) / 10:g}%)"
    yield f"{count(total, 'interruption')}; {told}{how_many if found.pods else ''}."
    parts = []
    if again.pods:
        waits = again.median_seconds, again.longest_seconds
        median, longest = (span(seconds(wait or 0)) for wait in waits)
        both = f", half within {median} and all" if median != longest else ""
        parts = [f"{again.pods} ran again{both} within {longest}"]
    parts += [f"{again.not_yet} had not run again yet"] if again.not_yet else []
    parts += [f"for {again.unknown} it is unknown when they ran"] if again.unknown else []
    if parts:
        yield f"Of those pods, {'; '.join(parts)}."


def _incidents(found: answer.Incidents) -> str:
    total = _counted(found.total, "incident")
    return f"{total}; {found.needed_person} needed a person." if found.total else f"{total}."


def _unmeasured(hours: answer.GpuHours) -> list[str]:
    text = f"The use of {amounts.number(hours.unmeasured)} allocated GPU-hours is unknown."
    return [text] if hours.unmeasured else []


def _hours(value: float | None, of: str) -> str:
    figure = amounts.number(value)
    return f"{figure} {of}-hour{'' if figure == '1' else 's'}"


def _quarantine(report: PeriodReport) -> str:
    found = report.quarantine
    if found.node_hours is None:
        return "The time that nodes spent in quarantine is unknown."
    text = "No node was in quarantine."
    if found.node_hours:
        text = (
            f"Nodes in quarantine or being rebooted: {_hours(found.node_hours, 'node')},"
            f" with {_hours(found.gpu_hours, 'GPU')}."
            f" Estimated cost: {amounts.best_known(found.cost)}."
        )
    if found.recorded_hours < report.recorded_hours:
        covered = span(timedelta(hours=found.recorded_hours))
        text += f" Quarantines were counted for only {covered} of this period."
    return text


def _growth(found: answer.Growth) -> str:
    cost = Money(usd=found.monthly_usd, known_usd=found.known_monthly_usd, unpriced_hours=0)
    return (
        f"Volumes were grown {count(found.count, 'time')}, by {found.added_gib:,} GiB in all."
        f" Estimated cost for each month that their nodes last: {amounts.best_known(cost)}."
    )


def savings(found: Iterable[answer.Saving]) -> Items:
    return Items([[Paragraph(_saving(one)), Code(_how(one), "muted", 1)] for one in found])


def _saving(one: answer.Saving) -> str:
    return f"{amounts.dollars(one.usd)}: {_CHANGES[one.change].format(one.subject)}"


def _how(one: answer.Saving) -> str:
    return one.command or one.policy or ""


def _day(day: answer.Day) -> Point:
    values = day.paid, day.allocated, day.used
    figures = "{} paid for, {} allocated, {} used".format(*map(amounts.number, values))
    recorded = f"in {day.recorded_hours:.3g} recorded hours"
    return Point(str(day.day), values, f"{day.day}: {figures}, {recorded}")


def _bar(name: str, value: float | None, note: str = "") -> Bar:
    return Bar(name, value, amounts.number(value), note)


def _hour_charts(hours: answer.ClusterHours) -> dict[str, list[Bar]]:
    def use(row: answer.NamespaceHours) -> str:
        idle = (
            f", idle {amounts.number(row.idle)} ({amounts.best_known(row.idle_cost)})"
            if row.idle
            else ""
        )
        return f"used {amounts.number(row.used)}{idle}"

    allocated = _bar("Allocated", hours.allocated)
    return {
        "": [
            _bar("Paid for", hours.paid),
            allocated,
            _bar("Lost: unallocated", hours.unallocated),
            _bar("Lost: sick", hours.sick),
            _bar("Lost: booting", hours.booting),
            *([_bar("Unaccounted for", hours.unaccounted)] if hours.unaccounted else []),
        ],
        # Used and idle hours are allocated too, so they are not among the parts of the hours paid.
        "Use of the allocated hours": [
            allocated,
            _bar("Used", hours.used),
            _bar("Idle", hours.idle),
        ],
        "Allocated, by namespace": [
            _bar(row.namespace, row.allocated, use(row)) for row in hours.by_namespace
        ],
    }


def _avoidable_costs(costs: answer.Costs) -> dict[str, Money]:
    return {
        "Idle GPUs": costs.idle_gpus,
        "Unallocated GPUs": costs.unallocated_gpus,
        "Sick GPUs": costs.sick_gpus,
        "Holds": costs.holds,
        "Schedules": costs.schedules,
    }


def _cost_charts(costs: answer.Costs) -> dict[str, list[Bar]]:
    def cost_bar(name: str, amount: Money) -> Bar:
        hours = amount.unpriced_hours
        notes = (
            amounts.at_least(amount),
            f"{amounts.number(hours)} hours have no price" if hours else "",
        )
        return Bar(name, amount.usd, amounts.money(amount), "; ".join(filter(None, notes)))

    def hold_bar(row: answer.HoldCost) -> Bar:
        note = f"{amounts.number(row.node_hours)} node-hours; empty: {amounts.money(row.empty)}"
        return Bar(f"{row.group} ({row.by})", row.cost.usd, amounts.money(row.cost), note)

    by_name = {
        "All nodes": costs.nodes,
        "Spot nodes": costs.spot,
        "The same on demand": costs.spot_at_list_price,
        "Saved by spot": costs.saved_by_spot,
        **_avoidable_costs(costs),
    }
    return {
        "": [cost_bar(name, amount) for name, amount in by_name.items()],
        "Holds and schedules": [*map(hold_bar, costs.by_hold)],
    }


def _interruption_charts(hit: answer.Interruptions) -> dict[str, list[Bar]]:
    counts = {"By group": hit.by_group, "By instance type": hit.by_type, "By zone": hit.by_zone}
    return {title: [_bar(r.name, r.count) for r in rows] for title, rows in counts.items()} | {
        "By namespace": [_bar(r.name, r.count, count(r.pods, "pod")) for r in hit.by_namespace]
    }


def _incident_charts(ended: answer.Incidents) -> dict[str, list[Bar]]:
    def endings(row: answer.RemedyRow) -> str:
        # The report is of the past, and "2 needs a person" would be no sentence.
        names = {"needs_person": "needed a person"}
        return ", ".join(f"{n} {names.get(state, state)}" for state, n in row.endings.items())

    return {
        "By remedy": [_bar(row.remedy, row.total, endings(row)) for row in ended.by_remedy],
        "What keeps coming back": [
            _bar(short_node_name(row.subject), row.count, row.remedy) for row in ended.recurring
        ],
    }
