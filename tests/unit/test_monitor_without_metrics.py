"""A silent monitor whose source of metrics stays down. The wait is too long for a scenario."""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from unittest.mock import Mock

from nodemedic.actions.base import Again, Step
from nodemedic.model.clock import set_to
from nodemedic.model.errors import SourceDown
from nodemedic.model.incident import About, Incident
from nodemedic.remedies.monitors import ladder
from nodemedic.remedies.monitors.facts import MonitorUnknown

BEGAN = datetime(2026, 3, 10, tzinfo=UTC)


def test_monitor_is_called_unknown_after_an_hour_and_never_broken_or_mended(monkeypatch):
    about = About(node="gpu-1", workloads=["monitoring/dcgm-exporter"])
    incident = Incident(
        id="1", key="k", remedy="monitors", subject="s", about=about, opened_at=BEGAN
    )
    step = Mock(Step, incident=incident, scope="", record=incident.facts.add, world=Mock())
    step.world.nodes.get.return_value = SimpleNamespace(name="gpu-1", ready=True)
    monkeypatch.setattr(ladder, "current_pod", Mock())
    monkeypatch.setattr(ladder.symptoms, "what_is_wrong", Mock(side_effect=SourceDown("no answer")))

    def after(minutes):
        with set_to(lambda: BEGAN + timedelta(minutes=minutes)):
            return ladder.monitor_is_broken(step)

    assert [type(after(minutes)) for minutes in (0, 30, 59)] == [Again] * 3
    ending = after(60)
    assert (type(ending), ending.state, ending.why) == (MonitorUnknown, "notified", "no answer")
