"""The doctor's first checks: the API server answers, and it knows the functions' role."""

import contextlib
from collections.abc import Iterator

from nodemedic.aws.identity import Network, network_of
from nodemedic.kit.checks import Check
from nodemedic.model.errors import ServiceError
from nodemedic.model.text import shell, some
from nodemedic.runtime.settings import Settings
from nodemedic.world import Services, World

_REACHABLE, _MAPPED = "API reachable", "identity mapped"


def checks(services: Services) -> Iterator[Check]:
    access, settings = World(services).access, services.settings
    try:
        access.we_may("get", "nodes")
        version = access.version()
    except ServiceError as error:
        if error.code != "401":
            yield _unreachable(error, services)
            return
        yield Check(_REACHABLE, "ok", "the API server answers")
        unknown = f"the cluster does not know the role {settings.role}"
        yield Check(_MAPPED, "failed", unknown, _mapping_command(settings))
    else:
        yield Check(_REACHABLE, "ok", f"Kubernetes {version}")
        yield Check(_MAPPED, "ok", "the cluster accepts the IAM token")


def _mapping_command(settings: Settings) -> str:
    if not settings.is_eks:
        edit = "kubectl -n kube-system edit configmap aws-iam-authenticator"
        return f"{edit}  # map {settings.role} to the group nodemedic: docs/deploy.md#kops"
    entry = ("--cluster-name", settings.cluster, "--principal-arn", settings.role)
    names = ("--username", "nodemedic", "--kubernetes-groups", "nodemedic")
    return shell("aws", "eks", "create-access-entry", *entry, *names)


def _unreachable(error: ServiceError, services: Services) -> Check:
    settings, network = services.settings, None
    if settings.is_eks:
        with contextlib.suppress(ServiceError):
            network = network_of(services.aws, settings.cluster)
    cause, values = _cause(network, settings)
    return Check(_REACHABLE, "failed", f"{cause}. {error}", services.how_to_deploy(values))


def _cause(network: Network | None, settings: Settings) -> tuple[str, str]:
    """What is wrong, and the template parameters that would fix it."""
    if not settings.is_eks:
        cause = "ClusterEndpoint does not answer; behind an ACM certificate, kops needs port 8443"
        return cause, "ClusterEndpoint, and for an internal one SubnetIds and SecurityGroupIds"
    if network is None:
        cause = f"EKS does not describe the cluster {settings.cluster}, or is itself out of reach"
        return cause, "the right ClusterName, and only SubnetIds that have NAT"
    values = (
        f"SubnetIds that have NAT (the cluster's are {','.join(network.subnets)})"
        f" and SecurityGroupIds={network.security_group}"
    )
    if settings.security_groups:
        return f"the cluster may not admit {settings.security_groups} on port 443", values
    if not network.public_to:
        return "the cluster's endpoint is private, and the functions are outside its VPC", values
    if "0.0.0.0/0" not in network.public_to:
        admits = f"the cluster's endpoint admits only {some(network.public_to)}"
        return f"{admits}, and the functions have no fixed address", values
    return "the cluster's endpoint is open to all, so its API server may be down", values
