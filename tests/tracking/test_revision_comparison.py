"""The comparison's decisions, on simulated timings, and its pairing of real processes."""

import numpy as np
import pytest

from benchmarks.tracking.builds import ROOT
from benchmarks.tracking.compare import Ratio, judge, slower, table
from benchmarks.tracking.runs import time_pair


def noisy_machine(seed, factors):
    """Drift that both sides share, a bias for each process, and interrupted rounds."""
    rng = np.random.default_rng(seed)

    def time(cases, swap):
        drift = rng.lognormal(0, 0.3, 21)

        def rounds():
            spikes = 1 + 5 * (rng.random(21) < 0.1)
            return drift * spikes * rng.lognormal(rng.normal(0, 0.02), 0.05, 21)

        cases = cases or factors
        return {c: rounds() for c in cases}, {c: rounds() * factors[c] for c in cases}

    return time


@pytest.mark.parametrize("seed", range(10))
def test_only_the_slowdown_is_reported(seed):
    factors = dict.fromkeys("abcdefghij", 1.0) | {"slow": 1.15, "fast": 0.8}
    assert slower(judge(noisy_machine(seed, factors))) == ["slow"]


def test_a_suspect_is_cleared_by_fresh_timings():
    unlucky, fair = noisy_machine(0, {"a": 1.5}), noisy_machine(0, {"a": 1.0})
    assert not slower(judge(lambda cases, swap: (fair if cases else unlucky)(cases, swap)))


def test_markdown():
    lines = table({"nll": Ratio(1.2, 1.1, 1.3)}, markdown=True).splitlines()
    assert lines[1:] == ["| --- | --- | --- | --- |", "| nll | 1.200 | 1.100 to 1.300 | SLOWER |"]


def test_each_side_runs_its_own_build_and_the_base_may_lack_a_case(tmp_path):
    (tmp_path / "fastlogit.py").write_text("def hessian(*arguments): pass")
    base, head = time_pair(tmp_path, ROOT, ["nll", "hessian"], swap=False)
    assert (list(base), list(head)) == (["hessian"], ["nll", "hessian"])
    assert len(base["hessian"]) == len(head["hessian"])
