"""What goes wrong in the soak, and what people do meanwhile. The seed chooses among them."""

import contextlib
import time

from botocore.exceptions import ClientError

from nodemedic_sandbox import FunctionError, KubeError, SandboxError
from nodemedic_sandbox.slack_app import buttons_on
from tests import samples
from tests.manifests import GPU, pod, sandboxed
from tests.soak.cluster import ON_CALL, SIZES, hungry

SERVICES = [
    "kubernetes",
    "dynamodb",
    "sqs",
    "autoscaling",
    "ec2",
    "eks",
    "ssm",
    "sns",
    "slack",
    "cloudwatch",
    "pricing",
]
FAULTS = ["xid-79", "xid-119", "xid-13", "xid-48", "not-ready", "status-check"]


class Mishaps:
    def __init__(self, rig, witness, chance):
        self.rig, self.witness, self.chance = rig, witness, chance
        # By node, when AWS takes it. A scale-in and a maintenance have no such time here.
        self.doomed = {}
        self.warned, self.broken, self.filled = set(), set(), set()
        # The incidents on which the on-call has clicked Dismiss.
        self.dismissed = set()
        self.weights = {
            self.interrupt: 5,
            self.scale_in: 3,
            self.retire: 1,
            self.break_node: 4,
            self.fill_disk: 3,
            self.break_monitor: 2,
            self.starve: 1,
            self.burst: 2,
            self.click: 4,
            self.type_command: 3,
            self.break_service: 4,
            self.kill: 4,
        }

    def one(self):
        """Returns what it did. What it aims at may have gone a moment before."""
        [mishap] = self.chance.choices(list(self.weights), self.weights.values())
        try:
            return f"{mishap.__name__} {mishap() or ''}"
        except (SandboxError, KubeError, ClientError, IndexError) as error:
            return f"{mishap.__name__} missed: {error}"

    def _node(self, *groups):
        nodes = self.witness.running.items()
        alive = [n for n, group in nodes if n not in self.doomed and group in (groups or SIZES)]
        # One draw whatever the number of nodes, so that a seed keeps its order of mishaps.
        return sorted(alive)[int(self.chance.random() * len(alive))]

    def interrupt(self):
        node, age = self._node("spot"), self.chance.choice([0, 30, 60])
        # A warning that comes late cannot be older than its instance.
        age = min(age, int(time.time() - self.witness.first_seen[node.name]))
        self.rig.interrupt(node, age=age)
        self.doomed[node] = time.time() + 120 - age
        self.warned.add(node)
        return node.name

    def scale_in(self):
        node = self._node()
        self.rig.scale_in(node)
        self.doomed[node] = None
        return node.name

    def retire(self):
        node = self._node("steady")
        self.rig.send(samples.health([node.instance_id], 240, "INSTANCE_RETIREMENT"))
        self.doomed[node] = None
        return node.name

    def break_node(self):
        node, fault = self._node(), self.chance.choice(FAULTS)
        cleared_by = self.chance.choice(["reboot", "reboot", "never"])
        self.broken.add(node)
        self.rig.break_node(node, fault, cleared_by)
        return f"{node.name} {fault} {cleared_by}"

    def fill_disk(self):
        node, used = self._node(), self.chance.choice([88, 97])
        cleared_by = self.chance.choice(["restart", "host", "never"])
        self.filled.add(node)
        self.rig.disk(node, used, cleared_by)
        return f"{node.name} {used} {cleared_by}"

    def break_monitor(self):
        node = self._node()
        self.rig.annotate(self.rig.pods(node, "agent")[0], sandboxed(unready="true"))
        return node.name

    def starve(self):
        self.rig.apply(hungry(self.chance.choice(["200Mi", "400Mi"])))

    def burst(self):
        """A pod that only an empty group can take, or its end."""
        if self.rig.pod("burst"):
            self.rig.kube("DELETE", "/api/v1/namespaces/ml/pods/burst")
            return "ends"
        where = {"nodeSelector": {"burst": "yes"}}
        where["tolerations"] = [{"key": "burst", "operator": "Exists"}]
        self.rig.apply(pod("burst", limits={GPU: "1"}, **where))
        return "begins"

    def click(self):
        draw = self.chance.random()
        offers = [(m, b["text"]["text"]) for m in self.rig.slack() for b in buttons_on(m)][-8:]
        message, label = offers[int(draw * len(offers))]
        incident = message["text"].split()[-1]
        self.rig.slack_click(incident, label, ON_CALL, message)
        if label == "Dismiss":
            self.dismissed.add(incident)
        return f"{label} {incident}"

    def type_command(self):
        node = self._node().name
        commands = ["status", "report", "resume", "resume", "pause --for 40s", "release morning"]
        commands += [f"drain {node}", f"replace {node}", f"reboot {node}"]
        text = self.chance.choice([*commands, "hold spot --min 5 --for 90s"])
        self.rig.slack_command(text, ON_CALL)
        return text

    def break_service(self):
        service = self.chance.choice(SERVICES)
        kind, seconds = self.chance.choice(["hang", "throttle", "fail"]), self.chance.randint(5, 40)
        self.rig.fault(service, kind, seconds)
        return f"{service} {kind} {seconds}s"

    def kill(self):
        """Now, and again in the middle of whatever work comes next."""
        self.rig.kill_at_call(self.chance.randint(1, 15))
        return self.rig.kill_workers()

    def autoscale(self):
        """As cluster-autoscaler would: back to the usual sizes, and no empty node above a min."""
        rig, busy = self.rig, {name for name, (_, pods) in self.witness.last_seen.items() if pods}
        for name in (*SIZES, "morning", "burst"):
            low, desired, _ = rig.sizes(name)
            own = (node for node, group in self.witness.running.items() if group == name)
            empty = [node for node in own if node.name not in busy and node not in self.doomed]
            with contextlib.suppress(ClientError):
                if desired < SIZES.get(name, 0):
                    rig.resize(name, DesiredCapacity=SIZES[name])
                elif desired > max(low, SIZES.get(name, 0)) and empty:
                    rig.scale_in(empty[0])
                    self.doomed[empty[0]] = None

    def calm(self):
        """Every cause goes away, and the on-call ends any pause."""
        rig = self.rig
        rig.clear_faults()
        for node in self.witness.running:
            with contextlib.suppress(SandboxError):
                if node in self.broken:
                    rig.mend_node(node)
                if node in self.filled:
                    rig.disk(node, 40, "host")
        if rig.pod("burst"):
            self.burst()
        with contextlib.suppress(FunctionError):
            for pause in rig.ask("status")["pauses"]:
                rig.ask("resume", remedy=None if pause["remedy"] == "all" else pause["remedy"])
