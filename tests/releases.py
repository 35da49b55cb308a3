"""The code of earlier releases, from git's history."""

import subprocess

from tests.samples import ROOT


def code_of(commit, tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    command = ["git", "archive", f"{commit}:functions"]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True)
    assert archive.returncode == 0, "this test needs the history: git fetch --unshallow"
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder
