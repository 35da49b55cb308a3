"""One seed's run. Each day has an episode of mishaps, a return to calm, and a quiet night."""

import math
import random
import time
import traceback
from typing import NamedTuple

from botocore.exceptions import ClientError

from nodemedic_sandbox import KubeError, SandboxError
from nodemedic_sandbox.errors import NotInMemoryError
from nodemedic_sandbox.stack.triggers import scheduled_event
from tests.in_memory import in_memory
from tests.simulate import at_rest, cluster, fleet, growth, reclaim, returns, rules, scopes
from tests.simulate.controllers import Controllers
from tests.simulate.mishaps import Mishaps
from tests.simulate.observer import Observer
from tests.simulate.outages import Outages
from tests.simulate.people import People
from tests.simulate.policies import PolicyChanges
from tests.simulate.truth import Truth, quarantine_of, seconds_of

DAY = 24 * 3600
# In the run of every third seed, Karpenter provides some of the nodes.
WITH_POOLS_EVERY = 3
# The first day has this many steps. The later ones have fewer, so that a month is quick too.
FIRST_STEPS, LATER_STEPS = 14, (0, 3, 6, 12)
# In minutes, the time without a sweep before each look at whether nodemedic has come to rest.
BEFORE_LOOKS = (*[0] * 10, 5, 0, 0, 15, 0, 0, 60, 0, 0, 240, 0, 0, 0)
# The runbook's entries whose cause has gone by then, and that nodemedic must resolve by itself.
RESOLVE_THEMSELVES = {"disk-still-full", "disk-held", "monitor-still-broken", "bad-rollout"}
RESOLVE_THEMSELVES |= {"many-sick-nodes", "outage", "still-pending", "memory-at-limit"}
RESOLVE_THEMSELVES |= {"disk-not-grown", "rule-did-not-help", "symptom-unknown"}
AT_REST = [*at_rest.CHECKS, fleet.new_nodes_are_let_in]
# Any step may come in any episode. These come more often, and twice as often if named twice.
THEMES = {
    "mixed": "",
    "losses": "repair repair bind_volume bind_volume mark_node mark_pod approve",
    "brakes": "stick edit_rule break_node fill_disk override apply pause interrupt dismiss",
    "caps": "stick_many repair repair break_many break_node quarantine burst",
    "neighbours": "repair repair kubectl_cordon kubectl_uncordon dismiss hold set_min",
    "forced": "interrupt scale_in maintain tighten_budget break_service kill",
    "crashes": "stick repair repair break_node freeze kill lose_answer",
}


class Outcome(NamedTuple):
    seed: int
    # Each is the principle, and what has broken it.
    failures: list[tuple[str, str]]
    steps: list[str]
    # Of every step and every call, with its time and all that it wrote.
    digest: str
    log: str


class _Broken(Exception):
    """The run stops at its first failure."""


def theme_of(seed):
    """Of its first day. Each later day has the next."""
    return list(THEMES)[seed % len(THEMES)]


def simulate(seed, days):
    with in_memory(seed=seed) as rig:
        run = Run(rig, seed)
        try:
            for day in range(days):
                run.live_a_day(day)
        except _Broken:
            pass
        except Exception:  # noqa: BLE001 - the seed and its steps are needed here too
            run.observer.failures.append((simulate, traceback.format_exc()))
        observer = run.observer
        failures = [
            (check.__doc__ or "The simulation runs", why) for check, why in observer.failures
        ]
        return Outcome(
            seed, failures, sorted(observer.steps), observer.digest.hexdigest(), rig.logs()
        )


class Run:
    def __init__(self, rig, seed):
        chance, self.seed = random.Random(seed), seed
        self.rig, self.chance, self.began = rig, chance, time.time()
        policy, workloads = cluster.draw_policy(chance), cluster.draw_workloads(chance)
        policy |= scopes.draw(seed, chance) | reclaim.draw(seed, chance)
        policy["capacity"] |= returns.draw(seed, chance)
        policy["disk"] |= growth.draw(seed)
        policy["health"] |= fleet.draw(seed)
        policy["rules"] = [rules.draw_rule(chance)]
        pools = cluster.draw_pools(chance) if seed % WITH_POOLS_EVERY == 0 else {}
        zones = fleet.ZONES if fleet.is_in(seed) else {}
        cluster.build(rig, policy, workloads, pools, zones, chance)
        self.truth = truth = Truth(rig, policy)
        self.observer = observer = Observer(rig, truth)
        observer.say("policy", policy)
        for name, options in pools.items():
            observer.say("NodePool", f"{name}: {options}")
        shared = rig, truth, observer, chance
        self.people, self.controllers = People(*shared), Controllers(*shared)
        self.cast = {
            "outage": Outages(*shared),
            "mishap": Mishaps(*shared),
            "person": self.people,
            "admin": PolicyChanges(*shared),
            "rule": rules.Rules(*shared),
            "disk": growth.Growth(*shared),
            "controller": self.controllers,
        }
        if reclaim.is_in(seed):
            self.cast["notebook"] = reclaim.Notebooks(*shared)
        if fleet.is_in(seed):
            self.cast["fleet"] = fleet.Fleet(*shared)
        if returns.REMEDY in policy["capacity"]:
            self.cast["market"] = returns.Shortages(*shared)
        self._next_sweep, self._has_skipped_sweeps = None, False

    def live_a_day(self, day):
        truth = self.truth
        truth.aws.disks.report_every(10)
        self._sweep_each_minute()
        if not day:
            self.cast["disk"].begin()
        self._wait(10)
        self._episode(self.chance.choice(LATER_STEPS) if day else FIRST_STEPS, self.seed + day)
        self.observer.say("calm", "every cause goes away")
        self._wait_until(lambda: truth.clear_time_since(time.time() - 1) > 0.9, 60)
        for one in self.cast.values():
            one.end()
        self._come_to_rest()
        is_metered = truth.policy["report"]["sample_every"] == "1m"
        if is_metered and not self._has_skipped_sweeps:
            self._check([at_rest.the_report_agrees])
        truth.aws.disks.report_every(DAY)
        self._forget_the_day()
        self._sleep(self.began + (day + 1) * DAY - 6 * 3600 - time.time())
        # As if it had swept: is there anything that a sweep would have had to undo by now?
        self.observer.swept_at = time.time()
        has_check_up = self.chance.random() < 1 / 7
        if has_check_up or self._faults():
            self.observer.say("night", "what has expired is undone")
            self._sweep_each_minute()
            if has_check_up:
                self.people.ask("doctor", announce=True)
            self._come_to_rest()
        self._sleep(self.began + (day + 1) * DAY - time.time())

    def _episode(self, count, number):
        """It favours its theme's steps and leaves some others out, so that those meet often."""
        chance, observer, theme = self.chance, self.observer, theme_of(number)
        observer.say("episode", f"{count} steps, with the theme {theme}")
        favoured = THEMES[theme].split() + (["repair", "hold"] if self.truth.pools else [])
        favoured += fleet.FAVOURED.split()
        weights = {
            (who, step): weight + 15 * favoured.count(step.__name__)
            for who, one in self.cast.items()
            for step, weight in one.weights.items()
            if chance.random() < 0.6 or step.__name__ in favoured
        }
        taken = 0
        for _ in range(count * 5):
            [(who, step)] = chance.choices(list(weights), weights.values())
            if taken == count or not self._take(who, step):
                continue
            taken, seen = taken + 1, len(observer.chosen)
            # Half of the steps follow closely on something that nodemedic does.
            if chance.random() < 0.5:
                self._wait_until(lambda seen=seen: len(observer.chosen) > seen, 15)
            self._wait(chance.choice([0.01, 0.5, 3, 6, 12]))
        if count:
            # A sweep finds what no event announces, and the ladders climb while the causes last.
            self._wait(max(observer.swept_at + 62 - time.time(), 0))
            self._wait_until(lambda: all(one.is_held for one in observer.open), 90)

    def _take(self, who, step, *arguments):
        """False where the step finds nothing to aim at, or its target has just gone."""
        began = time.time()
        try:
            what = step(*arguments)
        except NotInMemoryError:
            raise
        except (SandboxError, KubeError, ClientError, IndexError):
            return False
        if what:
            self.observer.say(who, f"{step.__name__}: {what}", began)
        return bool(what)

    def _come_to_rest(self):
        """Meanwhile the on-call does what the manual leaves to a person, and nothing more."""
        observer = self.observer
        for minutes in BEFORE_LOOKS:
            if minutes:
                self._sleep(minutes * 60)
                self._sweep_each_minute()
            seen = len(observer.steps)
            # Until a new sweep, and what it has found, have had their turn.
            self._wait((observer.swept_at - time.time() + 0.5) % 60 + 15)
            self._answer_holds()
            is_quiet = not observer.open and len(observer.steps) == seen and self._is_idle()
            if is_quiet and not self._tidy_up() and not self._faults():
                return
        self._check(AT_REST)

    def _answer_holds(self):
        for incident in self.people.waiting():
            step = self.chance.choice([self.people.approve, self.people.dismiss])
            self._take("on-call", step, incident)

    def _tidy_up(self):
        """True if there was something to do."""
        observer, truth, seen = self.observer, self.truth, len(self.observer.steps)
        for name, node in truth.nodes().items():
            if quarantine_of(node) or ("cordon" in truth.marks[name]):
                self._take("on-call", self.people.uncordon, name)
        for incident in list(observer.incidents.values()):
            # Once its subject has a newer incident, a dismissal reaches only the history, which
            # the observer does not read.
            ended_at = seconds_of(incident.closed_at) if incident.closed_at else math.inf
            is_dealt_with = truth.dismissed.get(incident.id, 0) > ended_at
            if incident.calls - RESOLVE_THEMSELVES and not is_dealt_with:
                self._take("on-call", self.people.dismiss, incident)
        return len(observer.steps) > seen

    def _is_idle(self):
        queues = (one for one in self.truth.aws.sqs.queues.values() if one.consumer)
        return self.rig.idle() and not any(one.messages for one in queues if one.fifo)

    def _faults(self):
        subject = self.rig, self.truth, self.observer
        return [fault for check in AT_REST for fault in check(*subject)]

    def _check(self, checks):
        self.observer.check(checks, self.rig)
        self._wait(0)

    def _sweep_each_minute(self):
        functions = self.truth.aws.functions
        sweep = functions.find("SweepFunction")
        self.observer.swept_at = time.time()
        functions.start_async(sweep, scheduled_event(sweep, sweep.schedules[0]))
        self.controllers.autoscale()
        self._next_sweep = self.rig.scheduler.loop.call_later(60, self._sweep_each_minute)

    def _forget_the_day(self):
        """The logs have been checked, and would slow a long run down."""
        aws = self.truth.aws
        for log in (aws.gateway.calls, self.rig.plane.server.calls, aws.functions.invocations):
            log.clear()
        aws.dynamodb.expire(time.time())
        self.rig.runtime.clear_log()
        self.truth.asked.clear()

    def _sleep(self, seconds):
        """With no sweeps, since a day's 1,440 would cost far more than all else."""
        self._next_sweep.cancel()
        self._has_skipped_sweeps = True
        self._wait(max(seconds, 0))

    def _wait(self, seconds):
        time.sleep(seconds)
        if self.observer.failures:
            raise _Broken

    def _wait_until(self, condition, most):
        give_up = time.time() + most
        while not condition() and time.time() < give_up:
            self._wait(0.5)
