import gzip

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
