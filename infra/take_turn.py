"""Run a command once no other one holds the lock: take_turn.py LOCK COMMAND...

It does what util-linux's `flock` does, which macOS lacks.
"""

import fcntl
import os
import sys
from pathlib import Path

if __name__ == "__main__":
    path, command = Path(sys.argv[1]), sys.argv[2:]
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)
    fcntl.flock(lock, fcntl.LOCK_EX)
    # The command inherits the lock, and the kernel frees it however the command ends.
    os.set_inheritable(lock, True)
    os.execvp(command[0], command)
