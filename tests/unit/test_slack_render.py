import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodemedic.model.messages import Notice
from nodemedic.model.text import redact
from nodemedic.present import slack as render

PIECES = ["<!channel>", "<@U1>", "<http://x|y>", "&", "```", "@here", "é", "x" * 1500, "\n"]
TEXT = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)


def texts(block):
    return [block["text"]] if "text" in block else block.get("fields") or block["elements"]


@given(TEXT, st.sampled_from(["running", "held", "done", "notified", "needs_person"]))
def test_outside_text_is_never_markup_and_fits_slacks_limits(text, state):
    about = {"title": text, "node": text, "group": text, "workloads": [text], "details": [text]}
    notice = Notice.model_validate(
        {"as_of": "2026-03-10T14:00:00Z", "opened_at": "2026-03-10T14:00:00Z", "about": about}
        | dict.fromkeys(["id", "remedy", "subject", "reason", "command", "requested_by"], text)
        | {"state": state}
    )
    lines = [(state, text, render.summary_line(notice))] * 300
    for message in (
        render.incident_message(notice, "demo", "U0ONCALL"),
        render.summary_message(lines, "demo", "U0ONCALL"),
    ):
        sent = json.dumps(message)
        assert ("<@U0ONCALL>" in sent) == (state == "needs_person")
        assert "<" not in sent.replace("<@U0ONCALL>", "")
        assert len(message.text.encode()) <= 4000
        assert sum(len(part["text"].encode()) for b in message.blocks for part in texts(b)) < 12_000
        assert len(message.blocks) <= 50
        for block in message.blocks:
            most = 150 if block["type"] == "header" else 2000 if "fields" in block else 3000
            for part in texts(block):
                assert 0 < len(part["text"]) <= most
                assert part["type"] == "plain_text" or part["verbatim"]
                assert part["type"] == "plain_text" or part["text"].count("```") in (0, 2)


@pytest.mark.parametrize(
    "text",
    [
        "xoxb-1-SECRET",
        "https://hooks.slack.com/services/T1/B1/SECRET",
        "Authorization: Bearer SECRETSECRET",
        "postgres://user:SECRET@db/x",
        "k8s-aws-v1.SECRET",
        "HF_TOKEN=SECRET",
    ],
)
def test_credentials_in_outside_text_are_blanked(text):
    assert "SECRET" not in redact(f"before {text} after")
