"""Looks for a Prometheus in the cluster, so that a first preview needs no policy to see metrics."""

from contextlib import suppress
from itertools import islice

from nodemedic.cluster import prometheus_services
from nodemedic.metrics.prometheus.routes import route_to
from nodemedic.metrics.prometheus.senders import METRICS_OF
from nodemedic.metrics.prometheus.server import Server
from nodemedic.model.clock import minutes, now
from nodemedic.model.errors import ServiceError
from nodemedic.policy import SharedPolicy
from nodemedic.policy.metrics import Prometheus
from nodemedic.policy.scopes import changed
from nodemedic.preview.answer import FoundPrometheus
from nodemedic.world import Services, World

# One that does not answer costs ten seconds.
_MOST_TRIED = 4
_NODES_ASKED = 50


def find(services: Services, *, has_policy: bool) -> FoundPrometheus | None:
    """The first Service that has this cluster's series, or else the likeliest one."""
    metrics = services.policy.metrics
    named, is_wanted = metrics.prometheus, metrics.source == "prometheus"
    if named.url or named.workspace or named.service:
        return None
    if is_wanted and services.settings.prometheus_url:
        return None
    tried = []
    for service in prometheus_services.candidates(services.api)[:_MOST_TRIED]:
        if problem := _problem_with(service, services):
            tried.append(FoundPrometheus(service=service, is_used=False, problem=problem))
            continue
        is_used = is_wanted or not (has_policy or _cloudwatch_has_metrics(services))
        return FoundPrometheus(service=service, is_used=is_used, problem=None)
    return tried[0] if tried else None


def _problem_with(service: str, services: Services) -> str | None:
    route = route_to(Prometheus(service=service), services.settings, services.aws, services.api)
    server = Server(route, World(services).metrics_scope, tuple)
    series = (server.select(name) for names in METRICS_OF.values() for name in names)
    try:
        has_series = server.instant(f"count({' or '.join(series)})")
    except ServiceError as error:
        return str(error)
    return None if has_series else "it has no series of this cluster's disks or GPUs"


def _cloudwatch_has_metrics(services: Services) -> bool:
    """The default source then works as it is, and a stack needs no further right for it."""
    world = World(services)
    with suppress(ServiceError):
        nodes = list(islice(world.nodes.all(), _NODES_ASKED))
        return bool(world.metrics.senders.last_heard("node_metrics", nodes, now() - minutes(15)))
    return False


def reading_from(service: str, policy: SharedPolicy) -> SharedPolicy:
    named = changed(policy.metrics.prometheus, {"service": service})
    metrics = changed(policy.metrics, {"source": "prometheus", "prometheus": named})
    return changed(policy, {"metrics": metrics})
