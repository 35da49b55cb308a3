"""`nodemedic roll`: replaces the nodes of a group or a NodePool, and moves each job only once.

ladder.py has the order of the work: a canary (canary.py), a cordon on every old node, and then one
batch after another (batches.py chooses them, and replace_batch.py carries each out).
"""

from nodemedic.kit.manifest import Listing

MANIFEST = (Listing("roll", commands=("roll",)),)
