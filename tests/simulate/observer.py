"""Hears each call of the functions and each event of AWS, and has the principles checked at once.

Kubernetes and AWS do not know for which incident a write is made. The observer learns that from the
writes to the table, which show the leases that each worker has taken. It reads nothing else from
an incident to judge a write.
"""

import hashlib
import json
import re
import time
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime

from nodemedic_sandbox.memory.kube.objects import condition_of, is_terminating
from tests import tasks
from tests.simulate import fleet, growth, principles, reclaim, returns, rules, scopes
from tests.simulate.truth import (
    CORDON,
    annotations_of,
    app_of,
    cordon_of,
    owner_of,
    quarantine_of,
    seconds_of,
)

_PATH = re.compile(r"/v1(?:/namespaces/[^/]+)?/(\w+)/?([^/?]*)/?(\w*)")
_OF_AN_INSTANCE = {
    "RebootInstances": "reboot",
    "TerminateInstanceInAutoScalingGroup": "terminate",
    "TerminateInstances": "terminate",
    "SendCommand": "clean",
    "DetachInstances": "detach",
}


@dataclass
class Incident:
    """The table's latest copy."""

    document: dict
    # The worker that has taken its lease.
    holder: object = None
    conclusions: set = field(default_factory=set)

    def __getattr__(self, name):
        return self.document[name]

    @property
    def node(self):
        return self.about["node"]

    @property
    def kept(self):
        return self.facts["kept"]

    @property
    def is_held(self):
        return "guard" in (self.waiting or ())

    @property
    def calls(self):
        """The runbook's entries for which it still needs a person."""
        calls = set()
        for fact in self.kept:
            if fact["kind"] in ("closed", "resolved"):
                calls.clear()
            elif fact.get("state") == "needs_person":
                calls.add(fact["runbook"])
        return calls

    @property
    def whole_id(self):
        """The id of the roll, or the command on many nodes, that it is a part of. Else its own."""
        signals = (fact["signal"] for fact in self.kept if fact["kind"] == "heard")
        return next((one["part_of"]["id"] for one in signals if one.get("part_of")), self.id)

    @property
    def is_command(self):
        return any("request" in fact.get("signal", ()) for fact in self.kept)


@dataclass
class Write:
    """Something that nodemedic has done to the cluster or the account."""

    kind: str
    node: str | None = None
    # The Kubernetes object, before and after.
    old: dict | None = None
    new: dict | None = None
    group: str | None = None
    request: dict | None = None
    # Those that it may have been made for: the worker has their leases, and their node fits.
    incidents: list = field(default_factory=list)

    def __str__(self):
        name = self.old["metadata"]["name"] if self.old else self.group
        subject = " on ".join(dict.fromkeys(filter(None, (name, self.node))))
        return f"{self.kind} {subject}" + "".join(
            f" ({one.remedy} {one.id})" for one in self.incidents
        )


class Observer:
    def __init__(self, rig, truth):
        self.truth, self.steps, self.failures = truth, [], []
        self.digest = hashlib.sha256()
        self.incidents = {}
        # By worker and incident, when it last had the lease.
        self._let_go = defaultdict(dict)
        self._changes = []
        # Each chosen write so far, with its time.
        self.chosen = []
        # By app, when it last lost a Ready pod through no chosen work; by pod, when it got a node.
        self.weakened_at = {}
        self.placed_at = {pod["metadata"]["uid"]: 0 for pod in truth.store.all("Pod")}
        # By node, the pods that it took with it.
        self.went_with, self.ended_at = {}, {}
        # The nodes on which a load test's pod has exited with 0.
        self.passed_test = set()
        self.swept_at = self.new_phase_at = 0
        self.mins = {name: group.min for name, group in truth.groups.items()}
        rig.plane.store.listeners.append(self._hear_change)
        rig.network.listeners.append(self._hear_call)

    @property
    def open(self):
        return [one for one in self.incidents.values() if not one.closed_at]

    @property
    def guards(self):
        return self.records("guards").get("ledger", {})

    def records(self, kind):
        items = self.truth.aws.dynamodb.table.items[kind]
        return {name: json.loads(item["doc"]["S"]) for name, item in items.items()}

    def say(self, who, what, at=None):
        line = (
            f"{datetime.fromtimestamp(at or time.time(), UTC):%m-%d %H:%M:%S.%f} {who:<10} {what}"
        )
        self.steps.append(line)
        self.digest.update(line.encode())

    def check(self, checks, *subject):
        for check in checks:
            for fault in check(*subject, self.truth, self):
                self.say("BROKEN", fault)
                self.failures.append((check, fault))

    def hear_event(self, event):
        detail = event["detail"]
        if "LifecycleActionToken" in detail:
            self.truth.hooked[self.truth.instance(detail["EC2InstanceId"]).node_name] = time.time()
        elif detail.get("state") == "shutting-down":
            node = self.truth.instance(detail["instance-id"]).node_name
            self.say("AWS", f"{node} shuts down")
            self.ended_at[node] = time.time()
            self.went_with[node] = [
                pod["metadata"]["name"]
                for pod in self.truth.untold(node)
                if self.truth.is_known(self.placed_at[pod["metadata"]["uid"]] + 5)
            ]
            self.check(principles.WHEN_A_NODE_ENDS, node)

    def _hear_change(self, kind, old, new):
        if self._changes and self._changes[0][0] != time.time():
            self._changes.clear()
        self._changes.append((time.time(), old, new))
        if kind == "NodeClaim" and old and new:
            self._hear_claim(old, new)
        elif kind == "Pod":
            if new and app_of(new) == "burn" and new["status"].get("phase") == "Succeeded":
                self.passed_test.add(new["spec"]["nodeName"])
            if new and "nodeName" in new["spec"]:
                self.placed_at.setdefault(new["metadata"]["uid"], time.time())
            if old and principles.serves(old) and not (new and principles.serves(new)):
                self.weakened_at.setdefault(app_of(old), []).append(time.time())

    def _hear_claim(self, old, new):
        if not (node := _node_of(new, self.truth)):
            return
        if is_terminating(new) and not is_terminating(old):
            self.say("Karpenter", f"the NodeClaim of {node} is deleted")
            self.truth.unclaimed_at[node] = time.time()
        elif condition_of(new, "DisruptionReason") and not condition_of(old, "DisruptionReason"):
            self.say("Karpenter", f"removes {node} as empty")
            self.check(principles.WHEN_KARPENTER_FINDS_A_NODE_EMPTY, node)

    def _hear_call(self, call):
        heard = time.time(), call.worker.function.logical_id, call.operation
        self.digest.update(repr((heard, call.is_write and call.request)).encode())
        if not call.is_write:
            return
        if call.service == "dynamodb":
            item = call.request.get("Item")
            if item and item["kind"]["S"].startswith("incident"):
                self._hear_incident(json.loads(item["doc"]["S"]), call.worker)
            return
        for write in (
            self._of_kubernetes(call) if call.service == "kubernetes" else self._of_aws(call)
        ):
            self._judge(write, call.worker)

    def _judge(self, write, worker):
        truth = self.truth
        write.incidents = [
            one
            for one in self._leased_by(worker)
            if None in (write.node, one.node)
            or one.node == write.node
            or (one.remedy == "training" and write.kind == "evict")
        ]
        if on_its_node := [one for one in write.incidents if write.node and one.node == write.node]:
            others = (one for one in write.incidents if one.remedy == "training")
            write.incidents = [*on_its_node, *others]
        if write.kind not in principles.QUIET:
            self.say("nodemedic", write)
        self.check(principles.OF_EVERY_WRITE, write)
        is_forced = write.node and write.kind != "detach" and truth.is_doomed(write.node)
        if write.kind in principles.DISTURBING and not is_forced:
            for checks in (principles, scopes, rules, reclaim, returns, growth, fleet):
                self.check(checks.OF_CHOSEN_WRITES, write)
            self.chosen.append((time.time(), write))
        if write.kind == "reboot":
            truth.rebooted.add(write.node)
        elif write.kind == "clean":
            truth.cleaned.add(write.node)

    def _leased_by(self, worker):
        """A write that is under way when a lease ends cannot be called back."""
        return [
            self.incidents[name]
            for name, until in self._let_go[worker].items()
            if until is None or time.time() - until < 1
        ]

    def _hear_incident(self, document, worker):
        name = document["id"]
        if is_new := name not in self.incidents:
            self.incidents[name] = Incident(document)
        incident = self.incidents[name]
        before, incident.document = {} if is_new else incident.document, document
        owner, earlier = ((one.get("lease") or {}).get("owner") for one in (document, before))
        if _phases(document) != _phases(before):
            self.new_phase_at = time.time()
        if owner != earlier:
            if incident.holder:
                self._let_go[incident.holder][name] = time.time()
            incident.holder = owner and worker
            if owner:
                self._let_go[worker][name] = None
        for fact in incident.kept:
            if "runbook" in fact and "state" in fact and fact["id"] not in incident.conclusions:
                incident.conclusions.add(fact["id"])
                subject = incident.node or incident.subject
                ending = f"{fact['state']}: {fact['kind']}"
                self.say("nodemedic", f"{incident.remedy} {name} of {subject} is {ending}")
                if time.time() - seconds_of(fact["at"]) < 1:
                    self.check([*principles.OF_CONCLUSIONS, *rules.OF_CONCLUSIONS], incident, fact)
        if incident.closed_at and before and not before["closed_at"]:
            self.check(principles.WHEN_AN_INCIDENT_ENDS, incident)

    def _of_kubernetes(self, call):
        method, url = call.operation.split()
        if url.startswith(tasks.PODS):
            yield from self._of_a_task(method)
            return
        resource, name, part = _PATH.search(url).groups()
        if "/namespaces/nodemedic/" in url:
            self._changes.clear()
            yield from self._of_placeholders(method, resource, name, call.request)
            return
        changes = [
            (old, new)
            for at, old, new in self._changes
            if at == time.time() and old and old["metadata"]["name"] == name
        ]
        self._changes.clear()
        if not changes:
            return
        old, new = changes[0][0], changes[-1][1]
        if resource == "nodes":
            yield Write(_change_of_cordon(old, new), name, old, new)
        elif resource == "nodeclaims":
            yield Write("terminate", _node_of(old, self.truth), old, new, request=call.request)
        elif resource == "nodepools":
            yield self._change_of_min(name, new["spec"]["replicas"])
        elif resource != "pods":
            yield Write(_change_of_workload(old, new), None, old, new)
        elif method == "DELETE" or part == "eviction":
            is_daemon, node = owner_of(old) == "DaemonSet", old["spec"].get("nodeName")
            kind = "restart" if is_daemon else "delete" if method == "DELETE" else "evict"
            yield Write(kind, node, old, new, request=call.request)
        elif new and old["metadata"]["labels"] != new["metadata"]["labels"]:
            has_hash = "pod-template-hash" in new["metadata"]["labels"]
            yield Write("end_surge" if has_hash else "surge", old["spec"]["nodeName"], old, new)

    def _of_a_task(self, method):
        """Only the creation of a task's pod disturbs anything."""
        created = (new for at, old, new in self._changes if at == time.time() and not old)
        pods = [one for one in created if one["metadata"].get("namespace") == tasks.NAMESPACE]
        if method == "POST" and pods:
            yield Write("task", pods[-1]["spec"]["nodeName"])

    def _of_placeholders(self, method, resource, name, request):
        """A placeholder that is not bound to a node makes Karpenter buy one, as a min size does."""
        name = name or request["metadata"].get("name")
        if resource == "deployments":
            [pool] = (one for one in self.truth.pools if f"-{one}-" in name)
            yield self._change_of_min(pool, request.get("spec", {}).get("replicas", 0))
        elif resource == "pods" and method == "POST" and "spec" in request:
            kind = "keep_node" if "nodeName" in request["spec"] else "raise_min"
            yield Write(kind, group=f"by the placeholder {name}")
        elif resource == "pods" and method != "PATCH":
            yield Write("remove_placeholder", group=name)

    def _change_of_min(self, group, size):
        is_raise = size > max(self.mins.get(group, 0), *self.truth.own_mins[group])
        self.mins[group] = size
        return Write("raise_min" if is_raise else "set_min", group=f"{group} to {size}")

    def _of_aws(self, call):
        request, truth = call.request, self.truth
        if call.operation == "ModifyVolume":
            node = truth.aws.ebs.find(request["VolumeId"]).instance.node_name
            yield Write("grow", node, request=request)
        elif kind := _OF_AN_INSTANCE.get(call.operation):
            if "grow" in request.get("DocumentName", "").lower():
                kind = "extend" if "GrowTo" in request["Parameters"] else "inspect"
            for instance in request.get("InstanceIds") or [request["InstanceId"]]:
                yield Write(kind, truth.instance(instance).node_name)
        elif call.operation in ("UpdateAutoScalingGroup", "UpdateNodegroupConfig"):
            name = request.get("AutoScalingGroupName")
            group = truth.aws.fleet.find(name).spec.name if name else request["nodegroupName"]
            size = request.get("MinSize") if name else request["scalingConfig"].get("minSize")
            if size is None:
                yield Write("set_desired", group=group)
                return
            write = self._change_of_min(group, size)
            if group in truth.min_set_at and not truth.is_known(truth.min_set_at[group]):
                truth.own_mins[group] |= {0, 1}
            yield write
        elif call.operation in ("SuspendProcesses", "ResumeProcesses"):
            group = truth.aws.fleet.find(request["AutoScalingGroupName"]).spec.name
            kind = call.operation.removesuffix("Processes").lower()
            yield Write(kind, group=group, request=request)


def _node_of(claim, truth):
    instance = claim["status"].get("providerID", "").rpartition("/")[2]
    return truth.instance(instance).node_name if instance else None


def _phases(document):
    return [action["phase"] for action in document.get("actions", ())]


def _change_of_cordon(old, new):
    before, after = cordon_of(old), cordon_of(new)
    if not after:
        return "uncordon" if before or old["spec"].get("unschedulable") else "annotate"
    lifted = json.loads(annotations_of(old).get(CORDON, "{}"))
    if not before and lifted.get("shifted_until") and lifted["since"] == after["since"]:
        # The end of a zonal shift had lifted it.
        return "restore"
    if after["keeps_serving"]:
        return "annotate" if before else "keep_pods_off"
    if before and after["beneath"] and after["since"] == before["since"]:
        return "annotate"
    if after["quarantine"] or after["forced"]:
        if before and (after["quarantine"] or before["forced"]):
            return "annotate"
        return "forced_cordon" if after["forced"] else "quarantine"
    if not before and (quarantine_of(new) or {}).get("reboot_at"):
        # A node that has been rebooted must pass its proof, whoever has uncordoned it meanwhile.
        return "restore"
    covered = (before or {}).get("covers") or {}
    is_same = before and after["incident"] == before["incident"] and not before["quarantine"]
    if is_same or (after["incident"] == covered.get("incident") and not quarantine_of(old)):
        return "annotate"
    return "cordon"


def _change_of_workload(old, new):
    if old["spec"].get("replicas") != new["spec"].get("replicas"):
        return "start" if new["spec"]["replicas"] else "stop"
    return "raise_memory" if principles.memory_of(new) > principles.memory_of(old) else "set_memory"
