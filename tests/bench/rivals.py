"""What nodemedic is measured against."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from nodemedic_sandbox import KubeError


def kubectl_drain(rig, nodes):
    """One process for each node, with kubectl's defaults."""
    options = ["--force", "--ignore-daemonsets"]
    processes = [
        subprocess.Popen(
            ["kubectl", "drain", node.name, *options],
            env=rig.env(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        for node in nodes
    ]
    assert [process.wait() for process in processes] == [0] * len(nodes)


def bare_loop(rig, nodes):
    """Cordon, list and evict, from 16 threads with an admin's token. It records nothing."""

    def cordon_and_list(node):
        rig.patch_node(node, {"spec": {"unschedulable": True}})
        return rig.kube("GET", f"/api/v1/pods?fieldSelector=spec.nodeName={node.name}")["items"]

    with ThreadPoolExecutor(16) as pool:
        pods = [pod for listed in pool.map(cordon_and_list, nodes) for pod in listed]
        list(pool.map(partial(_evict, rig), pods))


def evict_known(rig, node, pods):
    """The bare loop without its list."""
    rig.patch_node(node, {"spec": {"unschedulable": True}})
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(partial(_evict, rig), pods))


def _evict(rig, pod):
    name = pod["metadata"]["name"]
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    while True:
        try:
            return rig.kube("POST", f"/api/v1/namespaces/ml/pods/{name}/eviction", body)
        except KubeError as error:
            if error.status != 429:
                raise
            time.sleep(0.1)


def import_time(python, package):
    """With the same interpreter, libraries and bytecode as the function."""
    imports = "import boto3, kubernetes, pydantic, aws_lambda_powertools"
    code = f"import sys, time; sys.path.insert(0, sys.argv[1]); {imports}; print(time.time())"
    began = time.time()
    done = subprocess.run([python, "-ISBc", code, package], capture_output=True, check=True)
    return float(done.stdout) - began
