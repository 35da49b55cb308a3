"""One sandbox for the folder: the real template, with `probe.py` in place of every handler."""

import re
from pathlib import Path

import pytest

from nodemedic_sandbox import Sandbox, lifecycle
from nodemedic_sandbox.home import Home, shipped

# So that a time-out, a dead letter and a cut loop each come within seconds.
CHANGES = {
    r"Handler: \S+": "Handler: probe.handler",
    r"(?s)(  SweepFunction:.*?Timeout:) \d+": r"\1 1",
    r"( +)DeadLetterQueue:": r"\1EventInvokeConfig: {MaximumRetryAttempts: 0}\n\g<0>",
    r"RecursiveLoop: Allow": "RecursiveLoop: Terminate",
}


@pytest.fixture(scope="package")
def folder(tmp_path_factory):
    folder, template = tmp_path_factory.mktemp("sandbox"), shipped("template.yaml").read_text()
    for pattern, replacement in CHANGES.items():
        template = re.sub(pattern, replacement, template)
    (folder / "template.yaml").write_text(template)
    yield folder
    lifecycle.stop(Home(folder))


@pytest.fixture
def running(folder, monkeypatch):
    """Started again if a test has ended it."""
    if lifecycle.is_running(Home(folder)):
        return Sandbox(folder)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=":")
    return Sandbox.up(folder, empty=True, template=folder / "template.yaml")


@pytest.fixture
def sandbox(running):
    running.reset()
    yield running
    assert "Traceback" not in (Home(running.directory) / "daemon.log").read_text()
