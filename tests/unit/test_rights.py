"""The default RBAC file grants only what the default policy uses, and `doctor` names the rest."""

import re
from types import SimpleNamespace

import pytest
import yaml

from nodemedic.commands.set_up import checks
from nodemedic.policy import read_policy
from nodemedic.remedies.evacuate.checks import may_surge
from nodemedic.remedies.memory.checks import may_patch
from tests.samples import ROOT

DEFAULT, MEMORY, SURGE = "infra/rbac.yaml", "infra/rbac-memory.yaml", "infra/rbac-surge.yaml"
NEEDS = {
    MEMORY: "memory: {workloads: [{namespace: ml, name: server, ceiling: 1Gi}]}",
    SURGE: "evacuate: {surge_single_replicas: true}",
}


def granted(*files):
    return {
        (verb, resource)
        for file in files
        for manifest in yaml.safe_load_all((ROOT / file).read_text())
        for rule in manifest.get("rules", [])
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }


def advice(policy, rights):
    """The status and the fix of each check of RBAC that is not plainly fine."""
    world = SimpleNamespace(
        policy=read_policy(policy.encode(), "policy.yaml"),
        access=SimpleNamespace(we_may=lambda verb, resource, *_: (verb, resource) in rights),
        workloads=SimpleNamespace(get=lambda _: None),
    )
    snapshot = SimpleNamespace(world=world)
    found = (check for run in (checks.rbac, may_surge, may_patch) for check in run(snapshot))
    return {(check.status, check.fix) for check in found if check.status != "ok"}


def test_default_file_can_change_no_workload_create_no_pod_and_read_no_log():
    rights = granted(DEFAULT)
    assert {(verb, resource) for verb, resource in rights if verb not in ("get", "list")} == {
        ("patch", "nodes"),
        ("delete", "pods"),
        ("create", "pods/eviction"),
        ("patch", "pods/status"),
        ("create", "events"),
        ("create", "subjectaccessreviews"),
    }
    assert ("get", "pods/log") not in rights
    assert advice("", rights) == set()


@pytest.mark.parametrize("file", NEEDS)
def test_doctor_names_the_file_that_the_policy_needs(file):
    assert ("failed", f"kubectl apply -f {file}") in advice(NEEDS[file], granted(DEFAULT))
    assert advice(NEEDS[file], granted(DEFAULT, file)) == set()


@pytest.mark.parametrize("file", NEEDS)
def test_doctor_names_a_role_that_is_still_bound_though_the_policy_does_not_use_it(file):
    assert advice("", granted(DEFAULT, file)) == {("skipped", f"kubectl delete -f {file}")}


def test_no_file_gives_a_way_to_secrets():
    for verb, resource in granted(*(ROOT / "infra").glob("rbac*.yaml")):
        assert not re.search(r"secrets|exec|proxy|log|\*", f"{verb} {resource}")


def test_doctor_names_the_right_to_read_logs_that_an_earlier_role_has():
    rights = granted(DEFAULT) | {("get", "pods/log")}
    assert advice("", rights) == {("skipped", f"kubectl apply -f {DEFAULT}")}
