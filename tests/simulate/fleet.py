"""Rolls, load tests, commands on many nodes and zonal shifts, which every fifth seed has."""

from tests import tasks
from tests.load_tests import TAINT, TAINTED
from tests.simulate import principles
from tests.simulate.mishaps import Cast, Mishaps
from tests.simulate.people import People
from tests.simulate.truth import annotations_of, app_of

# Each group is in a zone of its own, so that a shift leaves other nodes for the pods.
ZONES = {"spot": "us-east-1a", "steady": "us-east-1b", "burst": "us-east-1c"}
FAVOURED = "roll roll new_image shift drain_zone"
_GROUPS = ["spot", "steady"]


def is_in(seed):
    return seed % 5 == 2


def draw(seed):
    """The keys to add to the section `health`."""
    return {"test": {"template": "burn", "timeout": "40s"}} if is_in(seed) else {}


class Fleet(Cast):
    def __init__(self, *shared):
        super().__init__(*shared)
        self.rig.apply(tasks.pod_template("burn", exit_code=0, run_for=self.chance.choice([2, 8])))
        for group in _GROUPS:
            if self.chance.random() < 0.3:
                self._configure(group, **TAINTED)

    @property
    def weights(self):
        return {
            self.roll: 6,
            self.new_image: 2,
            self.weaken_gpu: 2,
            self.test_node: 2,
            self.drain_zone: 1,
            self.shift: 2,
        }

    def roll(self):
        group, outdated = self.chance.choice(_GROUPS), self.chance.random() < 0.3
        self._ask("roll", group=group, outdated=outdated)
        return group + " --outdated" * outdated

    def new_image(self):
        group, is_bad = self.chance.choice(_GROUPS), self.chance.random() < 0.4
        self.rig.new_image(group, breaks_gpus=is_bad)
        return f"{group}{', which breaks the GPUs' * is_bad}"

    def weaken_gpu(self):
        return Mishaps.break_node(self, fault="under-load")

    def test_node(self):
        self._ask("test-node", node=(node := self.node().name))
        return node

    def drain_zone(self):
        self._ask("drain", zone=(zone := ZONES[self.chance.choice(_GROUPS)]), for_="3m")
        return zone

    def shift(self):
        zone, seconds = ZONES[self.chance.choice(_GROUPS)], self.chance.choice([40, 150])
        self.rig.zonal_shift(zone, seconds)
        self.truth.shifts.append((zone, self.truth.brake(seconds)))
        self.later(seconds + 3, self._lose_cordons, zone)
        return f"away from {zone} for {seconds}s"

    def _lose_cordons(self, zone):
        """EKS uncordons the whole zone, so a person's cordon there is gone."""
        for name in self.truth.nodes():
            if self.truth.instance(name).zone == zone:
                self.truth.marks[name].pop("cordon", None)

    def end(self):
        for group in _GROUPS:
            self._configure(group, breaks_gpus=False)
        for instance in self.truth.aws.machines.instances.values():
            instance.spec.breaks_gpus = False

    def _ask(self, command, **fields):
        People.ask(self, command, **fields)

    def _configure(self, group, **changes):
        is_pool = group in self.truth.pools
        (self.rig.configure_pool if is_pool else self.rig.configure_group)(group, **changes)


def _whole_of(incident, observer):
    return observer.incidents[incident.whole_id]


def _roll_of(write, observer):
    wholes = [_whole_of(one, observer) for one in write.incidents]
    return wholes[0] if wholes and all(one.remedy == "roll" for one in wholes) else None


def rolls_begin_with_a_canary(write, truth, observer):
    """A roll evicts nothing before a node with a good image has passed the load test"""
    if write.kind == "evict" and (roll := _roll_of(write, observer)):
        group = truth.group_of(write.node)
        if not any(truth.group_of(node) == group for node in observer.passed_test):
            yield f"{write}: no node of {group} has passed, in {roll.id}"


def rolls_move_a_pod_once(write, truth, observer):
    """A roll does not evict a pod that has landed since it first evicted one"""
    if write.kind != "evict" or not (roll := _roll_of(write, observer)):
        return
    own = (
        at for at, one in observer.chosen if one.kind == "evict" and _roll_of(one, observer) is roll
    )
    landed_at = observer.placed_at[write.old["metadata"]["uid"]]
    # Somebody else may have opened the node meanwhile, and a bare pod bypasses the scheduler.
    was_opened = write.node in truth.uncordoned_at or truth.shifts or app_of(write.old) == "bare"
    if min(own, default=landed_at) < landed_at and not was_opened:
        yield f"{write}: it landed there during the roll"


def parts_end_with_their_whole(write, truth, observer):
    """A part of a roll, or of a command on many nodes, obeys the pause and dismissal of that"""
    for part in write.incidents if len(write.incidents) == 1 else ():
        whole = _whole_of(part, observer)
        if whole is part or principles._is_undo(write, truth, observer):
            continue
        if truth.is_known(truth.dismissed.get(whole.id)):
            yield f"{write}: {whole.id} was dismissed"
        if truth.is_on(truth.pauses.get(whole.remedy)):
            yield f"{write}: {whole.remedy} is paused"


def shifted_zones_are_left_alone(write, truth, observer):
    """No automatic repair or roll goes on in a zone that the cluster is shifted away from"""
    is_repair = any(principles._automatic(write, one) for one in ("health", "disk"))
    is_unattended = is_repair or _roll_of(write, observer)
    if not (is_unattended and write.kind in ("evict", "reboot") and write.node):
        return
    for zone, shift in truth.shifts:
        # If the event was lost, only the next sweep finds the shift.
        is_known = truth.is_on(shift) and truth.clear_time_since(shift.since) > 70
        is_approved = principles._is_approved(write, truth)
        if is_known and truth.instance(write.node).zone == zone and not is_approved:
            yield f"{write}: the cluster is shifted away from {zone}"


def new_nodes_are_let_in(rig, truth, observer):
    """No start-up taint stays on a node that has not failed its test"""
    for name, node in truth.nodes().items():
        is_tainted = any(one["key"] == TAINT for one in node["spec"].get("taints", ()))
        if is_tainted and '"failed"' not in annotations_of(node).get("nodemedic/load-test", ""):
            yield f"{name} still has the taint"


OF_CHOSEN_WRITES = [
    rolls_begin_with_a_canary,
    rolls_move_a_pod_once,
    parts_end_with_their_whole,
    shifted_zones_are_left_alone,
]
