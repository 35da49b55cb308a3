"""The module in infra/terraform, under the real OpenTofu and the real providers.

S3 and CloudFormation are moto's, on loopback. The RBAC goes to the sandbox's real control plane.
"""

import hashlib
import json
import os
import shutil
import subprocess

import boto3
import pytest
from moto.cloudformation import parsing
from moto.moto_api._internal.models import moto_api_backend
from moto.server import ThreadedMotoServer

from nodemedic_sandbox.binaries import fetch
from tests import manual
from tests.build.sam import NOWHERE
from tests.samples import ROOT

pytestmark = [pytest.mark.release, pytest.mark.sandbox]

SPECS = ("opentofu 1.11.*", "terraform-provider-aws 6.46.*", "terraform-provider-kubernetes 3.1.*")
CONFIGURATION = """
provider "aws" {
  region            = "us-east-1"
  s3_use_path_style = true
}
provider "kubernetes" {}
variable "parameters" {
  type    = map(string)
  default = { DryRun = true }
}
variable "rbac" {
  type    = list(string)
  default = ["rbac", "rbac-karpenter", "rbac-memory", "rbac-reclaim", "rbac-surge", "rbac-tasks"]
}
variable "bucket" { default = "code" }
module "nodemedic" {
  source       = "./module"
  cluster_name = "research"
  release      = "${path.root}/release"
  bucket       = var.bucket
  parameters   = var.parameters
  rbac         = var.rbac
}
output "stack" { value = module.nodemedic.stack }
output "outputs" { value = module.nodemedic.outputs }
"""


class Tofu:
    def __init__(self, folder, endpoint, kubeconfig):
        self.folder, self.endpoint, programs = folder, endpoint, fetch("opentofu", SPECS)
        self._program = programs / "tofu"
        # conda-forge files the providers under Terraform's registry. No registry is asked.
        providers = programs.parent / "plugins/registry.terraform.io"
        shutil.copytree(
            providers, folder / "mirror/registry.opentofu.org", copy_function=os.symlink
        )
        mirror = f'provider_installation {{\n filesystem_mirror {{ path = "{folder}/mirror" }}\n}}'
        (folder / "tofurc").write_text(mirror)
        shutil.copytree(ROOT / "infra/terraform", folder / "module")
        shutil.copytree(ROOT / "dist/release", folder / "release")
        (folder / "main.tf").write_text(CONFIGURATION)
        self._env = {name: one for name, one in os.environ.items() if name.startswith("AWS_")} | {
            "HOME": str(folder),
            "TF_CLI_CONFIG_FILE": str(folder / "tofurc"),
            "TF_INPUT": "0",
            "AWS_ENDPOINT_URL": endpoint,
            "KUBE_CONFIG_PATH": kubeconfig,
            "http_proxy": NOWHERE,
            "https_proxy": NOWHERE,
            "no_proxy": "localhost,127.0.0.1",
        }

    def __call__(self, command, *arguments, status=0):
        words = [self._program, command, "-no-color", *arguments]
        ran = subprocess.run(words, cwd=self.folder, env=self._env, capture_output=True, text=True)
        assert ran.returncode == status, ran.stdout[-3000:] + ran.stderr
        return ran.stdout if status == 0 else " ".join(ran.stderr.split())

    def aws(self, service, region="us-east-1"):
        return boto3.client(service, region, endpoint_url=self.endpoint)

    def uploaded(self):
        return {
            one["Key"] for one in self.aws("s3").list_objects(Bucket="code").get("Contents", [])
        }


@pytest.fixture
def tofu(rig, tmp_path, monkeypatch):
    # moto cannot make FIFO queues, documents or alarms from a template. So its CloudFormation only
    # fetches the template, checks the parameters and keeps the stack.
    monkeypatch.setattr(parsing.ResourceMap, "create", lambda *_: True)
    monkeypatch.setattr(
        parsing.ResourceMap, "update", lambda it, _, new: it.resolved_parameters.update(new)
    )
    monkeypatch.setattr(parsing.ResourceMap, "delete", lambda *_: None)
    monkeypatch.setattr(parsing, "parse_output", lambda name, *_: parsing.Output(name, name, ""))
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    found = Tofu(
        tmp_path, f"http://127.0.0.1:{server.get_host_and_port()[1]}", rig.env()["KUBECONFIG"]
    )
    found.aws("s3").create_bucket(Bucket="code")
    found("init")
    yield found
    server.stop()
    moto_api_backend.reset()


def next_release(folder):
    """The same code under another name, as a new release has."""
    [old] = folder.glob("*.zip")
    new = old.rename(folder / "nodemedic-9.9.9-0123456789ab.zip")
    template = folder / "template.json"
    template.write_text(template.read_text().replace(old.name, new.name))
    files = [one for one in folder.rglob("*") if one.is_file() and one.name != "SHA256SUMS"]
    sums = (
        f"{hashlib.sha256(f.read_bytes()).hexdigest()}  {f.relative_to(folder)}\n" for f in files
    )
    (folder / "SHA256SUMS").write_text("".join(sums))
    return new.name


def test_module_deploys_upgrades_and_removes_the_stack_and_its_rbac(rig, tofu):
    def may(verb, resource):
        review = {"group": "", "resource": resource, "verb": verb}
        spec = {"user": "nodemedic", "groups": ["nodemedic"], "resourceAttributes": review}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return rig.kube("POST", path, {"spec": spec})["status"]["allowed"]

    rig.kubectl("delete", "--ignore-not-found", *(f"-f={f}" for f in ROOT.glob("infra/rbac*.yaml")))
    assert not may("patch", "nodes")
    tofu("fmt", "-check", "module")
    tofu("apply", "-auto-approve")

    assert may("patch", "nodes")
    [stack] = tofu.aws("cloudformation").describe_stacks(StackName="nodemedic")["Stacks"]
    given = {one["ParameterKey"]: one["ParameterValue"] for one in stack["Parameters"]}
    assert (given["ClusterName"], given["DryRun"]) == ("research", "true")
    [code] = (tofu.folder / "release").glob("*.zip")
    assert given["CodePrefix"] + code.name in tofu.uploaded()
    outputs = {key: one["value"] for key, one in json.loads(tofu("output", "-json")).items()}
    assert outputs["stack"] == "nodemedic@us-east-1"
    assert "PagerTopicArn" in outputs["outputs"]
    tofu("plan", "-detailed-exitcode")

    old_template = (tofu.folder / "release/template.json").read_text()
    name = next_release(tofu.folder / "release")
    tofu("apply", "-auto-approve")
    [after] = tofu.aws("cloudformation").describe_stacks(StackName="nodemedic")["Stacks"]
    assert after["StackId"] == stack["StackId"]
    assert name in str(tofu.aws("cloudformation").get_template(StackName="nodemedic"))
    [prefix] = [
        p["ParameterValue"] for p in after["Parameters"] if p["ParameterKey"] == "CodePrefix"
    ]
    assert tofu.uploaded() == {prefix + name, prefix + "template.json"}

    # As after CloudFormation has rolled that upgrade back.
    old = {"TemplateBody": old_template, "Parameters": stack["Parameters"]}
    tofu.aws("cloudformation").update_stack(StackName="nodemedic", **old)
    tofu("plan", "-detailed-exitcode", status=2)

    tofu("destroy", "-auto-approve")
    assert (tofu.uploaded(), may("patch", "nodes")) == (set(), False)


def test_bad_input_is_named_before_anything_is_made(tofu):
    def refusal(*settings):
        return tofu("plan", *(f"-var={one}" for one in settings), status=1)

    assert "cannot set Dryrun" in refusal('parameters={Dryrun="true"}', "rbac=[]")
    assert "`rbac` takes only rbac-karpenter, " in refusal('rbac=["karpenter"]')
    where = {"LocationConstraint": "eu-west-1"}
    tofu.aws("s3", "eu-west-1").create_bucket(Bucket="far", CreateBucketConfiguration=where)
    assert "the bucket is in eu-west-1" in refusal("bucket=far", "rbac=[]")
    [code] = (tofu.folder / "release").glob("*.zip")
    code.write_bytes(code.read_bytes()[:1000])
    assert f"do not match SHA256SUMS: {code.name}" in refusal("rbac=[]")


def test_manuals_example_is_valid(tofu):
    [example] = [text for page, text in manual.blocks("hcl") if page == "docs/terraform.md"]
    (tofu.folder / "main.tf").write_text(example)
    (tofu.folder / "nodemedic").symlink_to(ROOT)
    tofu("init")
    assert "valid" in tofu("validate")
