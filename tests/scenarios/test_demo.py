import os
import signal
import socket
import subprocess
import sys

import pytest

from nodemedic_sandbox.binaries import PROGRAMS
from tests.rig import nodemedic

pytestmark = pytest.mark.sandbox

SHOWS = {
    "spot": ["Cordoned", "Done: Spot interruption", "ml/notebook"],
    "disk": ["91% to 43% after restarting volume-monitor"],
    "grow": ["from 100 GiB to 150 GiB", "96% to 64% after growing the volume"],
    "monitors": ["advertises no GPU", "Done: Monitor pod broken"],
    "health": ["Quarantined", "Asked EC2 to reboot", "Done: GPU fault (Xid 119)", "ml/trainer"],
    "karpenter": ["with a placeholder pod", "Done: Manual replace", "ml/model-server"],
    "roll": ["has failed its load test", "No old node was drained", "3 of 3 nodes replaced"],
    "slack": ["[ Approve ] [ Dismiss ]", "only an approver", "(U0ONCALL) clicked Approve", "Done"],
    "memory": ["from 128Mi to 512Mi"],
    "capacity": ["node-template/resources/nvidia.com/gpu", "Done: Group stuck at zero"],
    "savings": ["ml/notebook", "1 stopped workload and 1 move to spot"],
    "gpus": ["2 of 3 GPUs allocated", "1 idle pod and 1 empty node"],
    "rule": ["exited with code 32", "Quarantined", "Asked EC2 to reboot", "Done: Rule lustre"],
}


def running_in(folder):
    """The command lines that name this folder."""
    listed = subprocess.run(["ps", "-eww", "-o", "args"], capture_output=True, text=True)
    return [line for line in listed.stdout.splitlines() if str(folder) in line]


@pytest.mark.slow
@pytest.mark.parametrize(
    "scene", [pytest.param(one, marks=[pytest.mark.release] * (one != "spot")) for one in SHOWS]
)
def test_scene_plays_to_its_end_and_leaves_nothing(scene, tmp_path):
    demo = nodemedic("demo", scene, env={"TMPDIR": str(tmp_path)})
    assert demo.returncode == 0, demo.stderr
    assert [words for words in SHOWS[scene] if words not in demo.stdout] == []
    assert list(tmp_path.iterdir()) == running_in(tmp_path) == []


@pytest.mark.slow
def test_ctrl_c_cleans_up(tmp_path):
    with subprocess.Popen(
        [sys.executable, "-um", "nodemedic.cli", "demo"],
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A shell starts background jobs with SIGINT ignored, and children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as demo:
        assert any("two minutes' notice" in line for line in demo.stdout)
        assert running_in(tmp_path)
        demo.send_signal(signal.SIGINT)
        _, errors = demo.communicate()
    assert demo.returncode == 130
    assert "Traceback" not in errors
    assert list(tmp_path.iterdir()) == running_in(tmp_path) == []


def test_missing_binaries_are_named(tmp_path):
    demo = nodemedic("demo", env={"NODEMEDIC_BINARIES": str(tmp_path)})
    assert demo.returncode == 1
    assert demo.stderr == f"{tmp_path} lacks {', '.join(PROGRAMS)}\n"


@pytest.mark.slow
def test_fetch_that_fails_says_what_to_do(tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        env = {"HTTPS_PROXY": proxy, "https_proxy": proxy, "NO_PROXY": "", "no_proxy": ""}
        caches = dict.fromkeys(["XDG_CACHE_HOME", "RATTLER_CACHE_DIR"], str(tmp_path))
        demo = nodemedic("demo", env=env | caches | {"NODEMEDIC_BINARIES": ""})
    assert demo.returncode != 0
    assert "cannot fetch kubernetes-server" in demo.stderr
    assert "NODEMEDIC_BINARIES" in demo.stderr
    assert "Traceback" not in demo.stderr
    assert not list(tmp_path.rglob(".complete"))
