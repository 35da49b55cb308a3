"""The account's small, mostly fixed answers: quotas and identity."""

from nodemedic_sandbox.account import ACCOUNT, Json, arn, new_id
from nodemedic_sandbox.aws.service import AwsError, Service, operation
from nodemedic_sandbox.stack.functions import Functions
from nodemedic_sandbox.stack.iam import Access

_QUOTAS = {
    "L-DB2E81BA": "Running On-Demand G and VT instances",
    "L-3819A6DF": "All G and VT Spot Instance Requests",
    "L-417A185B": "Running On-Demand P instances",
    "L-7212CCBC": "All P Spot Instance Requests",
    "L-1216C47A": "Running On-Demand Standard (A, C, D, H, I, M, R, T, Z) instances",
    "L-34B43A08": "All Standard (A, C, D, H, I, M, R, T, Z) Spot Instance Requests",
}
_LAMBDA_LIMIT = "L-B99A9384"


class Quotas(Service):
    prefix = "servicequotas"

    def __init__(self, functions: Functions) -> None:
        self._functions = functions
        self._values = dict.fromkeys(_QUOTAS, 512.0)

    def set(self, code: str, value: float) -> None:
        if code == _LAMBDA_LIMIT:
            self._functions.limit = int(value)
        else:
            self._values[self._known(code)] = float(value)

    @operation
    def get_service_quota(self, request: Json) -> Json:
        code = self._known(request["QuotaCode"])
        quota = {"QuotaCode": code, "QuotaName": _QUOTAS[code], "Value": self._values[code]}
        return {"Quota": {"ServiceCode": "ec2", **quota}}

    @operation
    def list_service_quotas(self, request: Json) -> Json:
        codes = _QUOTAS if request["ServiceCode"] == "ec2" else {}
        return {"Quotas": [self.get_service_quota({"QuotaCode": one})["Quota"] for one in codes]}

    @operation
    def request_service_quota_increase(self, request: Json) -> Json:
        self.set(request["QuotaCode"], request["DesiredValue"])
        return {"RequestedQuota": request | {"Id": new_id(), "Status": "APPROVED"}}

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
