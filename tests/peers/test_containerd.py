"""The host clean-up as on Amazon Linux 2023: a real containerd with real images, and no crictl."""

import hashlib
import io
import json
import os
import shutil
import subprocess
import tarfile

import pytest

from tests.rig import until
from tests.samples import ROOT

LAYER_SIZE = 3_000_000
OCI = "application/vnd.oci.image"
# What the clean-up script runs, besides ctr.
TOOLS = "awk bash cat df du find findmnt grep realpath rm sed sort stat tail timeout tr"


def tar_of(files):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            tar.addfile(entry, io.BytesIO(data))
    return archive.getvalue()


class Runtime:
    def __init__(self, folder):
        self.folder, self.root = folder, folder / "root"
        self.environment = {
            "CONTAINERD_ADDRESS": str(folder / "socket"),
            "PATH": str(folder / "bin"),
        }

    def ctr(self, *arguments):
        command = ["ctr", "-n", "k8s.io", *map(str, arguments)]
        done = subprocess.run(command, env=self.environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def pull(self, name):
        """As the CRI plugin does, which also names an image by its digest and by its id."""
        blobs = {}

        def blob(kind, data):
            data = data if isinstance(data, bytes) else json.dumps(data).encode()
            digest = hashlib.sha256(data).hexdigest()
            blobs[f"blobs/sha256/{digest}"] = data
            return {"mediaType": f"{OCI}.{kind}", "digest": f"sha256:{digest}", "size": len(data)}

        layer = blob("layer.v1.tar", tar_of({"weights": name.encode().ljust(LAYER_SIZE, b"x")}))
        rootfs = {"type": "layers", "diff_ids": [layer["digest"]]}
        architecture = {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine]
        config = blob(
            "config.v1+json", {"os": "linux", "architecture": architecture, "rootfs": rootfs}
        )
        manifest = blob(
            "manifest.v1+json", {"schemaVersion": 2, "config": config, "layers": [layer]}
        )
        manifest["annotations"] = {"io.containerd.image.name": name}
        index = json.dumps({"schemaVersion": 2, "manifests": [manifest]}).encode()
        layout = {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}', "index.json": index}
        (self.folder / "image.tar").write_bytes(tar_of(layout | blobs))
        self.ctr("images", "import", "--no-unpack", self.folder / "image.tar")
        names = [f"{name.rpartition(':')[0]}@{manifest['digest']}", config["digest"]]
        self.ctr("images", "tag", name, *names)
        return names

    def images(self):
        return self.ctr("images", "list", "--quiet").split()

    def layers(self):
        blobs = self.root.glob("io.containerd.content.v1.content/blobs/sha256/*")
        return sum(blob.stat().st_size > LAYER_SIZE for blob in blobs)

    def clean(self, **variables):
        inputs = {"MOUNT": self.folder, "MIN_AGE_MIN": "60", "IMAGE_STORE": self.root}
        inputs |= {"JOURNAL_DIR": self.folder / "none", "MOUNTINFO": os.devnull}
        command = [shutil.which("bash"), ROOT / "infra/clean-host.sh"]
        environment = self.environment | inputs | variables
        return subprocess.run(command, env=environment, capture_output=True, text=True).stdout


@pytest.fixture
def runtime(tmp_path_factory):
    programs = {name: shutil.which(name) for name in ("containerd", "ctr", *TOOLS.split())}
    if missing := [name for name, path in programs.items() if not path]:
        pytest.fail(f"{', '.join(missing)} missing; on Debian, run apt-get install containerd")
    # A socket's path has to be short.
    folder = tmp_path_factory.mktemp("ctd")
    (folder / "bin").mkdir()
    for name, path in programs.items():
        (folder / "bin" / name).symlink_to(path)
    owner = f"uid = {os.getuid()}\ngid = {os.getgid()}"
    (folder / "config.toml").write_text(
        f'version = 2\nroot = "{folder}/root"\nstate = "{folder}/state"\n'
        'disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]\n'
        f'[grpc]\naddress = "{folder}/socket"\n{owner}\n[ttrpc]\n{owner}\n'
    )
    with (folder / "log").open("w") as log:
        daemon = subprocess.Popen(
            [programs["containerd"], "--config", folder / "config.toml"], stderr=log
        )
    runtime = Runtime(folder)
    try:
        until(lambda: (folder / "socket").exists(), 30, explain=(folder / "log").read_text)
        yield runtime
    finally:
        daemon.terminate()
        daemon.wait()


def test_only_unused_images_go_with_all_their_names_and_their_layers(runtime):
    others = ("pinned:1", "base/cuda:12", "in-use:1", "in-use-by-id:1")
    names = ["localhost/kubernetes/pause:latest", *(f"example.com/{name}" for name in others)]
    kept = {name: runtime.pull(name) for name in names}
    for stale in ("example.com/stale:1", "example.com/in-use:10"):
        runtime.pull(stale)
    for name in names[:2]:
        runtime.ctr("images", "label", name, "io.cri-containerd.pinned=pinned")
    for number, image in enumerate(["example.com/in-use:1", kept["example.com/in-use-by-id:1"][1]]):
        runtime.ctr("containers", "create", "--snapshotter", "native", image, f"c{number}", "/x")
    assert runtime.layers() == 7
    output = runtime.clean(KEEP_IMAGES="example.com/base/*")
    assert set(runtime.images()) == {one for name, more in kept.items() for one in (name, *more)}
    assert runtime.layers() == 5
    assert "removed=image example.com/stale:1" in output


def test_no_image_goes_while_containerd_does_not_answer(runtime):
    runtime.pull("example.com/stale:1")
    assert "skipped=images" in runtime.clean(CONTAINERD_ADDRESS=runtime.folder / "no-socket")
    assert runtime.layers() == 1
