import json

import pytest

from benchmarks.tracking import baseline
from fastlogit._solvers.planner import Planner

RECORDED = json.loads(baseline.FILE.read_text())


@pytest.mark.parametrize("name", baseline.PROBLEMS)
def test_figures_match_the_baseline(name, instruction_set):
    found = baseline.departures(baseline.measure(name), RECORDED[name])
    assert not found, "If this is intended, run `make baseline`."


def test_one_extra_pass_is_caught(monkeypatch):
    build = Planner.build

    def read_again(self):
        self.objective.evaluate(self.solver.theta)
        build(self)

    ranges = {key: [value, value] for key, value in baseline.measure("lbfgs").items()}
    monkeypatch.setattr(Planner, "build", read_again)
    found = baseline.departures(baseline.measure("lbfgs"), ranges)
    assert any(each.startswith("passes") for each in found)
