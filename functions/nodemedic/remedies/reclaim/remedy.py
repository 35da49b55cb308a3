"""Puts the remedies `reclaim`, `keep`, `stop` and `start` together."""

from collections.abc import Iterator

from nodemedic.kit.remedy import Remedy, nothing_happened
from nodemedic.model.facts import Fact
from nodemedic.model.incident import Incident
from nodemedic.policy.sections import Gpus
from nodemedic.remedies.reclaim import by_hand, ladder, starting
from nodemedic.remedies.reclaim.checks import CHECKS
from nodemedic.remedies.reclaim.facts import (
    IdleWorkload,
    KeepRequest,
    OwnerWarned,
    StartRequest,
    StopEnded,
    StopRequest,
)
from nodemedic.remedies.reclaim.records import stops
from nodemedic.remedies.reclaim.stopping import change_of
from nodemedic.world import World


def _still_stopped(world: World) -> Iterator[Fact]:
    return (change_of(stop) for stop in stops(world).all() if stop.kind.switch)


def _has_no_news_yet(incident: Incident) -> bool:
    """The first message is the warning, a proposal or a report, and never a bare "In progress"."""
    has_news = incident.has(OwnerWarned) or incident.hold or incident.conclusions
    return not has_news or nothing_happened(incident)


def _is_routine_end(incident: Incident) -> bool:
    """An owner who starts their own workload needs no message about it."""
    return not (incident.request or any(one.state == "notified" for one in incident.conclusions))


RECLAIM = Remedy(
    name="reclaim",
    section=Gpus,
    mode_key="reclaim_mode",
    takes=(IdleWorkload,),
    admit=ladder.admit,
    ladder=ladder.LADDER,
    detect=ladder.detect,
    checks=CHECKS,
    leftovers=_still_stopped,
    is_quiet=_has_no_news_yet,
    paused_with=("gpus",),
)
KEEP = Remedy(
    name="keep", takes=(KeepRequest,), admit=by_hand.admit_keep, ladder=by_hand.KEEP_LADDER
)
STOP = Remedy(
    name="stop", takes=(StopRequest,), admit=by_hand.admit_stop, ladder=by_hand.STOP_LADDER
)
START = Remedy(
    name="start",
    takes=(StartRequest, StopEnded),
    admit=starting.admit,
    ladder=starting.LADDER,
    detect=starting.detect,
    is_quiet=_is_routine_end,
)
