"""What must hold once every cause has gone and nodemedic has come to rest."""

import json
import time
from collections import Counter

from nodemedic.remedies.registry import REMEDIES
from nodemedic_sandbox import slack
from tests.jobs import DEADLINE
from tests.rig import OUR_MARKS
from tests.simulate.cluster import GPUS_EACH
from tests.simulate.principles import LEAVE_A_CORDON
from tests.simulate.rules import NAME as RULE
from tests.simulate.truth import annotations_of, cordon_of, seconds_of

_SECRETS = ("xoxb-", "k8s-aws-v1.", slack.SIGNING_SECRET)


def work_has_ended(rig, truth, observer):
    """Every incident ends, and leaves no lease, claim or dead letter"""
    for one in observer.incidents.values():
        if not one.closed_at or one.lease:
            yield f"{one.remedy} {one.id} is still open, and waits for {one.waiting}"
    yield from (f"a claim is left: {one}" for one in observer.guards.get("claims", ()))
    for name, queue in truth.aws.sqs.queues.items():
        if "deadletters" in name.lower().replace("-", ""):
            yield from (f"{name} has {one.body[:300]}" for one in queue.messages.values())


def policies_are_kept(rig, truth, observer):
    """No apply or rollback overwrites another"""
    stored = observer.records("policy")
    for number, meant in truth.applied:
        if json.loads(stored[f"{number:09}"]["text"]) != meant:
            yield f"version {number} is not what its author was told"


def nodes_are_given_back(rig, truth, observer):
    """No cordon or mark of nodemedic's outlives its reason"""
    for name, node in truth.nodes().items():
        if cordon := cordon_of(node):
            facts = observer.incidents[cordon["incident"]].kept
            is_meant = any(one["kind"] in LEAVE_A_CORDON for one in facts)
            if not is_meant or seconds_of(cordon["until"]) < observer.swept_at:
                yield f"{name} has the cordon {cordon}"
            continue
        marks = [*annotations_of(node), *node["metadata"]["labels"]]
        marks += [taint["key"] for taint in node["spec"].get("taints", ())]
        is_a_persons = "cordon" in truth.marks[name] or name in truth.cordons_lost_to_the_operator
        if node["spec"].get("unschedulable") and not is_a_persons:
            yield f"{name} is cordoned, and nothing says why"
        left = [mark for mark in marks if any(part in mark for part in OUR_MARKS)]
        # After somebody's `kubectl uncordon`, the annotation and its label stay until it expires.
        if left and time.time() - truth.uncordoned_at.get(name, 0) > 3 * 3600:
            yield f"{name} has {left}"


def groups_are_given_back(rig, truth, observer):
    """Each group has its own min size and processes again, and every hook was answered"""
    held = set()
    for record in observer.records("holds").values():
        for hold in record["holds"]:
            held.add(record["name"])
            if (
                hold["owner"].startswith("incident")
                or seconds_of(hold["until"]) < observer.swept_at
            ):
                yield f"{record['name']} has the hold {hold}"
    for name, group in truth.groups.items():
        if name not in held and group.min not in truth.own_mins[name]:
            yield f"the min of {name} is {group.min}, and its own is {truth.own_mins[name]}"
        if group.suspended:
            yield f"{name} has {sorted(group.suspended)} suspended"
    for hook in truth.aws.hooks.actions:
        if hook.timed_out or hook.result == "ABANDON":
            yield f"the hook of {hook.instance} has timed out"


def pools_are_given_back(rig, truth, observer):
    """No placeholder or added replica of a NodePool outlives its hold"""
    held = {one["name"] for one in observer.records("holds").values() if one["holds"]}
    for kind in ("Deployment", "Pod"):
        for found in truth.store.all(kind, "nodemedic"):
            name = found["metadata"]["name"]
            if not any(name.startswith(f"hold-{pool}-") for pool in held):
                yield f"the placeholder {kind} {name} is left"
    for name, pool in truth.pools.items():
        size = pool["spec"].get("replicas", 0)
        # With fewer replicas than busy nodes, Karpenter would drain one of those.
        busy = sum(bool(truth.untold(one)) for one in truth.nodes() if truth.group_of(one) == name)
        if name not in held and size not in {
            max(own, min(busy, size)) for own in truth.own_mins[name]
        }:
            yield f"{name} has {size} replicas, and its own are {truth.own_mins[name]}"


def pods_are_given_back(rig, truth, observer):
    """No pod is left in a surge, or with notice of a drain that will not come"""
    for pod in truth.store.all("Pod", "ml"):
        name, notes = pod["metadata"]["name"], annotations_of(pod)
        if "nodemedic/surge" in notes:
            yield f"{name} is still in a surge"
        if DEADLINE in notes and seconds_of(notes[DEADLINE]) > time.time() + 120:
            yield f"{name} has a notice for {notes[DEADLINE]}"


def untold_pods_are_reported(rig, truth, observer):
    """Where a doomed node went with pods untold, its incident says so"""
    for node, pods in observer.went_with.items():
        if pods and (node in truth.warned or node in truth.hooked):
            subject = truth.instance(node).id
            own = [one for one in observer.incidents.values() if one.subject == subject]
            facts = (fact for one in own if one.remedy == "evacuate" for fact in one.kept)
            if not any(
                one.get("state") == "needs_person" or one["kind"] == "closed" for one in facts
            ):
                yield f"{node} went with {pods} untold"


def pages_are_cleared(rig, truth, observer):
    """Each page ends with an all-clear, and Slack shows how things ended"""
    attributes = ((one["MessageAttributes"], one) for one in truth.aws.sns.published)
    latest = {its["key"]["Value"]: (its["status"]["Value"], one) for its, one in attributes}
    for key, (status, page) in latest.items():
        if status == "firing":
            yield f"the page {key} has no all-clear: {page['Subject']}"
    for message in truth.aws.slack.messages:
        if "🚨" in message["text"] or "in progress" in message["text"].lower():
            yield f"Slack still says: {message['text'][:300]}"


def nothing_has_crashed(rig, truth, observer):
    """No function crashes, is denied a call or shows a secret"""
    logs = rig.logs()
    # A function that meets a broken service raises this on purpose, so that Lambda tries again.
    given_up = logs.count("\nnodemedic.model.errors.TemporaryError: ")
    if logs.count("Traceback") > given_up:
        yield "the log has a traceback"
    shown = logs + str(truth.aws.slack.messages[-50:]) + str(truth.aws.sns.published[-50:])
    yield from (f"{secret} was shown" for secret in _SECRETS if secret in shown)
    yield from (f"denied: {one['operation']}" for one in truth.aws.gateway.calls if one["denied"])
    yield from (f"denied: {one['path']}" for one in rig.plane.server.calls if one["status"] == 403)


def the_report_agrees(rig, truth, observer):
    """The report agrees with what happened"""
    report = rig.ask("report", since="6h")
    if (total := report["interruptions"]["total"]) != len(truth.warned):
        yield f"it counts {total} interruptions, and there were {len(truth.warned)}"
    rows = report["incidents"]["by_remedy"]
    counted = Counter({row["remedy"]: row["total"] for row in rows})
    # `incidents` also lists each pause and resume, which are no remedy's work.
    ended = Counter(one["remedy"] for one in rig.incidents() if one["remedy"] in (*REMEDIES, RULE))
    if counted != ended:
        yield f"it counts the incidents {dict(counted)}, and there were {dict(ended)}"
    meter = observer.records("meter")["meter"]
    start, end = seconds_of(meter["began_at"]), seconds_of(meter["read_at"])
    seconds = sum(
        max(min(observer.ended_at.get(one.node_name, end), end) - max(one.launched, start), 0)
        for one in truth.aws.machines.instances.values()
    )
    paid, hours = report["gpu_hours"]["paid"], seconds * GPUS_EACH / 3600
    # It samples once a minute, and nodes here may live for only a few.
    if abs(paid - hours) > hours / 10:
        yield f"it counts {paid} GPU-hours, and there were {hours:.2f}"


CHECKS = [
    work_has_ended,
    policies_are_kept,
    nodes_are_given_back,
    groups_are_given_back,
    pools_are_given_back,
    pods_are_given_back,
    untold_pods_are_reported,
    pages_are_cleared,
    nothing_has_crashed,
]
