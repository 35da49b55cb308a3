"""The example callbacks under the real frameworks, with two ranks and a notice file."""

import os
import re
import socket
import subprocess
from pathlib import Path

import pytest

from nodemedic_sandbox import loopback_torchrun
from tests.rig import until
from tests.samples import ROOT, ago, stamp

SAVED = {"lightning": "last.ckpt", "huggingface": "checkpoint-*/trainer_state.json"}


def start(framework, folder, log):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = ["--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"]
    torchrun = [os.environ["NODEMEDIC_TORCH_PYTHON"], "-P", loopback_torchrun.__file__, *address]
    script = [Path(__file__).with_name("trainers.py"), framework, folder]
    environment = {"NOTICE_FILE": str(folder / "deadline"), "GLOO_SOCKET_IFNAME": "lo"}
    environment |= {"PYTHONPATH": str(ROOT / "examples/training"), "HF_HUB_OFFLINE": "1"}
    with log.open("w") as output:
        return subprocess.Popen(
            [*torchrun, "--nproc-per-node=2", *script],
            env=os.environ | environment,
            stdout=output,
            stderr=output,
        )


def steps(log):
    return [int(step) for step in re.findall(r"^step (\d+) done", log.read_text(), re.MULTILINE)]


@pytest.mark.parametrize("framework", SAVED)
def test_callback_saves_on_the_notice_and_the_next_run_goes_on_from_there(framework, tmp_path):
    first, second = tmp_path / "first.log", tmp_path / "second.log"
    with start(framework, tmp_path, first) as job:
        try:
            until(lambda: 5 in steps(first), explain=first.read_text, every=0.05)
            (tmp_path / "deadline").write_text(stamp(ago(-120)))
            until(lambda: list(tmp_path.glob(SAVED[framework])), explain=first.read_text)
            # It neither trains on nor exits.
            with pytest.raises(subprocess.TimeoutExpired):
                job.wait(5)
        finally:
            job.terminate()
    with start(framework, tmp_path, second) as job:
        assert job.wait() == 0, second.read_text()
    assert steps(first)[-1] < 60
    assert steps(first) + steps(second) == list(range(1, 61))
