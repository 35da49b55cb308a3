"""No record grows with the cluster, and no part of the sweep keeps another from its work."""

import json
from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import pytest

from nodemedic.actions.repair.breaker import Wave
from nodemedic.aws.table import Records
from nodemedic.commands.set_up import cluster_size
from nodemedic.engine.guards import Claim
from nodemedic.engine.store import PARTITIONS, partition_of
from nodemedic.engine.sweep import sweep
from nodemedic.model.base import Sample
from nodemedic.model.errors import SourceDown, TemporaryError
from nodemedic.model.faults import Fault
from nodemedic.remedies.findings.remedy import FINDING
from nodemedic.remedies.gpus.remedy import GPUS
from nodemedic.remedies.health import watchlist
from nodemedic.remedies.health.watchlist import Watched, Watchlist
from nodemedic.remedies.registry import REMEDIES
from nodemedic.runtime.background import side_by_side
from nodemedic.world import Snapshot, World
from tests.engine.kettle import KETTLE, Whistle
from tests.samples import stored

WAVE = Wave(scope="cluster", sick=Sample.of("ab"), nodes=2)


def remember(bench, nodes, ago=0, wave=None, before=None):
    world = World(bench.services)
    seen = Watchlist(at=bench.now - timedelta(seconds=ago), nodes=nodes, wave=wave)
    watchlist.write(seen, before or watchlist.read(world), world)
    return watchlist.read(world)


def test_each_watched_node_has_a_record_that_is_written_only_when_it_changes(bench):
    faults = [Fault(name=f"xid-{n}", source="kubelet", verdict="reboot") for n in range(6)]
    nodes = {f"i-{n:017}": Watched(boot_id="1", in_metrics=faults) for n in range(60)}
    assert remember(bench, nodes, ago=60, wave=WAVE).nodes == nodes
    before = bench.items()
    assert max(len(item["doc"]["S"]) for item in before) < 2000
    del nodes[f"i-{0:017}"]
    after = remember(bench, nodes)
    assert (after.nodes, after.wave, after.at) == (nodes, None, bench.now)
    assert [item["kind"]["S"] for item in bench.items() if item not in before] == ["watchlist"]


def test_sweep_that_is_overtaken_changes_nothing(bench):
    earlier = remember(bench, {"i-a": Watched(boot_id="1")}, ago=120)
    later = remember(bench, {"i-a": Watched(boot_id="2"), "i-b": Watched(boot_id="1")}, wave=WAVE)
    assert remember(bench, {}, ago=60, before=earlier) == later


@pytest.mark.parametrize("old", [one for one in stored("watchlist") if one["nodes"]][:2])
def test_watchlist_that_was_one_record_carries_over(bench, old):
    world, whole = World(bench.services), Watchlist.model_validate(old)
    world.records("watchlist", Watchlist).put("nodes", whole)
    bench.now, subject = whole.at + timedelta(minutes=1), next(iter(whole.nodes))
    assert watchlist.read(world, only=subject).nodes[subject] == whole.nodes[subject]
    assert remember(bench, whole.nodes).nodes == whole.nodes
    assert world.records("watchlist", Watchlist).get("nodes").nodes == {}


def test_record_that_cannot_be_written_stops_no_detector(bench):
    snapshot = Snapshot(World(bench.services), [])
    bench.failing.add("dynamodb")
    with snapshot.bookkeeping("the watchlist"):
        watchlist.write(Watchlist(at=bench.now), Watchlist(), snapshot.world)
    bench.failing.clear()
    assert bench.items() == []


def test_detector_that_hangs_keeps_no_other_from_its_signals_and_sends_none_late(bench):
    answered, ended = bench.threading.Event(), bench.threading.Event()

    def hanging(snapshot):
        try:
            answered.wait()
            yield Whistle(at=snapshot.at, kettle="late")
        finally:
            ended.set()

    working = replace(KETTLE, detect=lambda snapshot: [Whistle(at=snapshot.at)] * 3)
    bench.use(replace(KETTLE, name="hanging", takes=(), detect=hanging), working)
    found = sweep(bench.engine, seconds_left=3)
    bench.now += timedelta(seconds=1)
    answered.set()
    assert ended.wait(60)
    assert (found["signals"], found["failed_detectors"], len(bench.follow_ups)) == (1, 1, 1)


def test_what_a_slow_detector_leaves_out_is_still_named(bench):
    has_been_passed = bench.threading.Event()

    def slow(snapshot):
        has_been_passed.wait(60)
        snapshot.unknown.add("device class", "fpga", "it is no GPU")
        return ()

    def next_in_turn(_):
        has_been_passed.set()
        return ()

    def last(snapshot):
        return [Whistle(at=snapshot.at, kettle=name) for name in snapshot.unknown.by_name]

    others = [replace(KETTLE, name=d.__name__, takes=(), detect=d) for d in (slow, next_in_turn)]
    bench.use(replace(KETTLE, detect=last, detects_last=True), *others)
    assert sweep(bench.engine, seconds_left=10)["signals"] == 1
    assert [one.name for one in REMEDIES.values() if one.detects_last] == ["finding"]


def test_detectors_share_one_read_and_its_failure(bench):
    snapshot, reads = Snapshot(World(bench.services), []), []

    def read(world):
        reads.append(world)
        raise TemporaryError("no answer")

    with pytest.raises(TemporaryError):
        side_by_side([lambda: snapshot.once(read)] * 4)
    assert len(reads) == 1


def test_each_open_call_has_its_turn(bench):
    bench.deploy(kettle={"open": "off", "switch_off": "off"})
    for kettle in "abcdefg":
        bench.whistle(kettle=kettle)
    turns = []
    for _ in range(3):
        turns.append({one.subject for one in bench.engine.history.unresolved(3)})
        bench.wait(minutes=1)
    assert (set().union(*turns), max(map(len, turns))) == (set("abcdefg"), 3)


def test_oldest_of_many_calls_gets_its_all_clear(bench, monkeypatch):
    monkeypatch.setattr("nodemedic.engine.sweep._MOST_CALLS_WATCHED", 3)
    bench.deploy(kettle={"open": "off", "switch_off": "off"})
    for kettle in "abcdefg":
        bench.whistle(kettle=kettle)
    bench.use(replace(KETTLE, cause_is_gone=lambda *_: True))
    for _ in range(6):
        bench.wait(minutes=1)
        bench.sweep()
    assert len(bench.all_clears) == len(bench.pages) == 7


def test_ledger_keeps_only_so_many_released_shares(bench):
    claims = [Claim(incident=f"{n}", at=bench.now, pool="watts", amount=1) for n in range(1000)]
    bench.engine.guards.amend(lambda ledger: ledger.claims.extend(claims))
    bench.engine.guards.release(lambda _: True)
    ledger = bench.engine.guards.ledger()
    assert (len(ledger.released), ledger.released_dropped_at) == (200, bench.now)


SPREAD = replace(KETTLE, may_be_forced=True)
KETTLES = "abcdefgh"


def partitions(bench):
    rows = [item for item in bench.items() if item["kind"]["S"] in PARTITIONS]
    return sorted((item["name"]["S"], item["kind"]["S"]) for item in rows)


@pytest.mark.parametrize("found_by", ["a list", "a follow-up", "a signal"])
def test_incidents_of_a_remedy_with_waves_are_spread_also_those_of_a_release(bench, found_by):
    for kettle in KETTLES:
        bench.whistle(kettle=kettle)
    assert {kind for _, kind in partitions(bench)} == {"incident"}
    before = {one["id"] for one in bench.ask("incidents")}
    bench.use(SPREAD)
    bench.now += timedelta(seconds=5)
    if found_by == "a list":
        assert {one["id"] for one in bench.ask("incidents")} == before
    elif found_by == "a follow-up":
        bench.wait(minutes=6)
    else:
        for kettle in KETTLES:
            bench.whistle(kettle=kettle)
    keys = [f"kettle/{kettle}" for kettle in KETTLES]
    assert partitions(bench) == [(key, partition_of(key, {"kettle": SPREAD})) for key in keys]
    assert {kind for _, kind in partitions(bench)} == set(PARTITIONS)
    assert {one["id"] for one in bench.ask("incidents")} == before
    assert bench.kitchen.done == ["open"] * len(KETTLES)


def test_stray_is_united_with_an_incident_that_has_begun_without_it(bench):
    bench.whistle(kettle="a")
    [stray] = [item for item in bench.items() if item["kind"]["S"] == "incident"]
    bench.table.delete_item(Key=stray)
    bench.use(SPREAD)
    assert partition_of("kettle/a", {"kettle": SPREAD}) != "incident"
    bench.now += timedelta(seconds=5)
    bench.whistle(kettle="a")
    bench.table.put_item(Item=stray)
    [united] = bench.engine.store.latest()
    old_facts = {fact["id"] for fact in json.loads(stray["doc"]["S"])["facts"]["kept"]}
    assert old_facts <= {fact.id for fact in united.facts.kept}
    assert len(partitions(bench)) == 1


@pytest.mark.parametrize("nodes", [5000, 5001])
def test_doctor_says_what_a_cluster_past_the_stated_size_cannot_count_on(nodes):
    world = SimpleNamespace(nodes=SimpleNamespace(count=lambda: nodes))
    [check] = cluster_size.check(SimpleNamespace(world=world))
    assert (check.ok, "sick nodes" in check.detail) == (nodes == 5000, nodes > 5000)


@pytest.mark.parametrize("found", ["metrics are down", "an empty node"])
def test_finding_is_sent_though_the_table_refuses_what_its_detector_remembers(
    cluster, monkeypatch, found
):
    def refuse(*_, **__):
        raise TemporaryError("refused")

    def is_down():
        raise SourceDown("no answer")

    cluster.node(listed=4, healthy=4)
    snapshot = Snapshot(cluster.world, [])
    if found == "metrics are down":
        snapshot.world.metrics = snapshot.world.metrics._replace(ping=is_down)
        detect = FINDING.detect
    else:
        list(GPUS.detect(snapshot))
        cluster.bench.wait(days=1)
        snapshot, detect = Snapshot(cluster.world, []), GPUS.detect
    monkeypatch.setattr(Records, "_put", refuse)
    assert len(list(detect(snapshot))) == 1


def test_status_says_what_is_not_covered_past_the_stated_size(cluster, monkeypatch):
    monkeypatch.setattr(cluster_size, "MOST_NODES", 1)
    cluster.node(listed=4, healthy=4)
    assert cluster.bench.ask("status")["uncovered"] is None
    cluster.node("b", listed=4, healthy=4)
    assert "2 nodes" in cluster.bench.ask("status")["uncovered"]
