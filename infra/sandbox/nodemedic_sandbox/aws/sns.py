"""SNS topics that deliver to the template's functions and to subscribed queues."""

import json

from nodemedic_sandbox.account import Json, new_id, timestamp
from nodemedic_sandbox.aws.service import CHAIN, AwsError, Service, operation
from nodemedic_sandbox.aws.sqs import Sqs
from nodemedic_sandbox.stack.functions import Functions
from nodemedic_sandbox.stack.iam import Access


class Sns(Service):
    prefix = "sns"

    def __init__(self, sqs: Sqs, functions: Functions) -> None:
        self._sqs, self._functions = sqs, functions
        self._subscriptions: list[Json] = []
        self.topics: set[str] = set()
        self.published: list[Json] = []

    def access(self, action: str, request: Json) -> list[Access]:
        return [Access(action, request.get("TopicArn", "*"))]

    @operation
    def list_topics(self, request: Json) -> Json:
        return {"Topics": [{"TopicArn": topic} for topic in sorted(self.topics)]}

    @operation
    def subscribe(self, request: Json) -> Json:
        topic = self._topic(request)
        if request["Protocol"] != "sqs":
            raise AwsError("InvalidParameter", "the sandbox delivers only to queues")
        self._sqs.find(request["Endpoint"])
        self._subscriptions.append(request)
        return {"SubscriptionArn": f"{topic}:{new_id()}"}

    @operation
    def publish(self, request: Json) -> Json:
        topic, text, subject = self._topic(request), request["Message"], request.get("Subject")
        if subject is not None and not (0 < len(subject) < 100 and subject.isprintable()):
            raise AwsError("InvalidParameter", "Invalid parameter: Subject")
        if not 0 < len(text.encode()) <= 2**18:
            raise AwsError("InvalidParameter", "Invalid parameter: Message")
        notification = {
            "Type": "Notification",
            "MessageId": new_id(),
            "TopicArn": topic,
            "Subject": subject,
            "Message": text,
            "Timestamp": timestamp(precision="milliseconds"),
        }
        self.published.append(notification)
        record = {"EventSource": "aws:sns", "EventVersion": "1.0", "Sns": notification}
        for function in self._functions.deployed.values():
            if topic in function.topics:
                self._functions.start_async(function, {"Records": [record]}, CHAIN.get())
        for subscription in self._subscriptions:
            if subscription["TopicArn"] == topic:
                raw = subscription.get("Attributes", {}).get("RawMessageDelivery") == "true"
                queue = self._sqs.find(subscription["Endpoint"])
                queue.add(text if raw else json.dumps(notification))
        return {"MessageId": notification["MessageId"]}

    def _topic(self, request: Json) -> str:
        if request.get("TopicArn") not in self.topics:
            raise AwsError("NotFound", "Topic does not exist", 404)
        return str(request["TopicArn"])
