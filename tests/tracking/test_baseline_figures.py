import json

import pytest

from benchmarks.tracking import baseline
from fastlogit._objective.objective import Objective

RECORDED = json.loads(baseline.FILE.read_text())


@pytest.mark.parametrize("name", baseline.PROBLEMS)
def test_figures_match_the_baseline(name, instruction_set):
    found = baseline.departures(baseline.measure(name), RECORDED[name])
    assert not found, "If this is intended, run `make baseline`."


def test_one_extra_pass_is_caught(monkeypatch):
    evaluate = Objective.evaluate

    def repeat_the_first(self, *arguments, **options):
        if not self.n_passes:
            evaluate(self, *arguments, **options)
        return evaluate(self, *arguments, **options)

    ranges = {key: [value, value] for key, value in baseline.measure("lbfgs").items()}
    monkeypatch.setattr(Objective, "evaluate", repeat_the_first)
    found = baseline.departures(baseline.measure("lbfgs"), ranges)
    assert any(each.startswith("passes") for each in found)
