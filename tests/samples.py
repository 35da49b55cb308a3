"""The sample events, redated and readdressed."""

import json
import uuid
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from pathlib import Path

ROOT = Path(__file__).parent.parent
EVENTS = ROOT / "events"


def sample(number):
    [path] = EVENTS.glob(f"{number:02}-*.json")
    return json.loads(path.read_text())


def ago(seconds=0):
    return datetime.now(UTC) - timedelta(seconds=seconds)


def stamp(moment):
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


def event(number, age=0, **detail):
    base = sample(number)
    fresh = {"id": str(uuid.uuid4()), "time": stamp(ago(age))}
    return base | fresh | {"detail": base["detail"] | detail}


def spot(instance_id, age=0, action="terminate"):
    return event(1, age, **{"instance-id": instance_id, "instance-action": action})


def rebalance(instance_id):
    return event(3, **{"instance-id": instance_id})


def state(instance_id, value):
    return event(4, **{"instance-id": instance_id, "state": value})


def hook(instance_id, group, number=9, age=0, **detail):
    return event(number, age, EC2InstanceId=instance_id, AutoScalingGroupName=group, **detail)


def health(instance_ids, starts_in, code="INSTANCE_REBOOT_MAINTENANCE", start=None, **detail):
    return event(
        7,
        eventTypeCode=f"AWS_EC2_{code}_SCHEDULED",
        startTime=start or format_datetime(ago(-starts_in), usegmt=True),
        affectedEntities=[{"entityValue": one} for one in instance_ids],
        **detail,
    )


def disk_alarm(instance_id, value="ALARM", age=0, number=23):
    text = json.dumps(event(number, age)).replace("i-0a1b2c3d4e5f00014", instance_id)
    alarm = json.loads(text)
    alarm["detail"]["state"] |= {"value": value, "timestamp": ago(age).isoformat()}
    return alarm


def alert(name="NodeFilesystemAlmostOutOfSpace", status="firing", age=0, summary="", **labels):
    """One entry of an Alertmanager's message."""
    times = dict.fromkeys(("startsAt", "endsAt"), stamp(ago(age)))
    entry = {"status": status, "labels": {"alertname": name, **labels}, **times}
    return entry | {"annotations": {"summary": summary}}


def sqs_batch(*bodies):
    [record] = sample(21)["Records"]
    texts = [body if isinstance(body, str) else json.dumps(body) for body in bodies]
    return {"Records": [record | {"messageId": str(uuid.uuid4()), "body": text} for text in texts]}


def stored(kind, version="*"):
    """What every format, or one of them, held of this kind."""
    files = sorted((ROOT / "tests/stored").glob(f"{version}/{kind}.jsonl"))
    return [json.loads(line) for file in files for line in file.read_text().splitlines()]


def windows(opens_in, lasts=60):
    """One window a week. Both numbers are minutes."""
    opens, closes = ago(-60 * opens_in), ago(-60 * (opens_in + lasts))
    return f"guards: {{windows: [{{days: {opens:%a}, from: {opens:%H:%M}, to: {closes:%H:%M}}}]}}"
