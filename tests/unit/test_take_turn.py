"""The lock that builds take. tests/build/test_first_build.py runs real builds side by side."""

import fcntl
import subprocess
import sys

import pytest

from tests.samples import ROOT


def in_turn(lock, script):
    return [sys.executable, ROOT / "infra/take_turn.py", lock, "sh", "-c", script]


def test_lock_is_held_while_the_command_runs_and_is_free_once_it_is_killed(tmp_path):
    lock = tmp_path / "new folder/lock"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(in_turn(lock, "echo begun; read line"), **pipes) as command:
        assert command.stdout.readline() == b"begun\n"
        with lock.open() as other, pytest.raises(BlockingIOError):
            fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
        command.kill()
    assert subprocess.run(in_turn(lock, "exit 7"), timeout=60).returncode == 7
