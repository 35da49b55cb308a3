"""How soon the function behind the URL answers Slack, from a cold process."""

import time
from urllib.parse import urlencode

from nodemedic_sandbox.slack_app import signed
from tests import samples
from tests.bench.figures import LATENCY, ROUNDS, Figure, medians
from tests.rig import until


def _answer_time(rig):
    form = {"command": "/nodemedic", "text": "help", "user_id": "U0ONCALL", "team_id": "T0SANDBOX"}
    reply_to = f"{rig.env()['AWS_ENDPOINT_URL']}/services/{time.time()}"
    body = urlencode(form | {"response_url": reply_to})
    arrived = {"requestContext": {"timeEpoch": time.time() * 1000}}
    record = rig.cold_start("SlackFunction", {"headers": signed(body), "body": body, **arrived})
    return record["end"] - record["start"], record["result"]["statusCode"]


def cold_answer(rig):
    """a new interpreter, to the answer; with 30 ms on every call, beside a cold spot drain"""

    def deploy():
        rig.deploy(parameters={"SlackInteractive": "true"})
        [node] = rig.group(spot=True, boot_time=600)
        rig.fill([node], 5)
        rig.set_account(latency=LATENCY)
        time.sleep(1)
        return node

    def trial():
        node = deploy()
        took, status = _answer_time(rig)
        assert status == 200
        rig.settle()
        began = time.time()
        rig.cold_start("EventsFunction", samples.spot(node.instance_id))
        cordon, *_ = until(lambda: rig.writes(f"/nodes/{node.name}"))
        return {"answer": took, "cordon": cordon["time"] - began}

    took = medians([trial], 3 * ROUNDS)
    yield Figure("the answer", took["answer"], at_most=1.5)
    yield Figure("a cold spot drain's cordon", took["cordon"])
    yield Figure("answer / cordon", took["answer"] / took["cordon"], "x", at_most=1)
    for service in ("secretsmanager", "slack", "sqs"):
        deploy()
        rig.fault(service, "hang", 30)
        yield Figure(f"the answer, while {service} hangs", _answer_time(rig)[0], at_most=3)
