"""SNS topics that deliver to the template's functions and to subscribed queues."""

import json

from nodemedic_sandbox.account import Json, arn, new_id, timestamp
from nodemedic_sandbox.aws.service import CHAIN, AwsError, Service, operation
from nodemedic_sandbox.aws.sqs import Sqs
from nodemedic_sandbox.stack.functions import Functions
from nodemedic_sandbox.stack.iam import Access


class Sns(Service):
    prefix = "sns"

    def __init__(self, sqs: Sqs, functions: Functions) -> None:
        self._sqs, self._functions = sqs, functions
        self._subscriptions: dict[str, Json] = {}
        self.topics: set[str] = set()
        self.published: list[Json] = []

    def access(self, action: str, request: Json) -> list[Access]:
        return [Access(action, request.get("TopicArn", "*"))]

    def names(self) -> set[str]:
        return self.topics | self._subscriptions.keys()

    @operation
    def create_topic(self, request: Json) -> Json:
        self.topics.add(topic := arn("sns", request["Name"]))
        return {"TopicArn": topic}

    @operation
    def delete_topic(self, request: Json) -> None:
        self.topics.discard(request["TopicArn"])
        for subscription in self._subscribed(request["TopicArn"]):
            self.unsubscribe(subscription)

    @operation
    def get_topic_attributes(self, request: Json) -> Json:
        count = len(self._subscribed(topic := self._topic(request)))
        return {"Attributes": {"TopicArn": topic, "SubscriptionsConfirmed": str(count)}}

    @operation
    def list_topics(self, request: Json) -> Json:
        return {"Topics": [{"TopicArn": topic} for topic in sorted(self.topics)]}

    @operation
    def subscribe(self, request: Json) -> Json:
        topic = self._topic(request)
        protocol, endpoint = request["Protocol"], request.get("Endpoint", "")
        if protocol in ("sqs", "lambda"):
            (self._sqs if protocol == "sqs" else self._functions).find(endpoint)
        same = (one for one in self._subscribed(topic) if one.get("Endpoint") == endpoint)
        name = next((one["SubscriptionArn"] for one in same), f"{topic}:{new_id()}")
        self._subscriptions[name] = {"Attributes": {}, **request, "SubscriptionArn": name}
        return {"SubscriptionArn": name}

    @operation
    def unsubscribe(self, request: Json) -> None:
        self._subscriptions.pop(request["SubscriptionArn"], None)

    @operation
    def set_subscription_attributes(self, request: Json) -> None:
        if not (subscription := self._subscriptions.get(request["SubscriptionArn"])):
            raise AwsError("NotFound", "Subscription does not exist", 404)
        subscription["Attributes"][request["AttributeName"]] = request.get("AttributeValue")

    @operation
    def list_subscriptions(self, request: Json) -> Json:
        return {"Subscriptions": list(self._subscriptions.values())}

    @operation
    def list_subscriptions_by_topic(self, request: Json) -> Json:
        return {"Subscriptions": self._subscribed(self._topic(request))}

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
        subscribed = {one.get("Endpoint"): one for one in self._subscribed(topic)}
        for function in self._functions.deployed.values():
            if topic in function.topics or function.arn in subscribed:
                self._functions.start_async(function, {"Records": [record]}, CHAIN.get())
        for queue in self._sqs.queues.values():
            if subscription := subscribed.get(queue.arn):
                raw = subscription["Attributes"].get("RawMessageDelivery") == "true"
                queue.add(text if raw else json.dumps(notification))
        return {"MessageId": notification["MessageId"]}

    def _subscribed(self, topic: str) -> list[Json]:
        return [one for one in self._subscriptions.values() if one["TopicArn"] == topic]

    def _topic(self, request: Json) -> str:
        if request.get("TopicArn") not in self.topics:
            raise AwsError("NotFound", "Topic does not exist", 404)
        return str(request["TopicArn"])
