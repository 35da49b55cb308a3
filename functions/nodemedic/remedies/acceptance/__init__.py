"""Runs the load test on a new node before any job lands on it, or on any node by hand."""

from nodemedic.kit.manifest import Listing

MANIFEST = (
    Listing("acceptance", signals=("state_change", "node_awaits_test")),
    Listing("test-node", commands=("test-node",)),
)
