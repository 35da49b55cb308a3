"""The functions' connections to the API server, with a bearer token from their IAM role."""

import ssl
import threading
from typing import Any, Protocol

import urllib3

from nodemedic.model.errors import PermanentError

CONNECTIONS = 128


class Identity(Protocol):
    def endpoint(self) -> tuple[str, str]: ...

    def token(self, *, renew: bool = False) -> str: ...


class TokenConnection:
    def __init__(self, identity: Identity) -> None:
        self._identity = identity
        self._pool: urllib3.HTTPConnectionPool | None = None
        self._connecting = threading.Lock()

    def authorization(self, *, renew: bool) -> str | None:
        return f"Bearer {self._identity.token(renew=renew)}"

    def urlopen(self, method: str, url: str, **options: Any) -> urllib3.BaseHTTPResponse:
        try:
            return self._connections().urlopen(method, url, **options)
        except urllib3.exceptions.SSLError:
            # EKS may have rotated the cluster's CA, so the next call asks for it again.
            self._pool = None
            raise

    def _connections(self) -> urllib3.HTTPConnectionPool:
        with self._connecting:
            pool = self._pool
            if pool is None:
                url, ca = self._identity.endpoint()
                pool = self._pool = urllib3.connection_from_url(
                    url, ssl_context=_trusting(ca), maxsize=CONNECTIONS
                )
            return pool


def _trusting(ca: str) -> ssl.SSLContext:
    # Not create_default_context: from Python 3.13 on it is strict about X.509 extensions,
    # which the CAs of older EKS clusters lack. The chain and the host name are still checked.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        context.load_verify_locations(cadata=ca)
    except (ssl.SSLError, ValueError):
        raise PermanentError("the cluster's CA is not a PEM certificate") from None
    return context
