import os

import pytest
from hypothesis import settings

from nodemedic_sandbox import Sandbox
from tests.in_memory import in_memory
from tests.rig import Rig
from tests.rung_coverage import RungCoverage
from tests.webhooks import Webhooks

# No test can reach a real account or cluster, whatever the shell that runs it is set up for.
for name in [
    name for name in os.environ if name.startswith(("AWS_", "NODEMEDIC_STACK", "PROMETHEUS_"))
]:
    if name != "AWS_CA_BUNDLE":
        del os.environ[name]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="dummy",
    AWS_SECRET_ACCESS_KEY="dummy",
    # Nothing listens on port 0. A sandbox gives its own address instead.
    AWS_ENDPOINT_URL="http://127.0.0.1:0",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    KUBECONFIG=os.devnull,
    NODEMEDIC_FLEET=os.devnull,
    SAM_CLI_TELEMETRY="0",
)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--on-sandbox", action="store_true", help="Run no scenario in memory.")
    parser.addoption(
        "--without-release", action="store_true", help="Skip the tests marked release."
    )


def pytest_configure(config):
    if os.environ.get("CHECK_RUNGS"):
        config.pluginmanager.register(RungCoverage())


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both"):
        worlds = ["in memory", pytest.param("on the sandbox", marks=pytest.mark.sandbox)]
        metafunc.parametrize("rig", worlds, indirect=True)


def pytest_collection_modifyitems(config, items):
    if config.getoption("--without-release"):
        items[:] = [item for item in items if not item.get_closest_marker("release")]
    # Slow tests start first, so that no worker is left alone with one at the end.
    items.sort(key=lambda item: item.get_closest_marker("slow") is None)


@pytest.fixture(scope="session")
def shared_sandbox(tmp_path_factory):
    # Busy functions do not slow AWS down, so forty workers must not starve its simulation.
    options = {"empty": True, "schedules": False, "worker_niceness": 10}
    sandbox = Sandbox.up(tmp_path_factory.mktemp("sandbox"), **options)
    yield sandbox
    sandbox.down()


@pytest.fixture
def webhooks(rig, tmp_path):
    with Webhooks(rig, tmp_path) as server:
        yield server


@pytest.fixture
def rig(request):
    """An empty cluster and account: in memory, unless the test is marked `sandbox`.

    A test that is marked `both` runs once in each.
    """
    if request.node.get_closest_marker("sandbox") or request.config.getoption("--on-sandbox"):
        yield from checked(Rig(request.getfixturevalue("shared_sandbox")))
    else:
        with in_memory() as rig:
            yield from checked(rig)


def checked(rig):
    """After the test, nothing may have crashed or been denied."""
    rig.deploy()
    yield rig
    rig.clear_faults()
    logs = rig.logs()
    print(logs[-6000:], *(line for line in logs.splitlines() if "Traceback" in line), sep="\n")
    assert "Traceback" not in logs or rig.expects_errors
    assert [call for call in rig.aws_calls() if call["denied"]] == [] or rig.expects_denials
    assert not any(secret in logs for secret in ("xoxb-", "k8s-aws-v1.", "/services/T"))
