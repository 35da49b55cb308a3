"""Several builds at once in a new checkout, where each finds that nothing is installed yet."""

import shutil
import subprocess
import zipfile

import pytest

from tests.build import sam
from tests.samples import ROOT

pytestmark = pytest.mark.release


@pytest.fixture
def checkout(tmp_path):
    folder = tmp_path / "checkout"
    shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(".*", "dist", "__pycache__"))
    (folder / ".venv-sam").symlink_to(ROOT / ".venv-sam")
    return folder


def files_of(package):
    files = (path for path in package.rglob("*") if path.is_file())
    return {path.relative_to(package).as_posix() for path in files}


def run(*command, cwd, env=None):
    ran = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr


def test_sam_builds_the_functions_in_parallel(checkout, tmp_path):
    run(sam.BIN / "sam", "build", "--parallel", cwd=checkout, env=sam.installing(tmp_path))
    packages = list(checkout.glob(".aws-sam/build/*Function"))
    usual = files_of(ROOT / ".aws-sam/build/EventsFunction")
    assert [files_of(package) == usual for package in packages] == [True] * 8
    assert len({(package / "built-at").read_text() for package in packages}) == 1


def test_make_builds_the_functions_and_the_release_in_parallel(checkout):
    run("make", "--jobs=2", "sam-build", "release", cwd=checkout)
    usual = files_of(ROOT / ".aws-sam/build/EventsFunction")
    assert files_of(checkout / ".aws-sam/build/EventsFunction") == usual
    [released] = checkout.glob("dist/release/*.zip")
    with zipfile.ZipFile(released) as archive:
        assert set(archive.namelist()) == usual - {"policy.yaml", "built-at"}
