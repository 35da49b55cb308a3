"""The README's deploy with the real SAM CLI, against moto on loopback.

It ends at the change set. moto cannot run SAM's transform, so nothing is created.
"""

import os
import re
import shutil
import subprocess
import sys
import tomllib

import boto3
import pytest
from moto.server import ThreadedMotoServer

from tests.build import sam
from tests.samples import ROOT

README = (ROOT / "README.md").read_text().partition("## Deploy")[2].partition("\n## ")[0]
# The README's table of the questions whose default answer will not do.
ANSWERS = dict(re.findall(r"^\| `([^`]+)` \| `([^`]+)`", README, re.M))
QUESTION = re.compile(r"\t([A-Z][^\t\n\[:]*?)(?: \[[^\n]*\])?: \Z")


@pytest.fixture
def endpoint():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    # moto finds the bucket in a template's URL only under this name.
    yield f"http://localhost:{server.get_host_and_port()[1]}"
    server.stop()


def converse(command, answers, **options):
    """Answers each question as it is asked, with Enter unless `answers` has it."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    said, asked = "", []
    with subprocess.Popen(command, bufsize=0, **pipes, **options) as process:
        while chunk := process.stdout.read(65536):
            said += chunk.decode(errors="replace")
            if question := QUESTION.search(said):
                assert question[1] not in asked, f"the answer was refused:\n{said}"
                asked.append(question[1])
                said += (answer := answers.get(question[1], "") + "\n")
                process.stdin.write(answer.encode())
    assert process.returncode == 0, said
    return asked


def test_guided_deploy_with_the_readmes_answers_reaches_the_change_set(tmp_path, endpoint):
    built, build = ROOT / ".aws-sam/build", tmp_path / ".aws-sam/build"
    build.mkdir(parents=True)
    shutil.copy(built / "template.yaml", build)
    # Every function has the same package, and zipping it takes long. So only one is whole.
    whole, *others = sorted(built.glob("*Function"))
    (build / whole.name).symlink_to(whole)
    for function in others:
        shutil.copytree(function / "nodemedic/handlers", build / function.name)
    shutil.copy(ROOT / "template.yaml", tmp_path)
    arguments = re.search(r"^sam (deploy[^#\n]*)", README, re.M)[1].split()
    options = {"endpoint_url": endpoint, "region_name": arguments[arguments.index("--region") + 1]}
    cloudformation, s3 = boto3.client("cloudformation", **options), boto3.client("s3", **options)
    # The stack with the CLI's own bucket, as it is after any earlier deploy in the account.
    bucket = (
        "Resources: {Code: {Type: AWS::S3::Bucket}}\nOutputs: {SourceBucket: {Value: !Ref Code}}"
    )
    cloudformation.create_stack(
        StackName="aws-sam-cli-managed-default",
        TemplateBody=bucket,
        Tags=[{"Key": "ManagedStackSource", "Value": "AwsSamCli"}],
    )

    command = [sam.BIN / "sam", *arguments, "--no-execute-changeset"]
    asked = converse(command, ANSWERS, cwd=tmp_path, env=sam.environment(tmp_path, endpoint))

    assert set(ANSWERS) <= set(asked)
    stack = ANSWERS["Stack Name"]
    [summary] = cloudformation.list_change_sets(StackName=stack)["Summaries"]
    change_set = cloudformation.describe_change_set(ChangeSetName=summary["ChangeSetId"])
    given = {one["ParameterKey"]: one.get("ParameterValue") for one in change_set["Parameters"]}
    assert (given["ClusterName"], given["DryRun"]) == (ANSWERS["Parameter ClusterName"], "true")
    [bucket] = s3.list_buckets()["Buckets"]
    assert max(one["Size"] for one in s3.list_objects(Bucket=bucket["Name"])["Contents"]) > 10e6
    saved = tomllib.loads((tmp_path / "samconfig.toml").read_text())["default"]["deploy"]
    assert saved["parameters"]["stack_name"] == stack
    assert 'DryRun="true"' in saved["parameters"]["parameter_overrides"]


def test_hint_for_an_old_python_works_for_sam_build(tmp_path):
    project, programs = tmp_path / "project", tmp_path / "bin"
    (project / "functions").mkdir(parents=True)
    for name in ("template.yaml", "Makefile", "requirements.txt", "requirements-build.txt"):
        shutil.copy(ROOT / name, project)
    (project / "infra").mkdir()
    shutil.copy(ROOT / "infra/take_turn.py", project / "infra")
    # Stand-ins for two Pythons. Each runs code as its version, and only notes a call of a module.
    programs.mkdir()
    for name, version in {"python3": (3, 9), "python3.12": (3, 12)}.items():
        (programs / name).write_text(
            f"#!{sys.executable}\nimport sys\nsys.version_info = {version}\n"
            "if sys.argv[1] == '-c': exec(sys.argv[2])\n"
            "elif sys.argv[1] != '-m': del sys.argv[0]; exec(open(sys.argv[0]).read())\n"
            f"else: open('{tmp_path}/used', 'w').write('{name}')\n"
        )
        (programs / name).chmod(0o755)
    env = sam.environment(tmp_path) | {"PATH": f"{programs}:{os.environ['PATH']}"}
    # `make test-build` passes its own variables on.
    env = {key: value for key, value in env.items() if key not in ("PYTHON", "MAKEFLAGS")}

    def build(before):
        command = ["sh", "-c", f"{before}\n{sam.BIN}/sam build EventsFunction 2>&1"]
        return subprocess.run(command, cwd=project, env=env, capture_output=True, text=True).stdout

    hint = re.search(r"(export|make)\s+PYTHON=\S+", build(""))
    assert hint[1] == "export", "sam build runs make itself, so a variable must be exported"
    build(" ".join(hint[0].split()))
    assert (tmp_path / "used").read_text() == "python3.12"
