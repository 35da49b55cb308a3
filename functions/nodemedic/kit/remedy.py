"""The interface between a remedy and the engine.

The engine knows no remedy by name. All that it needs from one is in a `Remedy` value: which signals
it handles, which incident each belongs to, and the ladder to climb. A package builds that value in
its remedy.py, and lists it in its manifest.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from nodemedic.actions.base import Step
from nodemedic.kit.checks import Examination
from nodemedic.kit.fleet import InFleet
from nodemedic.kit.ladder import Ladder
from nodemedic.kit.views import PolicyPart, PreviewPart, StatusPart
from nodemedic.model.facts import Fact
from nodemedic.model.incident import About, Incident
from nodemedic.model.nodes import Node
from nodemedic.model.requests import Change, Request
from nodemedic.model.signals import Asked, Signal
from nodemedic.policy import Mode, SharedPolicy
from nodemedic.policy.rules import Rule
from nodemedic.policy.sections import Section
from nodemedic.world import Snapshot, World

if TYPE_CHECKING:
    from nodemedic.present.blocks import Blocks


@dataclass(frozen=True)
class Case:
    """A signal that a remedy has accepted, with the subject of the incident that it belongs to."""

    subject: str
    signal: Signal
    about: About
    forced: bool = False
    # The signal is added to an open incident, but never opens one.
    passive: bool = False
    # The name of the remedy's member that takes it (`Remedy.member`).
    member: str = ""


@dataclass(frozen=True)
class Question:
    """A read-only command that a remedy provides."""

    request: type[Request]
    # The last argument is a function that renders a fact as a sentence.
    answer: Callable[[Any, World, Callable[[Fact], str]], BaseModel]
    # The type of the answer, and its view, which also receives the request.
    model: type[BaseModel]
    view: Callable[[Any, Any], "Blocks"]
    # The view for a team's channel. It may show only what belongs to these namespaces.
    for_team: Callable[[Any, Collection[str]], "Blocks"] = lambda _, __: ()
    # Renders the answer as a file, by format name, such as "csv".
    exports: Mapping[str, Callable[[Any], str]] = field(default_factory=dict)
    # Set if several stacks can be asked at once.
    in_fleet: InFleet | None = None

    @property
    def command(self) -> str:
        return str(self.request.model_fields["command"].default)


def nothing_happened(incident: Incident) -> bool:
    """True if no action began, no person asked, and every conclusion is a minor one."""
    conclusions = incident.conclusions
    began = any(action.began_at for action in incident.actions)
    return (
        bool(conclusions) and all(c.minor for c in conclusions) and not (began or incident.request)
    )


@dataclass(frozen=True)
class Remedy:
    name: str
    # The signals and requests that the remedy handles. Each request type becomes a command.
    takes: tuple[type[Signal] | type[Change], ...]
    # Maps a signal to the incidents that it belongs to. It changes nothing in the cluster or the
    # account, and raises BadInput to refuse a request.
    admit: Callable[[Any, World], list[Case]]
    ladder: Ladder[Any]
    # The remedy's policy section. A remedy without one cannot be switched off.
    section: type[Section] | None = None
    # Runs in the sweep, once a minute, to find problems that no event announces.
    detect: Callable[[Snapshot], Iterable[Signal]] = lambda _: ()
    # For an incident that was left to a person: whether its cause has since gone away.
    cause_is_gone: Callable[[Incident, Snapshot], bool] = lambda _, __: False
    questions: Sequence[Question] = ()
    checks: Sequence[Examination] = ()
    in_status: StatusPart | None = None
    in_check_policy: PolicyPart | None = None
    in_preview: PreviewPart | None = None
    # The changes that `uninstall` does not undo, and lists for a person instead.
    leftovers: Callable[[World], Iterable[Fact]] = lambda _: ()

    # Tells one of the remedy's troubles from another, such as by a disk's path, for the guard
    # against repairs that do not last. None means routine work, which that guard never stops.
    trouble_of: Callable[[Incident], str | None] = lambda _: ""
    # What a person should change once that guard has stopped a repair. Without it, the advice is
    # the general one for that kind of repair.
    lasting_fix: Callable[[Step], Fact | None] = lambda _: None

    # Few remedies need the fields from here on.

    # The attribute of the section that has the remedy's mode, where two remedies share a section.
    mode_key: str = "mode"
    # The detector runs after all the others, so that it can report what they could not read.
    detects_last: bool = False
    # The name of a feed to which the engine adds each incident that ends (world/ended_feed.py).
    ended_feed: str = ""
    # Runs at the end of every incident, whatever the outcome, and is retried until it succeeds.
    finish: Callable[[Step], None] = lambda _: None
    # True while the incident is not worth a message in Slack.
    is_quiet: Callable[[Incident], bool] = nothing_happened
    # A signal that arrives within this time after the end reopens the same incident.
    reopens_for: timedelta = timedelta(0)
    # True for a signal that must be answered even when the mode is off.
    always: Callable[[Signal], bool] = lambda _: False
    # The names of other remedies. Pausing one of those pauses this one too.
    paused_with: tuple[str, ...] = ()
    # Whether another request is refused while this incident is open. Otherwise it would join it.
    refuses_more: Callable[[Incident], bool] = lambda _: False
    # An incident gives up once a guard has blocked it for this long. By default that is a day.
    waits_for_guards: timedelta | None = None
    # Forced work may join this remedy's incidents, and starts before the table has said which
    # incident it belongs to.
    may_be_forced: bool = False
    # The signals of an ended incident that are still true. The subject's next incident inherits
    # them.
    still_standing: Callable[[Incident], Sequence[Signal]] = lambda _: ()
    # True if a signal only repeats the problem for which an ended incident has already called a
    # person. The signal is then added to that incident, and nobody is paged again.
    adds_to_call: Callable[[Signal, Incident], bool] = lambda _, __: False

    # A remedy may stand for several that the policy defines, as `rules` does. It detects and admits
    # for them all. Each member has its own name, mode and incidents.
    member: Callable[[str], "Remedy"] | None = None
    member_names: Callable[[SharedPolicy], Iterable[str]] = lambda _: ()
    # Set in a member: the name of the remedy that it is a member of, and its part of the policy.
    # A member that the policy no longer has is off.
    family: str = ""
    own_settings: Callable[[SharedPolicy], Rule | None] = lambda _: None

    def of_case(self, case: Case) -> "Remedy":
        return self.member(case.member) if self.member else self

    def key_of(self, subject: str) -> str:
        """The key of the subject's record. It begins with a name that the registry lists."""
        return "/".join(filter(None, (self.family, self.name))) + f"/{subject}"

    def wants(self, signal: Signal) -> bool:
        return isinstance(signal.request if isinstance(signal, Asked) else signal, self.takes)

    def settings(self, policy: SharedPolicy) -> Section | None:
        return policy.section(self.section) if self.section else None

    def mode(self, policy: SharedPolicy) -> Mode:
        settings = self.settings(policy) or self.own_settings(policy)
        if settings is None:
            return "off" if self.family else "auto"
        mode: Mode = getattr(settings, self.mode_key)
        return mode

    def policy_hash(self, policy: SharedPolicy) -> str:
        """Covers only this remedy's section, so that other edits re-report no old problem."""
        settings = self.settings(policy) or self.own_settings(policy)
        return settings.hash if settings else ""


def remedy_of(incident: Incident, remedies: Mapping[str, Remedy]) -> Remedy:
    """Raises KeyError for a command such as `pause`, and for a remedy of a newer release."""
    remedy = _member_of(incident, remedies) or remedies[incident.remedy]
    if (whole := incident.part_of) and whole.remedy in remedies:
        # A part is paused with the larger incident, and waits for as long as that one does.
        waits = remedies[whole.remedy].waits_for_guards
        return replace(
            remedy, paused_with=(whole.remedy, *whole.paused_with), waits_for_guards=waits
        )
    return remedy


def has_remedy(incident: Incident, remedies: Mapping[str, Remedy]) -> bool:
    return incident.remedy in remedies or _member_of(incident, remedies) is not None


def _member_of(incident: Incident, remedies: Mapping[str, Remedy]) -> Remedy | None:
    family = remedies.get(incident.key.partition("/")[0])
    return family.member(incident.remedy) if family and family.member else None


def with_members(remedies: Mapping[str, Remedy], policy: SharedPolicy) -> dict[str, Remedy]:
    """Every remedy by the name that a person knows it by."""
    families = ((one.member, one.member_names(policy)) for one in remedies.values() if one.member)
    return {**remedies, **{name: member(name) for member, names in families for name in names}}


def question_named(command: str, remedies: Iterable[Remedy]) -> Question | None:
    questions = (question for remedy in remedies for question in remedy.questions)
    return next((one for one in questions if one.command == command), None)


def preview_parts(remedies: Iterable[Remedy]) -> list[PreviewPart]:
    parts = (remedy.in_preview for remedy in remedies if remedy.in_preview)
    return sorted(parts, key=lambda part: part.place)


def about_node(node: Node, world: World) -> About:
    group = world.instances.get(node.instance_id).group_name if node.instance_id else None
    return About(node=node.name, instance_id=node.instance_id, group=group or node.labelled_group)


def policy_of_node(node: Node, section: str, world: World) -> SharedPolicy:
    """The node's policy, for `admit`. Its group is read only if the section differs by group."""
    is_scoped = world.policy.differs_by_group(section)
    return world.policy.about(about_node(node, world)) if is_scoped else world.policy


def case_of_node(signal: Signal, node: Node, world: World) -> Case:
    return Case(node.instance_id or node.name, signal, about_node(node, world))
