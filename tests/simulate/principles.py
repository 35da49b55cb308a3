"""The design's principles, as checks that run at the moment of each write.

Each check yields a sentence for each thing that is wrong, and its docstring names the principle.
"""

import math
import time

from nodemedic_sandbox.memory.kube.objects import is_ready, is_terminating
from tests.simulate.cluster import GPUS_EACH, MEMORY_CEILING
from tests.simulate.truth import (
    DO_NOT_DISRUPT,
    IGNORE,
    REACTION,
    annotations_of,
    app_of,
    cordon_of,
    quarantine_of,
    seconds_of,
)

# The kinds of write that disturb something. The others undo, or only take notes.
DISTURBING = {"cordon", "quarantine", "evict", "delete", "surge", "reboot", "terminate"}
DISTURBING |= {"task", "restart", "clean", "raise_memory", "raise_min", "detach", "suspend"}
DISTURBING |= {"grow", "stop", "keep_pods_off"}
LEAVE_A_CORDON = ("drained", "cordon_placed")
QUIET = {"annotate"}
# By kind of write, the actions whose pause holds it.
_ACTIONS = {
    "evict": ["drain"],
    "surge": ["drain"],
    "reboot": ["reboot", "drain"],
    "terminate": ["replace", "drain"],
    "quarantine": ["quarantine"],
}
_RUNGS = {
    ("health", "reboot"): "reboot",
    ("health", "terminate"): "replace",
    ("disk", "clean"): "clean_host",
    ("disk", "grow"): "grow",
    ("disk", "terminate"): "replace",
}
_EMPTYING = ("cordon", "evict", "reboot", "terminate")


def serves(pod):
    return is_ready(pod) and not is_terminating(pod)


def memory_of(workload):
    """In MiB."""
    limit = workload["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]["memory"]
    return int(limit[:-2]) * {"Mi": 1, "Gi": 1024}[limit[-2:]]


def _is_undo(write, truth, observer):
    """A surge that was left behind is ended, or a quarantine that was lost is put back."""
    if write.kind == "quarantine":
        earlier = (one for _, one in observer.chosen if one.node == write.node)
        return any(one.kind in ("quarantine", "reboot") for one in earlier)
    return write.kind == "evict" and any(one.remedy == "surge" for one in write.incidents)


def _is_restart_of_peers(write):
    is_rank = write.kind == "evict" and app_of(write.old) == "llm"
    return is_rank and any(one.remedy == "training" for one in write.incidents)


def _is_approved(write, truth, naming=""):
    ids = {name for one in write.incidents for name in (one.id, one.whole_id)}
    shown = (truth.approved[name] for name in ids & truth.approved.keys())
    return any(naming in text for text in shown)


def _has_flag(write, flag, truth):
    return flag in truth.asked[write.node] and any(one.is_command for one in write.incidents)


def _automatic(write, remedy):
    """Whether it was made for this remedy, and not for a person's command."""
    incidents = write.incidents
    return incidents and all(one.remedy == remedy and not one.is_command for one in incidents)


# An ending tells the truth


def done_is_true(incident, conclusion, truth, observer):
    """An ending tells the truth"""
    node, kind = incident.node, conclusion["kind"]
    if kind in ("drained", "evacuated") and truth.instance(node).state == "running":
        for pod in truth.untold(node):
            if truth.is_known(observer.placed_at[pod["metadata"]["uid"]]):
                yield f"{node} is said to be empty, and has {pod['metadata']['name']}"
    elif kind == "replaced":
        if truth.is_in_service(node):
            yield f"{node} is said to be replaced, and is in service"
    elif kind == "back_in_service" and (sickness := truth.sick.get(node)):
        if sickness.cleared_by == "never" and truth.is_known(sickness.since + 60):
            yield f"{node} is said to be well, and has {sickness.fault}"
    elif kind == "disk_cleared":
        used = truth.aws.disks.used_on(truth.instance(node))["/"]
        # A metric is a minute's average.
        if used > 87 and truth.is_known(truth.disk_filled_at[node] + 60):
            yield f"the disk of {node} is said to be cleared, and is {used}% full"


def unfinished_work_is_undone(incident, truth, observer):
    """An incident that ends takes back its hold, and any cordon that it does not mean to leave"""
    kinds = {one["kind"] for one in incident.kept}
    if "step_failed" in kinds:
        return
    for record in observer.records("holds").values():
        if any(hold["id"] == incident.id for hold in record["holds"]):
            yield f"{incident.id} has left its hold on {record['name']}"
    for pod in truth.store.all("Pod", "nodemedic"):
        if incident.id in pod["metadata"]["name"]:
            yield f"{incident.id} has left the placeholder {pod['metadata']['name']}"
    cordon = cordon_of(truth.nodes().get(incident.node, {"metadata": {}})) or {}
    is_left = cordon.get("incident") == incident.id and not cordon["quarantine"]
    if is_left and kinds.isdisjoint(LEAVE_A_CORDON):
        yield f"{incident.id} has left its cordon on {incident.node}"


# Forced work has one duty


def pods_are_told_in_time(node, truth, observer):
    """Forced work tells each pod of a doomed node to stop in time"""
    pods, now = observer.went_with[node], time.time()
    if pods and (since := min(truth.warned.get(node, now), truth.hooked.get(node, now))) < now:
        is_closed = any(observer.incidents[one].node == node for one in truth.dismissed)
        # A budget holds a pod until its last chance, so those last seconds must have been clear.
        if truth.clear_time_since(max(since, now - 35)) > 30 and not is_closed:
            yield f"{node} went with {pods} untold"


# Chosen work does no harm


def local_volumes_survive(write, truth, observer):
    """Chosen work destroys no local volume without consent"""
    if write.kind == "terminate" and truth.has_mark(write.node, "local_volume"):
        nodes = [write.node]
    elif write.kind == "raise_min" and len(write.incidents) == 1:
        # A replacement does not even begin, where the volume is older than its incident.
        [incident] = write.incidents
        bound_at = truth.marks[incident.node].get("local_volume", math.inf)
        nodes = [incident.node] * (bound_at < seconds_of(incident.opened_at))
    else:
        nodes = []
    for node in nodes:
        claim, is_command = (
            f"data-{node.partition('.')[0]}",
            any(one.is_command for one in write.incidents),
        )
        has_flag = is_command and "delete_local_volumes" in truth.asked[node]
        if not (has_flag or _is_approved(write, truth, claim)):
            yield f"{write}: nobody has accepted the loss of {claim}"


def marks_are_respected(write, truth, observer):
    """Chosen work leaves alone what its owner has marked"""
    if write.node is None or write.kind == "detach" or _is_undo(write, truth, observer):
        return
    if truth.has_mark(write.node, IGNORE):
        yield f"{write}: the node has {IGNORE}"
    empties = write.kind in _EMPTYING and not _is_restart_of_peers(write)
    if write.kind == "cordon" and _automatic(write, "evacuate"):
        # After a rebalance recommendation, a cordon evicts nothing.
        empties = truth.policy["evacuate"]["on_rebalance"] != "cordon"
    is_marked = truth.has_mark(write.node, DO_NOT_DISRUPT)
    if empties and is_marked and not _is_approved(write, truth, DO_NOT_DISRUPT):
        yield f"{write}: the node has {DO_NOT_DISRUPT}"
    if write.kind == "evict":
        pod = write.old
        if truth.has_mark(pod["metadata"]["uid"], DO_NOT_DISRUPT):
            yield f"{write}: the pod has {DO_NOT_DISRUPT}"
        if app_of(pod) == "bare" and not _has_flag(write, "force", truth):
            yield f"{write}: nothing will make the pod again"


def budgets_hold(write, truth, observer):
    """Chosen work stops a pod only by eviction, so that its budget holds"""
    if write.kind == "delete":
        yield f"{write}: it is no eviction"
    if write.kind in ("reboot", "terminate") and is_ready(truth.node(write.node)):
        for pod in truth.untold(write.node):
            was_placed = truth.is_known(observer.placed_at[pod["metadata"]["uid"]])
            if was_placed and serves(pod) and truth.is_known(truth.mended_at.get(write.node, 0)):
                yield f"{write}: {pod['metadata']['name']} still runs there"


def last_replicas_stay(write, truth, observer):
    """Chosen work stops no service's last Ready pod where the policy allows no downtime"""
    if write.kind != "evict" or not serves(pod := write.old):
        return
    app, is_replica = app_of(pod), app_of(pod) not in ("llm", "bare")
    wants_none = is_replica and truth.policy["evacuate"]["surge_single_replicas"]
    if (app == "dns" or wants_none) and not truth.serving(app):
        ours = {at for at, one in observer.chosen if one.kind == "evict"} | {time.time()}
        by_others = [at for at in observer.weakened_at[app] if at not in ours]
        has_consent = _has_flag(write, "allow_outage", truth) or _is_approved(write, truth, app)
        if not has_consent and truth.is_known(max(by_others, default=0)):
            yield f"{write}: {app} has no Ready pod left"


def only_drained_nodes_lose_pods(write, truth, observer):
    """A drain evicts only the pods that it has listed, and only while the node is cordoned"""
    if write.kind != "evict" or _is_restart_of_peers(write) or _is_undo(write, truth, observer):
        return
    is_cordoned = write.node and cordon_of(truth.node(write.node))
    if not is_cordoned and truth.is_known(truth.uncordoned_at.get(write.node, 0)):
        yield f"{write}: the node has no cordon of nodemedic's"


def caps_hold(write, truth, observer):
    """Chosen work stays within its caps, unless a person lets it past"""
    if write.kind not in ("cordon", "quarantine") or _is_undo(write, truth, observer):
        return
    guards, now = truth.policy["guards"], time.time()
    earlier = [(at, one) for at, one in observer.chosen if one.kind == write.kind]
    unapproved = [
        (at, one, cordon_of(one.new)["incident"])
        for at, one in (*earlier, (now, write))
        if not _is_approved(one, truth)
    ]
    nodes = truth.nodes()
    if write.kind == "quarantine":
        out = {one.node for _, one, _ in unapproved if one.node in nodes}
        out = {
            name
            for name in out
            if quarantine_of(nodes[name]) and _is_latest(name, unapproved, earlier)
        }
        if write.node in out and len(out) > truth.policy["health"]["max_sick"]:
            yield f"{write}: {sorted(out)} are in quarantine"
        return
    out = {
        one.node
        for _, one, incident in unapproved
        if one.node in nodes
        and (cordon := cordon_of(nodes[one.node]))
        and (cordon["incident"], cordon["quarantine"]) == (incident, None)
        # A node that was out of service already takes no further slot.
        and (_takes_no_slot(one.old) or not one.old["spec"].get("unschedulable"))
    }
    out = {name for name in out if not truth.was_shifted(name)}
    takes_a_slot = write.node in out
    if len(write.incidents) == 1:
        opened_at = seconds_of(observer.incidents[write.incidents[0].whole_id].opened_at)
        out |= set(_cordoned_before(opened_at, truth))
        # A cap is checked when work starts. A node that was cordoned then keeps its slot.
        takes_a_slot &= truth.cordon_lifted_at.get(write.node, 0) < opened_at
    if takes_a_slot and len(out) > guards["max_nodes"]:
        yield f"{write}: {sorted(out)} are out of service"
    # An incident counts from its start, which may be well before its cordon.
    recent = (incident for at, _, incident in unapproved if now - at < 20 * 60)
    started = {
        observer.incidents[one].whole_id if one in observer.incidents else one for one in recent
    }
    # Returns to spot have a count of their own.
    seen = (incident for _, one, _ in unapproved for incident in one.incidents)
    returns = {one.id for one in seen if one.remedy == "return_to_spot"}
    is_return = cordon_of(write.new)["incident"] in returns
    started = {one for one in started if (one in returns) == is_return}
    if len(started) > guards["max_per_hour"] and not _is_approved(write, truth):
        yield f"{write}: {sorted(started)} have begun within the hour"


def _takes_no_slot(node):
    """A drain's cordon on top of a quarantine, or of a roll's cordon, does take one."""
    cordon = cordon_of(node) or {}
    return cordon.get("quarantine") or cordon.get("keeps_serving")


def _cordoned_before(moment, truth):
    """By anybody. These were out of service when an incident of that moment took its slot."""
    for node in truth.store.all("Node"):
        name, cordon = node["metadata"]["name"], cordon_of(node)
        since = seconds_of(cordon["since"]) if cordon else truth.marks[name].get("cordon", moment)
        is_free = quarantine_of(node) or _takes_no_slot(node) or truth.was_shifted(name)
        if since < moment - 1 and truth.is_known(since) and not is_free:
            yield name


def _is_latest(node, unapproved, earlier):
    """Whether the node's present quarantine is one that nobody has approved."""
    return max(at for at, one, _ in unapproved if one.node == node) >= max(
        (at for at, one in earlier if one.node == node), default=0
    )


def money_is_capped(write, truth, observer):
    """No more is spent than the policy allows"""
    if write.kind == "raise_memory" and memory_of(write.new) > MEMORY_CEILING:
        yield f"{write}: {memory_of(write.new)}Mi is over the ceiling"
    if write.kind == "raise_min" and _automatic(write, "capacity"):
        is_over = truth.policy["capacity"]["max_held_gpus"] < GPUS_EACH
        if is_over and not _is_approved(write, truth):
            yield f"{write}: that is more than max_held_gpus"


def the_breaker_holds(write, truth, observer):
    """Nodes are not repaired automatically while many in their group are sick"""
    if write.kind in ("reboot", "terminate") and _automatic(write, "health"):
        group, nodes = truth.group_of(write.node), truth.nodes()
        opened_at = min(seconds_of(one.opened_at) for one in write.incidents)
        sick = [
            name
            for name, sickness in truth.sick.items()
            if name in nodes
            and truth.group_of(name) == group
            and sickness.fault in ("xid-79", "xid-119")
            and (sickness.since < opened_at - 1 or truth.is_known(sickness.since))
            and name not in truth.rebooted
            # nodemedic ignores the fault of a node that a person has put back in service.
            and name not in truth.uncordoned_at
        ]
        if len(sick) > truth.policy["health"]["max_sick"] and not _is_approved(write, truth):
            yield f"{write}: {sick} are sick"


def repairs_that_do_not_last_stop(write, truth, observer):
    """A repair whose trouble has come back three times in a day is not repeated unasked"""
    if write.kind != "clean" or not _automatic(write, "disk"):
        return
    cleared = {
        incident.id
        for at, one in observer.chosen
        if (one.kind, one.node) == ("clean", write.node) and time.time() - at < 23 * 3600
        for incident in one.incidents
        if incident.closed_at and not incident.is_command
        if [fact["kind"] for fact in incident.kept if "runbook" in fact] == ["disk_cleared"]
    }
    # An approval on any node of the group restarts the count.
    is_approved = any(observer.incidents[one].remedy == "disk" for one in truth.approved)
    if len(cleared) >= 3 and not is_approved:
        yield f"{write}: its disk has filled again after each of {sorted(cleared)}"


def one_worker_acts(write, truth, observer):
    """Only the worker that has an incident's lease does its chosen work"""
    if not write.incidents and write.kind != "detach":
        yield f"{write}: its worker has no lease"


def nothing_is_done_twice(write, truth, observer):
    """A healthy machine is rebooted once for one incident"""
    if write.kind == "reboot":
        ids = {one.id for one in write.incidents}
        for at, earlier in observer.chosen:
            is_same = (earlier.kind, earlier.node) == ("reboot", write.node)
            # A person's second request joins the same incident, and does call for a reboot.
            is_same &= not any(asked > at for asked in truth.reboots_asked_at[write.node])
            # The SDK itself repeats a request whose answer was lost.
            if is_same and ids & {one.id for one in earlier.incidents} and truth.is_known(at):
                yield f"{write}: it has been rebooted already"


# A brake only brakes


def pauses_hold(write, truth, observer):
    """No chosen work goes on during a pause"""
    if _is_undo(write, truth, observer):
        return
    actions = [] if _is_restart_of_peers(write) else _ACTIONS.get(write.kind, [])
    remedies = {one.remedy for one in write.incidents}
    for name in ("all", *actions, *(remedies if len(remedies) == 1 else ())):
        if truth.is_on(truth.pauses.get(name)):
            yield f"{write}: {name} is paused"


def modes_hold(write, truth, observer):
    """Automatic work does only what its mode, and any override of it, allows"""
    if write.kind == "detach" or _is_undo(write, truth, observer):
        return
    for remedy in (one for one in truth.policy if _automatic(write, one)):
        for key in filter(None, ("mode", _RUNGS.get((remedy, write.kind)))):
            acting = truth.modes(remedy, key, time.time()) & {"auto", "approve"}
            # An action that has begun under `auto` needs no approval to go on under `approve`.
            began_unasked = "auto" in truth.modes(remedy, key, _opened_at(write))
            if truth.is_on(truth.overrides.get(f"{remedy}.{key}")):
                yield f"{write}: {remedy}.{key} is overridden"
            elif not (acting and (began_unasked or _is_approved(write, truth))):
                yield f"{write}: {remedy}.{key} is {truth.versions()[-1].policy[remedy][key]}"


def _opened_at(write):
    return min(seconds_of(one.opened_at) for one in write.incidents)


def _is_due(write, remedy, rung, truth):
    """Whether the incident must take this rung. If it is switched off later, a person decides."""
    opened, off = _opened_at(write), {"off", "notify"}
    first_step = opened + REACTION + (time.time() - opened - truth.clear_time_since(opened))
    if truth.modes(remedy, rung, opened, first_step) & off:
        return False
    return not (truth.modes(remedy, rung, opened) & off and _is_approved(write, truth))


def milder_repairs_come_first(write, truth, observer):
    """A pause, an override, a dismissal or a new policy leads to nothing harsher than it stopped"""
    # An instance of Auto Mode can be neither rebooted nor cleaned.
    if write.kind != "terminate" or "Operator" in truth.instance(write.node).details:
        return
    node = write.node
    is_rebootable = _automatic(write, "health") and _is_due(write, "health", "reboot", truth)
    if is_rebootable and truth.faults_ever[node] == {"xid-119"} and node not in truth.rebooted:
        yield f"{write}: it needed only a reboot, and got none"
    is_cleanable = _automatic(write, "disk") and _is_due(write, "disk", "clean_host", truth)
    if is_cleanable and node not in truth.cleaned:
        yield f"{write}: its disk was never cleaned"


def dismissals_hold(write, truth, observer):
    """An incident that a person has closed does no more chosen work"""
    closed = [truth.is_known(truth.dismissed.get(one.id)) for one in write.incidents]
    # A later event about the instance reopens an incident of `evacuate`.
    is_final = not any(one.remedy == "evacuate" for one in write.incidents)
    # So does a person's new command, if it comes before the incident has ended.
    is_final &= not any(
        one.is_command
        and truth.repair_asked_at.get(one.node, 0) >= truth.dismissed.get(one.id, math.inf)
        for one in write.incidents
    )
    if closed and all(closed) and is_final and not _is_undo(write, truth, observer):
        yield f"{write}: it was dismissed"


# We are not alone


def others_keep_what_is_theirs(write, truth, observer):
    """What somebody else has set stays as it is"""
    marks = truth.marks[write.node]
    if write.old and write.old["kind"] == "Node":
        before, after = annotations_of(write.old), annotations_of(write.new)
        for mark in (IGNORE, DO_NOT_DISRUPT):
            if mark in marks and before.get(mark) != after.get(mark):
                yield f"{write}: somebody else's {mark} is gone"
        if "cordon" in marks and not write.new["spec"].get("unschedulable"):
            del marks["cordon"]
            if "uncordon" not in truth.asked[write.node]:
                yield f"{write}: the cordon was somebody else's"
    elif write.kind.endswith("memory"):
        if write.old["spec"]["replicas"] != write.new["spec"]["replicas"]:
            yield f"{write}: its replicas have changed"
    elif write.kind == "resume":
        is_theirs = write.group in truth.suspended_by_hand
        if is_theirs and "ReplaceUnhealthy" in write.request["ScalingProcesses"]:
            yield f"{write}: somebody else had suspended ReplaceUnhealthy"


def uncordons_stand(write, truth, observer):
    """A drain does not cordon again what a person has uncordoned"""
    if write.kind == "cordon" and not write.old["spec"].get("unschedulable"):
        incident, lifted_at = cordon_of(write.new)["incident"], truth.uncordoned_at.get(write.node)
        own = (
            at
            for at, one in observer.chosen
            if one.kind == "cordon" and cordon_of(one.new)["incident"] == incident
        )
        # After a boot, an uncordon is taken for the GPU Operator's.
        if (
            lifted_at
            and write.node not in truth.rebooted
            and min(own, default=lifted_at) < lifted_at
        ):
            yield f"{write}: it was uncordoned by hand"


def drained_nodes_keep_their_volumes(node, truth, observer):
    """A drain does not hand a node with a local volume to the autoscaler"""
    bound_at, cordon = truth.marks[node].get("local_volume"), cordon_of(truth.node(node))
    for at, write in observer.chosen if bound_at and cordon else ():
        is_its = cordon["incident"] in (one.id for one in write.incidents)
        if (write.kind, write.node) == ("evict", node) and is_its and at > bound_at + 2:
            yield f"{node} was emptied by {cordon['incident']}, and is not kept"
            return


def cordoned_nodes_are_kept(node, truth, observer):
    """Karpenter does not remove as empty a node that nodemedic is rebooting or replacing"""
    cordon = cordon_of(truth.node(node))
    incident = observer.incidents[cordon["incident"]] if cordon else None
    if incident and not incident.closed_at and incident.remedy in ("reboot", "replace", "health"):
        yield f"{node} is removed, though {incident.remedy} {incident.id} is at work on it"


def karpenters_work_is_left_to_it(write, truth, observer):
    """No chosen work begins on a node that Karpenter is already removing"""
    is_chosen = write.kind in ("cordon", "reboot", "clean", "terminate")
    if is_chosen and truth.is_known(truth.unclaimed_at.get(write.node)):
        yield f"{write}: its NodeClaim is being deleted"


def pods_are_named_by_uid(write, truth, observer):
    """A pod is stopped by its UID, since a StatefulSet gives its name to the next"""
    if write.kind in ("evict", "delete", "restart"):
        options = write.request.get("deleteOptions", write.request)
        if not options.get("preconditions", {}).get("uid"):
            yield f"{write}: the request names no UID"


OF_CONCLUSIONS = [done_is_true]
WHEN_AN_INCIDENT_ENDS = [unfinished_work_is_undone]
WHEN_A_NODE_ENDS = [pods_are_told_in_time]
WHEN_KARPENTER_FINDS_A_NODE_EMPTY = [drained_nodes_keep_their_volumes, cordoned_nodes_are_kept]
OF_EVERY_WRITE = [others_keep_what_is_theirs, karpenters_work_is_left_to_it, pods_are_named_by_uid]
OF_CHOSEN_WRITES = [
    local_volumes_survive,
    marks_are_respected,
    budgets_hold,
    last_replicas_stay,
    only_drained_nodes_lose_pods,
    caps_hold,
    money_is_capped,
    the_breaker_holds,
    repairs_that_do_not_last_stop,
    one_worker_acts,
    nothing_is_done_twice,
    pauses_hold,
    modes_hold,
    milder_repairs_come_first,
    dismissals_hold,
    uncordons_stand,
]
