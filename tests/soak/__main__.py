"""`make soak`: mishaps for a while, then calm, then the checks. It exits with 1 if one fails."""

import contextlib
import json
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from nodemedic_sandbox import FunctionError, Sandbox
from tests.rig import Rig
from tests.soak import cluster
from tests.soak.checks import CHECKS, Aftermath
from tests.soak.mishaps import Mishaps
from tests.soak.on_call import OnCall
from tests.soak.witness import Witness

# In seconds. The longest wait in the soak's policy, and a retry of Lambda's, fit in the calm.
BETWEEN_MISHAPS, MOST_CALM = (3, 13), 8 * 60


def say(text):
    print(f"{time.strftime('%H:%M:%S', time.gmtime())} {text}", flush=True)


def storm(mishaps, minutes):
    ends, scaled_at = time.monotonic() + 60 * minutes, 0
    while time.monotonic() < ends:
        say(mishaps.one())
        if time.monotonic() - scaled_at > 30:
            mishaps.autoscale()
            scaled_at = time.monotonic()
        time.sleep(mishaps.chance.uniform(*BETWEEN_MISHAPS))


def settle(rig, witness, mishaps):
    """The checks' findings, as soon as there are none or the time is up."""
    say("calm")
    mishaps.calm()
    on_call = OnCall(rig, witness, mishaps)
    ends = time.monotonic() + MOST_CALM
    while True:
        mishaps.autoscale()
        with contextlib.suppress(FunctionError):
            rig.sweep()
            on_call.follow_the_runbook()
        time.sleep(15)
        after = Aftermath(rig, witness, mishaps)
        is_late = time.monotonic() > ends
        if is_late or not after.status["incidents"]:
            found = {check.__doc__: list(check(after)) for check in CHECKS}
            if is_late or not any(found.values()):
                return after, found


def main(seed, minutes):
    folder = Path(tempfile.mkdtemp(prefix=f"nodemedic-soak-{seed}-"))
    rig = Rig(Sandbox.up(folder, empty=True, schedules=False, worker_niceness=10))
    try:
        # Odd seeds read their metrics from Prometheus, and even ones from CloudWatch.
        cluster.build(rig, minutes, with_prometheus=seed % 2)
        witness = Witness(rig)
        witness.start()
        mishaps = Mishaps(rig, witness, random.Random(seed))
        storm(mishaps, minutes)
        after, found = settle(rig, witness, mishaps)
        assert witness.is_alive()
        witness.stopping.set()
        kept = {"incidents": after.incidents, "slack": rig.slack(), "pages": rig.published()}
        (folder / "soak.json").write_text(json.dumps(kept | {"status": after.status}, indent=1))
        (folder / "functions.log").write_text(rig.logs())
    finally:
        rig.down()
    say(f"Seed {seed}: {dict(Counter(one['remedy'] for one in after.incidents.values()))}")
    for title, faults in found.items():
        print(f"{'FAILED' if faults else 'ok':<7}{title}", *faults, sep="\n         ")
    if not any(found.values()):
        shutil.rmtree(folder)
        return 0
    print(f"The incidents, the messages and the log are in {folder}")
    return 1


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), float(sys.argv[2])))
