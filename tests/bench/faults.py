"""How much a fault delays a spot drain."""

import time

from tests import samples
from tests.bench.figures import Figure, medians
from tests.manifests import budget
from tests.rig import until


def under_faults(rig):
    """to the cordon, from a cold process, while a service hangs, throttles or fails"""

    def cordon(service, kind):
        rig.deploy()
        [node] = rig.group(spot=True, boot_time=600)
        rig.fill([node], 5)
        rig.fault(service, kind, 4)
        began = time.time()
        rig.cold_start("EventsFunction", samples.spot(node.instance_id))
        return rig.writes(f"/nodes/{node.name}")[0]["time"] - began

    for service in ("dynamodb", "sqs", "ec2", "autoscaling"):
        worst = max(cordon(service, kind) for kind in ("hang", "throttle", "fail"))
        yield Figure(f"{service}, the worst of the three", worst, at_most=3)

    def resume():
        rig.deploy()
        [node] = rig.group()
        rig.fill([node], 1)
        rig.run(budget("work"))
        rig.send(samples.spot(node.instance_id))
        rig.told("Waiting for")
        rig.kill_workers()
        killed = time.time()
        rig.delete_budget("work")
        return {"resume": until(lambda: rig.writes("/eviction"))[0]["time"] - killed}

    yield Figure(
        "from a killed worker to the next eviction", medians([resume])["resume"], at_most=20
    )
