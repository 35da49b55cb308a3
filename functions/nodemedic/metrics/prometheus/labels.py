"""Which cluster, node and pod a series or an alert is about. Each set-up has its own labels."""

import contextlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple
from urllib.parse import urlsplit

from nodemedic.model.nodes import Node
from nodemedic.model.pods import Pod

Labels = Mapping[str, str]

CLUSTER_LABELS = ("cluster", "cluster_name", "k8s_cluster_name")
# Where one of these is set, it is the name of a Node.
_OF_A_NODE = ("node", "kubernetes_node", "k8s_node_name")
# These hold a node's name, a host name, an address with its port, or an exporter pod's name.
_OF_A_HOST = ("Hostname", "hostname", "nodename", "instance")
NODE_LABELS = (*_OF_A_NODE, *_OF_A_HOST)
# Prometheus puts the exporter's own pod into `pod`, and moves the workload's to `exported_pod`.
_POD_NAMES = ("exported_pod", "pod_name", "pod")
_NAMESPACES = ("exported_namespace", "pod_namespace", "namespace")
POD_LABELS = (*_POD_NAMES, *_NAMESPACES)


def quoted(text: str) -> str:
    """As a PromQL string, whose escapes are JSON's."""
    return json.dumps(text, ensure_ascii=False)


class Scope(NamedTuple):
    """This cluster's part of a server that may hold several."""

    # A server that holds only one cluster gives its series no such label.
    cluster: str
    required: Labels

    @property
    def _cluster_labels(self) -> Iterable[str]:
        """Labels that the policy requires say all by themselves which series are ours."""
        return () if self.required.keys() & CLUSTER_LABELS else CLUSTER_LABELS

    @property
    def matchers(self) -> list[str]:
        ours_or_none = quoted(f"{re.escape(self.cluster)}|")
        return [
            *(f"{name}=~{ours_or_none}" for name in self._cluster_labels),
            *(f"{name}={quoted(value)}" for name, value in self.required.items()),
        ]

    def admits(self, alert: Labels) -> bool:
        """A rule may have dropped any label, so only one with another value rules an alert out."""
        wanted = dict.fromkeys(self._cluster_labels, self.cluster) | dict(self.required)
        return all((alert.get(name) or value) == value for name, value in wanted.items())

    def vouches_for(self, alert: Labels) -> bool:
        """It has every required label. Without one, it may be of another cluster's node."""
        return all(alert.get(name) == value for name, value in self.required.items())


def pod_in(labels: Labels) -> str | None:
    """The key of the pod that holds a GPU. For a GPU that nobody holds, it may be the exporter."""
    namespace, name = (_first(labels, names) for names in (_NAMESPACES, _POD_NAMES))
    return f"{namespace}/{name}" if namespace and name else None


def host_in(value: str) -> str:
    """Without its port, and without the brackets of an IPv6 address."""
    with contextlib.suppress(ValueError):
        return urlsplit(f"//{value}").hostname or value
    return value


def names_of(node: Node) -> Iterator[str]:
    for name in filter(None, (node.name, node.instance_id, *node.addresses)):
        yield name
        if not name[0].isdigit():
            yield name.partition(".")[0]


def pattern_of(node: Node) -> str:
    """A PromQL string that matches each of the node's names, with any domain or port."""
    names = "|".join(map(re.escape, sorted(set(names_of(node)))))
    return quoted(rf"\[?({names})\]?(\.[a-z].*)?(:\d+)?")


class NodeFinder:
    def __init__(
        self, nodes: Iterable[Node], exporter_pods: Callable[[], Iterable[Pod]] = lambda: ()
    ) -> None:
        self._exporter_pods = exporter_pods
        self._by_name: dict[str, Node | None] = {}
        for node in nodes:
            for name in names_of(node):
                # A name that two nodes share says nothing.
                if self._by_name.setdefault(name, node) is not node:
                    self._by_name[name] = None
        self._found: dict[str, Node | None] = {}

    def node_in(self, labels: Labels) -> Node | None:
        if name := _first(labels, _OF_A_NODE):
            return self._named(name)
        hosts = [labels[name] for name in _OF_A_HOST if labels.get(name)]
        return next(filter(None, map(self._named, hosts)), None) or self._of_exporter(hosts)

    def _named(self, value: str) -> Node | None:
        if value not in self._found:
            host = host_in(value)
            short = host if host[0].isdigit() else host.partition(".")[0]
            self._found[value] = self._by_name.get(host) or self._by_name.get(short)
        return self._found[value]

    def _of_exporter(self, hosts: list[str]) -> Node | None:
        """Unless it is given NODE_NAME, dcgm-exporter calls the host by its own pod's name."""
        pod = next((host for host in hosts if "dcgm-exporter" in host), None)
        return self._by_name.get(self._nodes_of_pods.get(pod) or "") if pod else None

    @cached_property
    def _nodes_of_pods(self) -> dict[str, str | None]:
        return {pod.name: pod.node for pod in self._exporter_pods()}


def _first(labels: Labels, names: Iterable[str]) -> str | None:
    return next(filter(None, map(labels.get, names)), None)
