"""Runs the `nodemedic` command in a process that is forked from one which has imported it.

The imports are most of a command's cost, and scenarios run many. `rig.nodemedic` starts a new
interpreter instead, for tests of how the command starts and reads its surroundings.
"""

import multiprocessing
import os
import sys
from pathlib import Path
from subprocess import CompletedProcess
from tempfile import TemporaryDirectory

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["nodemedic.cli.main", __name__])


def run(*arguments, env):
    command = ["nodemedic", *map(str, arguments)]
    with TemporaryDirectory() as folder:
        outputs = [Path(folder, "stdout"), Path(folder, "stderr")]
        process = PROCESSES.Process(target=_main, args=(command, os.environ | env, outputs))
        process.start()
        process.join()
        return CompletedProcess(command, process.exitcode, *(one.read_text() for one in outputs))


def _main(command, environment, outputs):
    from nodemedic.cli.main import main

    os.environ.clear()
    os.environ.update(environment)
    for descriptor, path in enumerate(outputs, start=1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    sys.argv = command
    main()
