"""How soon a notebook runs again when its node was the only one."""

import time

from tests.bench.figures import Figure, medians
from tests.manifests import GPU, statefulset
from tests.rig import until

BOOT, NOTICE = 20, 120


def no_spare_node(rig):
    """from the notice until a notebook runs again, with a simulated boot of 20 s"""

    def trial(replace_first):
        rig.deploy(f"evacuate: {{replace_first: {replace_first}}}")
        [node] = rig.group(spot=True, min=1, max=1, boot_time=BOOT)
        rig.run(statefulset("notebook", limits={GPU: "1"}))
        began = time.time()
        rig.interrupt(node)
        until(lambda: rig.ready(app="notebook") and not rig.pods(node), timeout=300)
        return {replace_first: time.time() - began}

    # The simulated waits dwarf all noise, so one round is enough.
    took = medians([lambda: trial(False), lambda: trial(True)], rounds=1)
    yield Figure("replace_first: false", took[False])
    yield Figure("replace_first: true", took[True])
    gain = 100 * (took[False] - took[True]) / NOTICE
    yield Figure("gain, of the notice period", gain, "%", at_least=90)
