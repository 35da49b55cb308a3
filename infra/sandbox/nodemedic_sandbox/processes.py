"""The daemon's children, none of which outlives it."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path


class Processes:
    def __init__(self, lock: int) -> None:
        self._lock = lock
        self._children: list[subprocess.Popen[bytes]] = []
        # The daemon leads its own process group. However it dies, this pipe closes, and the
        # shell then ends that group.
        script = f"read _; kill -s KILL -- -{os.getpid()}"
        self._tether = subprocess.Popen(
            ["/bin/sh", "-c", script], stdin=subprocess.PIPE, pass_fds=[lock]
        )

    def start(
        self,
        command: Sequence[str | Path],
        *,
        log: Path,
        env: Mapping[str, str],
        fds: Sequence[int] = (),
    ) -> subprocess.Popen[bytes]:
        with log.open("ab") as output:
            child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=env,
                cwd=log.parent,
                pass_fds=[self._lock, *fds],
            )
        self._children = [*(other for other in self._children if other.poll() is None), child]
        return child

    def stop(self) -> None:
        for child in self._children:
            child.kill()
        for child in self._children:
            child.wait()
