"""The Slack secret, which the notifier reads without waiting for moto. moto has all others."""

import base64

from nodemedic_sandbox.account import Json, arn, moment, new_id
from nodemedic_sandbox.aws.moto import Moto
from nodemedic_sandbox.aws.service import AwsError, NotHereError, Service, operation
from nodemedic_sandbox.stack.iam import Access

_NAME = "nodemedic-slack"
SLACK_SECRET = arn("secretsmanager", f"secret:{_NAME}-AbCdEf")
_IDENTITY = {"ARN": SLACK_SECRET, "Name": _NAME}


class Secrets(Service):
    prefix = "secretsmanager"

    def __init__(self, moto: Moto) -> None:
        self._moto = moto
        self.slack = ""
        self._marked = self._gone = False

    def access(self, action: str, request: Json) -> list[Access]:
        return [Access(action, request.get("SecretId", "*"))]

    def names(self) -> set[str]:
        return set(_IDENTITY.values())

    @operation
    async def list_secrets(self, request: Json) -> Json:
        others = await self._moto.listed(self.prefix, "ListSecrets", request, "SecretList")
        hidden = self._gone or (self._marked and not request.get("IncludePlannedDeletion"))
        passes = all(
            rule["Key"] in ("name", "all") and _NAME.startswith(tuple(rule["Values"]))
            for rule in request.get("Filters", [])
        )
        return {"SecretList": [_IDENTITY, *others] if passes and not hidden else others}

    @operation
    async def create_secret(self, request: Json) -> Json:
        if request["Name"] != _NAME:
            return await self._moto.call(self.prefix, "CreateSecret", _decoded(request))
        if not self._gone:
            raise AwsError("ResourceExistsException", f"The secret {_NAME} already exists.")
        self._marked = self._gone = False
        return self.put_secret_value(request | {"SecretId": _NAME})

    @operation
    def describe_secret(self, request: Json) -> Json:
        self._check(request, even_if_marked=True)
        return _IDENTITY | ({"DeletedDate": moment()} if self._marked else {})

    @operation
    def get_secret_value(self, request: Json) -> Json:
        self._check(request)
        return _IDENTITY | {"VersionId": new_id(), "SecretString": self.slack}

    @operation
    def put_secret_value(self, request: Json) -> Json:
        self._check(request)
        self.slack = request.get("SecretString", self.slack)
        return _IDENTITY | {"VersionId": new_id()}

    @operation
    def update_secret(self, request: Json) -> Json:
        return self.put_secret_value(request)

    @operation
    def delete_secret(self, request: Json) -> Json:
        self._check(request, even_if_marked=True)
        self._marked, self._gone = True, request.get("ForceDeleteWithoutRecovery", False)
        return {**_IDENTITY, "DeletionDate": moment()}

    @operation
    def restore_secret(self, request: Json) -> Json:
        self._check(request, even_if_marked=True)
        self._marked = False
        return _IDENTITY

    def _check(self, request: Json, even_if_marked: bool = False) -> None:
        if self._gone or request["SecretId"] not in self.names():
            message = "Secrets Manager can't find the specified secret."
            raise NotHereError("ResourceNotFoundException", message)
        if self._marked and not even_if_marked:
            message = "You can't perform this operation on a secret that is marked for deletion."
            raise AwsError("InvalidRequestException", message)


def _decoded(request: Json) -> Json:
    binary = {key: base64.b64decode(request[key]) for key in ("SecretBinary",) if key in request}
    return request | binary
