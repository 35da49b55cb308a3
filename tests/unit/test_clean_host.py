"""The real script on real folders. Only crictl and journalctl are stand-ins."""

import json
import os
import subprocess
import time

import pytest

from tests.samples import ROOT

CRICTL = """#!/bin/sh
case $1 in
  ps) cat "$HOST/containers" ;;
  images) cat "$HOST/images" ;;
  rmi) echo "$2" >> "$HOST/removed" ;;
esac
"""
IMAGES = {
    "sha256:aa": "602401143452.dkr.ecr.us-east-1.amazonaws.com/eks/pause:3.10",
    "sha256:bb": "example.com/in-use:1",
    "sha256:cc": "example.com/base/cuda:12",
    "sha256:dd": "example.com/stale:1",
}


class Host:
    def __init__(self, path):
        self.path, self.root = path, path / "models"
        for folder in ("bin", "models", "store", "journal", "elsewhere"):
            (path / folder).mkdir()
        journalctl = '#!/bin/sh\necho "$@" > "$HOST/vacuumed"\n'
        for name, script in {"crictl": CRICTL, "journalctl": journalctl}.items():
            (path / "bin" / name).write_text(script)
            (path / "bin" / name).chmod(0o755)
        (path / "containers").write_text(json.dumps({"containers": [{"imageRef": "sha256:bb"}]}))
        listed = (f"ID: {key}\nRepoTags: {tag}\nSize: 1\n\n" for key, tag in IMAGES.items())
        (path / "images").write_text("".join(listed))
        for name in ("mountinfo", "removed"):
            (path / name).touch()

    def folder(self, name, hours=48, within=None):
        folder = (within or self.root) / name
        folder.mkdir()
        (folder / "weights").write_bytes(b"x" * 100_000)
        self.age(folder / "weights", folder, hours=hours)
        return folder

    def age(self, *paths, hours=48):
        for path in paths:
            os.utime(path, (time.time() - hours * 3600,) * 2, follow_symlinks=False)

    def clean(self, **variables):
        environment = {
            "PATH": f"{self.path / 'bin'}:/usr/bin:/bin",
            "HOST": self.path,
            "MOUNT": self.path,
            "ROOTS": self.root,
            "MIN_AGE_MIN": "1440",
            "IMAGE_STORE": self.path / "store",
            "JOURNAL_DIR": self.path / "journal",
            "MOUNTINFO": self.path / "mountinfo",
        }
        command = ["bash", ROOT / "infra/clean-host.sh"]
        options = {"cwd": self.path, "capture_output": True, "text": True, "check": True}
        return subprocess.run(command, env=environment | variables, **options).stdout

    def left(self):
        return sorted(path.name for path in self.root.iterdir())


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path.resolve())


def test_only_the_stale_image_goes(host):
    host.clean(KEEP_IMAGES="example.com/base/*")
    assert (host.path / "removed").read_text().split() == ["sha256:dd"]
    assert "--vacuum-time=1440min" in (host.path / "vacuumed").read_text()


def test_no_image_goes_when_the_containers_cannot_be_listed(host):
    (host.path / "containers").unlink()
    assert "skipped=images" in host.clean()
    assert (host.path / "removed").read_text() == ""


def test_only_old_folders_that_nothing_mounts_go_and_the_largest_are_reported(host):
    for name in ("stale", "used", "used-2", "mounted", "touched"):
        host.folder(name)
    host.folder("new", hours=1)
    host.age(host.root / "touched/weights", hours=1)
    (host.path / "mountinfo").write_text(f"1 1 0:99 / {host.root}/mounted/sub rw - ext4 x rw\n")
    output = host.clean(IN_USE=f"{host.root}/used/weights")
    assert host.left() == ["mounted", "new", "touched", "used"]
    assert "freed_bytes=" in output
    assert any(s.startswith("largest=") and s.endswith("/models") for s in output.splitlines())


def test_without_roots_no_folder_goes(host):
    host.folder("stale")
    host.clean(ROOTS="")
    assert host.left() == ["stale"]


def test_no_symlink_is_followed(host):
    precious = host.folder("precious", within=host.path / "elsewhere")
    stale = host.folder("stale")
    for link in (host.root / "link", stale / "link", host.path / "linked-root"):
        link.symlink_to(precious.parent)
        host.age(link, stale)
    output = host.clean(ROOTS=f"{host.root} {host.path}/linked-root")
    assert (precious / "weights").exists()
    assert host.left() == ["link"]
    assert "behind a symlink" in output


def test_nothing_on_another_filesystem_is_touched(host):
    host.folder("stale")
    assert "on another filesystem" in host.clean(MOUNT="/proc/sys/vm")
    assert host.left() == ["stale"]
    assert (host.path / "removed").read_text() == ""
    assert not (host.path / "vacuumed").exists()


DISKS = """Use% Type Source Mounted on
 40% xfs /dev/root /
100% squashfs /dev/loop0 /snap/core
100% tmpfs tmpfs /run/secrets
 97% ext4 /dev/nvme2n1 /var/lib/kubelet/plugins/kubernetes.io/csi/ebs/1/globalmount
 97% ext4 /dev/nvme2n1 /var/lib/kubelet/pods/uid/volumes/kubernetes.io~csi/home/mount
 %d%% xfs /dev/md0 /var/lib/kubelet/pods/uid/volume-subpaths/conf/main/0
 %d%% xfs /dev/md0 %s
"""


@pytest.mark.parametrize(("used", "left"), [(91, []), (50, ["stale"])])
def test_where_the_full_filesystem_is_unknown_only_the_nodes_own_is_cleaned(host, used, left):
    disks = DISKS.replace("%d%%", f"{used}%").replace("%s", str(host.path))
    df = f'#!/bin/sh\ncase "$*" in *pcent*) echo "{disks}" ;; *) exec /bin/df "$@" ;; esac\n'
    (host.path / "bin/df").write_text(df)
    (host.path / "bin/df").chmod(0o755)
    host.folder("stale")
    lines = host.clean(MOUNT="/proc/sys/vm", FULL_AT="85").splitlines()
    assert host.left() == left
    assert [line for line in lines if line.startswith("filesystem=")] == [
        "filesystem=97 /var/lib/kubelet/pods/uid/volumes/kubernetes.io~csi/home/mount",
        f"filesystem={used} {host.path}",
        "filesystem=40 /",
    ]
    assert not any("kubelet" in line for line in lines if line.startswith("cleaned="))


def test_odd_names_are_never_shell_text(host):
    for name in ("a b", "-rf", "$(touch ran)", "*"):
        host.folder(name)
    host.folder("new", hours=0)
    host.clean(KEEP_IMAGES="$(touch ran)", IN_USE="`touch ran`")
    assert host.left() == ["new"]
    assert not (host.path / "ran").exists()
