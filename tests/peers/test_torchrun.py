"""A real torchrun job, with the example's own code and manifest. The demo's scene plays it."""

import re

from tests.rig import nodemedic


def test_interrupted_job_resumes_on_the_replacement_and_ends_with_the_same_weights(tmp_path):
    demo = nodemedic("demo", "training", env={"TMPDIR": str(tmp_path), "COLUMNS": "200"})
    assert demo.returncode == 0, demo.stdout + demo.stderr
    shown = demo.stdout
    assert "Told 2 ranks of Indexed Job ml/trainer" in shown
    assert "Evicted 1 surviving rank" in shown
    reached, resumed = map(
        int, re.search(r"step (\d+), and resumed after step (\d+)", shown).groups()
    )
    assert 20 <= resumed <= reached <= resumed + 2 < 150
    ours, twins = re.search(r"the hash (\w{16}), and its twin's (\w{16})", shown).groups()
    assert ours == twins
    nodes = re.findall(r"^trainer-1-\w+ +Running +(\S+)", shown, re.MULTILINE)
    assert len(set(nodes)) == 2
    assert list(tmp_path.iterdir()) == []
