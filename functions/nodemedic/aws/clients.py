"""Typed boto3 clients with short timeouts, whose errors are either temporary or permanent.

boto3's default retries can take minutes, longer than a spot warning lasts. These clients fail
quickly and leave retries to the engine, which knows the deadline. They raise `TemporaryError` if a
retry can help and `PermanentError` otherwise, so callers need not know botocore's errors.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping
from functools import cached_property
from json import JSONDecodeError
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, ParamValidationError

from nodemedic.model.errors import BadInput, PermanentError, ServiceError, TemporaryError
from nodemedic.runtime.process import PerProcess
from nodemedic.runtime.settings import own_settings

if TYPE_CHECKING:
    from types_boto3_autoscaling import AutoScalingClient
    from types_boto3_cloudwatch import CloudWatchClient
    from types_boto3_dynamodb import DynamoDBClient
    from types_boto3_ec2 import EC2Client
    from types_boto3_eks import EKSClient
    from types_boto3_elbv2 import ElasticLoadBalancingv2Client
    from types_boto3_events import EventBridgeClient
    from types_boto3_iam import IAMClient
    from types_boto3_lambda import LambdaClient
    from types_boto3_service_quotas import ServiceQuotasClient
    from types_boto3_sns import SNSClient
    from types_boto3_sqs import SQSClient
    from types_boto3_ssm import SSMClient
    from types_boto3_sts import STSClient

C = TypeVar("C")
# The engine retries, and knows the deadline; boto3's defaults would wait for minutes.
_CONFIG = Config(
    connect_timeout=2,
    read_timeout=5,
    retries={"mode": "standard", "total_max_attempts": 2},
    # A batch runs ten incidents concurrently, each with several threads.
    max_pool_connections=40,
)
# botocore raises these unwrapped if a profile's credential_process is missing, prints no JSON, or
# prints credentials that have expired.
CREDENTIAL_PROCESS_ERRORS = (OSError, JSONDecodeError, RuntimeError)
# No retries, for calls that are unsafe to repeat or that wait for another function.
_ONCE = Config(connect_timeout=2, read_timeout=20, retries={"total_max_attempts": 1})
_PATIENT = _ONCE.merge(Config(read_timeout=125))
_BUSY = (
    "Throttl",
    "RequestLimitExceeded",
    "TooManyRequests",
    "ThroughputExceeded",
    "ResourceContention",
    "ResourceInUse",
    "ScalingActivityInProgress",
    "RequestTimeout",
    "RequestExpired",
)


class _Client(Generic[C]):
    """A descriptor on `Aws` that creates its client on first use."""

    def __init__(self, service: str, *, once: bool = False) -> None:
        self.service, self._once = service, once

    def __get__(self, aws: Aws, _: type) -> C:
        client: C = aws.client(self.service, once=self._once)
        return client


class Aws:
    autoscaling: _Client[AutoScalingClient] = _Client("autoscaling")
    autoscaling_once: _Client[AutoScalingClient] = _Client("autoscaling", once=True)
    cloudwatch: _Client[CloudWatchClient] = _Client("cloudwatch")
    dynamodb: _Client[DynamoDBClient] = _Client("dynamodb")
    ec2: _Client[EC2Client] = _Client("ec2")
    ec2_once: _Client[EC2Client] = _Client("ec2", once=True)
    eks: _Client[EKSClient] = _Client("eks")
    elbv2: _Client[ElasticLoadBalancingv2Client] = _Client("elbv2")
    events: _Client[EventBridgeClient] = _Client("events")
    iam: _Client[IAMClient] = _Client("iam")
    lambda_: _Client[LambdaClient] = _Client("lambda")
    lambda_once: _Client[LambdaClient] = _Client("lambda", once=True)
    pricing: _Client[Any] = _Client("pricing")
    quotas: _Client[ServiceQuotasClient] = _Client("service-quotas")
    secrets: _Client[Any] = _Client("secretsmanager")
    sns: _Client[SNSClient] = _Client("sns")
    sqs: _Client[SQSClient] = _Client("sqs")
    ssm: _Client[SSMClient] = _Client("ssm")
    ssm_once: _Client[SSMClient] = _Client("ssm", once=True)
    sts: _Client[STSClient] = _Client("sts")
    zonal_shift: _Client[Any] = _Client("arc-zonal-shift")

    def __init__(
        self, region: str, *, read_only: bool = False, session: boto3.Session | None = None
    ) -> None:
        self.region = region
        self.session = session or boto3.Session(region_name=region)
        self.session.events.register("creating-client-class", _sort_errors)
        if read_only:
            self.session.events.register("before-parameter-build", _refuse_writes)
        self._clients: dict[tuple[str, bool], Any] = {}
        # boto3 clients are thread-safe, but creating them is not.
        self._making = threading.Lock()

    @cached_property
    def lambda_patient(self) -> LambdaClient:
        """A Lambda client that waits out an invoked function's full two-minute timeout."""
        with self._making:
            client: LambdaClient = self.session.client("lambda", config=_PATIENT)
        return client

    def client(self, service: str, *, once: bool = False) -> Any:
        if (service, once) not in self._clients:
            with self._making:
                if (service, once) not in self._clients:
                    config = _ONCE if once else _CONFIG
                    # The Price List API is in only a few regions, and each has all prices.
                    region = "us-east-1" if service == "pricing" else self.region
                    self._clients[service, once] = self.session.client(
                        service, region, config=config
                    )
        return self._clients[service, once]


own_aws = PerProcess(lambda: Aws(own_settings().region))


def callers_own(region: str | None) -> Aws:
    """Read-only clients for the user's profile. Raises BadInput if the profile is unusable."""
    try:
        profile = boto3.Session()
        if not (region := region or profile.region_name):
            raise BadInput("name the cluster's region with --region or AWS_REGION")
        aws = Aws(region, read_only=True)
        # Resolve the credentials now, so that an expired login fails with botocore's advice.
        if credentials := aws.session.get_credentials():
            credentials.get_frozen_credentials()
        else:
            raise BadInput("found no AWS credentials; name a profile with --profile or AWS_PROFILE")
        aws.sts.get_caller_identity()
    except TemporaryError as error:
        raise TemporaryError(f"AWS does not answer in {region}: {error}") from None
    except (BotoCoreError, PermanentError, *CREDENTIAL_PROCESS_ERRORS) as error:
        raise BadInput(f"the AWS profile cannot be used: {' '.join(str(error).split())}") from None
    return aws


def _sort_errors(base_classes: list[Any], **_: object) -> None:
    """Translate botocore's errors in `_make_api_call`, which every call and paginator uses."""

    class SortsErrors(*base_classes):  # type: ignore[misc]
        def _make_api_call(self, operation: str, arguments: dict[str, Any]) -> Any:
            try:
                return super()._make_api_call(operation, arguments)
            except (ClientError, BotoCoreError) as error:
                what = f"{self.meta.service_model.service_name}:{operation}"
                raise _sorted(error, what) from None

    base_classes[:] = [SortsErrors]


def _sorted(error: ClientError | BotoCoreError, what: str) -> ServiceError:
    if isinstance(error, ParamValidationError):
        return PermanentError(f"{what} failed: {' '.join(str(error).split())}")
    if isinstance(error, BotoCoreError):
        return TemporaryError(f"{what} failed: {type(error).__name__}")
    fault = error.response.get("Error", {})
    code = fault.get("Code") or ""
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
    passing = status >= 500 or status == 429 or any(word in code for word in _BUSY)
    kind = TemporaryError if passing else PermanentError
    return kind(f"{what} failed: {code}: {fault.get('Message', '')}", code)


def _refuse_writes(model: Any, **_: object) -> None:
    # A profile may get its credentials from a role, or renew its sign-in.
    signs_in = model.service_model.service_name in ("sts", "sso-oidc", "signin")
    if not (signs_in or model.name.startswith(("Describe", "Get", "List"))):
        raise AssertionError(f"{model.name} is a write, and this session only reads")


def tags_of(tags: Iterable[Mapping[str, Any]]) -> dict[str, str]:
    return {tag["Key"]: tag.get("Value", "") for tag in tags}
