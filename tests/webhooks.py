"""Admission webhooks for the sandbox's real API server, served on loopback by the test."""

import base64
import contextlib
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from nodemedic_sandbox import KubeError
from nodemedic_sandbox.cluster.certificates import write_certificates
from tests.rig import until

CONFIGURATIONS = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
HANG = "hang"
# Every webhook here also denies this, which shows when the API server has taken it up.
CANARY = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"]}


def deny(code, message="not now"):
    return {"allowed": False, "status": {"code": code, "message": message}}


class Server(ThreadingHTTPServer):
    request_queue_size = 512

    def handle_error(self, request, address):
        """The API server hangs up on a webhook that has timed out."""


class Webhooks:
    def __init__(self, rig, folder):
        self._rig, self._answers, self._over = rig, {}, threading.Event()
        self.requests = []
        write_certificates(folder)
        self._authority = base64.b64encode((folder / "ca.crt").read_bytes()).decode()
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(folder / "server.crt", folder / "server.key")
        review = self._review

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                body = json.dumps(review(self.path[1:].partition("?")[0], asked)).encode()
                self.send_response(200)
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self._server = Server(("127.0.0.1", 0), Handler)
        self._server.socket = tls.wrap_socket(
            self._server.socket, server_side=True, do_handshake_on_connect=False
        )

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        for name in list(self._answers):
            self.remove(name)
        self._over.set()
        self._server.shutdown()
        self._server.server_close()

    def add(self, name, resource, operation, answer, timeout=10, failure="Fail", down=False):
        """For the functions' calls only. `answer` may be a function of the request."""
        self._answers[name] = answer
        path = f"https://127.0.0.1:{self._server.server_port}/{name}"
        common = {"sideEffects": "NoneOnDryRun", "admissionReviewVersions": ["v1"]}
        rule = {"apiGroups": ["*"], "apiVersions": ["*"], "resources": [resource]}
        hook = {
            "name": name,
            # Without the authority, the API server cannot reach it.
            "clientConfig": {"url": path, **({} if down else {"caBundle": self._authority})},
            "rules": [rule | {"operations": [operation]}],
            "matchConditions": [
                {"name": "ours", "expression": "request.userInfo.username == 'nodemedic'"}
            ],
            "timeoutSeconds": timeout,
            "failurePolicy": failure,
        }
        canary = {
            "name": f"canary.{name}",
            "clientConfig": {"url": path, "caBundle": self._authority},
            "rules": [CANARY | {"operations": ["CREATE"]}],
            "objectSelector": {"matchLabels": {"canary": name}},
        }
        body = {"metadata": {"name": name}, "webhooks": [hook | common, canary | common]}
        self._rig.kube("POST", CONFIGURATIONS, body)
        until(lambda: self._is_in_force(name), every=0.05)

    def remove(self, name):
        self._rig.kube("DELETE", f"{CONFIGURATIONS}/{name}")
        until(lambda: not self._is_in_force(name), every=0.05)
        del self._answers[name]

    def _is_in_force(self, name):
        canary = {"metadata": {"name": "canary", "labels": {"canary": name}}}
        with contextlib.suppress(KubeError):
            self._rig.kube("POST", "/api/v1/namespaces/ml/configmaps?dryRun=All", canary)
            return False
        return True

    def _review(self, name, review):
        request, answer = review.pop("request"), deny(403)
        if request["kind"]["kind"] != "ConfigMap":
            self.requests.append(request)
            answer = self._answers[name]
            answer = answer(request) if callable(answer) else answer
        if answer == HANG:
            self._over.wait()
            answer = None
        return review | {"response": {"uid": request["uid"], **(answer or {"allowed": True})}}
