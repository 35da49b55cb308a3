import contextlib
import copy
import json
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodemedic.commands.registry import COMMANDS, parse_request
from nodemedic.model.admin_requests import PolicyChange
from nodemedic.model.documents import load_json
from nodemedic.model.errors import BadInput
from nodemedic.model.signals import Signal
from nodemedic.signals import parse_event
from tests.samples import EVENTS, sample


def at(text):
    return datetime.fromisoformat(f"2026-03-{text}").replace(tzinfo=UTC)


def instance(number):
    return f"i-0a1b2c3d4e5f{number:05}"


WARNING = {"kind": "interruption", "action": "terminate", "deadline": at("10T14:02")}
HOOK = {"kind": "lifecycle_hook", "transition": "terminate", "hook": "nodemedic-drain"}
RETIREMENT = {"kind": "maintenance", "start": at("24T02:00"), "ends_instance": True}
FAILED = {"kind": "launch_failed", "group": "demo-gpu-workers"}
ALARM = {"kind": "alarm", "state": "ALARM"}
MEANINGS = {
    1: [WARNING | {"instance_id": instance(1)}],
    2: [WARNING | {"action": "hibernate", "deadline": at("10T14:00")}],
    3: [{"kind": "rebalance", "instance_id": instance(1)}],
    4: [{"kind": "state_change", "state": "terminated"}],
    5: [WARNING | {"cause": "capacity reservation"}],
    6: [{"kind": "capacity_block_ending", "deadline": at("10T14:10")}],
    7: [RETIREMENT | {"instance_id": instance(n)} for n in (5, 6)],
    8: [{"kind": "maintenance", "backup_copy": True, "region": "us-west-2"}],
    9: [HOOK | {"instance_id": instance(8), "token": "19fbca83-5f72-5968-9250-2043cef4b161"}],
    10: [HOOK | {"instance_id": instance(8), "hook": "Terminate-LC-Hook"}],
    11: [HOOK | {"destination": "WarmPool"}],
    12: [HOOK | {"action": "ReplaceRootVolume"}],
    13: [{"kind": "lifecycle_hook", "transition": "launch", "destination": "WarmPool"}],
    14: [{"kind": "launched", "instance_id": instance(12)}],
    15: [{"kind": "terminated", "instance_id": instance(1), "spot_reclaim": True}],
    16: [FAILED | {"cause": "quota"}],
    17: [FAILED | {"cause": "spot_quota"}],
    18: [FAILED | {"cause": "no_capacity"}],
    19: [FAILED | {"cause": "price_too_low"}],
    20: [FAILED | {"cause": "unsupported_zone", "zone": "us-east-1b"}],
    21: [],
    22: [HOOK],
    23: [ALARM | {"machine": instance(14), "metrics": ["disk_used_percent"]}],
    24: [ALARM | {"metrics": ["disk_inodes_total", "disk_inodes_used"], "description": ""}],
    25: [ALARM | {"machine": None, "metrics": ["node_filesystem_utilization"]}],
    26: [ALARM | {"machine": instance(15), "metrics": ["node_filesystem_utilization"]}],
    27: [ALARM | {"metrics": [], "suppressed": True}],
    28: [ALARM | {"machine": instance(14), "metrics": ["disk_used_percent"]}],
    29: [ALARM | {"machine": instance(15), "metrics": []}],
    30: [ALARM | {"machine": instance(14), "metrics": ["disk_used_percent"]}],
    31: [{"kind": "alert", "name": "NodeFilesystemAlmostOutOfSpace", "is_firing": True}],
    32: [{"kind": "alert", "is_firing": False, "at": at("10T14:00")}],
    33: [{"kind": "alert", "is_measured_by_the_sweep": True, "at": at("10T14:00")}],
    34: [{"kind": "zone_news", "zone_id": "use1-az6"}],
    35: [{"kind": "zone_issue", "zone": "use1-az6", "closed": False}],
}


def field(signal, name):
    if name == "machine":
        return signal.dimensions.get("InstanceId")
    if name == "metrics":
        return sorted(query.series.name for query in signal.queries if query.series)
    return getattr(signal, name)


def test_every_sample_has_a_meaning():
    assert sorted(int(path.name[:2]) for path in EVENTS.glob("*.json")) == list(MEANINGS)


@pytest.mark.parametrize("number", MEANINGS)
def test_sample_parses_to_its_meaning(number):
    pairs = zip(parse_event(sample(number)), MEANINGS[number], strict=True)
    assert [{name: field(s, name) for name in want} for s, want in pairs] == MEANINGS[number]


def test_event_that_is_none_of_our_business_gives_no_signal():
    assert parse_event(sample(1) | {"detail-type": "EBS Volume Notification"}) == []


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"time": "yesterday"}, "time: expected a time"),
        ({"time": "2026-03-10T14:00:00"}, "has no time zone"),
        ({"detail": {"instance-action": "stop"}}, "detail.instance-id: is missing"),
        ({"detail": {"instance-id": "web-1", "instance-action": "stop"}}, "an instance id"),
        ({"detail": {"instance-id": instance(1), "instance-action": "x"}}, "instance-action"),
    ],
)
def test_malformed_event_names_the_field_at_fault(change, says):
    with pytest.raises(BadInput, match=says):
        parse_event(sample(1) | change)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_event_saved_on_windows_reads_the_same(encoding):
    saved = json.dumps(sample(7), indent=2).replace("\n", "\r\n").encode(encoding)
    assert parse_event(load_json(saved)) == parse_event(sample(7))


@pytest.mark.parametrize(
    "time", ["2026-03-10 14:00:00 UTC", "2026-03-10T15:00:00+01:00", "10 Mar 2026 14:00:00 GMT"]
)
def test_other_spellings_of_a_time_read_the_same(time):
    assert parse_event(sample(1) | {"time": time}) == parse_event(sample(1))


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("[" * 100_000, "nested deeper"),
        ("[" * 40 + "]" * 40, "nested deeper"),
        (" " * 2**20 + "{}", "larger than"),
        ('{"time": 1, "time": 2}', "given twice"),
        ("1" * 5000, "too many digits"),
    ],
    ids=["very deep", "deep", "large", "repeated key", "long number"],
)
def test_input_past_a_limit_is_refused(text, says):
    with pytest.raises(BadInput, match=says):
        load_json(text)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=30),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=8), inner, max_size=3)
    ),
    max_leaves=6,
)


def damaged(document, data):
    """The document with one value, at any depth, replaced or removed."""
    document = holder = copy.deepcopy(document)
    while True:
        key = data.draw(st.sampled_from(list(holder) if isinstance(holder, dict) else [0]))
        if holder[key] and isinstance(holder[key], dict | list) and data.draw(st.integers(0, 4)):
            holder = holder[key]
        elif data.draw(st.integers(0, 4)):
            holder[key] = data.draw(JSON)
            return document
        else:
            del holder[key]
            return document


def gives_signals_or_one_line(event):
    try:
        signals = parse_event(event)
    except BadInput as error:
        return 0 < len(str(error)) < 400
    # A signal has to survive the follow-up queue too.
    return all(
        isinstance(s, Signal) and type(s).model_validate_json(s.model_dump_json()) == s
        for s in signals
    )


@given(JSON)
def test_any_json_gives_signals_or_a_clear_error(event):
    assert gives_signals_or_one_line(event)


@pytest.mark.slow
@settings(max_examples=1200)
@given(st.sampled_from([sample(number) for number in MEANINGS]), st.data())
def test_damaged_event_gives_signals_or_a_clear_error(event, data):
    assert gives_signals_or_one_line(damaged(event, data))


REQUESTS = {path.stem: json.loads(path.read_text()) for path in EVENTS.glob("manual/*.json")}


def test_every_command_has_a_valid_sample_request():
    assert {name: parse_request(r).command for name, r in REQUESTS.items()} == {
        # The CLI's `policy` sends those that have no group of their own in the help.
        name: name
        for name, command in COMMANDS.items()
        if command.group or issubclass(command.request, PolicyChange)
    }


@settings(max_examples=300)
@given(st.sampled_from(sorted(REQUESTS)), st.data())
def test_damaged_request_is_read_or_refused(name, data):
    with contextlib.suppress(BadInput):
        assert parse_request(damaged(REQUESTS[name], data)).command in COMMANDS
