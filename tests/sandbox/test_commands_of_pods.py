"""Pods with `sandbox.nodemedic/run`, whose commands are processes of this machine."""

import re
from pathlib import Path

from tests.jobs import DEADLINE, hearing
from tests.manifests import pod, sandboxed
from tests.sandbox.waiting import eventually

PATH = "/api/v1/namespaces/default/pods/one"
# It has a child in a session of its own, as torchrun has, and says what it sees.
WATCHER = """
import os, signal, subprocess, sys, time
signal.signal(signal.SIGTERM, lambda *_: print("SIGTERM", flush=True))
child = subprocess.Popen(["sleep", "600"], start_new_session=True)
print("pids", os.getpid(), child.pid, os.environ["WHO"], flush=True)
seen = ""
while True:
    if (text := open(sys.argv[1]).read()) != seen:
        print("notice", repr(seen := text), flush=True)
    time.sleep(0.05)
"""


def run(sandbox, command, **options):
    [node] = sandbox.add_group("gpu", type="g5.xlarge", size=1)
    name = {"name": "NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}
    container = {"command": command, "env": [name, {"name": "WHO", "value": "pod-$(NAME)"}]}
    marks = sandboxed(run="true")
    sandbox.apply(
        pod("one", node.name, ns="default", annotations=marks, **hearing(container), **options)
    )
    return node


def said(sandbox, pattern):
    return eventually(lambda: re.search(pattern, sandbox.pod_log("default", "one")))


def watcher(sandbox, **options):
    node = run(sandbox, ["python", "-c", WATCHER, "/etc/nodemedic/deadline"], **options)
    return node, said(sandbox, r"pids (\d+) (\d+) pod-one").groups()


def alive(pids):
    return [pid for pid in pids if Path("/proc", pid).exists()]


def annotate(sandbox, value):
    sandbox.kube("PATCH", f"{PATH}/status", {"metadata": {"annotations": {DEADLINE: value}}})


def test_file_is_live_until_the_pod_is_told_to_stop_and_sigkill_follows_the_grace(sandbox):
    _, pids = watcher(sandbox, grace=3)
    annotate(sandbox, "soon")
    said(sandbox, "notice 'soon'")
    annotate(sandbox, None)
    said(sandbox, "notice ''")
    sandbox.kube("DELETE", PATH)
    annotate(sandbox, "too late")
    said(sandbox, "SIGTERM")
    eventually(lambda: not sandbox.kube("GET", "/api/v1/pods")["items"])
    assert (alive(pids), "too late" in sandbox.pod_log("default", "one")) == ([], False)


def test_processes_outlive_their_kubelet_and_end_with_their_node_without_a_signal(sandbox):
    node, pids = watcher(sandbox)
    sandbox.break_node(node, "not-ready")
    assert len(alive(pids)) == 2
    sandbox.aws("ec2").terminate_instances(InstanceIds=[node.instance_id])
    eventually(lambda: not alive(pids))
    assert "SIGTERM" not in sandbox.pod_log("default", "one")


def test_processes_end_with_the_sandbox(sandbox):
    _, pids = watcher(sandbox)
    sandbox.reset()
    assert alive(pids) == []


def test_command_that_fails_is_started_again_until_it_succeeds(sandbox):
    run(sandbox, ["sh", "-c", "test -e ran || { touch ran; exit 7; }"], restartPolicy="OnFailure")
    eventually(lambda: sandbox.kube("GET", PATH)["status"]["phase"] == "Succeeded")
    [container] = sandbox.kube("GET", PATH)["status"]["containerStatuses"]
    assert (container["restartCount"], container["state"]["terminated"]["exitCode"]) == (1, 0)


def test_command_that_cannot_start_fails_its_pod_and_says_why(sandbox):
    run(sandbox, ["no-such-program"], restartPolicy="Never")
    eventually(lambda: sandbox.kube("GET", PATH)["status"]["phase"] == "Failed")
    assert "cannot start no-such-program" in sandbox.pod_log("default", "one")
