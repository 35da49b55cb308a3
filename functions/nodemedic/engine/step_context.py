"""The context of one step: the incident, the mode in force, and what the step may write.

Remedies never see this object. They get a `Step` from `reading` or `writing`. In the first, every
write is only a dry run. In the second, every write passes the incident's gate. That is how a
symptom, a rung or a preview is kept from changing anything.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from nodemedic.actions.base import Action, Step
from nodemedic.engine.core import Engine
from nodemedic.engine.follow_ups import is_urgent
from nodemedic.engine.gate import IncidentGate
from nodemedic.kit.remedy import remedy_of
from nodemedic.model.blocking import OVERRIDE, SCOPE, HeldBy
from nodemedic.model.gate import READ_ONLY, Gate
from nodemedic.model.incident import Incident
from nodemedic.model.losses import Loss
from nodemedic.model.messages import FollowUp
from nodemedic.policy import Mode, SharedPolicy
from nodemedic.policy.scopes import Reach, strictest
from nodemedic.runtime.background import BackgroundCalls
from nodemedic.world import World

ACTING = ("auto", "approve")


class StepContext:
    def __init__(
        self,
        engine: Engine,
        incident: Incident,
        calls: BackgroundCalls,
        check_lease: Callable[[bool], None],
        *,
        has_lease: bool,
    ) -> None:
        """`check_lease` raises LeaseLost. Its argument says whether the work is forced."""
        self.engine, self.incident, self.check_lease = engine, incident, check_lease
        self.calls, self._has_lease = calls, has_lease
        self.remedy = remedy_of(incident, engine.remedies)
        self._live_policy = engine.services.live_policy
        self.policy = self._live_policy.about(incident.about)
        self._policies_of_pods: list[SharedPolicy] = []
        # `--dry-run` and a drill change nothing at all, not even by an undo, and never wait.
        self.is_dry_run = incident.is_dry_run
        self.is_stack_dry_run = engine.services.settings.dry_run

    @property
    def is_policy_outdated(self) -> bool:
        return self.engine.services.live_policy is not self._live_policy

    def read_namespaces(self) -> None:
        """Let the scopes of the namespaces on the incident's node make its modes stricter."""
        settings, node = self.remedy.settings(self.policy), self.incident.about.node
        modes = ("mode", *filter(None, (rung.mode_key for rung in self.remedy.ladder.rungs)))
        is_of_the_node = settings is not None and Reach.NODE in map(settings.reach_of, modes)
        if settings and is_of_the_node and node and not self.incident.request:
            keys = (rung.mode_key or "" for rung in self.remedy.ladder.rungs)
            others = (key.partition(".")[0] for key in keys if "." in key)
            section = next(filter(self.policy.differs_by_namespace, others), settings.policy_key())
            self._policies_of_pods = self.reading().world.policies_of_pods(node, section)

    @property
    def mode(self) -> Mode:
        """A person's request runs whatever the remedy's mode is."""
        if self.incident.request:
            return "auto"
        mode = strictest([self.remedy.mode(one) for one in (self.policy, *self._policies_of_pods)])
        # Stopping a forced drain halfway would let the instance go with its pods on it. Under
        # `approve` it goes on, and nothing that is chosen starts by itself.
        return "approve" if mode not in ACTING and self._has_begun_forced_work() else mode

    def _has_begun_forced_work(self) -> bool:
        actions, this_round = self.incident.actions_of(Action), self.incident.round
        return any(one.forced and one.began_at and one.round == this_round for one in actions)

    @property
    def only_reports(self) -> bool:
        """The stack's DryRun parameter and the modes `off` and `notify` still allow an undo."""
        return self.is_dry_run or self.is_stack_dry_run or self.mode not in ACTING

    def rehearses(self, action: Action) -> bool:
        """Whether the action is only to be described, and not run."""
        return self.is_dry_run or (self.only_reports and not action.is_undo)

    def mode_of_rung(self, mode_key: str | None) -> Mode:
        policies = (self.policy, *self._policies_of_pods)
        return strictest([self._mode_in(one, mode_key) for one in policies])

    def brake_on(self, mode_key: str | None) -> HeldBy | None:
        """The override or namespace's scope that has switched this rung to `off` or `notify`."""
        mode = self.mode_of_rung(mode_key)
        if mode in ACTING:
            return None
        if mode != self._mode_in(self.policy, mode_key):
            return HeldBy(guard=SCOPE)
        return HeldBy(guard=OVERRIDE) if mode != self._mode_as_written(mode_key) else None

    def note_allowed_rungs(self) -> None:
        keys = filter(None, (rung.mode_key for rung in self.remedy.ladder.rungs))
        allowed = (key for key in keys if self._mode_as_written(key) in ACTING)
        self.incident.rungs_allowed = sorted({*self.incident.rungs_allowed, *allowed})
        if any(map(self.is_switched_off, self.incident.rungs_allowed)):
            # Otherwise the sweep would see a changed policy once this incident is dismissed, and
            # would open another, which takes the harsher rung without asking.
            self.incident.policy_hash = self.remedy.policy_hash(self.policy)

    def is_switched_off(self, mode_key: str | None) -> bool:
        """Whether a new version of the policy has switched this rung off during the incident."""
        return (
            mode_key in self.incident.rungs_allowed
            and self.mode_of_rung(mode_key) not in ACTING
            and self._mode_as_written(mode_key) not in ACTING
        )

    def _mode_as_written(self, mode_key: str | None) -> Mode:
        """Without the overrides."""
        return self._mode_in(self.engine.services.policy.about(self.incident.about), mode_key)

    def _mode_in(self, policy: SharedPolicy, mode_key: str | None) -> Mode:
        section, _, name = (mode_key or "").rpartition(".")
        if not name or (self.incident.request and not section):
            return "auto"
        settings = getattr(policy, section) if section else self.remedy.settings(policy)
        mode: Mode = getattr(settings, name)
        return mode

    def reading(self, scope: str | None = None, *, may_store: bool = True) -> Step:
        """For a symptom, a rung or a preview. Any write is only a dry run."""
        return self._step(READ_ONLY, self.incident.round if scope is None else scope, may_store)

    def writing(
        self, action: Action | None, check_losses: Callable[[Sequence[Loss]], None] = lambda _: None
    ) -> Step:
        """For an action or, with None, for the clean-up at the end of the incident."""
        scope, forced = (action.key, action.forced) if action else ("", is_urgent(self.incident))
        if self.is_dry_run:
            return self.reading(scope)
        gate = IncidentGate(
            check_pause=partial(self.check_pause, action),
            check_losses=partial(check_losses, ()),
            check_lease=partial(self.check_lease, forced),
            forced=forced,
        )
        return replace(self._step(gate, scope), check_losses=check_losses)

    def check_pause(self, action: Action | None) -> None:
        self.engine.guards.check_pause(self.remedy, action, self.calls)

    def _step(self, gate: Gate, scope: str, may_store: bool = True) -> Step:
        services, about = self.engine.services, self.incident.about
        return Step(
            incident=self.incident,
            world=World(services, gate, self.calls, may_store=may_store, about=about),
            say=lambda fact: self.engine.presenter.say(fact, self.incident),
            send=lambda signal: self.engine.outbox.follow_up(FollowUp(signal=signal)),
            look_up=self.engine.look_up,
            scope=scope,
            has_lease=self._has_lease,
            rehearsing=self.only_reports,
        )
