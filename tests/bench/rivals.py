"""What nodemedic is measured against."""

import subprocess
import time


def kubectl_drain(rig, nodes):
    """One process for each node, with kubectl's defaults."""
    options = ["--force", "--ignore-daemonsets"]
    processes = [
        subprocess.Popen(
            ["kubectl", "drain", getattr(node, "name", node), *options],
            env=rig.env(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        for node in nodes
    ]
    assert [process.wait() for process in processes] == [0] * len(nodes)


def import_time(python, package):
    """With the same interpreter, libraries and bytecode as the function."""
    imports = "import boto3, kubernetes, pydantic, aws_lambda_powertools"
    code = f"import sys, time; sys.path.insert(0, sys.argv[1]); {imports}; print(time.time())"
    began = time.time()
    done = subprocess.run([python, "-ISBc", code, package], capture_output=True, check=True)
    return float(done.stdout) - began
