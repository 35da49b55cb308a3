"""What a team may change from its own channel: it may keep and start its own workloads.

Neither can destroy anything, and `start` only puts back what the team itself was running.
"""

from collections.abc import Collection
from typing import Any

from nodemedic.commands.from_slack.team_questions import Ask
from nodemedic.commands.listing import IncidentList
from nodemedic.kit.views import read_answer
from nodemedic.model.errors import BadInput
from nodemedic.model.text import some
from nodemedic.views.owners import is_in

Json = dict[str, Any]
# Each is the name of a command, and the id of its button.
_OPEN_TO_TEAMS = ("keep", "start")


def is_open_to_teams(request: Json) -> bool:
    return request["label" if request["command"] == "click" else "command"] in _OPEN_TO_TEAMS


def require_own(request: Json, namespaces: Collection[str], ask: Ask) -> None:
    if request["command"] == "click":
        page = ask({"command": "incidents", "id": request["id"]})
        workloads = [one.subject for one in read_answer(IncidentList, page.result).root]
    else:
        workloads = [request["workload"]]
    if not (workloads and all(is_in(one, namespaces) for one in workloads)):
        own = some(namespaces, 10)
        raise BadInput(f"Nothing was done: this channel may keep and start only what is in {own}.")
