"""What must hold after any fault."""

import json

from tests.rig import until


def check_aftermath(rig):
    """Hooks are answered, nothing outlives its reason, and Slack has each outcome."""
    until(lambda: not rig.ask("incidents", open=True))
    assert all((r["result"], r["timed_out"]) == ("CONTINUE", False) for r in rig.hook_results())
    status = rig.ask("status")
    assert [hold for hold in status["holds"] if hold["owner"] != "tester"] == []
    incidents = {incident["id"]: incident for incident in rig.incidents()}
    assert all(incidents[cordon["incident"]]["state"] == "done" for cordon in status["cordons"])
    assert not any(incident["runbook"] == "step-failed" for incident in incidents.values())
    until(lambda: rig.idle() and "In progress" not in json.dumps([m["text"] for m in rig.slack()]))
    assert rig.slack()
    assert rig.queued("EventDeadLetters") == rig.queued("FollowUpDeadLetters") == []
