import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodemedic.aws.user_data import registration_in
from tests import user_data
from tests.user_data import FORMS, encoded


@pytest.mark.parametrize("form", FORMS)
def test_labels_and_taints_are_read(form):
    found = registration_in(FORMS[form])
    assert found.labels == {"team": "vision", "tier": "gpu"}
    assert ([str(taint) for taint in found.taints], found.gap) == ([user_data.TAINT], None)


def test_what_is_worked_out_at_boot_is_unknown_and_the_rest_is_known():
    found = registration_in(user_data.bootstrap("team=vision,lifecycle=$LIFECYCLE"))
    assert (found.labels, found.gap) == ({"team": "vision"}, "computed")


@pytest.mark.parametrize(
    "data",
    ["", "not base64!", encoded("#!/bin/bash\n/opt/join.sh"), encoded(gzip.compress(b"x")[:12])],
    ids=["empty", "not base64", "own script", "cut short"],
)
def test_any_other_form_is_unknown(data):
    assert registration_in(data).gap == "unknown_form"


def test_data_that_unpacks_past_the_limit_is_not_unpacked():
    assert registration_in(encoded(b"\0" * 10**7, packed=True)).gap == "too_large"


@given(st.sampled_from(["#cloud-config\n", "#!", "node.eks.aws/\n", "[settings]\n"]), st.text())
def test_nothing_in_it_raises(start, rest):
    assert registration_in(encoded((start + rest).encode(errors="ignore"))).labels is not None


JOIN = "/etc/eks/bootstrap.sh c"
TAINTED = f"--register-with-taints={user_data.TAINT}"
OVERRIDE = f'{JOIN} --kubelet-extra-args "--node-labels=$NODE_LABELS,gpu=a10g {TAINTED}"'
EKSCTL = {"write_files": [{"path": "/etc/eksctl/kubelet.env", "content": "NODE_LABELS=team=a"}]}
PARTLY_KNOWN = {
    "variable": (f'#!/bin/bash\nNODE_LABELS="team=a"\n{OVERRIDE}', "team gpu", 1),
    "override": (
        "#cloud-config\n" + json.dumps(EKSCTL | {"runcmd": [["/bin/bash", "-c", OVERRIDE]]}),
        "team gpu",
        1,
    ),
    "arguments": (f"#!/bin/bash\n{JOIN} --b64-cluster-ca $CA $MORE", "", 0),
    "branches": (
        f"#!/bin/bash\nif nvidia-smi; then\n{JOIN} --kubelet-extra-args '{TAINTED}'\nelse\n"
        f"{JOIN} --kubelet-extra-args '--node-labels=kind=cpu'\nfi",
        "",
        0,
    ),
}


@pytest.mark.parametrize("name", PARTLY_KNOWN)
def test_script_that_is_only_partly_understood_is_not_taken_as_complete(name):
    script, labels, taints = PARTLY_KNOWN[name]
    found = registration_in(encoded(script))
    assert (list(found.labels), len(found.taints)) == (labels.split(), taints)
    assert found.gap == "computed"


def test_variables_and_branches_that_set_no_label_leave_no_gap():
    script = f"#!/bin/bash\nif true; then\n  date\nfi\n{JOIN} --b64-cluster-ca $CA"
    assert registration_in(encoded(script)).gap is None
