"""The policy's keys and defaults. The defaults never spend money or delete data."""

import fnmatch
import hashlib
import math
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, WithJsonSchema

from nodemedic.model.base import Strict
from nodemedic.model.cloud import OUR_HOOK
from nodemedic.model.documents import HOST_PATH, IMAGE, OBJECT_NAME
from nodemedic.model.units import Duration, Percent, Size, parse_percent


def _word(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _node_limit(value: object) -> str:
    text = "".join(value.split()) if isinstance(value, str) else ""
    if text.endswith("%"):
        return f"{parse_percent(text):g}%"
    if not (text.isascii() and text.isdigit() and len(text) < 7 and int(text) >= 1):
        raise ValueError("expected a number of nodes from 1, or a percentage such as 10%")
    return str(int(text))


def _root(path: str) -> str:
    path = path.rstrip("/")
    parts = path.split("/")[1:]
    system = {"bin", "boot", "dev", "etc", "lib", "lib64", "proc", "run", "sbin", "sys", "usr"}
    node = ("/var/lib/kubelet", "/var/lib/containerd", "/var/lib/docker", "/opt/cni")
    if not parts or any(part in ("", ".", "..") for part in parts):
        raise ValueError("expected a plain absolute path other than /")
    if parts[0] in system or any(
        f"{n}/".startswith(f"{path}/") or path.startswith(n) for n in node
    ):
        raise ValueError(f"{path} holds the node's own files")
    return path


def _to_others(fallbacks: dict[str, list[str]]) -> dict[str, list[str]]:
    for group, others in fallbacks.items():
        if group in others:
            raise ValueError(f"{group} is its own fallback; name another group")
    return fallbacks


def _key(default: object, description: str, **limits: Any) -> Any:
    """Defaults are written as a policy would write them, so that the docs can show them."""
    return Field(default, description=description, validate_default=True, **limits)


Mode = Annotated[Literal["off", "notify", "auto"], BeforeValidator(_word)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=255)]
ObjectName = Annotated[str, BeforeValidator(_word), StringConstraints(pattern=OBJECT_NAME)]
NodeLimit = Annotated[
    str, BeforeValidator(_node_limit), WithJsonSchema({"type": ["string", "integer"]})
]
Root = Annotated[str, StringConstraints(pattern=HOST_PATH), AfterValidator(_root)]
Image = Annotated[str, StringConstraints(pattern=IMAGE)]


class Evacuate(Strict):
    """Nodes that AWS is taking away."""

    mode: Mode = _key("auto", "`off` and `notify` still answer our own hook.")
    override_budgets: bool = _key(
        True, "Delete a pod that is still refused at its last chance, or at `hook_limit`."
    )
    max_shutdown: Duration = _key("60s", "The most time kept back for such a pod to stop.")
    hook_limit: Duration = _key("30m", "How long a terminate hook may keep its instance.")
    hooks: list[Name] = _key([], "Hooks to treat as ours besides `nodemedic-drain`; `*` matches.")
    replace_first: bool = _key(True, "Start a spot or retiring node's replacement early.")
    on_rebalance: Annotated[Literal["notify", "cordon", "replace"], BeforeValidator(_word)] = _key(
        "notify", "What a rebalance recommendation leads to."
    )
    rebalance_for: Duration = _key("30m", "How long a recommendation, and its cordon, lasts.")
    cordon_outlives: Duration = _key("5m", "How long a cordon outlives its drain's deadline.")
    maintenance_lead: Duration = _key("2h", "How long before a maintenance window to drain.")
    drain_timeout: Duration = _key("15m", "How long a chosen drain may take before it is undone.")
    node_wait: Duration = _key("10m", "How long to wait for a new node to be Ready.")
    volume_wait: Duration = _key("2m", "How long a hook waits for volumes to detach.")
    load_balancer_wait: Duration = _key("6m", "How long a hook waits for targets to deregister.")

    def owns_hook(self, name: str) -> bool:
        return any(fnmatch.fnmatchcase(name, pattern) for pattern in (OUR_HOOK, *self.hooks))


class Permission(Strict):
    verb: Name = Field(description="An RBAC verb, such as `list`.")
    resource: Name = Field(description="A resource, such as `pods` or `pods/log`.")
    group: str = _key("", "Its API group; empty for the core group.")
    namespace: ObjectName | None = _key(None, "Where it is needed; everywhere if left out.")


class Cleaner(Strict):
    namespace: ObjectName = Field(description="The DaemonSet's namespace.")
    daemonset: ObjectName = Field(description="The DaemonSet's name.")
    period: Duration = _key("20m", "How often it cleans, and so how long to wait after a restart.")
    needs: list[Permission] = _key([], "Permissions that its service account must have.")

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.daemonset}"


class Disk(Strict):
    """Full disks."""

    mode: Mode = _key("auto", "`auto` climbs the ladder.")
    settle: Duration = _key("5m", "How long to leave the disk to the kubelet first.")
    cleaners: list[Cleaner] = _key([], "DaemonSets that should keep the disks clean.")
    clean_host: Mode = _key("notify", "Clean the host through SSM; `notify` only suggests it.")
    replace: Mode = _key("notify", "Replace the node; `notify` only suggests it.")
    roots: list[Root] = _key([], "Folders whose old, unmounted subfolders may be deleted.")
    keep_images: list[Image] = _key([], "Images never to remove; `*` matches.")
    older_than: Duration = _key("24h", "What counts as old, for folders and journals.")
    threshold: Percent = _key("85%", "The target where no alarm gives one.")
    urgent_at: Percent = _key("95%", "From here on the waits are skipped.")
    remind_after: Duration = _key("6h", "When to look again at a disk that was left full.")


class Monitor(Strict):
    namespace: ObjectName = Field(description="The DaemonSet's namespace.")
    name: ObjectName = Field(description="The DaemonSet's name.")
    provides: Literal["gpus", "gpu_metrics", "node_metrics", "nothing"] | None = _key(
        None, "What shows that a Ready pod works; taken from the name if left out."
    )

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def duty(self) -> str:
        if self.provides:
            return self.provides
        if "nvidia" in self.name and "device-plugin" in self.name:
            return "gpus"
        if "dcgm-exporter" in self.name:
            return "gpu_metrics"
        return "node_metrics" if self.name == "cloudwatch-agent" else "nothing"


_USUAL_MONITORS = [
    {"namespace": "kube-system", "name": "nvidia-device-plugin-daemonset"},
    {"namespace": "gpu-operator", "name": "nvidia-device-plugin-daemonset"},
    {"namespace": "nvidia-device-plugin", "name": "nvdp-nvidia-device-plugin"},
    {"namespace": "amazon-cloudwatch", "name": "dcgm-exporter"},
    {"namespace": "gpu-operator", "name": "nvidia-dcgm-exporter", "provides": "nothing"},
    {"namespace": "amazon-cloudwatch", "name": "cloudwatch-agent"},
]


class Monitors(Strict):
    """Broken monitor pods."""

    mode: Mode = _key("auto", "`auto` restarts the one pod.")
    unhealthy_for: Duration = _key("5m", "How long a pod must be broken or silent.")
    daemonsets: list[Monitor] = _key(
        _USUAL_MONITORS,
        "The DaemonSets to watch. By default the NVIDIA device plugin, dcgm-exporter and the"
        " CloudWatch agent, under their usual names.",
    )


class MemoryWorkload(Strict):
    namespace: ObjectName = Field(description="The workload's namespace.")
    name: ObjectName = Field(description="A Deployment, StatefulSet or DaemonSet.")
    ceiling: Size = Field(description="The highest limit that a container may be given.")
    change_owned: bool = _key(False, "Change it even if an operator, Argo CD or Flux owns it.")

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class Memory(Strict):
    """OOM-killed workloads."""

    mode: Mode = _key("notify", "`auto` raises the limit.")
    workloads: list[MemoryWorkload] = _key([], "The only workloads that may be changed.")
    report_namespaces: list[ObjectName] = _key([], "Where other OOM kills are reported.")
    factor: float = _key(2, "What each step multiplies the limit by.", ge=1.1, le=8)
    stable_for: Duration = _key("30s", "How long the new pods must stay Ready.")
    schedule_wait: Duration = _key("45s", "How long a new pod may go without a node.")
    start_wait: Duration = _key("10m", "How long the rollout may take.")


class Capacity(Strict):
    """Groups that do not leave zero, and launches that fail."""

    mode: Mode = _key("notify", "`auto` holds a min size.")
    pending_for: Duration = _key("3m", "How long a pod must have been unschedulable.")
    hold_for: Duration = _key("30m", "The longest such hold; then a person is asked.")
    max_held_gpus: int = _key(8, "The most GPUs under holds at once.", ge=0)
    groups: list[Name] = _key([], "Groups to raise besides those tagged for the autoscaler.")
    fallbacks: Annotated[dict[Name, list[Name]], AfterValidator(_to_others)] = _key(
        {}, "For a group, where to go when launches fail."
    )
    surplus_after: Duration | None = _key(
        None, "How long a node may stay empty after a hold; `hold_for` if left out."
    )


class Gpus(Strict):
    """GPUs that are held but not used."""

    mode: Mode = _key("notify", "It only ever reports, so `auto` is the same as `notify`.")
    idle_for: Duration = _key("2h", "How long a GPU must have been unused.")
    idle_below: Percent = _key("5%", "Utilisation under this is no use.")
    system_daemonsets: list[Name] = _key([], "More DaemonSets that may reach GPUs unasked.")


class Guards(Strict):
    """Limits on chosen work."""

    max_nodes: NodeLimit = _key("10%", "Nodes out of service at once; at least one.")
    max_per_hour: int = _key(10, "Chosen incidents that may start in an hour.", ge=0)
    cooldown: Duration = _key("30m", "The time between two incidents of one subject.")

    def node_cap(self, nodes: int) -> int:
        if self.max_nodes.endswith("%"):
            return max(1, math.floor(nodes * float(self.max_nodes[:-1]) / 100))
        return int(self.max_nodes)


class Policy(Strict):
    evacuate: Evacuate = Field(default_factory=Evacuate)
    disk: Disk = Field(default_factory=Disk)
    monitors: Monitors = Field(default_factory=Monitors)
    memory: Memory = Field(default_factory=Memory)
    capacity: Capacity = Field(default_factory=Capacity)
    gpus: Gpus = Field(default_factory=Gpus)
    guards: Guards = Field(default_factory=Guards)

    @cached_property
    def hash(self) -> str:
        """The same for two files that mean the same."""
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:12]
