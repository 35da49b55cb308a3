"""Connections to a running sandbox: its command API, and admin access to Kubernetes and AWS."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

import urllib3

from nodemedic_sandbox import lifecycle
from nodemedic_sandbox.account import ADMIN_KEY, ISOLATION, REGION, SECRET_KEY, STACK, Json
from nodemedic_sandbox.errors import FunctionError, KubeError, SandboxError
from nodemedic_sandbox.home import Home


class Connection:
    def __init__(self, directory: str | Path) -> None:
        self.directory = Path(directory).resolve()
        self._home = Home(self.directory)
        if not lifecycle.is_running(self._home) or not (self._home / "address.json").exists():
            raise SandboxError(f"no sandbox is running in {directory}; start one with up")
        self._address = json.loads((self._home / "address.json").read_text())
        authority = str(self._home / "ca.crt")
        self._http = urllib3.PoolManager(maxsize=32, retries=False, ca_certs=authority)
        self._clients: dict[str, Any] = {}

    def env(self) -> dict[str, str]:
        """The variables that point kubectl, the AWS tools and nodemedic at this sandbox."""
        prometheus = self._call("prometheus_url")
        return ISOLATION | {
            **({"PROMETHEUS_URL": prometheus} if prometheus else {}),
            "KUBECONFIG": str(self._home / "kubeconfig"),
            "KUBECACHEDIR": str(self._home / "tmp"),
            "PATH": os.pathsep.join([self._address["binaries"], *os.get_exec_path()]),
            "AWS_ENDPOINT_URL": self._address["endpoint"],
            "AWS_ACCESS_KEY_ID": ADMIN_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "NODEMEDIC_STACK": STACK,
            # A fleet file of the user's could give that name to a real stack.
            "NODEMEDIC_FLEET": os.devnull,
            "NODEMEDIC_SANDBOX": str(self.directory),
        }

    def aws(self, service: str) -> Any:
        """An admin's boto3 client, which no profile, proxy or fault affects."""
        import botocore.config
        import botocore.session

        if service not in self._clients:
            unset = (None, None, None, None)
            nowhere = (None, None, os.devnull, None)
            files = {"profile": unset, "config_file": nowhere, "credentials_file": nowhere}
            self._clients[service] = botocore.session.Session(files).create_client(
                service,
                region_name=REGION,
                endpoint_url=self._address["endpoint"],
                aws_access_key_id=ADMIN_KEY,
                aws_secret_access_key=SECRET_KEY,
                config=botocore.config.Config(
                    proxies={},
                    # The stubs give this option the wrong type.
                    defaults_mode="legacy",  # type: ignore[arg-type]
                    retries={"total_max_attempts": 1},
                    read_timeout=900,
                    use_fips_endpoint=False,
                    use_dualstack_endpoint=False,
                ),
            )
        return self._clients[service]

    def kube(self, method: str, path: str, body: object = None) -> Json:
        """Call the Kubernetes API as an admin. PATCH sends a merge patch."""
        kind = "merge-patch+json" if method == "PATCH" else "json"
        response = self._http.request(
            method,
            self._address["kubernetes"] + path,
            body=None if body is None else json.dumps(body),
            headers={
                "Authorization": f"Bearer {self._address['token']}",
                "Content-Type": f"application/{kind}",
            },
        )
        is_json = "json" in response.headers.get("Content-Type", "")
        answer: Json = response.json() if is_json else {"message": response.data.decode()}
        if response.status >= 300:
            raise KubeError(response.status, answer.get("message", ""))
        return answer

    def kubernetes_access(self) -> tuple[str, str, Path]:
        """Return the API server's URL, an admin token and the CA file, for another client."""
        return self._address["kubernetes"], self._address["token"], self._home / "ca.crt"

    def kubectl(self, *arguments: str) -> str:
        done = subprocess.run(
            [Path(self._address["binaries"], "kubectl"), *arguments],
            env=self.env() | {"HOME": str(self._home / "tmp")},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise SandboxError(f"kubectl {' '.join(arguments)}: {done.stderr.strip()}")
        return done.stdout

    def _call(self, command: str, /, **arguments: object) -> Any:
        url = f"{self._address['endpoint']}/{self._address['secret']}/{command}"
        try:
            reply = self._http.request("POST", url, body=json.dumps(arguments)).json()
        except urllib3.exceptions.HTTPError as error:
            raise SandboxError(f"the sandbox is gone; see {self._home / 'daemon.log'}") from error
        match reply:
            case {"kind": "KubeError", "error": text, "status": status}:
                raise KubeError(status, text.partition(": ")[2])
            case {"kind": "FunctionError", "error": text}:
                raise FunctionError(text)
            case {"error": text}:
                raise SandboxError(text)
        return reply["result"]
