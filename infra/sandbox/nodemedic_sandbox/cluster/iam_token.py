"""Checks an IAM bearer token as aws-iam-authenticator and STS would, without calling anyone."""

import base64
import hashlib
import hmac
import time
from datetime import datetime
from urllib.parse import parse_qsl, quote, urlsplit

from nodemedic_sandbox.account import CLUSTER, REGION, SECRET_KEY

_PREFIX = "k8s-aws-v1."
_LIFETIME = 15 * 60
_SKEW = 5 * 60


class BadTokenError(Exception):
    pass


def signer_of(token: str) -> tuple[str, str]:
    """The access key and the session token that signed a valid token."""
    if not token.startswith(_PREFIX) or token.endswith("=") or len(token) > 4096:
        raise BadTokenError(f"a token is {_PREFIX} and unpadded base64, 4,096 bytes at most")
    try:
        url = urlsplit(base64.urlsafe_b64decode(token.removeprefix(_PREFIX) + "==").decode())
        query = dict(parse_qsl(url.query))
        signature = query.pop("X-Amz-Signature")
        access_key, scope = query["X-Amz-Credential"].split("/", 1)
        age = time.time() - datetime.fromisoformat(query["X-Amz-Date"]).timestamp()
        expires = int(query["X-Amz-Expires"])
    except (KeyError, ValueError) as error:
        raise BadTokenError(f"not a presigned URL: {error}") from error
    hosts = ("sts.amazonaws.com", f"sts.{REGION}.amazonaws.com")
    if url.scheme != "https" or url.netloc not in hosts or not scope.count(f"/{REGION}/sts/"):
        raise BadTokenError(f"{url.scheme}://{url.netloc} is not STS in {REGION}")
    if query.get("Action") != "GetCallerIdentity" or not 0 <= expires <= _LIFETIME:
        raise BadTokenError("the action must be GetCallerIdentity, expiring within 900 s")
    if query.get("X-Amz-SignedHeaders") != "host;x-k8s-aws-id":
        raise BadTokenError("x-k8s-aws-id is not signed")
    if not -_SKEW < age < _LIFETIME:
        raise BadTokenError("the token has expired")
    if signature != _sign(url.netloc, query, scope):
        raise BadTokenError(f"the signature is not for cluster {CLUSTER}")
    return access_key, query.get("X-Amz-Security-Token", "")


def _sign(host: str, query: dict[str, str], scope: str) -> str:
    pairs = "&".join(f"{name}={quote(value, safe='')}" for name, value in sorted(query.items()))
    headers = f"host:{host}\nx-k8s-aws-id:{CLUSTER}\n\nhost;x-k8s-aws-id"
    request = f"GET\n/\n{pairs}\n{headers}\n{hashlib.sha256().hexdigest()}"
    digest = hashlib.sha256(request.encode()).hexdigest()
    key = f"AWS4{SECRET_KEY}".encode()
    for part in [*scope.split("/"), f"AWS4-HMAC-SHA256\n{query['X-Amz-Date']}\n{scope}\n{digest}"]:
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex()
