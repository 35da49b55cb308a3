"""What a kubelet would report for a pod, given the pod's sandbox annotations."""

import re
from dataclasses import dataclass
from typing import Literal

from nodemedic_sandbox.account import Json, timestamp
from nodemedic_sandbox.cluster.node_status import GPU

Health = Literal[
    "rejected",
    "initializing",
    "starting",
    "ready",
    "unready",
    "crashing",
    "out-of-memory",
    "stopped",
    # The pod's command has exited and will not be restarted.
    "ended",
    # The pod has outlived its `activeDeadlineSeconds`.
    "expired",
]

_PREFIX = "sandbox.nodemedic/"
_CRITICAL = 2_000_000_000
_WAITS = {"starting": "ContainerCreating", "initializing": "PodInitializing"}
_UNITS = {"": 1.0, "m": 1e-3, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_UNITS |= {"Ki": 2.0**10, "Mi": 2.0**20, "Gi": 2.0**30, "Ti": 2.0**40}
_EXITS = {"crashing": ("Error", 1), "out-of-memory": ("OOMKilled", 137), "stopped": ("Error", 143)}


def _number(text: str) -> float:
    """Parse a quantity or a number of seconds. An invalid value counts as 0, not as an error."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)([A-Za-z]*?)s?", text.strip())
    return float(match[1]) * _UNITS.get(match[2], 0) if match else 0


@dataclass(frozen=True, slots=True)
class Pod:
    """The few pod fields that the kubelets need, kept small because there may be 10,000 pods."""

    uid: str
    path: str
    version: str
    node: str
    address: str | None
    phase: str
    daemonset: str | None
    containers: tuple[tuple[str, str], ...]
    init_containers: tuple[tuple[str, str], ...]
    critical: bool
    has_finalizers: bool
    grace: float | None
    deadline: float | None
    ready_after: float
    exit_after: float
    health: Health
    runs_command: bool
    # Set for a pod that finishes by itself, `run_for` seconds after it has started.
    exit_code: int | None
    run_for: float
    uses_gpus: bool

    @property
    def validates(self) -> bool:
        """Whether the pod waits in an init container for the driver, as GPU Operator pods do."""
        return any(name.endswith("-validation") for name, _ in self.init_containers)

    @classmethod
    def read(cls, pod: Json) -> "Pod":
        metadata, spec = pod["metadata"], pod["spec"]
        annotations = metadata.get("annotations", {})
        limit = spec["containers"][0].get("resources", {}).get("limits", {}).get("memory")
        health: Health = "ready"
        if limit and _number(annotations.get(f"{_PREFIX}needs-memory", "")) > _number(limit):
            health = "out-of-memory"
        elif annotations.get(f"{_PREFIX}crash") == "true":
            health = "crashing"
        elif annotations.get(f"{_PREFIX}unready") == "true":
            health = "unready"
        exit_code = annotations.get(f"{_PREFIX}exit-code")
        finishes = exit_code is not None and spec.get("restartPolicy") == "Never"
        owners = metadata.get("ownerReferences", [])
        return cls(
            uid=metadata["uid"],
            path=f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}",
            version=metadata["resourceVersion"],
            node=spec["nodeName"],
            address=pod["status"].get("podIP"),
            phase=pod["status"].get("phase", "Pending"),
            daemonset=next((one["name"] for one in owners if one["kind"] == "DaemonSet"), None),
            containers=tuple((one["name"], one["image"]) for one in spec["containers"]),
            init_containers=tuple((c["name"], c["image"]) for c in spec.get("initContainers", [])),
            critical=spec.get("priority", 0) >= _CRITICAL,
            has_finalizers=bool(metadata.get("finalizers")),
            grace=metadata.get("deletionGracePeriodSeconds"),
            deadline=spec.get("activeDeadlineSeconds"),
            ready_after=_number(annotations.get(f"{_PREFIX}ready-after", "")),
            exit_after=_number(annotations.get(f"{_PREFIX}exit-after", "")),
            health=health,
            runs_command=annotations.get(f"{_PREFIX}run") == "true"
            and "command" in spec["containers"][0],
            exit_code=int(_number(exit_code)) if finishes else None,
            uses_gpus=GPU in spec["containers"][0].get("resources", {}).get("limits", {}),
            run_for=_number(annotations.get(f"{_PREFIX}run-for", "1")),
        )


def status(
    containers: tuple[tuple[str, str], ...],
    health: Health,
    started: float,
    restarts: int = 0,
    exit_code: int | None = None,
) -> Json:
    """Only the first container crashes or runs out of memory; the others are its sidecars."""
    if health == "rejected":
        message = "Pod was rejected: The node had condition: [DiskPressure]. "
        return {"phase": "Failed", "reason": "Evicted", "message": message}
    if health == "expired":
        message = "Pod was active on the node longer than the specified deadline"
        stopped = status(containers, "stopped", started, restarts)
        return stopped | {"reason": "DeadlineExceeded", "message": message}
    health = "stopped" if health == "ended" else health
    last_phase = "Succeeded" if exit_code == 0 else "Failed"
    sidecars: Health = health if health in (*_WAITS, "stopped") else "ready"
    (name, image), *others = containers
    return {
        "phase": "Pending"
        if health in _WAITS
        else last_phase
        if health == "stopped"
        else "Running",
        "startTime": timestamp(started),
        "conditions": [
            {
                "type": "Initialized",
                "status": str(health != "initializing"),
                "lastTransitionTime": timestamp(started),
            },
            *readiness(health == "ready"),
        ],
        "containerStatuses": [
            _container(name, image, health, started, restarts, exit_code),
            *(_container(name, image, sidecars, started, 0) for name, image in others),
        ],
    }


def of_init_containers(pod: Pod, health: Health) -> Json:
    if health == "rejected" or not pod.validates:
        return {}
    ended = {"terminated": {"reason": "Completed", "exitCode": 0}}
    state = {"running": {"startedAt": timestamp()}} if health == "initializing" else ended
    statuses = [
        _container(name, image, "unready", 0, 0) | {"state": state}
        for name, image in pod.init_containers
    ]
    return {"initContainerStatuses": statuses}


def address_of(pod: Pod) -> Json:
    """The pod's IP, which a Service's endpoints require and which may not be on loopback.

    The default is a multicast address, so nothing can open a connection to it.
    """
    address = pod.address or ".".join(map(str, [239, *bytes.fromhex(pod.uid[:6])]))
    return {"podIP": address, "podIPs": [{"ip": address}]}


def readiness(ready: bool) -> list[Json]:
    return [
        {"type": kind, "status": str(ready), "lastTransitionTime": timestamp()}
        for kind in ("Ready", "ContainersReady")
    ]


def _container(
    name: str,
    image: str,
    health: Health,
    started: float,
    restarts: int,
    exit_code: int | None = None,
) -> Json:
    report: Json = {"name": name, "image": image, "imageID": image, "restartCount": restarts}
    report |= {"ready": health == "ready", "started": health in ("ready", "unready")}
    if health in _WAITS:
        return report | {"state": {"waiting": {"reason": _WAITS[health]}}}
    if health not in _EXITS:
        return report | {"state": {"running": {"startedAt": timestamp(started)}}}
    reason, code = _EXITS[health]
    if exit_code is not None:
        reason, code = "Error" if exit_code else "Completed", exit_code
    ended = {"reason": reason, "exitCode": code, "startedAt": timestamp()}
    ended["finishedAt"] = timestamp()
    if health == "stopped":
        return report | {"state": {"terminated": ended}}
    waiting = {"reason": "CrashLoopBackOff", "message": f"back-off restarting container {name}"}
    return report | {"state": {"waiting": waiting}, "lastState": {"terminated": ended}}
