"""Writes a release that deploys with no SAM and no compiler: build_release.py SAM_PYTHON FOLDER.

SAM_PYTHON is the Python of the SAM CLI's environment. docs/release.md describes the files.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from build_lambda import ROOT, put_code_into

from nodemedic import __version__

CHECKSUMS = "SHA256SUMS"


def sha256(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def write_zip(package: Path, folder: Path) -> str:
    """Returns its name, which changes with its content. Only a new name updates a function."""
    unnamed = folder / "unnamed.zip"
    with zipfile.ZipFile(unnamed, "w") as archive:
        for file in sorted(one for one in package.rglob("*") if one.is_file()):
            # It has a fixed date, so that the same code gives the same zip.
            entry = zipfile.ZipInfo(file.relative_to(package).as_posix())
            # Lambda runs as another user, who must be able to read it whatever our umask was.
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, file.read_bytes(), zipfile.ZIP_DEFLATED)
    return unnamed.rename(folder / f"nodemedic-{__version__}-{sha256(unnamed)[:12]}.zip").name


def write_template(sam_python: str, zip_name: str, folder: Path) -> None:
    script, source = ROOT / "infra/transform_template.py", ROOT / "template.yaml"
    # The translator makes a boto3 session, which must not look for the user's profile.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    with (folder / "template.json").open("w") as output:
        subprocess.run(
            [sam_python, script, source, zip_name], stdout=output, env=environment, check=True
        )


def write_wheel(folder: Path) -> None:
    """The `nodemedic` command, which has to be of the same release as the stack."""
    pip = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps"]
    subprocess.run([*pip, "--wheel-dir", str(folder), str(ROOT)], check=True)


def write_checksums(folder: Path) -> None:
    files = sorted(one for one in folder.rglob("*") if one.is_file())
    lines = [f"{sha256(one)}  {one.relative_to(folder).as_posix()}\n" for one in files]
    (folder / CHECKSUMS).write_text("".join(lines))


def build(sam_python: str, target: Path) -> None:
    """Nothing is at `target` until the release is whole."""
    if target.exists() and not (target / CHECKSUMS).exists():
        sys.exit(f"{target} exists and is no release, so it was left as it is")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        package, folder = Path(scratch, "package"), Path(scratch, "release")
        # The same path as in a checkout, so that the commands that `doctor` prints work here too.
        (folder / "infra").mkdir(parents=True)
        for file in (ROOT / "infra").glob("rbac*.yaml"):
            shutil.copy(file, folder / "infra")
        put_code_into(package)
        write_template(sam_python, write_zip(package, folder), folder)
        write_wheel(folder)
        write_checksums(folder)
        shutil.rmtree(target, ignore_errors=True)
        folder.rename(target)
    print(f"Wrote {target}:\n{(target / CHECKSUMS).read_text()}", end="")


if __name__ == "__main__":
    build(sys.argv[1], Path(sys.argv[2]))
