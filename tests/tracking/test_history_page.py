import json

import pytest

from benchmarks.tracking.history import find_steps, page


@pytest.mark.parametrize(
    ("times", "steps"),
    [
        ([1, 1.05, 0.97, 1.02], {}),
        ([1, 1, 2, 1, 1], {}),
        ([1, 1, 2, 2, 2, 1, 1], {2: 2, 5: 0.5}),
        ([1, 1, 1.5], {2: 1.5}),
    ],
)
def test_steps(times, steps):
    assert find_steps(times) == steps


def test_names_are_escaped(tmp_path):
    run = {
        "machine_info": {"node": "<b>"},
        "commit_info": {"id": "abc", "dirty": False},
        "benchmarks": [{"param": r"--><i>$\nonsense$", "stats": {"min": 1.0}}],
    }
    (tmp_path / "Linux").mkdir()
    (tmp_path / "Linux" / "0001.json").write_text(json.dumps(run))
    text = page(tmp_path)
    assert "&lt;b&gt;" in text
    assert "<svg" in text
    assert "<b>" not in text
    assert "<i>" not in text
