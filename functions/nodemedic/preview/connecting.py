"""Finds the cluster and the account from the caller's kubeconfig and AWS profile."""

import contextlib
import os
import re
from itertools import islice
from typing import NamedTuple

from nodemedic.aws.clients import Aws, callers_own
from nodemedic.aws.instances import Instances
from nodemedic.aws.partitions import partition_of
from nodemedic.cluster.access import Access
from nodemedic.cluster.api import Api
from nodemedic.cluster.kubeconfig import KubeconfigConnection
from nodemedic.cluster.node_lookup import NodeLookup
from nodemedic.model.cloud import clusters_in
from nodemedic.model.errors import BadInput, ServiceError, TemporaryError
from nodemedic.policy import SharedPolicy
from nodemedic.preview.stackless import without_a_stack
from nodemedic.runtime.settings import Settings
from nodemedic.runtime.telemetry import silence
from nodemedic.world import Services

# How `aws eks update-kubeconfig` and eksctl name a cluster.
_EKS_NAMES = (
    re.compile(r"arn:[\w-]+:eks:(?P<region>[\w-]+):\d+:cluster/(?P<name>.+)"),
    re.compile(r"(?P<name>.+)\.(?P<region>[\w-]+)\.eksctl\.io"),
)
_EKS_HOST = re.compile(r"\.(?P<region>[\w-]+)\.eks\.amazonaws\.(com|eu)")


class Target(NamedTuple):
    services: Services
    context: str
    version: str


def connect(policy: SharedPolicy, context: str | None, cluster: str | None) -> Target:
    silence()
    connection = KubeconfigConnection(context)
    api = Api(connection)
    try:
        version = Access(api).version()
    except ServiceError as error:
        if error.code == "401":
            refused = (
                f'the cluster does not accept the credentials of context "{connection.context}"'
            )
            raise BadInput(f"{refused}; they may have expired") from None
        if error.code != "403":
            where = f'context "{connection.context}" ({connection.host})'
            raise TemporaryError(f"the cluster of {where} is out of reach: {error}") from None
        version = "unknown"
    named = next(filter(None, (form.fullmatch(connection.cluster) for form in _EKS_NAMES)), None)
    placed = named or _EKS_HOST.search(connection.host)
    aws = callers_own(placed["region"] if placed else os.environ.get("AWS_REGION"))
    name = cluster or (named["name"] if named else _in_tags(api, aws) or connection.cluster)
    # A kops cluster's name is a DNS name, and an EKS cluster's name has no dot.
    endpoint = connection.host if "." in name and not placed else ""
    unset = {key: "" for key, field in Settings.model_fields.items() if field.is_required()}
    known = {"region": aws.region, "cluster": name, "cluster_endpoint": endpoint}
    known["partition"] = partition_of(aws.region).name
    known["prometheus_url"] = os.environ.get("PROMETHEUS_URL", "")
    settings = Settings.model_validate(unset | known)
    return Target(without_a_stack(settings, aws, api, policy), connection.context, version)


def _in_tags(api: Api, aws: Aws) -> str | None:
    """The cluster's name, as the tags of some of its nodes' instances give it."""
    with contextlib.suppress(ServiceError):
        ids = (node.instance_id for node in islice(NodeLookup(api).all(), 200))
        instances = Instances(aws).among(filter(None, ids))
        names = {name for instance in instances for name in clusters_in(instance.tags)}
        return names.pop() if len(names) == 1 else None
    return None
