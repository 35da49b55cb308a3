"""nodemedic as a user installs it, run outside the checkout."""

import os
import subprocess
import sys

import pytest

from nodemedic import __version__
from tests.samples import ROOT

PINS = ("--constraint", ROOT / "requirements-dev.txt")


def run(*command, cwd, env=None):
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"} | (env or {})
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


def pip_of(folder):
    return [sys.executable, "-m", "pip", "--python", folder / "venv/bin/python"]


def install(folder, requirement):
    installed = run(*pip_of(folder), "install", "--no-compile", *PINS, requirement, cwd=folder)
    assert installed.returncode == 0, installed.stderr
    return folder / "venv/bin/nodemedic"


def uninstall(folder):
    assert run(*pip_of(folder), "uninstall", "-y", "nodemedic", cwd=folder).returncode == 0
    assert not (folder / "venv/bin/nodemedic").exists()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """One environment for all, since dependencies are slow to install. The extra comes last."""
    folder = tmp_path_factory.mktemp("installed")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
    return folder


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    built = run(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT, cwd=folder)
    assert built.returncode == 0, built.stderr
    [path] = folder.glob("*.whl")
    return path


def test_without_the_extra_the_commands_work_and_the_demo_says_what_to_install(wheel, folder):
    nodemedic = install(folder, wheel)
    assert run(nodemedic, "--version", cwd=folder).stdout == f"nodemedic {__version__}\n"
    typed = {
        "_NODEMEDIC_COMPLETE": "complete_bash",
        "COMP_WORDS": "nodemedic dr",
        "COMP_CWORD": "1",
    }
    assert set(run(nodemedic, cwd=folder, env=typed).stdout.split()) == {"drain", "drill"}
    demo = run(nodemedic, "demo", cwd=folder)
    assert demo.returncode == 1
    assert "pip install 'nodemedic[sandbox]'" in demo.stderr


def test_demo_runs_outside_the_checkout_from_a_wheel_and_from_git(wheel, folder):
    # Older pips refuse a git URL without a host.
    checkout = ROOT.as_uri().replace("file://", "git+file://localhost")
    for url in (wheel.as_uri(), checkout):
        uninstall(folder)
        demo = run(install(folder, f"nodemedic[sandbox] @ {url}"), "demo", cwd=folder)
        assert demo.returncode == 0, demo.stderr
        assert "Done: Spot interruption" in demo.stdout
