"""Runs the real SAM CLI so that it can reach nothing but loopback, and in a build pip's index."""

import json
import os
import subprocess
import time

from tests.samples import ROOT

BIN = ROOT / ".venv-sam/bin"
NOWHERE = "http://127.0.0.1:9"


def installing(folder):
    """The environment of a build, whose pip needs its package index."""
    # Otherwise the CLI asks PyPI for its newest version, and keeps notes in the user's home.
    (folder / "metadata.json").write_text(json.dumps({"lastVersionCheck": time.time()}))
    return os.environ | {"__SAM_CLI_APP_DIR": str(folder), "AWS_ENDPOINT_URL": NOWHERE}


def environment(folder, endpoint=NOWHERE):
    inherited = {k: v for k, v in installing(folder).items() if not k.lower().endswith("_proxy")}
    return inherited | {
        "AWS_ENDPOINT_URL": endpoint,
        "http_proxy": NOWHERE,
        "https_proxy": NOWHERE,
        "no_proxy": "localhost,127.0.0.1",
    }


def transformed(folder):
    """The template as CloudFormation gets it from SAM's transform."""
    script = [BIN / "python", ROOT / "infra/transform_template.py", ROOT / "template.yaml", "a.zip"]
    result = subprocess.run(script, env=environment(folder), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)
