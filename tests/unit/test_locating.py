"""Which filesystem is behind an alarm that names none."""

from types import SimpleNamespace

import pytest

from nodemedic.metrics.filesystems import Filesystem
from nodemedic.model.errors import TemporaryError
from nodemedic.remedies.disk import locating
from nodemedic.remedies.disk.policy import Disk
from tests.samples import ago


def test_alarm_waits_if_its_mount_is_scraped_between_two_queries(monkeypatch):
    """The readings lack the mount that a later query lists, so the gauge has no value."""
    read_at, gauge = ago(5), SimpleNamespace(stands_in=True, read=lambda _: None)
    disks = SimpleNamespace(
        filesystems=lambda _, since: [Filesystem("/", 43)] * (read_at >= since),
        gauge=lambda *_, **__: gauge,
    )
    world = SimpleNamespace(metrics=SimpleNamespace(disks=disks))
    monkeypatch.setattr(locating, "policy_of", lambda *_: Disk())
    with pytest.raises(TemporaryError):
        locating.filesystem_behind(
            SimpleNamespace(threshold=87, at=ago()), SimpleNamespace(name="n"), world
        )
