"""A handler that does what its event says, with the same libraries as the product's."""

import base64
import json
import os
import time

import boto3
import urllib3
from botocore.auth import SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.config import Config


def kubernetes(method, path, body=None, cluster="sandbox"):
    url = "https://sts.us-east-1.amazonaws.com/?Action=GetCallerIdentity&Version=2011-06-15"
    request = AWSRequest("GET", url, headers={"x-k8s-aws-id": cluster})
    SigV4QueryAuth(boto3.Session().get_credentials(), "sts", "us-east-1", 60).add_auth(request)
    token = "k8s-aws-v1." + base64.urlsafe_b64encode(request.url.encode()).decode().rstrip("=")
    described = boto3.client("eks").describe_cluster(name="sandbox")["cluster"]
    authority = base64.b64decode(described["certificateAuthority"]["data"]).decode()
    http = urllib3.PoolManager(ca_cert_data=authority, retries=False, timeout=1)
    headers = {"Authorization": f"Bearer {token}"}
    return http.request(method, described["endpoint"] + path, json=body, headers=headers).status


def handler(event, context):
    print(json.dumps(event))
    time.sleep(event.get("sleep", 0))
    if "aws" in event:
        service, operation, parameters = event["aws"]
        once = Config(read_timeout=event.get("patience", 30), retries={"total_max_attempts": 1})
        result = getattr(boto3.client(service, config=once), operation)(**parameters)
        return json.loads(json.dumps(result, default=str))
    if "kubernetes" in event:
        return kubernetes(*event["kubernetes"])
    for record in event.get("Records", []):
        if record.get("body") == "again":
            queue = os.environ["NODEMEDIC_FOLLOW_UP_QUEUE"]
            boto3.client("sqs").send_message(QueueUrl=queue, MessageBody="again")
    failed = [one["messageId"] for one in event.get("Records", []) if one.get("body") == "fail"]
    return {"batchItemFailures": [{"itemIdentifier": one} for one in failed], "pid": os.getpid()}
