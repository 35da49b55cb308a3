"""A Deployment of one replica, with and without `surge_single_replicas`."""

from tests import samples
from tests.bench.figures import Figure, medians
from tests.manifests import deployment, sandboxed
from tests.rig import until
from tests.watching import Watch


def one_replica(rig):
    """one replica that takes 5 s to start: seconds with no Ready pod"""

    def trial(how, surge):
        rig.deploy(f"evacuate: {{surge_single_replicas: {surge}}}")
        [node] = rig.group(spot=True, boot_time=600)
        rig.run(deployment("server", annotations=sandboxed(ready_after=5)))
        rig.group("spare")
        with Watch(rig, "server") as watch:
            if how == "spot":
                rig.send(samples.spot(node.instance_id))
            else:
                rig.ask("drain", node=node.name)
            rig.ended(state="done")
            until(lambda: len(rig.pods()) == len(rig.ready()) == 1)
        return {(how, surge): watch.seconds_with_none}

    cases = [(how, surge) for how in ("spot", "chosen") for surge in (False, True)]
    got = medians([lambda case=case: trial(*case) for case in cases], rounds=1)
    for how, surge in cases:
        name = f"{how} drain, {'with' if surge else 'without'} a surge"
        yield Figure(name, got[how, surge], at_most=0 if surge else None)
