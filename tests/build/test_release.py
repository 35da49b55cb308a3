"""What `make release` has put into dist/release; `make test-build` runs it first."""

import json
import re
import subprocess
import zipfile

import pytest
from cfnlint.api import lint

from infra.build_lambda import install_for_lambda, runtime_python
from nodemedic import __version__
from nodemedic_sandbox import Sandbox
from tests.manifests import budget, deployment
from tests.rig import Rig, until
from tests.samples import ROOT

RELEASE = ROOT / "dist/release"


@pytest.fixture(scope="module")
def archive():
    [file] = RELEASE.glob("*.zip")
    with zipfile.ZipFile(file) as opened:
        yield opened


@pytest.fixture(scope="module")
def released(archive, tmp_path_factory):
    """The zip's handlers on Lambda's Python, under AWS's own runtime client."""
    folder = tmp_path_factory.mktemp("released")
    archive.extractall(folder / "zip")
    install_for_lambda(ROOT / "requirements-runtime-client.txt", folder / "client")
    options = {"artifact": folder / "zip", "runtime_client": folder / "client"}
    sandbox = Sandbox.up(folder, empty=True, schedules=False, python=runtime_python(), **options)
    yield Rig(sandbox)
    sandbox.down()


def test_checksums_cover_every_file():
    checked = subprocess.run(["sha256sum", "-c", "SHA256SUMS"], cwd=RELEASE, capture_output=True)
    files = {str(one.relative_to(RELEASE)) for one in RELEASE.rglob("*") if one.is_file()}
    assert checked.returncode == 0
    assert set(re.findall(r"(.+): OK", checked.stdout.decode())) == files - {"SHA256SUMS"}
    assert {"infra/rbac.yaml", f"nodemedic-{__version__}-py3-none-any.whl"} < files


def test_zip_has_the_present_code_for_anybody_to_read_and_no_policy(archive):
    names = archive.namelist()
    assert {"policy.yaml", "built-at"}.isdisjoint(names)
    assert sum(one.file_size for one in archive.infolist()) < 150e6
    assert {one.external_attr >> 16 & 0o444 for one in archive.infolist()} == {0o444}
    for name in (one for one in names if re.fullmatch(r"nodemedic/.*\.py", one)):
        assert archive.read(name) == (ROOT / "functions" / name).read_bytes(), "it is out of date"


def test_template_needs_no_transform_and_fits_any_region(archive):
    text = (RELEASE / "template.json").read_text()
    template = json.loads(text)
    assert "Transform" not in template
    assert re.findall(r"AWS::Serverless|us-east-1|arn:aws:", text) == []
    assert lint(text) == []
    key = {"Fn::Sub": "${CodePrefix}" + archive.filename.rpartition("/")[2]}
    resources = template["Resources"].values()
    code = [
        one["Properties"]["Code"] for one in resources if one["Type"] == "AWS::Lambda::Function"
    ]
    assert code == [{"S3Bucket": {"Ref": "CodeBucket"}, "S3Key": key}] * 8


def test_transform_has_put_no_default_in_place_of_a_parameter():
    """It knows the defaults, and does resolve them in some properties."""
    source, text = (ROOT / "template.yaml").read_text(), (RELEASE / "template.json").read_text()
    for name in json.loads(text)["Parameters"]:
        assert text.count(f'"Ref": "{name}"') >= len(re.findall(rf"!Ref {name}\b", source)), name


def test_zip_drains_a_spot_node_under_the_real_runtime_client(released):
    released.deploy(None)
    [node] = released.group(spot=True)
    released.run(deployment("server", 2), budget("server", maxUnavailable=1))
    released.group("spare")
    released.interrupt(node)
    assert released.moved(released.ended("evacuate")) == ("evacuated", 2)
    assert released.pods(node) == []
    assert node.name in released.posted("Done")["text"]
    assert "Traceback" not in released.logs()
    # Only the real client gives an error a request id and a stack trace of this form.
    released.aws("lambda").invoke(FunctionName="nodemedic-follow-up", Payload="[]")
    until(lambda: "[ERROR]" in released.logs())


def test_stack_runs_on_the_defaults_until_it_is_given_a_policy(released, tmp_path):
    def advised():
        return [step["kind"] for step in released.ask("doctor")["next_steps"]]

    released.deploy(None, parameters={"DryRun": "true"})
    assert "policy" in advised()
    assert "release.md" in released.ask("doctor")["next_steps"][-1]["do"]
    (tmp_path / "policy.yaml").write_text("disk: {mode: notify}")
    assert released.cli("policy", "apply", tmp_path / "policy.yaml").returncode == 0
    assert "policy" not in advised()
    assert released.cli("policy", "rollback").returncode == 0
    assert released.ask("status")["modes"]["disk"] == "auto"
