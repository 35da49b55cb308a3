"""How a build's policy file is told from the last deploy's."""

from infra.build_lambda import time_of_build
from nodemedic.policy.packed import BUILT_AT, POLICY, read_packed
from nodemedic.world.policy_versions import PolicyVersion
from tests.samples import ROOT, stored


def built(folder, text):
    folder.mkdir(parents=True)
    (folder / POLICY).write_bytes(text)
    (folder / BUILT_AT).write_text(time_of_build(folder, text))
    return read_packed(folder)


def test_functions_of_one_build_get_the_same_stamp_and_a_later_build_replaces_it(tmp_path):
    first = built(tmp_path / "one/EventsFunction", b"")
    assert built(tmp_path / "one/SweepFunction", b"").stamp == first.stamp
    later = built(tmp_path / "two/EventsFunction", b"disk: {mode: notify}")
    assert (later.replaces(first.stamp), first.replaces(later.stamp)) == (True, False)


def test_file_that_an_earlier_release_deployed_does_not_look_changed(tmp_path):
    """Otherwise an upgrade would overwrite whatever has been applied since."""
    deployed = PolicyVersion.model_validate(stored("policy")[0])
    assert not built(tmp_path / "EventsFunction", deployed.text.encode()).differs_from(
        deployed.deployed
    )


def test_zip_of_a_release_replaces_no_policy(tmp_path):
    deployed = built(tmp_path / "one/EventsFunction", b"disk: {mode: notify}").stamp
    (tmp_path / "release").mkdir()
    released = read_packed(tmp_path / "release")
    assert (released.replaces(deployed), released.replaces(None)) == (False, False)


def test_untouched_file_does_not_replace_what_was_applied_to_a_release(tmp_path):
    """A release leaves no stamp, and its owner may go over to SAM with the shipped file."""
    shipped = built(tmp_path / "one/EventsFunction", (ROOT / "infra/policy.yaml").read_bytes())
    edited = built(tmp_path / "two/EventsFunction", b"disk: {mode: notify}")
    assert (shipped.replaces(None), edited.replaces(None)) == (False, True)
