"""The Indexed Job of examples/training, set up to train on this machine."""

import socket
from collections.abc import Sequence
from pathlib import Path

import yaml

from nodemedic_sandbox import loopback_torchrun
from nodemedic_sandbox.account import HOST, Json
from nodemedic_sandbox.home import shipped

_ENVIRONMENT = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


def manifests(python: Path, namespace: str, options: Sequence[str], wait: str) -> list[Json]:
    """`python` has PyTorch, `options` are train.py's, and `wait` is the checkpoint-wait."""
    folder = shipped("examples/training")
    _, job = yaml.safe_load_all((folder / "indexed-job.yaml").read_text())
    pod = job["spec"]["template"]
    pod["metadata"]["annotations"]["sandbox.nodemedic/run"] = "true"
    pod["metadata"]["annotations"]["nodemedic/checkpoint-wait"] = wait
    [container] = pod["spec"]["containers"]
    with socket.create_server((HOST, 0)) as free:
        local = {"--master-addr": HOST, "--master-port": free.getsockname()[1]}
    arguments = [
        f"{flag}={local[flag]}" if (flag := word.partition("=")[0]) in local else word
        for word in container["command"][1:]
    ]
    container["command"] = [str(python), "-P", loopback_torchrun.__file__, *arguments, *options]
    container["env"] += [{"name": name, "value": value} for name, value in _ENVIRONMENT.items()]
    # So that each rank has a node to itself.
    container["resources"] = {"limits": {"nvidia.com/gpu": "1"}}

    code = {name: (folder / name).read_text() for name in ("train.py", "notice.py")}
    shared, size = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}, {"storage": "1Gi"}
    volume = {"capacity": size, "nfs": {"server": "simulated", "path": "/"}, **shared}
    claim = {"volumeName": f"{namespace}-checkpoints", "resources": {"requests": size}, **shared}

    def core(kind: str, name: str, **body: Json) -> Json:
        where = {} if kind in ("Namespace", "PersistentVolume") else {"namespace": namespace}
        return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, **where}, **body}

    job["metadata"]["namespace"] = namespace
    return [
        core("Namespace", namespace),
        core("ConfigMap", "trainer-code", data=code),
        core("PersistentVolume", f"{namespace}-checkpoints", spec=volume),
        core("PersistentVolumeClaim", "checkpoints", spec=claim),
        job,
    ]
