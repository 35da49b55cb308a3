"""Keeps one incident open for an Availability Zone while it is in trouble.

The incident changes no node. It stores a record of the zone, by which the guard in engine/zones.py
makes repairs and launches there wait.
"""

from nodemedic.kit.manifest import Listing

MANIFEST = (Listing("zone", signals=("zone_news", "zone_issue", "zone_shifted")),)
