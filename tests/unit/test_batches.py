"""How a roll chooses its batches."""

from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from nodemedic.model.clock import now
from nodemedic.model.cluster import ZONE
from nodemedic.remedies.roll import batches


class Job(str):
    selector = "ranks"
    key = property(str)


def node(name, zone="a"):
    return SimpleNamespace(name=name, labels={ZONE: zone})


def pod(on, job=None, service=None):
    kind = {"job": job and Job(job), "workload": service, "is_replica": bool(service)}
    return SimpleNamespace(node=on, is_work=True, stops_at=None, ready=True, **kind)


def all_batches(nodes, pods, most, blocked=()):
    """As if each replaced pod had landed on a new node."""
    while nodes:
        services = batches.Services(pods, now())
        batch = batches.next_batch(batches.units_of(nodes, pods), most, services, blocked)
        names = {name for unit in batch for name in unit.names}
        yield names
        nodes = [one for one in nodes if one.name not in names]
        for moved in (one for one in pods if one.node in names):
            moved.node = "new"


@given(
    st.lists(st.tuples(st.sampled_from("abcdefgh"), st.sampled_from([None, *"wxyz"])), max_size=12),
    st.integers(1, 5),
)
def test_each_node_is_in_one_batch_and_no_job_is_split(placed, most):
    nodes, pods = [*map(node, "abcdefgh")], [pod(on, job) for on, job in placed]
    units = [unit.names for unit in batches.units_of(nodes, pods)]
    found = list(all_batches(nodes, pods, most))
    assert sorted(name for batch in found for name in batch) == [*"abcdefgh"]
    for job in {job for _, job in placed if job}:
        assert any({on for on, its in placed if its == job} <= batch for batch in found)
    assert all(len(batch) <= most or batch in units for batch in found)


def test_batch_never_stops_all_the_replicas_of_a_service():
    pods = [pod("a", service="web"), pod("b", service="web"), pod("c", service="api")]
    assert list(all_batches([*map(node, "abc")], pods, 3)) == [{"a", "c"}, {"b"}]


def test_empty_nodes_come_first_and_the_zones_take_turns():
    nodes = [node("a"), node("b"), node("c", "other"), node("empty")]
    assert next(all_batches(nodes, [*map(pod, "abc")], 1)) == {"empty"}
    assert next(all_batches(nodes[:3], [*map(pod, "abc")], 2)) == {"a", "c"}


def test_node_that_needs_a_person_comes_last():
    found = all_batches([*map(node, "abc")], [*map(pod, "abc")], 3, blocked={"a"})
    assert list(found) == [{"b", "c"}, {"a"}]
