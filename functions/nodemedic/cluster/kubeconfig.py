"""A person's own way into the cluster, from their kubeconfig. It can only read."""

import logging
import ssl
from logging.handlers import BufferingHandler
from typing import Any

import urllib3
from kubernetes import config
from kubernetes.client import Configuration
from kubernetes.client.rest import RESTClientObject
from urllib3.util import create_urllib3_context

from nodemedic.model.errors import BadInput
from nodemedic.model.text import clip, redact, suggestion


class KubeconfigConnection:
    """The `kubernetes` package reads the files, runs the exec plugin, and sets TLS up."""

    def __init__(self, context: str | None) -> None:
        self._configuration = Configuration()
        self.context, self.cluster = _load(context, self._configuration)
        self.host: str = self._configuration.host
        self._pools = RESTClientObject(self._configuration).pool_manager
        if self._configuration.verify_ssl:
            # From Python 3.13 on the default is strict about X.509, which older EKS CAs fail.
            lenient = create_urllib3_context(verify_flags=ssl.VERIFY_X509_PARTIAL_CHAIN)
            if not self._configuration.ssl_ca_cert:
                lenient.load_default_certs()
            self._pools.connection_pool_kw["ssl_context"] = lenient

    def authorization(self, *, renew: bool) -> str | None:
        """The exec plugin runs again once its token has expired."""
        header: str | None = self._configuration.get_api_key_with_prefix("BearerToken")
        return header

    def urlopen(self, method: str, url: str, **options: Any) -> urllib3.BaseHTTPResponse:
        if method != "GET":
            raise AssertionError(f"{method} is a write, and this connection only reads")
        reply: urllib3.BaseHTTPResponse = self._pools.urlopen(method, self.host + url, **options)
        return reply


def _load(wanted: str | None, configuration: Any) -> tuple[str, str]:
    """The names of the context and of its cluster."""
    # The package only logs that an exec plugin has failed, and goes on without credentials.
    logged = BufferingHandler(capacity=100)
    logging.root.addHandler(logged)
    try:
        merged = config.kube_config.KubeConfigMerger(config.KUBE_CONFIG_DEFAULT_LOCATION).config
        contexts = (
            {one["name"]: one["context"] for one in merged["contexts"].value} if merged else {}
        )
        name = wanted or (merged.safe_get("current-context") if merged else None)
        _require(name, contexts)
        config.load_kube_config(None, name, configuration, persist_config=False)
    except BadInput:
        raise
    except Exception as error:  # noqa: BLE001 - the package raises whatever its parts do
        raise BadInput(f"the kubeconfig cannot be used: {_first_line(error)}") from None
    finally:
        logging.root.removeHandler(logged)
    for failure in logged.buffer:
        said = _one_line(failure.getMessage())
        raise BadInput(f'the exec plugin of context "{name}" gave no credentials: {said}')
    return str(name), contexts[name]["cluster"]


def _require(name: str | None, contexts: dict[str, Any]) -> None:
    where = config.KUBE_CONFIG_DEFAULT_LOCATION
    if not contexts:
        raise BadInput(
            f"no kubeconfig at {where}; set KUBECONFIG, or run aws eks update-kubeconfig"
        )
    if not name:
        raise BadInput(f"the kubeconfig at {where} has no current context; name one with --context")
    if name not in contexts:
        raise BadInput(f'no context "{clip(name, 120)}" in {where}{suggestion(name, contexts)}')


def _first_line(error: Exception) -> str:
    """A YAML error goes on to quote the file, which holds secrets."""
    return _one_line(str(error).partition("\n")[0])


def _one_line(text: str) -> str:
    return clip(redact(" ".join(text.split())), 300)
