"""Repairs sick nodes and dead GPUs: quarantine, then reboot or replace, then prove recovery."""

from nodemedic.kit.manifest import Listing
from nodemedic.policy.health import Health

MANIFEST = (
    Listing(
        "health",
        signals=(
            "node_sick",
            "fault_reported",
            "node_may_be_well",
            "many_nodes_sick",
            "failed_under_load",
        ),
        section=Health,
    ),
    Listing("quarantine", commands=("quarantine",)),
    Listing("reboot", commands=("reboot",)),
    Listing("suspension", signals=("suspension_left_over",)),
    Listing("keeping", signals=("marks_outdated",)),
)
