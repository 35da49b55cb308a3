"""Buttons, overrides and all-clears over hours, on the settable clock."""

import sys

import pytest

from nodemedic.commands.from_slack.clicks import earlier_claim
from nodemedic.model.clock import minutes
from nodemedic.model.errors import BadInput
from tests.engine.kettle import StillHot


def click(bench, label, notice):
    [button] = [one for one in notice["buttons"] if one["label"] == label]
    return bench.ask("click", id=notice["id"], label=label, state=button["state"])


def test_click_on_a_proposal_that_has_expired_does_nothing(bench):
    bench.deploy(kettle={"mode": "approve"}, guards={"approve_within": "1h"})
    bench.whistle()
    shown = bench.notices[-1]
    bench.wait(minutes=61)
    with pytest.raises(BadInput, match="Nothing was done"):
        click(bench, "Approve", shown)
    assert (bench.incident["approved_by"], bench.notices[-1]["buttons"]) == (None, [])


def test_override_ends_by_itself(bench):
    bench.ask("override", setting="kettle.mode=approve", **{"for": "2h"})
    bench.wait(minutes=119)
    bench.whistle()
    assert bench.incident["held_by"] == "approval"
    bench.wait(minutes=3)
    assert (bench.incident["held_by"], bench.ask("policy")["overrides"]) == (None, [])
    assert bench.incident["approved_by"] is None


def test_pause_button_never_shortens_a_pause(bench):
    bench.deploy(kettle={"mode": "approve"})
    bench.whistle()
    shown = bench.notices[-1]
    bench.ask("pause")
    assert "has paused all chosen work already" in click(bench, "Pause", shown)["text"]
    assert bench.engine.guards.ledger().pauses["all"].until is None


def test_click_whose_worker_died_does_not_block_the_message_for_good(bench):
    bench.deploy(kettle={"mode": "approve"})
    bench.whistle()
    shown = bench.notices[-1]
    earlier_claim(f"{shown['id']} {shown['buttons'][0]['state']}", "the first", bench.services)
    with pytest.raises(BadInput, match="the first has just clicked"):
        click(bench, "Approve", shown)
    bench.wait(minutes=3)
    with pytest.raises(BadInput, match="its outcome is unknown"):
        click(bench, "Approve", shown)
    bench.wait(seconds=1)
    click(bench, "Approve", bench.notices[-1])
    assert bench.incident["approved_by"] == "tester"


def test_remedy_that_is_switched_off_sends_no_all_clear(bench):
    bench.kitchen.cooled_by = None
    bench.whistle()
    bench.wait(hours=1)
    bench.ask("override", setting="kettle.mode=off", **{"for": "1h"})
    bench.kitchen.hot = False
    bench.sweep()
    assert (len(bench.pages), bench.all_clears) == (1, [])
    bench.wait(hours=1)
    bench.sweep()
    assert len(bench.all_clears) == 1


def test_shared_page_is_cleared_by_the_last_incident_that_it_stands_for(bench, monkeypatch):
    monkeypatch.setattr(StillHot, "shared_cause", "the stove")
    bench.kitchen.cooled_by, bench.kitchen.takes = None, minutes(1)

    def boil(kettle):
        bench.whistle(kettle=kettle)
        bench.wait(minutes=10)
        return bench.incident["id"]

    first, second = boil("blue"), boil("red")
    bench.ask("close", id=first)
    assert (len(bench.pages), bench.all_clears) == (1, [])
    bench.ask("close", id=second)
    assert [one.splitlines()[-1] for one in bench.all_clears] == [bench.pages[0].splitlines()[-1]]
    boil("green")
    assert len(bench.pages) == 2


def test_all_clear_is_not_lost_with_the_process_that_owed_it(bench, monkeypatch):
    bench.kitchen.cooled_by = None
    bench.whistle()
    bench.wait(hours=1)
    with monkeypatch.context() as patched:
        patched.setattr(bench.engine.outbox, "send_all_clears", sys.exit)
        with pytest.raises(SystemExit):
            bench.ask("close", id=bench.incident["id"])
    bench.sweep()
    bench.sweep()
    assert (len(bench.all_clears), bench.notices[-1]["dismissed"]) == (1, True)
