"""The smaller cases. Rerun one with `make fuzz ARGS="--small --seed 0 --only INDEX"`."""

from dataclasses import replace
from itertools import count, islice

import numpy as np
import pytest

import fastlogit

from .case import Candidates
from .cases import make_case
from .findings import ERRORS
from .judge import judge, judge_model
from .mixture import draw_case
from .problem import pose
from .structures import enlarge
from .tuning import scale_tuning

N_CASES = 300
FIRST_SPARE = 1000  # The index from which the tests of one kind of case look for theirs.


def cases(indices):
    return (draw_case(0, index, small=True) for index in indices)


def offenders(cases):
    """{kind of finding: a line for each case that has it}"""
    lines = {}
    for case in cases:
        for kind, detail in dict(judge(case)).items():
            lines.setdefault(kind, []).append(f"{case} | {kind}: {detail}")
    return lines


def assert_no_errors(found):
    errors = [line for kind in ERRORS for line in found.get(kind, [])]
    assert not errors, "\n".join(errors)


def test_unkind_cases_are_solved():
    found = offenders(cases(range(N_CASES)))
    assert_no_errors(found)
    assert len(found.get("unconverged", [])) <= 1, found["unconverged"]
    assert len(found.get("undecided", [])) <= N_CASES // 20, found["undecided"]


@pytest.mark.parametrize("label", ["binary", "multinomial", "ordinal", "conditional", "absorbed"])
def test_a_fit_that_stops_early_has_an_honest_gap(label):
    spare = cases(count(FIRST_SPARE))
    early = (case for case in spare if case.label == label and "tol" in case.options)
    assert_no_errors(offenders(islice(early, 8)))


def test_a_scan_too_large_to_polish_has_honest_gaps():
    """Candidates with few carriers stop furthest from their optimum."""
    rng, case = np.random.default_rng(0), make_case(0, 0, model="scan")
    enlarge(rng, case)
    carriers = rng.random((case.n, 12)) < 25 / case.n
    case.candidates = Candidates(1.0 * carriers, "int8")
    case.options = {"test": "wald", "firth": False}
    assert offenders([case]) == {}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("tol", [0.3, 0.05])
def test_a_working_set_proves_the_columns_that_it_leaves_out(seed, tol):
    """The last column has no slope where the fit starts, nor where it would stop without it.

    Yet with the free columns it gives y away. Only the distance of that stop from the set's own
    optimum shows that its slope is in doubt.
    """
    rng = np.random.default_rng(seed)
    n, p, n_free = 300, 1500, 4
    X = np.c_[rng.normal(size=(n, p - 1)), np.zeros(n)]
    y = 1 * (X[:, :n_free].sum(axis=1) > rng.logistic(size=n))
    options = {"l1": np.where(np.arange(p) < n_free, 0, 20.0), "tol": tol}
    without = fastlogit.fit(X, y, **options)
    residuals = np.array([y - y.mean(), y - without.predict_proba(X)[:, 1]])
    free = np.c_[np.ones(n), X[:, :n_free]]
    X[:, -1] = y - free @ np.linalg.lstsq(residuals @ free, residuals @ y, rcond=None)[0]
    assert judge_model(fastlogit.fit(X, y, **options), pose(X, np.eye(2)[y], **options)) == []


@pytest.mark.parametrize("case", [(102, 1855), (103, 664), (103, 1028)])
def test_separation_among_nearly_aliased_columns(case):
    """Huge means and no intercept make margins that are tiny beside their terms."""
    assert_no_errors(offenders([make_case(*case)]))


def test_estimates_that_only_swing_lead_to_the_whole_hessian():
    """Huge weights leave the row space's preconditioner too few digits to get there."""
    assert_no_errors(offenders([make_case(0, 1699)]))


@pytest.mark.parametrize(("factor", "first"), [(100, N_CASES), (0.01, N_CASES + 40)])
def test_no_tuning_constant_can_make_a_fit_wrong(factor, first, monkeypatch):
    scale_tuning(factor, monkeypatch.setattr)
    assert_no_errors(offenders(cases(range(first, first + 40))))


def test_an_ordinal_fit_that_is_cut_short_has_rising_thresholds():
    assert_no_errors(offenders([draw_case(41, 98, False)]))


def test_a_huge_step_along_a_separation_leaves_the_other_terms_their_digits():
    assert_no_errors(offenders([draw_case(23, 640, False)]))


def test_proportions_whose_margins_are_tiny_beside_their_terms_stay_level():
    assert_no_errors(offenders([draw_case(41, 1816, False)]))


@pytest.mark.parametrize("solver", ["auto", "newton"])
def test_the_line_search_recovers_from_an_overshoot_of_thirty_digits(solver):
    """Huge weights throw a light row to where it has a slope and no curvature."""
    case = draw_case(42, 2324, False)
    assert_no_errors(offenders([replace(case, options=case.options | {"solver": solver})]))
