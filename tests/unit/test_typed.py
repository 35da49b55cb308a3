"""A command as a phone types it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodemedic.commands.from_slack.typed import IN_SLACK, Help, requests_in
from nodemedic.commands.registry import parse_request
from nodemedic.model.errors import BadInput

NODE = "ip-10-0-1-2.ec2.internal"
DRAIN = {"command": "drain", "node": NODE, "force": True, "reason": "a new kernel"}


@pytest.mark.parametrize(
    "text",
    [
        f'drain {NODE} --force --reason "a new kernel"',
        f"Drain {NODE.capitalize()} --Force --reason 'a new kernel' ",
        f"drain {NODE} \u2014force \u2013reason \u201ca new kernel\u201d",
        f"drain\u00a0{NODE}\n\u2014force --reason=\u2018a new kernel\u2019",
        f'drain <http://{NODE}|{NODE}> --force --reason "a new kernel"',
        f'drain <http://{NODE}/> --force --reason "a new kernel"',
        f'`nodemedic drain {NODE} --force --reason "a new kernel"`',
    ],
)
def test_command_means_the_same_however_a_phone_spells_it(text):
    assert requests_in(text) == [DRAIN]


def test_apostrophe_dash_and_markup_in_a_reason_stay_text():
    [request] = requests_in('pause --reason "it\'s hot \u2014 R&amp;D &lt;b&gt;"')
    assert request["reason"] == "it's hot \u2014 R&D <b>"


def test_several_ids_are_a_request_each():
    assert [one["id"] for one in requests_in("close a b a")] == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("replace", "required: NODE"),
        ("drain", "name a node, or give --zone or --selector"),
        ("drain n --forse", 'does not take "--forse"'),
        ("pause --reason too hot", 'needs "quotes"'),
        ('pause --reason "too hot', "never closed"),
        ("hold gpu --min two --for 1h", "--min: invalid int"),
        ("hold gpu --min 0 --for 1h", "min:"),
        ("pause --for 5", "give it a unit"),
        ("redrive", "only the CLI"),
        ("click a b c", "unknown command"),
        ("pause --requested-by U0OTHER", "does not take"),
    ],
)
def test_answer_names_the_cause(text, cause):
    with pytest.raises(BadInput, match=cause):
        parse_request(requests_in(text)[0])


@pytest.mark.parametrize("name", IN_SLACK)
def test_help_has_every_command(name):
    with pytest.raises(Help, match=f"\n{name}"):
        requests_in("Help")
    for text in (f"help {name}", f"{name} \u2014help"):
        with pytest.raises(Help, match=f"/nodemedic {name}"):
            requests_in(text)


WORDS = ["drain", "close", "hold", "help", "--for", "--min", "-", "--", '"', "'", "%s", "<", "\\"]


@given(st.lists(st.sampled_from(WORDS) | st.text(max_size=4), max_size=6).map(" ".join))
def test_any_text_is_a_request_or_has_an_answer(text):
    try:
        answer = [parse_request(one).command for one in requests_in(text)]
    except (BadInput, Help) as refusal:
        answer = str(refusal)
    assert answer
