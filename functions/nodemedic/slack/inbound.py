"""Verifies the signature of a click or command from Slack, and keeps the fields that matter."""

import base64
import json
from datetime import UTC, datetime
from typing import Any, Literal
from urllib.parse import parse_qsl

from slack_sdk.signature import SignatureVerifier

from nodemedic.model.base import Stored, fingerprint
from nodemedic.model.clock import now

# A click carries the whole message that was clicked on.
MOST_BYTES = 256 * 1024
_MOST_SECONDS_OFF = 300
LONGEST_TEXT = 4000


class Refused(Exception):
    def __init__(self, status: int, why: str) -> None:
        super().__init__(why)
        self.status = status


class SlackRequest(Stored):
    """What travels on the queue of Slack's requests."""

    schema_version: Literal[1] = 1
    # A request that is delivered again has the same id.
    id: str
    at: datetime
    team: str
    user: str
    user_name: str = ""
    # The id of the conversation in which a command was typed, or a button clicked.
    channel: str = ""
    # Anybody who has this URL may post in the channel for a while, so it is never logged.
    response_url: str
    # A command's text, or a button's value.
    text: str
    is_click: bool = False
    # The slash command that was typed, which each stack's app names for itself.
    command: str = "/nodemedic"
    # A hash of the signing secret that the request was verified with.
    signed_with: str


def key_fingerprint(signing_key: str) -> str:
    return fingerprint(f"nodemedic {signing_key}", 12)


class Delivery:
    """One request to the function's URL. What can be refused without the secret is refused here."""

    def __init__(self, event: dict[str, Any]) -> None:
        headers = {name.lower(): value for name, value in (event.get("headers") or {}).items()}
        self.signature = str(headers.get("x-slack-signature", ""))
        self._timestamp = stamp = str(headers.get("x-slack-request-timestamp", ""))
        self._raw, self._is_encoded = event.get("body") or "", event.get("isBase64Encoded")
        if len(self._raw) > MOST_BYTES * (4 / 3 if self._is_encoded else 1):
            raise Refused(413, f"the body is larger than {MOST_BYTES} bytes")
        is_stamp = stamp.isascii() and stamp.isdigit() and len(stamp) < 12
        if not (self.signature and self.signature.isascii() and is_stamp):
            raise Refused(401, "the signature or its timestamp is missing")
        if abs(now().timestamp() - int(stamp)) > _MOST_SECONDS_OFF:
            raise Refused(401, "the request is too old")

    def verified(self, signing_key: str) -> SlackRequest | None:
        """None for a request that asks for nothing, such as Slack's check of the URL."""
        try:
            body = base64.b64decode(self._raw).decode() if self._is_encoded else self._raw
            if not SignatureVerifier(signing_key).is_valid(body, self._timestamp, self.signature):
                raise Refused(401, "the signature is wrong")
            fields = _fields(dict(parse_qsl(body)))
            if fields is None:
                return None
            return SlackRequest(
                id=fingerprint(self.signature, 32),
                at=datetime.fromtimestamp(int(self._timestamp), UTC),
                signed_with=key_fingerprint(signing_key),
                **fields,
            )
        except (LookupError, TypeError, ValueError):
            raise Refused(400, "the body is not one of Slack's") from None


def _fields(form: dict[str, str]) -> dict[str, Any] | None:
    if "command" in form and "ssl_check" not in form:
        return {
            "command": form["command"][:80],
            "team": form["team_id"],
            "user": form["user_id"],
            "user_name": form.get("user_name", "")[:80],
            "channel": form.get("channel_id", "")[:80],
            "response_url": form["response_url"],
            # One extra character is kept, so the function that answers can tell that it was too
            # long.
            "text": form.get("text", "")[: LONGEST_TEXT + 1],
        }
    payload = json.loads(form["payload"]) if "payload" in form else None
    if payload is None or payload["type"] != "block_actions":
        return None
    return {
        "team": payload["team"]["id"],
        "user": payload["user"]["id"],
        "user_name": payload["user"].get("username", "")[:80],
        "channel": (payload.get("channel") or {}).get("id", "")[:80],
        "response_url": payload["response_url"],
        "text": payload["actions"][0]["value"],
        "is_click": True,
    }
