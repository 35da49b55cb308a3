"""Assembles the remedies `capacity`, `return_to_spot`, `hold` and `schedule`."""

from nodemedic.kit.remedy import Question, Remedy
from nodemedic.model.signals import LaunchFailed
from nodemedic.remedies.capacity import due_windows, expiry, holds, schedules, views
from nodemedic.remedies.capacity.checks import CHECKS
from nodemedic.remedies.capacity.detect import PodsPending, admit, detect
from nodemedic.remedies.capacity.explain import WhyPending, WhyPendingRequest, why_pending
from nodemedic.remedies.capacity.ladder import LADDER, cause_is_gone
from nodemedic.remedies.capacity.node_pools import checks as pool_checks
from nodemedic.remedies.capacity.node_pools import status as pool_status
from nodemedic.remedies.capacity.node_pools.facts import NodeNotInitialized, PodsWaitForPool
from nodemedic.remedies.capacity.policy import Capacity
from nodemedic.remedies.capacity.preview import IN_PREVIEW
from nodemedic.remedies.capacity.spot import detect as on_fallback
from nodemedic.remedies.capacity.spot import ladder as returning
from nodemedic.remedies.capacity.status import IN_CHECK_POLICY, IN_STATUS

CAPACITY = Remedy(
    name="capacity",
    section=Capacity,
    takes=(PodsPending, LaunchFailed, PodsWaitForPool, NodeNotInitialized),
    admit=admit,
    ladder=LADDER,
    detect=detect,
    cause_is_gone=cause_is_gone,
    questions=[Question(WhyPendingRequest, why_pending, WhyPending, views.view, views.for_team)],
    checks=(*CHECKS, *pool_checks.CHECKS),
    in_status=pool_status.IN_STATUS,
    in_check_policy=IN_CHECK_POLICY,
    in_preview=IN_PREVIEW,
)
RETURN_TO_SPOT = Remedy(
    name="return_to_spot",
    section=Capacity,
    takes=(on_fallback.OnFallback,),
    admit=on_fallback.admit,
    ladder=returning.LADDER,
    detect=on_fallback.detect,
    finish=returning.remember_the_outcome,
    is_quiet=returning.is_routine,
    paused_with=(CAPACITY.name,),
)
HOLD = Remedy(
    name="hold",
    takes=(holds.HoldRequest, holds.ReleaseRequest, expiry.HoldDue),
    admit=holds.admit,
    ladder=holds.LADDER,
    detect=expiry.detect,
    is_quiet=holds.is_routine,
    in_status=IN_STATUS,
)
# This remedy has no policy section, because schedules apply whatever `capacity.mode` is.
SCHEDULE = Remedy(
    name="schedule",
    takes=(due_windows.ScheduleDue,),
    admit=schedules.admit,
    ladder=schedules.LADDER,
    detect=due_windows.detect,
    cause_is_gone=schedules.cause_is_gone,
    is_quiet=schedules.is_routine,
    paused_with=(CAPACITY.name,),
)
