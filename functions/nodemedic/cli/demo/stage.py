"""What every scene does: narrate, wait, follow the incident, and show Slack."""

import html
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from rich.panel import Panel
from rich.text import Text

from nodemedic.commands.paging import Page
from nodemedic.commands.registry import blocks_of, parse_request
from nodemedic.model.errors import TemporaryError
from nodemedic.present import terminal
from nodemedic.present.blocks import Table, Tone
from nodemedic.present.terminal import plain, say

if TYPE_CHECKING:
    from nodemedic_sandbox import Sandbox

T = TypeVar("T")
_TIMEOUT = 90
_TONES: dict[str, Tone] = {"header": "strong", "context": "muted"}


class Stage:
    def __init__(self, sandbox: "Sandbox") -> None:
        self.sandbox = sandbox
        self._incident: dict[str, Any] = {}
        self._shown: dict[str, set[str]] = {}

    def tell(self, text: str) -> None:
        say()
        terminal.console.print(plain(text, "strong"))

    def ask(self, command: str, **fields: Any) -> Any:
        answer = self.sandbox.invoke("ManualFunction", {"command": command, **fields})
        if not answer["ok"]:
            raise TemporaryError(answer["error"])
        return answer["result"]

    def show_answer(self, command: str, **fields: Any) -> None:
        request = parse_request({"command": command, **fields})
        terminal.show(blocks_of(request, Page(self.ask(command, **fields))))

    def until(self, what: str, look: Callable[[], T | None]) -> T:
        give_up = time.monotonic() + _TIMEOUT
        while not (found := look()):
            if time.monotonic() > give_up:
                raise TemporaryError(f"the demo timed out after {_TIMEOUT} s, waiting for {what}")
            time.sleep(0.2)
        return found

    def pods(self, namespace: str) -> list[dict[str, Any]]:
        found = self.sandbox.kube("GET", f"/api/v1/namespaces/{namespace}/pods")["items"]
        return [pod for pod in found if "deletionTimestamp" not in pod["metadata"]]

    def await_running(self, namespace: str, count: int) -> None:
        self.until(
            "the pods to run",
            lambda: sum(p["status"]["phase"] == "Running" for p in self.pods(namespace)) >= count,
        )

    def show_pods(self, namespace: str) -> None:
        rows = [
            [p["metadata"]["name"], p["status"]["phase"], p["spec"].get("nodeName", "-")]
            for p in self.pods(namespace)
        ]
        terminal.show([Table(("Pod", "Phase", "Node"), rows)])

    def follow(
        self, remedy: str, *, sweeping: bool = False, until: str | None = None
    ) -> dict[str, Any]:
        """Print the incident's timeline as it grows, until it ends or is in the state `until`."""

        def look() -> dict[str, Any] | None:
            incident = next((i for i in self.ask("incidents") if i["remedy"] == remedy), None)
            if incident is None and sweeping:
                self.sandbox.sweep()
            shown = self._shown.setdefault(incident["id"], set()) if incident else set()
            for entry in incident["timeline"] if incident else ():
                if entry["text"] not in shown:
                    shown.add(entry["text"])
                    terminal.console.print(
                        plain(f"{entry['at'][11:21]} ", "muted") + plain(entry["text"])
                    )
            is_there = incident and (incident["closed_at"] or incident["state"] == until)
            return incident if is_there else None

        self._incident = self.until(f"the {remedy} incident to end", look)
        return self._incident

    def _await_services(self) -> None:
        """Only a sweep notices that an outage has ended, so the demo runs sweeps until one does."""

        def without_outage() -> dict[str, Any] | None:
            [incident] = self.ask("incidents", id=self._incident["id"])
            if all(one["ended_at"] for one in incident["outages"]):
                return dict(incident)
            self.sandbox.sweep()
            return None

        if self._incident["outages"]:
            self._incident = self.until("the services to be Ready", without_outage)

    def show_slack(self) -> None:
        self._await_services()

        def final() -> dict[str, Any] | None:
            """The incident's message, once it shows the reason that the incident ended with."""
            ours = (m for m in self.sandbox.slack() if self._incident["id"] in m["text"])
            # Slack begins it with a capital letter.
            reason = self._incident["reason"][1:]
            return next((one for one in ours if reason in html.unescape(one["text"])), None)

        message, body = self.until("the Slack message", final), Text()
        for block in message["blocks"]:
            if block["type"] == "actions":
                labels = (f"[ {button['text']['text']} ]" for button in block["elements"])
                body += plain(" ".join(labels) + "\n", "accent")
                continue
            parts = [block["text"]] if "text" in block else block.get("fields") or block["elements"]
            tone = _TONES.get(block["type"], "plain")
            for part in parts:
                text = (
                    part["text"].strip("`").replace("*", "")
                    if part["type"] == "mrkdwn"
                    else part["text"]
                )
                body += plain(html.unescape(text) + "\n", tone)
        body.rstrip()
        self.tell("The on-call sees this in Slack:")
        terminal.console.print(Panel(body, width=min(terminal.console.width, 80)))
