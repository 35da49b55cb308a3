"""Asks the API server who may do what."""

from nodemedic.cluster.api import Api, Json
from nodemedic.model.pods import Workload

_REVIEWS = "/apis/authorization.k8s.io/v1"


def _action(verb: str, resource: str, group: str, namespace: str | None) -> Json:
    resource, _, subresource = resource.partition("/")
    attributes = {"verb": verb, "group": group, "resource": resource, "subresource": subresource}
    return {"resourceAttributes": {**attributes, "namespace": namespace or ""}}


class Access:
    def __init__(self, api: Api) -> None:
        self._api = api

    def version(self) -> str:
        return str(self._api.send("GET", "/version").checked().body.get("gitVersion"))

    def we_may(
        self, verb: str, resource: str, group: str = "", namespace: str | None = None
    ) -> bool:
        return self._review("selfsubjectaccessreviews", _action(verb, resource, group, namespace))

    def workload_may(
        self, workload: Workload, verb: str, resource: str, group: str, namespace: str | None
    ) -> bool:
        accounts = "system:serviceaccounts"
        who = {
            "user": f"system:serviceaccount:{workload.namespace}:{workload.service_account}",
            "groups": [accounts, f"{accounts}:{workload.namespace}", "system:authenticated"],
        }
        return self._review("subjectaccessreviews", who | _action(verb, resource, group, namespace))

    def _review(self, kind: str, spec: Json) -> bool:
        answer = self._api.send("POST", f"{_REVIEWS}/{kind}", {"spec": spec}).checked()
        return bool(answer.body["status"]["allowed"])
