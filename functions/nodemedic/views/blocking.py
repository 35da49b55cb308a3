"""The words for work that a guard blocks, for proposals, and for dry runs."""

from nodemedic.actions.drain.pod_facts import PodLedger
from nodemedic.model.blocking import (
    APPROVAL,
    Approved,
    HeldBy,
    Intent,
    Plan,
    Proposed,
    Resumed,
    Suggested,
    Withdrawn,
)
from nodemedic.model.clock import clock_time, seconds, span
from nodemedic.model.endings import LeftHeld, ProposalExpired, Rehearsed
from nodemedic.model.engine_facts import Heard
from nodemedic.model.gate import IGNORE
from nodemedic.model.incident import Incident
from nodemedic.model.text import count
from nodemedic.model.units import quantity
from nodemedic.present.phrasebook import DETAILS, details, listed, say, says, sentence_of, worded
from nodemedic.views import losses
from nodemedic.views.engine_facts import because


def _change(intent: Intent) -> str:
    target, detail, amount, present = intent.target, intent.detail, intent.amount, intent.at_present
    return {
        "evict": f"evict {count(present, 'pod')}",
        "surge": f"start a second pod of {target} first",
        "end_surge": f"end the surge of {target}",
        "on_each": f"{target} {count(amount, 'node')}",
        "roll": f"start a canary in {target}, and then replace {count(amount, 'node')} in {detail}",
        "replace_batch": f"add new nodes, and then drain and terminate {target}",
        "go_on": f"go on with what it has begun ({target})",
        "detach": f"detach {target} from {detail}, which starts a replacement",
        "mark_out_of_service": f"mark {target} out of service",
        "add_node": f"add a node to {target} (now {present})",
        "drain_and_terminate": f"then drain {target} and terminate {detail}",
        "drain_first": f"drain {target} and terminate {detail}, with no new node first",
        "delete_placeholder": f"delete the placeholder {target}",
        "restart": f"restart the {target} pod on {detail}",
        "restart_peers": f"evict {count(present, 'surviving rank')} of {target}",
        "repeat": f"then do the same on {count(present, 'more node')} in turn",
        "drain": f"drain {target} ({count(present, 'pod')})",
        "reboot": f"reboot {target}, and uncordon the node once it has proved well",
        "clean": f"clean {target} on {detail} through SSM (unused images, old journals)",
        "delete_old": f"delete the unused folders in {target} older than {span(seconds(amount))}",
        "find_volume": f"find the volume beneath {target} on {detail}",
        "grow_volume": f"grow {target} {detail} (a volume never shrinks)",
        "extend": f"extend the filesystem at {target}, with no pod moved",
        "extend_at_boot": f"leave {target} to grow at a reboot, under health.reboot",
        "run_pod": f"run the pod {target} on {detail}, for at most {span(seconds(amount))}",
        "run_document": f"run the SSM document {target} on {detail},"
        f" for at most {span(seconds(amount))}",
        "set_memory": f"set the memory limit of {target} ({detail}) to {quantity(amount)}",
        "warn_and_stop": f"warn the owner of {target}, and stop it if it is still idle"
        f" {span(seconds(amount))} later",
        "hold": f"hold {target} at min {amount} (now {present})",
        "release": f"release holds on {target} (min before: {amount})",
        "end_window": f"end the open window of {target}'s schedule",
        "lower_window": f"lower the min of the open window of {target}'s schedule",
    }.get(intent.verb, f"{intent.verb.replace('_', ' ')} {target} {detail}".strip())


def changes_of(plan: Plan) -> list[str]:
    return [_change(intent) for intent in plan.intents]


def _why(hold: HeldBy) -> str:
    until = clock_time(hold.until) if hold.until else ""
    match hold.guard:
        case "pause":
            reason = f" ({hold.reason})" if hold.reason else ""
            return f"paused by {hold.by}{f' until {until}' if until else ''}{reason}"
        case "max_per_hour":
            room = f"; there is room at {until}" if until else ""
            began = f"{count(hold.amount, 'chosen incident')} began in the last hour"
            return f"{began}{room}; the policy's guards.max_per_hour sets the cap"
        case "cooldown":
            period = span(hold.period or seconds(0))
            return f"another incident came less than {period} before; until {until}"
        case "claim":
            return f"incident {hold.by} is working on {hold.subject}"
        case "disrupted":
            return f"{hold.by} is already taking {hold.subject} out of service"
        case "max_nodes" if hold.amount > 1:
            out = f", besides {listed(hold.subjects)}" if hold.subjects else ""
            return (
                f"it takes {hold.amount} nodes out of service at once{out}; the cap is {hold.limit}"
            )
        case "max_nodes":
            out = f"{count(hold.subjects.total, 'node')} out of service ({listed(hold.subjects)})"
            return f"{out}; the cap is {hold.limit}"
        case "max_held_gpus":
            return f"it needs {count(hold.amount, 'GPU')}; the cap leaves {hold.limit}"
        case "max_sick" if hold.amount > 1:
            return f"it needs {hold.amount} more in quarantine; health.max_sick leaves {hold.limit}"
        case "max_sick":
            return "as many nodes are in quarantine as the policy's health.max_sick allows"
        case "breaker":
            sick = f"{hold.subjects.total} of {count(hold.limit, 'node')} are sick at once"
            return f"{sick} ({listed(hold.subjects)}), so the cause is probably shared"
        case "repeats":
            return f"the trouble keeps coming back in {hold.subject} after this repair"
        case "override":
            return "an override has switched a milder step off, and no harsher one takes its place"
        case "scope":
            return (
                "the scope of a namespace on this node has switched a step off,"
                " and no harsher one takes its place"
            )
        case "windows" if until:
            return f"it is outside the policy's guards.windows; the next one opens at {until}"
        case "windows":
            return "the guards.windows of the namespaces on this node are never open together"
        case "zone":
            return f"the zone {hold.subject} is in trouble (incident {hold.by})"
        case "ignore":
            return f"{hold.subject} is marked {IGNORE}"
        case "control-plane":
            return f"{hold.subject} runs the control plane"
    return f"it needs {hold.amount}; the cap leaves {hold.limit}"


def held_words(hold: HeldBy) -> str:
    return "held for approval" if hold.guard == APPROVAL else f"held by {hold.guard}: {_why(hold)}"


def _refused_pods(incident: Incident) -> str:
    pods = PodLedger(incident.facts)
    refused = pods.sample(pods.met("would_be_refused") & pods.untold)
    return f"; evicting {listed(refused)} would be refused for now" if refused else ""


def _plan(plan: Plan) -> str:
    cost = f" [{losses.summary(plan.losses)}]" if plan.losses else ""
    if plan.mode == "notify":
        return f"suggest `{plan.command}`{cost}"
    when = " (after approval)" if plan.mode == "approve" else ""
    return ", ".join(changes_of(plan)) + when + cost


@sentence_of(Proposed)
def _proposed(fact: Proposed, incident: Incident) -> str:
    plan, until = fact.plan, f" (expires at {clock_time(fact.until)})" if fact.until else ""
    lead = f"{losses.summary(plan.losses)}. Held" if plan.losses else "held"
    words = f"{lead} for approval{until}: would {', '.join(changes_of(plan))}"
    if plan.hold:
        also = "Approving also lets it past" if plan.hold.is_cap else "It is also held by"
        return f"{words}{_refused_pods(incident)}. {also} {plan.hold.guard}: {_why(plan.hold)}"
    return words + _refused_pods(incident)


@sentence_of(Rehearsed)
def _rehearsed(fact: Rehearsed, incident: Incident) -> str:
    parts = []
    if fact.plans:
        first, *rest = fact.plans
        held = f", but it would be {held_words(first.hold)}" if first.hold else ""
        parts = [f"would {_plan(first)}{held}"]
        parts += [f"if that is not enough, {_plan(plan)}" for plan in rest]
        parts[-1] += _refused_pods(incident)
    if fact.obstacle:
        parts.append(("after that: " if parts else "") + say(fact.obstacle, incident))
    if not parts:
        parts = ["would wait" + (f": {say(fact.wait, incident)}" if fact.wait else "")]
    more = " more" if any(action.began_at for action in incident.actions) else ""
    mode = "Dry run" if fact.dry_run else "Notify only"
    return f"{mode}, nothing{more} was changed: {'; '.join(parts)}"


def _proposal_details(fact: Proposed, incident: Incident) -> list[str]:
    causes = [heard for heard in incident.facts.of(Heard) if not heard.passive]
    if incident.hold != fact:
        return []
    return [*losses.beyond_the_summary(fact.plan.losses), *(say(c, incident) for c in causes[-1:])]


def _obstacle_details(fact: Rehearsed, incident: Incident) -> list[str]:
    wording = DETAILS.get(worded(fact.obstacle)) if fact.obstacle else None
    return list(wording(fact.obstacle, incident)) if wording else []


@sentence_of(LeftHeld)
def _left_held(fact: LeftHeld, _: Incident) -> str:
    lead = f"given up after {span(fact.waited)}, still " if fact.waited else ""
    return lead + held_words(fact.hold)


@sentence_of(Approved)
def _approved(fact: Approved, _: Incident) -> str:
    past = "" if fact.guard == APPROVAL else f" to go past {fact.guard}"
    return f"Approved by {fact.by}{past}{because(fact.reason)}"


says(HeldBy, lambda hold, _: held_words(hold))
says(Resumed, lambda _, __: "No longer held")
says(Withdrawn, lambda _, __: "Withdrew the proposal, and did not carry it out")
says(Suggested, lambda fact, _: f"Left to a person by the policy: {fact.command or fact.action}")
says(
    ProposalExpired,
    lambda fact, _: (
        f"The proposal expired at {clock_time(fact.until)} without approval."
        f" It was to {', '.join(changes_of(fact.plan))}"
        + (f". {losses.summary(fact.plan.losses)}" if fact.plan.losses else "")
    ),
)
details(Proposed, _proposal_details)
details(Rehearsed, _obstacle_details)
