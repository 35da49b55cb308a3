"""What each release stored opens whole with today's code."""

import json
import re

import pytest

from nodemedic import upgrade, views
from nodemedic.actions.cordon.manual_uncordons import Uncordon
from nodemedic.actions.drain.jobs import deadlines
from nodemedic.actions.hold.record import Holds
from nodemedic.actions.repair.history import PastFaults
from nodemedic.actions.repair.suspension import Suspension
from nodemedic.actions.replace.by_min_size import Members
from nodemedic.actions.replace.successors import Successor
from nodemedic.actions.replace.terminations import Termination
from nodemedic.aws.table import Damaged
from nodemedic.commands.from_slack.clicks import Once
from nodemedic.commands.set_up.doctor import Known
from nodemedic.engine.guards import Ledger
from nodemedic.engine.history import Backlog, Pointer
from nodemedic.engine.outbox import SharedPage
from nodemedic.engine.repeats import Repairs
from nodemedic.handlers.standby import StandbyLease
from nodemedic.model.action import ACTIONS
from nodemedic.model.facts import FACTS
from nodemedic.model.incident import Incident
from nodemedic.model.load_tests import LastLoadTest
from nodemedic.model.loading import load_everything
from nodemedic.model.messages import FollowUp, Notice
from nodemedic.model.nodes import Cordon
from nodemedic.model.published import IncidentEvent
from nodemedic.model.signals import SIGNALS, Signal
from nodemedic.model.surges import SurgeMark
from nodemedic.model.zones import ImpairedZone
from nodemedic.present.phrasebook import SENTENCES
from nodemedic.remedies.capacity.spot.memory import SpotHistory
from nodemedic.remedies.capacity.unhelped import Unhelped
from nodemedic.remedies.disk.growth.history import PastGrowths
from nodemedic.remedies.evacuate.early_replacement import Detached
from nodemedic.remedies.findings.metrics_down import Outage
from nodemedic.remedies.gpus.digest import DigestMemory
from nodemedic.remedies.health.watchlist import WatchedNode, Watchlist
from nodemedic.remedies.memory.limits import Raised
from nodemedic.remedies.reclaim.records import Keep, Stop, Undone
from nodemedic.remedies.registry import REMEDIES
from nodemedic.remedies.report.books import Meter
from nodemedic.remedies.report.digest import LastDigest
from nodemedic.remedies.report.prices import PriceList
from nodemedic.remedies.report.totals import Totals
from nodemedic.remedies.rules.notifications import Notifications
from nodemedic.remedies.rules.waves import RuleWaves
from nodemedic.remedies.surge.scaled import Surge
from nodemedic.slack.inbound import SlackRequest
from nodemedic.slack.posts import Placement, Post, Stream
from nodemedic.slack.refusals import Refusals
from nodemedic.upgrade import v1_logs
from nodemedic.world.access import LastRun
from nodemedic.world.ended_feed import EndedIncident
from nodemedic.world.large_records import Part
from nodemedic.world.last_nodes import Remembered
from nodemedic.world.policy_versions import PolicyVersion
from tests.rig import moment
from tests.samples import ROOT, stored

IN_THE_TABLE = {
    "backlog": Backlog,
    "damaged": Damaged,
    "detached": Detached,
    "digest": LastDigest,
    "doctor": Known,
    "faults": PastFaults,
    "suspension": Suspension,
    "watched": WatchedNode,
    "watchlist": Watchlist,
    "gpus": DigestMemory,
    "growths": PastGrowths,
    "guards": Ledger,
    "holds": Holds,
    "incident": Incident,
    "index": Pointer,
    "kept": Keep,
    "last-node": Remembered,
    "members": Members,
    "termination": Termination,
    "meter": Meter,
    "notifications": Notifications,
    "once": Once,
    "outage": Outage,
    "page": SharedPage,
    "part": Part,
    "placement": Placement,
    "policy": PolicyVersion,
    "post": Post,
    "prices": PriceList,
    "raised": Raised,
    "refusals": Refusals,
    "repairs": Repairs,
    "rules": RuleWaves,
    "signature": LastRun,
    "spot": SpotHistory,
    "standby": StandbyLease,
    "stopped": Stop,
    "stream": Stream,
    "successor": Successor,
    "surge": Surge,
    "sweep": LastRun,
    "totals": Totals,
    "uncordon": Uncordon,
    "uncounted": EndedIncident,
    "undone": Undone,
    "unhelped": Unhelped,
    "unsent-event": IncidentEvent,
    "zone": ImpairedZone,
}
ON_QUEUES = {"follow-up": FollowUp, "notice": Notice, "slack-request": SlackRequest}
ANNOTATIONS = {"cordon": Cordon, "surge-mark": SurgeMark, "load-test": LastLoadTest}
MODELS = IN_THE_TABLE | ON_QUEUES | ANNOTATIONS
# These were stored in another shape in format 1. Tests of their own follow.
MIGRATED = ("incident", "follow-up", "guards")
OLD_INCIDENTS = stored("incident", "v1")


def leaves(value, path=()):
    if not isinstance(value, dict | list):
        return {(path, value)}
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    return {leaf for key, part in parts for leaf in leaves(part, (*path, key))}


def lost(model, document):
    read = model.model_validate_json(json.dumps(document))
    assert "document=" not in repr(read), "a part was only kept verbatim, and not understood"
    return leaves(document) - leaves(json.loads(read.model_dump_json()))


def as_the_first_release_showed(old):
    """Its `--json` fields."""
    fields = "id remedy subject state reason timeline pods command runbook held_by opened_at"
    shown = {name: old[name] for name in [*fields.split(), "closed_at"]}
    # That format stored sentences, and not the kinds of its facts.
    shown["timeline"] = [entry | {"kind": None} for entry in old["timeline"]]
    shown |= {name: value for name, value in old["about"].items() if name != "digest"}
    # A monitor's log stays in the record, but is shown to nobody.
    shown["details"] = v1_logs.split(shown["details"])["details"]
    request = next((s["request"] for s in reversed(old["signals"]) if "request" in s), {})
    asked = {
        "requested_by": request.get("requested_by"),
        "requested_because": request.get("reason"),
    }
    return shown | asked


@pytest.mark.parametrize("kind", MODELS)
def test_document_opens_whole(kind):
    documents = stored(kind, "v[2-9]" if kind in MIGRATED else "*")
    assert documents
    for document in documents:
        assert lost(MODELS[kind], document) == set()


@pytest.mark.parametrize("old", OLD_INCIDENTS, ids=lambda old: f"{old['remedy']}-{old['state']}")
def test_incident_of_format_1_shows_what_it_did_and_keeps_its_signals(old):
    incident = Incident.model_validate_json(upgrade.incident(old).model_dump_json())
    shown, before = (
        views.view_of(incident).model_dump(mode="json"),
        as_the_first_release_showed(old),
    )
    # Until its next step, an open incident's wording may be today's.
    same = (
        before if old["closed_at"] else ("id", "state", "timeline", "held_by", "title", "details")
    )
    assert {name: shown[name] for name in same} == {name: before[name] for name in same}
    assert set(before) <= set(shown)
    assert len(incident.signals_of(Signal)) == len(old["signals"])
    assert incident.placeholder == old["placeholder"]
    assert upgrade.incident(old) == incident, "two workers must read the same incident"


def test_work_of_format_1_that_was_under_way_is_a_running_action():
    def under_way(old):
        action = next((a for a in reversed(upgrade.incident(old).actions) if not a.is_over), None)
        return action and (action.kind, action.phase)

    assert {under_way(old) for old in OLD_INCIDENTS if old["closed_at"]} == {None}
    assert {under_way(old) for old in OLD_INCIDENTS} >= {
        ("evacuation", "evicting"),
        ("maintenance_drain", "awaiting_maintenance"),
        ("drain_node", "evicting"),
        ("replace_node", "adding_node"),
        ("replace_node", "terminated"),
        ("restart_pod", "awaiting_new_pod"),
    }


def test_follow_up_of_format_1_opens():
    for old in stored("follow-up", "v1"):
        message = FollowUp.model_validate(upgrade.follow_up(old))
        assert (message.key, message.watches) == (old["key"], old["watches"])
        assert (message.signal and message.signal.kind) == (old["signal"] and old["signal"]["kind"])
        assert (message.incident and message.incident.id) == (
            old["incident"] and old["incident"]["id"]
        )


def test_guards_of_format_1_keep_their_pauses_starts_and_claims():
    for old in stored("guards", "v1"):
        new = Ledger.model_validate(upgrade.ledger(old)).model_dump(mode="json")
        for claim in new["claims"]:
            claim["gpus"] = claim["amount"] if claim["pool"] == "max_held_gpus" else 0
        assert leaves(old) - leaves(new) == {(("schema_version",), 1)}


def test_request_that_format_1_accepted_and_could_not_read_back_opens():
    old = next(one for one in OLD_INCIDENTS if one["remedy"] == "drain")
    request = old["signals"][0]["request"] | {"reason": "x" * 502, "timeout": "0.000s"}
    damaged = old | {"signals": [old["signals"][0] | {"request": request}]}
    assert upgrade.incident(damaged).request.timeout.total_seconds() == 0.001


def test_every_kind_of_record_has_samples():
    source = "".join(path.read_text() for path in (ROOT / "functions").rglob("*.py"))
    kinds = set(re.findall(r'(?:records\(|tables\(|Records\(aws, table,)\s*f?"([a-z-]+)', source))
    # The history holds incidents.
    assert {*kinds, *REMEDIES.ended_feeds} == {*IN_THE_TABLE, "history"}


def test_every_remedy_has_samples_of_each_format():
    since_v1 = {"surge", "health", "quarantine", "reboot", "suspension", "training"}
    since_v1 |= {"report", "schedule", "keeping", "placeholder", "checkpoint"}
    since_v1 |= {"rules", "unclaimed", "reclaim", "keep", "stop", "start"}
    since_v1 |= {"return_to_spot", "roll", "acceptance", "test-node", "zone"}
    for version, added_since in {"v1": since_v1, "v2": set()}.items():
        # A rule's incident has the rule's name, and a key that begins with `rules`.
        names = ((one["remedy"], one["key"].split("/")[0]) for one in stored("incident", version))
        sampled = {name for both in names for name in both}
        assert set(REMEDIES) - added_since <= sampled


def ours(family):
    load_everything()
    return {n: k for n, k in family.members.items() if k.__module__.startswith("nodemedic.")}


def test_no_stored_name_has_gone():
    """A fact, signal or action is stored under its class's name, which is therefore for ever."""
    for family, members in {"facts": FACTS, "signals": SIGNALS, "actions": ACTIONS}.items():
        assert {name for names in stored("names") for name in names[family]} <= set(ours(members))


def test_every_fact_that_an_incident_can_hold_has_words():
    kinds = [kind for kind in ours(FACTS).values() if not kind.__subclasses__()]
    assert {kind.__name__ for kind in kinds if kind not in SENTENCES} == {"Heard"}
    for document in stored("incident", "v2"):
        assert views.view_of(Incident.model_validate(document)).timeline


def test_deadlines_on_a_pod_open_whole():
    for annotations in stored("deadlines"):
        listed = json.loads(annotations[deadlines.NOTICES])
        first, second = sorted(listed, key=listed.get)[:2]
        change = deadlines.taken_back(annotations, first, moment(listed[first]))
        assert change["nodemedic/deadline"] == listed[second]
