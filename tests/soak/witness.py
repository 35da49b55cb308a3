"""Looks at the sandbox every second as an admin, so that the checks need not trust nodemedic."""

import threading
import time
from collections import Counter

from nodemedic_sandbox import SandboxNode
from tests.manifests import GPU

GPUS_EACH = 4
# The sandbox's made-up prices for the soak's one instance type, in its first zone.
PRICES = {"spot": 5.6 * 0.4, "on-demand": 5.6}


def _is_untold(pod):
    owners = [one["kind"] for one in pod["metadata"].get("ownerReferences", [])]
    is_over = pod["status"]["phase"] in ("Succeeded", "Failed")
    return not (is_over or "deletionTimestamp" in pod["metadata"] or "DaemonSet" in owners)


def _gpus(pod):
    limits = pod["spec"]["containers"][0].get("resources", {}).get("limits", {})
    return 0 if pod["status"]["phase"] in ("Succeeded", "Failed") else int(limits.get(GPU, 0))


class Witness(threading.Thread):
    def __init__(self, rig):
        super().__init__(daemon=True)
        self.rig, self.stopping = rig, threading.Event()
        # The nodes that are on, each with its group.
        self.running = {}
        self.first_seen = {}
        # By node: when it was last seen on, and the pods that had not been told to stop by then.
        self.last_seen = {}
        # By pod name, each moment at which it was seen, with its node.
        self.whereabouts = {}
        # For each stretch between two looks: when it ended, and what it added to the totals.
        self.ledger = []
        self.look(time.time())

    def run(self):
        last = time.time()
        while not self.stopping.wait(1):
            last = self.look(last)

    def look(self, last):
        rig, at = self.rig, time.time()
        pods, names = rig.pods(), set(rig.node_names())
        on = {"Name": "instance-state-name", "Values": ["running"]}
        answer = rig.aws("ec2").describe_instances(Filters=[on])
        running, totals = {}, Counter()
        for one in (one for batch in answer["Reservations"] for one in batch["Instances"]):
            if (name := one["PrivateDnsName"]) in names:
                tags = {tag["Key"]: tag["Value"] for tag in one["Tags"]}
                group = tags.get("eks:nodegroup-name") or tags.get("aws:autoscaling:groupName")
                running[SandboxNode(name, one["InstanceId"])] = group
                self.first_seen.setdefault(name, at)
                own = [pod for pod in pods if pod["spec"].get("nodeName") == name]
                self.last_seen[name] = at, [p["metadata"]["name"] for p in own if _is_untold(p)]
                price = PRICES[one.get("InstanceLifecycle", "on-demand")]
                totals.update(paid=GPUS_EACH, allocated=sum(map(_gpus, own)), usd=price)
        for pod in pods:
            if node := pod["spec"].get("nodeName"):
                self.whereabouts.setdefault(pod["metadata"]["name"], []).append((at, node))
        self.running = running
        self.ledger.append((at, {key: one * (at - last) / 3600 for key, one in totals.items()}))
        return at

    def total(self, name, start, end):
        return sum(figures.get(name, 0) for at, figures in self.ledger if start < at <= end)
