"""The account's small, mostly fixed answers: the Slack secret, quotas and identity."""

from nodemedic_sandbox.account import ACCOUNT, Json, arn, new_id
from nodemedic_sandbox.aws.service import AwsError, Service, operation
from nodemedic_sandbox.stack.iam import Access

SLACK_SECRET = arn("secretsmanager", "secret:nodemedic-slack-AbCdEf")
_QUOTAS = {
    "L-DB2E81BA": "Running On-Demand G and VT instances",
    "L-3819A6DF": "All G and VT Spot Instance Requests",
    "L-417A185B": "Running On-Demand P instances",
    "L-7212CCBC": "All P Spot Instance Requests",
    "L-1216C47A": "Running On-Demand Standard (A, C, D, H, I, M, R, T, Z) instances",
    "L-34B43A08": "All Standard (A, C, D, H, I, M, R, T, Z) Spot Instance Requests",
}


class Secrets(Service):
    prefix = "secretsmanager"

    def __init__(self) -> None:
        self.slack = ""

    def access(self, action: str, request: Json) -> list[Access]:
        return [Access(action, request["SecretId"])]

    @operation
    def get_secret_value(self, request: Json) -> Json:
        return self._describe(request) | {"SecretString": self.slack}

    @operation
    def put_secret_value(self, request: Json) -> Json:
        described, self.slack = self._describe(request), request["SecretString"]
        return described

    def _describe(self, request: Json) -> Json:
        if request["SecretId"] not in (SLACK_SECRET, "nodemedic-slack"):
            message = "Secrets Manager can't find the specified secret."
            raise AwsError("ResourceNotFoundException", message)
        return {"ARN": SLACK_SECRET, "Name": "nodemedic-slack", "VersionId": new_id()}


class Quotas(Service):
    prefix = "servicequotas"

    def __init__(self) -> None:
        self._values = dict.fromkeys(_QUOTAS, 512.0)

    def set(self, code: str, value: float) -> None:
        self._values[self._known(code)] = float(value)

    @operation
    def get_service_quota(self, request: Json) -> Json:
        code = self._known(request["QuotaCode"])
        quota = {"QuotaCode": code, "QuotaName": _QUOTAS[code], "Value": self._values[code]}
        return {"Quota": {"ServiceCode": "ec2", **quota}}

    def _known(self, code: str) -> str:
        if code not in _QUOTAS:
            raise AwsError("NoSuchResourceException", f"no quota {code}; try {', '.join(_QUOTAS)}")
        return code


class Sts(Service):
    prefix = "sts"

    def access(self, action: str, request: Json) -> list[Access]:
        return []

    @operation
    def get_caller_identity(self, request: Json) -> Json:
        return {"Account": ACCOUNT, "UserId": "SANDBOX", "Arn": arn("iam", "user/sandbox")}
