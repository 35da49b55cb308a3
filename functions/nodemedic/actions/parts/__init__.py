"""Work on many nodes as one incident, such as a roll or `drain --zone`.

The incident sends an ordinary request for each node. Each request opens an incident of its own, a
*part*, so the nodes are drained in parallel and with all the care of a single drain. The larger
incident has passed the caps for its parts, has the one message in Slack, and calls a person if a
part fails. A part is paused with it, and stops when it has ended.
"""
