"""Finds the Services that may be a Prometheus server, by what the usual charts create."""

from collections.abc import Iterator

from nodemedic.cluster.api import Api, Json

# A word in the Service's name or selector, and the ports on which that program answers queries.
# The port tells the server from the exporters and Alertmanager, which share the word.
_SERVERS = {
    "prometheus": (9090,),
    "thanos-query": (9090, 10902),
    "vmsingle": (8428, 8429),
    "victoria-metrics-single": (8428,),
}


def candidates(api: Api) -> list[str]:
    """Each as the policy names it, NAMESPACE/NAME:PORT. The likeliest come first."""
    found = [one for raw in api.items("/api/v1/services") for one in _addresses_of(raw)]
    return [address for _, address in sorted(found)]


def _addresses_of(raw: Json) -> Iterator[tuple[bool, str]]:
    meta, spec = raw["metadata"], raw["spec"]
    words = " ".join([meta["name"], *(spec.get("selector") or {}).values()])
    wanted = {port for word, ports in _SERVERS.items() if word in words for port in ports}
    # The operator adds a headless Service that spans all the servers of a namespace.
    is_headless = spec.get("clusterIP") == "None"
    for port in spec.get("ports") or ():
        if wanted & {port["port"], port.get("targetPort")}:
            yield is_headless, f"{meta['namespace']}/{meta['name']}:{port['port']}"
