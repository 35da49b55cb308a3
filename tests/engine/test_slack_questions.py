"""Who gets an answer in Slack, and how much of the cluster it shows."""

import json
import uuid
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest

from nodemedic import views
from nodemedic.commands.from_slack import chat
from nodemedic.commands.from_slack.typed import IN_SLACK
from nodemedic.commands.registry import answer, parse_request
from nodemedic.model.errors import BadInput
from nodemedic.model.incident import About, Incident
from nodemedic.model.requests import Change
from nodemedic.remedies.gpus.answer import GpuReport, NodeRow, PodRow
from nodemedic.remedies.monitors.facts import MonitorUnknown
from nodemedic.slack.channel import Channel
from nodemedic.slack.inbound import Delivery
from nodemedic_sandbox.slack import CHANNEL, CHANNEL_ID, SIGNING_SECRET, TEAM_ID
from nodemedic_sandbox.slack_app import signed
from tests.samples import stored

TEAMS = {"ml": "C0ML", "ml-dev": "C0ML", "vision": "C0VISION"}
ARGUMENTS = {"why": "vision/rival", "why-pending": "vision/rival", "drill": "node-1"}
QUESTIONS = [
    f"{name} {ARGUMENTS.get(name, '')}"
    for name, command in IN_SLACK.items()
    if not issubclass(command.request, Change)
]
GPU_USE = {"node": "node-9", "allocated_gpus": 1, "memory_allocated": 10, "utilisation": 5}
GPU_PODS = [
    dict.fromkeys(PodRow.model_fields) | GPU_USE | {"pod": name}
    for name in ("ml/ours", "vision/rival")
]


@pytest.fixture
def office(bench, monkeypatch):
    """The manual function is the real one, except for the answers that need a cluster."""
    asked = []

    def manual(_aws, _function, request):
        asked.append(request)
        if request["command"] == "gpus":
            node = dict.fromkeys(NodeRow.model_fields) | GPU_USE
            node |= {"gpus": 8, "mig": False, "busy_unallocated": 0, "devices": []}
            totals = dict.fromkeys(GpuReport.model_fields.keys() - {"nodes", "pods"}, 0)
            totals |= {"metrics_error": None, "metrics_need": "", "left_out": []}
            # As in a large cluster, the pods come on a later page.
            if "after" not in request:
                return {"ok": True, "result": {"nodes": [node], "pods": [], **totals}, "next": "1"}
            return {"ok": True, "result": {"nodes": [], "pods": GPU_PODS, **totals}}
        try:
            if request["command"] not in ("incidents", "why"):
                raise BadInput('no pod; did you mean "vision/rival"?')
            return {"ok": True, "result": answer(parse_request(request), bench.engine).result}
        except BadInput as error:
            return {"ok": False, "kind": "bad_request", "error": str(error)}

    def type_in(channel, text, user="U0VISITOR"):
        form = {"command": "/nodemedic", "text": text, "user_id": user, "team_id": TEAM_ID}
        body = urlencode(form | {"channel_id": channel, "response_url": uuid.uuid4().hex})
        event = {"body": body, "headers": signed(body)}
        request = Delivery(event).verified(SIGNING_SECRET)
        return json.dumps(
            chat.answer_to(request, bench.services, lambda: Channel(bench.slack_secret))
        )

    monkeypatch.setattr(chat, "invoke_patiently", manual)
    bench.deploy(slack={"approvers": ["S0ONCALL", "U0SECOND"], "channels": TEAMS})
    return SimpleNamespace(type_in=type_in, asked=asked)


def record(bench, name, subject, *workloads):
    """An incident whose ending names its subject."""
    document = next(one for one in stored("incident", "v2") if one["remedy"] == "memory")
    fields = {"id": f"260310-130000-{name}", "subject": subject}
    incident = Incident.model_validate(document | fields)
    incident.about = About(workloads=list(workloads))
    incident.facts.add(MonitorUnknown(why=subject))
    bench.engine.history.archive(incident)
    assert subject in views.view_of(incident).reason
    return incident.id


@pytest.mark.parametrize("channel", ["C0RANDOM", "D0DIRECT", ""])
def test_member_gets_no_answer_outside_the_channels_but_may_read_the_help(office, channel):
    for question in QUESTIONS:
        office.type_in(channel, question)
    assert office.asked == []
    assert "drain [NODE]" in office.type_in(channel, "help")


@pytest.mark.parametrize(
    ("channel", "user"), [(CHANNEL_ID, "U0VISITOR"), ("C0ML", "U0ONCALL"), ("D0DIRECT", "U0SECOND")]
)
def test_approver_anywhere_and_anybody_in_the_on_calls_channel_sees_it_all(office, channel, user):
    assert all(pod["pod"] in office.type_in(channel, "gpus", user) for pod in GPU_PODS)


def test_team_may_not_ask_about_the_cluster_or_another_namespace_nor_change_anything(office):
    for text in {*QUESTIONS, "incidents --namespace vision", "pause"} - {"incidents ", "gpus "}:
        office.type_in("C0ML", text)
    assert office.asked == []


def test_team_sees_only_its_own_gpu_pods(office):
    shown = office.type_in("C0ML", "gpus")
    assert ["ml/ours" in shown, "vision" in shown, "node-9" in shown] == [True, False, False]


def test_team_gets_no_other_teams_pod_as_a_suggestion(office):
    assert "vision" not in office.type_in("C0ML", "why-pending ml/rival")
    assert [one["pod"] for one in office.asked] == ["ml/rival"]


def test_team_sees_its_own_incidents_and_only_its_part_of_a_shared_one(office, bench):
    own = record(bench, "a", "ml-dev/ours", "ml-dev/ours")
    shared = record(bench, "b", "vision/rival", "vision/rival", "ml/ours")
    foreign = record(bench, "c", "vision/rival", "vision/rival")
    listed = office.type_in("C0ML", "incidents")
    assert [one in listed for one in (own, shared, foreign)] == [True, True, False]
    assert "ml-dev/ours" in office.type_in("C0ML", f"incidents {own}")
    assert foreign not in office.type_in("C0ML", f"incidents {foreign}")
    for text in ("incidents", f"incidents {shared}", "why ml/ours"):
        shown = office.type_in("C0ML", text)
        assert (shared in shown, "vision" in shown) == (True, False)
    assert "vision/rival" in office.type_in(CHANNEL_ID, "why ml/ours")


def test_team_is_answered_while_the_approvers_cannot_be_listed(office, bench):
    bench.deploy(slack={"approvers": ["S0GONE"], "channels": TEAMS})
    assert "ml/ours" in office.type_in("C0ML", "gpus")
    assert "ml/ours" not in office.type_in("C0RANDOM", "gpus")


def test_team_may_ask_in_a_channel_that_the_policy_gives_by_name(office, bench, monkeypatch):
    # The workspace has only one channel with a name, so the on-call's is made another.
    monkeypatch.setattr(Channel, "on_calls_id", lambda _: "C0ELSEWHERE")
    bench.deploy(slack={"channels": {"ml": CHANNEL}})
    shown = office.type_in(CHANNEL_ID, "gpus")
    assert ("ml/ours" in shown, "vision" in shown) == (True, False)
