"""Assembles the remedies `acceptance` and `test-node`."""

from nodemedic.kit.remedy import Remedy
from nodemedic.model.incident import Incident
from nodemedic.model.nodes import subject_of
from nodemedic.model.signals import StateChange
from nodemedic.remedies.acceptance import by_hand, checks, new_node
from nodemedic.world import Snapshot


def has_passed_or_gone(incident: Incident, snapshot: Snapshot) -> bool:
    node = snapshot.nodes.get(incident.about.node or "")
    return node is None or subject_of(node) != incident.subject or node.has_passed_load_test


ACCEPTANCE = Remedy(
    name="acceptance",
    takes=(StateChange, new_node.NodeAwaitsTest),
    admit=new_node.admit,
    ladder=new_node.LADDER,
    detect=new_node.detect,
    cause_is_gone=has_passed_or_gone,
    is_quiet=new_node.is_quiet,
    checks=checks.CHECKS,
    leftovers=checks.leftovers,
)
TEST_NODE = Remedy(
    name="test-node",
    takes=(by_hand.LoadTestRequest,),
    admit=by_hand.admit,
    ladder=by_hand.LADDER,
    cause_is_gone=has_passed_or_gone,
)
