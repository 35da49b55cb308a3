"""What is true in the simulated world, and what its people have said.

The checks judge nodemedic by this record, and never by its own account of itself.
"""

import json
import math
import time
from collections import defaultdict
from datetime import datetime
from typing import NamedTuple

from nodemedic_sandbox.memory.kube.objects import is_finished, is_ready, is_terminating

CORDON = "nodemedic/cordon"
IGNORE = "nodemedic/ignore"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
NODE_POOL = "karpenter.sh/nodepool"
# In seconds. No program can obey a change that comes between its last read and its write.
REACTION = 2
# For how many seconds a function goes on using the policy that it has read.
POLICY_CACHED = 5


def seconds_of(text):
    return datetime.fromisoformat(text).timestamp()


def annotations_of(found):
    return found["metadata"].get("annotations", {})


def cordon_of(node):
    """nodemedic's annotation, as long as the node is cordoned."""
    text = annotations_of(node).get(CORDON)
    return json.loads(text) if text and node["spec"].get("unschedulable") else None


def quarantine_of(node):
    cordon = cordon_of(node) or {}
    return cordon.get("quarantine") or (cordon.get("covers") or {}).get("quarantine")


def owner_of(pod):
    return next((one["kind"] for one in pod["metadata"].get("ownerReferences", [])), None)


def is_placeholder(found):
    """Whether it is one of nodemedic's placeholder pods, or a Deployment of them."""
    return found["metadata"].get("namespace") == "nodemedic"


def app_of(pod):
    return pod["metadata"]["labels"].get("app")


class Brake(NamedTuple):
    since: float
    until: float


class Sickness(NamedTuple):
    fault: str
    cleared_by: str
    since: float


class Version(NamedTuple):
    policy: dict
    # When it was first seen in the table.
    since: float


class Truth:
    def __init__(self, rig, policy):
        self.policy, self.store, self.aws = policy, rig.plane.store, rig.simulation
        # The periods in which a service was down or a worker was frozen or dead.
        self._stalls = []
        # By node. A spot warning or a terminate hook has come, at this time.
        self.warned, self.hooked = {}, {}
        # By node, when its NodeClaim was deleted, by whomever.
        self.unclaimed_at = {}
        self.sick, self.faults_ever, self.mended_at = {}, defaultdict(set), {}
        self.disk_filled_at = {}
        self.rebooted, self.cleaned = set(), set()
        # When somebody else put it there, by the node's name or the pod's UID and then by what it
        # is: an annotation, "cordon" or "local_volume".
        self.marks = defaultdict(dict)
        self.uncordoned_at = {}
        # Nodes whose cordon was a person's, which a repair may therefore put back.
        self.cordons_lost_to_the_operator = set()
        # By node, when a person's cordon was last lifted, and when one asked for reboots.
        self.cordon_lifted_at, self.reboots_asked_at = {}, defaultdict(list)
        # By group, the min sizes that may be its own. A race with nodemedic's write leaves two.
        self.own_mins = {name: {group.min} for name, group in self.groups.items()}
        # A static pool's min size is its replicas, and any other pool's is 0.
        self.own_mins |= {
            name: {one["spec"].get("replicas", 0)} for name, one in self.pools.items()
        }
        self.min_set_at, self.suspended_by_hand = {}, set()
        # The policy's versions, and the number and content of each that its author was told of.
        self._versions, self.applied = [Version(policy, 0)], []
        # Each zonal shift, as its zone and its period.
        self.shifts = []
        # By remedy or action, and by policy key.
        self.pauses, self.overrides = {}, {}
        # By node, when a person last asked for a drain, a reboot or a replacement.
        self.repair_asked_at = {}
        # By node, the commands that people have given for it, and their flags.
        self.asked = defaultdict(set)
        # By incident, the text that its approvers were shown, and when it was dismissed.
        self.approved, self.dismissed = defaultdict(str), {}

    def stall(self, seconds):
        now = time.time()
        if self._stalls and self._stalls[-1][1] >= now:
            self._stalls[-1][1] = max(self._stalls[-1][1], now + seconds)
        else:
            self._stalls.append([now, now + seconds])

    def clear_time_since(self, moment):
        """The seconds since then in which nothing kept nodemedic from reading and writing."""
        now = time.time()
        stalled = (min(end, now) - max(start, moment) for start, end in self._stalls)
        return now - moment - sum(one for one in stalled if one > 0)

    def is_known(self, moment):
        """Whether nodemedic has had the time to learn of what happened at that moment."""
        return moment is not None and self.clear_time_since(moment) > REACTION

    def is_on(self, brake):
        return brake is not None and self.is_known(brake.since) and time.time() < brake.until

    def versions(self):
        """Oldest first. A command that fails may have stored one, so only the table can tell."""
        items = sorted(self.aws.dynamodb.table.items["policy"].items())
        for _, item in items[len(self._versions) :]:
            policy = json.loads(json.loads(item["doc"]["S"])["text"])
            self._versions.append(Version(policy, time.time()))
        return self._versions

    def modes(self, remedy, key, start, end=math.inf):
        """The modes under which nodemedic may have acted between these moments."""
        versions = self.versions()

        def is_outdated(successor):
            waited = self.clear_time_since(successor.since) - self.clear_time_since(start)
            return waited > POLICY_CACHED + REACTION

        return {
            one.policy[remedy][key]
            for one, successor in zip(versions, [*versions[1:], None], strict=True)
            if one.since <= end and not (successor and is_outdated(successor))
        }

    def was_shifted(self, node):
        """Whether the cluster is, or has been, shifted away from the node's zone."""
        return any(zone == self.instance(node).zone for zone, _ in self.shifts)

    def has_mark(self, subject, mark):
        return self.is_known(self.marks[subject].get(mark))

    def brake(self, seconds):
        return Brake(time.time(), time.time() + (seconds or math.inf))

    @property
    def groups(self):
        return {group.spec.name: group for group in self.aws.fleet.groups.values()}

    @property
    def pools(self):
        return {pool["metadata"]["name"]: pool for pool in self.store.all("NodePool")}

    def instance(self, node):
        return self.aws.machines.find(node)

    def group_of(self, node):
        """The name of its group or its NodePool."""
        spec = self.instance(node).spec
        return spec.labels.get(NODE_POOL, spec.name)

    def is_in_service(self, node):
        instance = self.instance(node)
        is_member = self.group_of(node) in self.pools or instance in instance.origin.active
        return is_member and not self.is_doomed(node)

    def is_doomed(self, node):
        """It goes whatever nodemedic does, so work on it is forced."""
        # The write that deletes a NodeClaim is itself still judged as chosen work.
        if self.unclaimed_at.get(node, math.inf) < time.time():
            return True
        return node in self.warned or node in self.hooked or self.instance(node).state != "running"

    def nodes(self):
        """The Node objects of the machines that are to stay, by name."""
        named = ((node["metadata"]["name"], node) for node in self.store.all("Node"))
        return {name: node for name, node in named if not self.is_doomed(name)}

    def node(self, name):
        return self.store.find("Node", "", name)

    def untold(self, node):
        """Its pods that would have to move, and that nobody has told to stop."""
        return [
            pod
            for pod in self.store.all("Pod")
            if pod["spec"].get("nodeName") == node
            and not (is_finished(pod) or is_terminating(pod) or owner_of(pod) == "DaemonSet")
            and not is_placeholder(pod)
        ]

    def serving(self, app):
        pods = (pod for pod in self.store.all("Pod", "ml") if app_of(pod) == app)
        return [pod for pod in pods if is_ready(pod) and not is_terminating(pod)]
