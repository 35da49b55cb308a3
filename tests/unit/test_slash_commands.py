"""Each stack's slash command."""

import re
from types import SimpleNamespace

import pytest

from nodemedic.commands.from_slack import typed
from nodemedic.slack import slash_commands


def test_stacks_never_share_a_command_and_slack_takes_each():
    clusters = ["prod", "prod", "Research.K8s.Local", "a" * 90 + "1", "a" * 90 + "2"]
    names = [
        slash_commands.of_stack(SimpleNamespace(cluster=name, slack_url=f"https://{n}.example/"))
        for n, name in enumerate(clusters)
    ]
    assert len(set(names)) == len(clusters)
    assert [name for name in names if not re.fullmatch(r"/[a-z0-9_-]{1,31}", name)] == []
    assert names[0].startswith("/nodemedic-prod-")


def test_name_of_ones_own_is_checked():
    assert slash_commands.checked("Medic") == slash_commands.checked("/medic") == "/medic"
    for name in ("two words", "/", "a" * 32):
        with pytest.raises(ValueError, match="up to 31"):
            slash_commands.checked(name)


@pytest.mark.parametrize("text", ["help", "help drain", "/medic help"])
def test_help_names_the_command_that_was_typed(text):
    with pytest.raises(typed.Help, match="/medic ") as raised:
        typed.requests_in(text, "/medic")
    assert "/nodemedic" not in str(raised.value)
