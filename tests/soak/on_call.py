"""What the on-call does once the storm is over: the two jobs that the manual leaves to a person.

Nothing here closes an incident, so each all-clear must still come from nodemedic.
"""

import contextlib

from botocore.exceptions import ClientError


class OnCall:
    def __init__(self, rig, witness, mishaps):
        self.rig, self.witness, self.mishaps = rig, witness, mishaps
        # By node, the drain that was asked for because an earlier one had timed out.
        self.drains = {}
        # The nodes that go once they are empty, because they were being replaced.
        self.to_end = set()
        self.uncordoned = set()

    def follow_the_runbook(self):
        status = self.rig.ask("status")
        self._drain_again(status["needs_person"])
        self._end_emptied_nodes()
        self._lift_dismissed_quarantines(status["cordons"])

    def _drain_again(self, calls):
        """docs/runbook.md, under drain-timed-out. A sick node is left to the health remedy."""
        running = {node.name: node for node in self.witness.running}
        for call in calls:
            node = running.get(call["node"])
            if node and call["runbook"] == "drain-timed-out" and call["remedy"] != "health":
                if call["remedy"] != "drain":
                    self.to_end.add(node)
                if node not in self.drains:
                    self.drains[node] = self.rig.ask("drain", node=node.name)["id"]
                    print(f"The on-call drains {node.name} for {call['id']}", flush=True)

    def _end_emptied_nodes(self):
        for node in self.to_end & self.witness.running.keys():
            if self.rig.incidents(id=self.drains[node], state="done"):
                # A minute passes before a person types the next command.
                self.rig.sweep()
                # The autoscaler may have taken the empty node already.
                with contextlib.suppress(ClientError):
                    self.rig.scale_in(node)
                self.mishaps.doomed.setdefault(node, None)
                self.to_end.remove(node)

    def _lift_dismissed_quarantines(self, cordons):
        """docs/health.md says that a quarantine stays when its incident is closed."""
        for cordon in cordons:
            is_dismissed = cordon["quarantine"] and cordon["incident"] in self.mishaps.dismissed
            if is_dismissed and cordon["node"] not in self.uncordoned:
                # It is refused if the autoscaler has taken the node a moment before.
                self.rig.request("uncordon", node=cordon["node"])
                self.uncordoned.add(cordon["node"])
                print(f"The on-call uncordons {cordon['node']}", flush=True)
