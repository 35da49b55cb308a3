"""Build one function's package for `sam build`: build_lambda.py POLICY TARGET.

SAM's own Python builder ships no bytecode, and Lambda's disk is read-only, so every cold
start would compile every import again. All functions get the same package.

Builds share a cache, so the Makefile runs only one of them at a time.
"""

import gzip
import hashlib
import json
import re
import shutil
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

from nodemedic.model.errors import BadInput
from nodemedic.policy import read_policy
from nodemedic.policy.packed import BUILT_AT, POLICY
from nodemedic_sandbox.binaries import fetch

ROOT = Path(__file__).resolve().parent.parent
# As in template.yaml.
RUNTIME = "3.13"
PLATFORMS = ("manylinux_2_28_x86_64", "manylinux2014_x86_64")
UNUSED = ("bin", "kubernetes/aio", "kubernetes/test", "kubernetes/e2e_test")
# The only service models that are kept. botocore's 400 others would be a fifth of the package.
SERVICES = {
    "arc-zonal-shift",
    *("autoscaling", "cloudwatch", "dynamodb", "ec2", "eks", "elbv2", "events", "iam"),
    *("lambda", "pricing", "secretsmanager", "service-quotas", "sns", "sqs", "ssm", "sts"),
}
# The only EC2 operations that are kept. Parsing the others would take a fifth of a cold start.
EC2_OPERATIONS = {
    *("DescribeAvailabilityZones", "DescribeCapacityReservations"),
    *("DescribeInstances", "DescribeInstanceStatus", "DescribeInstanceTypes"),
    *("DescribeLaunchTemplateVersions", "DescribeSpotPriceHistory", "RebootInstances"),
    *("DescribeVolumes", "DescribeVolumesModifications", "ModifyVolume"),
}


def runtime_python() -> str:
    """Find a Python of Lambda's version, since bytecode is specific to the version."""
    name = f"python{RUNTIME}"
    found = shutil.which(name)
    if found and subprocess.run([found, "-c", ""], capture_output=True).returncode == 0:
        return found
    return str(fetch("python", [f"python {RUNTIME}.*"]) / name)


def compile_in_place(folder: Path, within: Path) -> None:
    # A zip loses exact modification times, so timestamp-checked bytecode would count as stale.
    options = [
        "-q",
        "-j0",
        "--invalidation-mode=unchecked-hash",
        "-s",
        str(within),
        "-p",
        "/var/task",
    ]
    subprocess.run([runtime_python(), "-m", "compileall", *options, str(folder)], check=True)


def keep_operations(model_file: Path, names: set[str]) -> None:
    model = json.loads(gzip.decompress(model_file.read_bytes()))
    model["operations"] = {name: model["operations"][name] for name in sorted(names)}
    shapes: dict[str, object] = {}
    unread = [model["operations"]]
    while unread:
        for name in re.findall(r'"shape": "(\w+)"', json.dumps(unread.pop())):
            if name not in shapes:
                shapes[name] = model["shapes"][name]
                unread.append(shapes[name])
    model_file.write_bytes(gzip.compress(json.dumps(model | {"shapes": shapes}).encode(), mtime=0))


def trim_models(data: Path) -> None:
    """Strip the unused parts of botocore's service models, which every cold start parses."""

    def undocumented(part: dict[str, object]) -> dict[str, object]:
        is_text = isinstance(part.get("documentation"), str)
        return {key: one for key, one in part.items() if not (is_text and key == "documentation")}

    prefixes = set()
    for file in data.glob("*/*/service-2.json.gz"):
        model = json.loads(gzip.decompress(file.read_bytes()), object_hook=undocumented)
        prefixes.add(model["metadata"]["endpointPrefix"])
        file.write_bytes(gzip.compress(json.dumps(model).encode(), mtime=0))
    endpoints = json.loads((data / "endpoints.json").read_bytes())
    for partition in endpoints["partitions"]:
        services = partition["services"]
        partition["services"] = {name: services[name] for name in services if name in prefixes}
    (data / "endpoints.json").write_text(json.dumps(endpoints))


def install_for_lambda(requirements: Path, folder: Path) -> None:
    target = ["--target", str(folder), "--python-version", RUNTIME, "--only-binary=:all:"]
    target += [f"--platform={platform}" for platform in PLATFORMS]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--no-deps"]
    subprocess.run([*pip, *target, "-r", str(requirements)], check=True)


def dependencies() -> Path:
    """Install the dependencies once, and cache them until the pins or this script change."""
    requirements = ROOT / "requirements.txt"
    digest = hashlib.sha256(requirements.read_bytes() + Path(__file__).read_bytes()).hexdigest()
    folder = ROOT / ".aws-sam" / f"dependencies-{digest[:12]}"
    if folder.exists():
        return folder
    unfinished = folder.with_suffix(".unfinished")
    shutil.rmtree(unfinished, ignore_errors=True)
    install_for_lambda(requirements, unfinished)
    models = [path for path in (unfinished / "botocore/data").iterdir() if path.is_dir()]
    for path in [
        *(unfinished / name for name in UNUSED),
        *(m for m in models if m.name not in SERVICES),
    ]:
        shutil.rmtree(path, ignore_errors=True)
    keep_operations(max(unfinished.glob("botocore/data/ec2/*/service-2.json.gz")), EC2_OPERATIONS)
    trim_models(unfinished / "botocore/data")
    compile_in_place(unfinished, unfinished)
    return unfinished.rename(folder)


def time_of_build(target: Path, text: bytes) -> str:
    """SAM empties its build folder, and then builds the functions into it one by one.

    They take the time of the first, so that their packages are the same and are uploaded once.
    """
    for stamp in target.parent.glob(f"*Function/{BUILT_AT}"):
        if stamp.parent != target and (stamp.parent / POLICY).read_bytes() == text:
            return stamp.read_text()
    return datetime.now(UTC).isoformat()


def put_code_into(target: Path) -> None:
    shutil.copytree(dependencies(), target, dirs_exist_ok=True)
    package, left_out = (
        target / "nodemedic",
        shutil.ignore_patterns("cli", "preview", "terminal.py", "__pycache__"),
    )
    shutil.copytree(ROOT / "functions/nodemedic", package, ignore=left_out, dirs_exist_ok=True)
    compile_in_place(package, target)


def build(policy: Path, target: Path) -> None:
    try:
        text = policy.read_bytes()
        read_policy(text, str(policy))
    except (BadInput, OSError) as error:
        sys.exit(str(error))
    put_code_into(target)
    (target / POLICY).write_bytes(text)
    (target / BUILT_AT).write_text(time_of_build(target, text))


if __name__ == "__main__":
    build(Path(sys.argv[1]), Path(sys.argv[2]))
