"""The `Sandbox` client, which the command line, the demo, the tests and the benchmark use."""

import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import yaml

from nodemedic_sandbox import lifecycle
from nodemedic_sandbox.account import Json
from nodemedic_sandbox.binaries import control_plane
from nodemedic_sandbox.binaries import prometheus as prometheus_program
from nodemedic_sandbox.cluster.audit import read_calls
from nodemedic_sandbox.connection import Connection
from nodemedic_sandbox.errors import SandboxError
from nodemedic_sandbox.home import Home, shipped
from nodemedic_sandbox.specs import USUAL_CONCURRENCY, Deployment, GroupSpec, PoolSpec, SandboxNode

# A Node's name, an instance's id, or what `add_group` or `add_pool` returned.
Node = str | SandboxNode


def _name(node: Node) -> str:
    return node if isinstance(node, str) else node.instance_id


class Sandbox(Connection):
    """Controls a local Kubernetes cluster with nodemedic deployed on simulated AWS and Slack.

    `Sandbox.up(directory)` starts a sandbox in the background, and `Sandbox(directory)` attaches to
    a running one. Use the methods to add nodes, inject faults and inspect what nodemedic did. "The
    functions" are nodemedic's Lambda functions, and a "worker" is a process that runs one. A `node`
    argument is a Node name, an instance id or a value returned by `add_group`.
    """

    @classmethod
    def up(
        cls,
        directory: str | Path,
        *,
        empty: bool = False,
        policy: str | None = None,
        parameters: Mapping[str, str] | None = None,
        slack: str = "token",
        artifact: str | Path | None = None,
        python: str | Path | None = None,
        binaries: str | Path | None = None,
        schedules: bool = True,
        template: str | Path | None = None,
        worker_niceness: int = 0,
        concurrency: int = USUAL_CONCURRENCY,
        latency: float = 0,
        prometheus: bool = False,
        runtime_client: str | Path | None = None,
    ) -> Self:
        """Start a sandbox that keeps its files in `directory`, and return a client for it.

        It starts with a small ML cluster unless `empty` is set. `policy` is the policy's YAML text,
        by default infra/policy.yaml, and `parameters` are the template's parameters. `slack` is
        token, write-only, webhook or off. `concurrency` is the account's Lambda concurrency limit,
        and `latency` adds that many seconds to each call that a function makes.
        `runtime_client` is a folder with AWS's `awslambdaric`, which then runs the handlers.
        """
        deployment = Deployment(policy, dict(parameters or {}), slack, schedules)
        lifecycle.check_installation()
        for path in filter(None, (artifact, python, template, runtime_client)):
            if not Path(path).exists():
                raise SandboxError(f"{path} does not exist")
        settings = {
            "empty": empty,
            "deployment": vars(replace(deployment, concurrency=concurrency, latency=latency)),
            "artifact": artifact and str(Path(artifact).resolve()),
            "python": python and str(Path(python).absolute()),
            "runtime_client": runtime_client and str(Path(runtime_client).resolve()),
            "worker_niceness": worker_niceness,
            "binaries": str(control_plane(binaries)),
            "prometheus": prometheus and str(prometheus_program()),
            "template": str(Path(template or shipped("template.yaml")).resolve()),
        }
        lifecycle.start(Home(Path(directory).resolve()), settings)
        return cls(directory)

    def down(self) -> None:
        """Stop all of the sandbox's processes."""
        self._http.clear()
        lifecycle.stop(self._home)

    def reset(
        self,
        policy: str | None = "",
        parameters: Mapping[str, str] | None = None,
        slack: str = "token",
        schedules: bool = False,
    ) -> None:
        """Return to an empty cluster and account, with the stack deployed afresh."""
        self._call("reset", **vars(Deployment(policy, dict(parameters or {}), slack, schedules)))

    def redeploy(
        self,
        policy: str | None = None,
        parameters: Mapping[str, str] | None = None,
        slack: str | None = None,
        code: str | Path | None = None,
    ) -> None:
        """Update the stack, keeping all state and every setting that is not given.

        `code` is a folder that holds another version of the package `nodemedic`, for the functions
        to run. An empty string goes back to the installed version.
        """
        folder = code and str(Path(code).resolve())
        changes = {"policy": policy, "parameters": parameters, "slack": slack, "code": folder}
        self._call("redeploy", **{key: one for key, one in changes.items() if one is not None})

    def set_account(self, concurrency: int = USUAL_CONCURRENCY, latency: float = 0) -> None:
        """Set the Lambda concurrency limit and the seconds added to each call, until a reset."""
        self._call("set_account", concurrency=concurrency, latency=latency)

    def apply(self, *manifests: Json | str) -> None:
        """Apply Kubernetes objects, given as dictionaries or YAML text, with server-side apply."""
        objects: list[Json] = []
        for one in manifests:
            objects += filter(None, yaml.safe_load_all(one)) if isinstance(one, str) else [one]
        self._call("apply", manifests=objects)

    def add_ml_cluster(self) -> list[SandboxNode]:
        """Add the small ML cluster, and return its nodes.

        The first is a spot node that runs the workloads. The second is an on-demand node with room
        for them.
        """
        return [SandboxNode(*node) for node in self._call("add_ml_cluster")]

    def add_prometheus(self) -> None:
        """Start Prometheus as `up(prometheus=True)` does, but only until the next reset."""
        self._call("add_prometheus", program=str(prometheus_program()))

    def await_scrapes(self) -> None:
        """Wait until Prometheus has scraped the cluster's current state."""
        self._call("await_scrapes")

    def silence_exporter(self, node: Node, exporter: str, cleared_by: str = "restart") -> None:
        """Make the node's node-exporter or dcgm-exporter stop answering. Its pod stays Ready."""
        self._call("silence_exporter", node=_name(node), exporter=exporter, cleared_by=cleared_by)

    def add_group(self, name: str, **options: Any) -> list[SandboxNode]:
        """Add a node group and return its nodes. The options are the fields of `GroupSpec`."""
        spec = GroupSpec(name, **{key: one for key, one in options.items() if one is not None})
        if isinstance(spec.taints, Mapping):
            spec.taints = [f"{key}={rest}" for key, rest in spec.taints.items()]
        return [SandboxNode(*node) for node in self._call("add_group", **vars(spec))]

    def configure_group(self, name: str, **changes: object) -> None:
        """Change fields of a group's `GroupSpec`, such as the type or error of later launches.

        A change to the type, labels, taints or image makes a new version of the launch template.
        """
        self._call("configure_group", name=name, changes=changes)

    def add_pool(self, name: str, **options: Any) -> list[SandboxNode]:
        """Add a Karpenter NodePool and return its nodes. The options are the fields of `PoolSpec`.

        The first pool also installs the simulated Karpenter, its CRDs and nodemedic's rights to
        them. A reset removes all of that.
        """
        spec = PoolSpec(name, **{key: one for key, one in options.items() if one is not None})
        if isinstance(spec.taints, Mapping):
            spec.taints = [f"{key}={rest}" for key, rest in spec.taints.items()]
        return [SandboxNode(*node) for node in self._call("add_pool", **vars(spec))]

    def configure_pool(self, name: str, **changes: object) -> None:
        """Change fields of a pool's `PoolSpec`, such as its limits or the error of later launches.

        Existing nodes stay as they are. To resize a static pool, patch the NodePool's replicas.
        """
        self._call("configure_pool", name=name, changes=changes)

    def new_image(self, name: str, *, breaks_gpus: bool = False) -> None:
        """Give a group or a pool a new image for its later launches, so its nodes are outdated.

        With `breaks_gpus`, the GPUs of the new nodes fail under load.
        """
        self._call("new_image", name=name, breaks_gpus=breaks_gpus)

    def zonal_shift(self, zone: str, seconds: float) -> None:
        """Shift the cluster away from a zone: send the event, and cordon its nodes as EKS does."""
        self._call("zonal_shift", zone=zone, seconds=seconds)

    def bulk(self, namespaces: int = 0, pods: int = 0, nodes: int = 0, type: str = "") -> None:
        """Create many namespaces, pods and nodes quickly, by writing directly to etcd.

        If the instance `type` has GPUs, each pod requests one.
        """
        self._call("bulk", namespaces=namespaces, pods=pods, nodes=nodes, kind=type)

    def send(self, *events: object) -> list[list[str]]:
        """Deliver events through the template's rules, without waiting for the functions.

        Returns, for each event, the functions that received it. A dropped event has an empty list.
        """
        return list(self._call("send", events=events))

    def interrupt(self, node: Node, action: str = "terminate", age: float = 0) -> None:
        """Send a spot warning dated `age` seconds ago, and interrupt the instance when due."""
        self._call("interrupt", node=_name(node), action=action, age=age)

    def reboot(self, node: Node) -> None:
        """Reboot the node instantly. EC2's `reboot-instances` takes the group's `reboot_time`."""
        self._call("reboot", node=_name(node))

    def break_node(
        self, node: Node, fault: str, cleared_by: str = "reboot", *, agent: bool = True
    ) -> None:
        """Give the node a fault from docs/sandbox.md, such as xid-N, gpu-lost or not-ready.

        `cleared_by` names the repair that works: restart, reboot or never. With `agent=False`, the
        node monitoring agent reports nothing, and only dcgm-exporter shows an Xid.
        """
        self._call("break_node", node=_name(node), fault=fault, cleared_by=cleared_by, agent=agent)

    def mend_node(self, node: Node) -> None:
        """Clear all of the node's faults, as if it had recovered by itself."""
        self._call("mend_node", node=_name(node))

    def disk(
        self,
        node: Node,
        used: float,
        cleared_by: str,
        path: str = "/",
        *,
        agent: bool = True,
        pressure: bool = False,
        device: str = "",
        size: int = 0,
    ) -> None:
        """Fill the node's filesystem at `path` to `used` percent.

        `cleared_by` names the clean-up that frees the space: restart, host or never. With
        `agent=False`, the CloudWatch agent does not report the disk, so no metric gives its path.
        With `pressure=True`, the kubelet reports DiskPressure. A new path is on an EBS volume of
        100 GiB, unless it has a `size` or a `device`: ebs-mbr, ebs-xen, raid or instance-store.
        """
        how = {"cleared_by": cleared_by, "path": path, "agent": agent, "pressure": pressure}
        self._call("disk", node=_name(node), used=used, device=device, size=size, **how)

    def deny(self, *actions: str) -> None:
        """Deny these IAM actions to the functions. Each call replaces the previous list."""
        self._call("deny", actions=actions)

    def set_private_endpoint(self, is_private: bool = True) -> None:
        """Set whether EKS describes the cluster's endpoint as private.

        The API server stays reachable. Use `fault` to cut the functions off from it.
        """
        self._call("set_private_endpoint", is_private=is_private)

    def set_gpus(self, node: Node, advertised: int | None) -> None:
        """Set how many GPUs the node advertises, until its device plugin restarts.

        None removes the GPU resource from the node's status.
        """
        self._call("set_gpus", node=_name(node), advertised=advertised)

    def set_ssm(self, node: Node, online: bool) -> None:
        """Set whether the instance's SSM agent is online."""
        self._call("set_ssm", node=_name(node), online=online)

    def add_reservation(
        self,
        reservation_id: str,
        type: str,
        count: int = 1,
        *,
        block_ends_in: float | None = None,
        zone: str = "us-east-1a",
        tags: Mapping[str, str] | None = None,
    ) -> None:
        """Add a capacity reservation, or replace the one with this id.

        With `block_ends_in`, in seconds, it is a Capacity Block. A group uses it by naming it as
        its `capacity_reservation`.
        """
        ends_at = None if block_ends_in is None else time.time() + block_ends_in
        what = {"id": reservation_id, "type": type, "count": count, "zone": zone}
        term = {"is_block": ends_at is not None, "ends_at": ends_at}
        self._call("add_reservation", **what, **term, tags=dict(tags or {}))

    def set_quota(self, code: str, value: float) -> None:
        """Set the value of the service quota with this quota code."""
        self._call("set_quota", code=code, value=value)

    def set_pod_log(self, namespace: str, name: str, text: str) -> None:
        self._call("set_pod_log", namespace=namespace, name=name, text=text)

    def pod_log(self, namespace: str, name: str) -> str:
        """Return the output of the pod's command, even after the pod is deleted."""
        return str(self._call("pod_log", namespace=namespace, name=name))

    def drop_events(self, dropping: bool = True) -> None:
        self._call("drop_events", dropping=dropping)

    def map_identity(self, mapped: bool) -> None:
        """Set whether the cluster maps the functions' IAM role to a Kubernetes user."""
        self._call("map_identity", mapped=mapped)

    def sweep(self) -> Any:
        """Run the scheduled sweep now, and return its result."""
        return self._call("sweep")

    def invoke(self, logical_id: str, payload: object) -> Any:
        """Invoke a function once Lambda has a free slot, and return its result.

        Raises `FunctionError` if the invocation fails.
        """
        return self._call("invoke", function=logical_id, payload=payload)

    def cold_start(self, logical_id: str, event: object) -> Json:
        """Run one invocation in a new interpreter, and return its entry in `invocations`."""
        return dict(self._call("cold_start", function=logical_id, event=event))

    def warm(self, logical_id: str, count: int, event: object = None) -> None:
        """Warm up `count` workers by running `event` in each. The default event has no effect."""
        self._call("warm", function=logical_id, count=count, event=event)

    def fault(self, service: str, kind: str, seconds: float, status: int | None = None) -> None:
        """Make a service fail for `seconds`. Only the functions are affected, not admin clients.

        `kind` is hang, throttle or fail. Kubernetes also takes reset, Slack takes slow, and
        Prometheus takes partial. `status` overrides the error's HTTP status.
        """
        self._call("fault", service=service, kind=kind, seconds=seconds, status=status)

    def clear_faults(self) -> None:
        """End every service fault that `fault` started, and cancel `kill_at_call`."""
        self._call("clear_faults")

    def kill_at_call(self, count: int) -> None:
        """Kill the worker that makes the `count`-th write from now, after the write succeeds.

        The notifier's writes are not counted.
        """
        self._call("kill_at_call", count=count)

    def kill_workers(self) -> int:
        return int(self._call("kill_workers"))

    def pause_workers(self) -> int:
        return int(self._call("pause_workers"))

    def resume_workers(self) -> None:
        self._call("resume_workers")

    def idle(self) -> bool:
        """Whether no invocation is running and no message is due. Delayed messages may remain."""
        return bool(self._call("idle"))

    def resources(self) -> dict[str, str]:
        """Map each logical id to its `Ref` value, such as a table name, queue URL or topic ARN."""
        return dict(self._call("report", name="resources"))

    def logs(self) -> str:
        """Return everything that the functions have printed."""
        return (self._home / "workers.log").read_text(errors="replace")

    def slack(self, channel: str | None = None) -> list[Json]:
        """List the top-level messages of a channel, by default the on-call channel.

        Fields: text, blocks, ts, edits, replies.
        """
        return (
            list(self._call("slack_channel", channel=channel)) if channel else self._report("slack")
        )

    def slack_command(self, text: str, user: str, channel: str | None = None) -> Json:
        """Send `/nodemedic TEXT` as `user`, and return the outcome as Slack sees it.

        Fields: status, error, seconds, replies.
        """
        return dict(self._call("slack_command", text=text, user=user, channel=channel))

    def slack_click(self, incident: str, label: str, user: str, shown: Json | None = None) -> Json:
        """Click the button `label` on an incident's message, and accept any confirmation dialog.

        Returns the fields of `slack_command`, plus the dialog's question as `asked`. To click on an
        outdated screen, pass an earlier copy of the message as `shown`.
        """
        return dict(
            self._call("slack_click", incident=incident, label=label, user=user, shown=shown)
        )

    def published(self) -> list[Json]:
        """List the messages published to SNS. Fields: TopicArn, Subject, Message."""
        return self._report("published")

    def events(self) -> list[Json]:
        """List the events that nodemedic has published to EventBridge, as a target gets them."""
        return [one for one in self._report("events") if one["source"] == "nodemedic"]

    def invocations(self) -> list[Json]:
        """List the functions' invocations.

        Fields: function, start, end, cold, error, result, cpu_seconds, peak_rss (in bytes).
        """
        return self._report("invocations")

    def throttles(self) -> list[Json]:
        """List the invocations that Lambda throttled. Fields: function, time."""
        return self._report("throttles")

    def aws_calls(self) -> list[Json]:
        """List the functions' AWS calls. Fields: time, function, service, operation, denied."""
        return self._report("aws_calls")

    def admin_aws_calls(self) -> list[Json]:
        """List other clients' calls to the simulated AWS services. Fields: service, operation."""
        return self._report("admin_aws_calls")

    def prometheus_queries(self) -> list[Json]:
        """List the functions' Prometheus queries. Fields include endpoint and query."""
        return self._report("prometheus_queries")

    def kube_calls(self) -> list[Json]:
        """List the Kubernetes API calls in the audit log.

        Fields: time, verb, path, query, status, who (a function's logical id, or admin).
        """
        return read_calls(self._home / "audit.log")

    def hook_results(self) -> list[Json]:
        """List the Auto Scaling lifecycle actions and their outcomes.

        Fields: instance, group, hook, token, started, heartbeats, result, timed_out, time.
        """
        return self._report("hook_results")

    def ssm_commands(self) -> list[Json]:
        """List the commands sent through SSM Run Command.

        Fields: id, instance, document, parameters, comment, time and status. Once the command has
        run, also output and exit_code.
        """
        return self._report("ssm_commands")

    def _report(self, name: str) -> list[Json]:
        return list(self._call("report", name=name))
