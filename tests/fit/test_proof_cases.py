"""Fits on which an estimate of the distance to the optimum misleads, and a proof does not."""

import sys

import numpy as np
import pandas as pd
import pytest
from fuzz.judge import alarm, judge_model
from fuzz.optimum import improve
from fuzz.problem import pose
from numpy.testing import assert_allclose
from scipy import sparse

import fastlogit


@pytest.fixture(autouse=True)
def hang_guard():
    with alarm(300):
        yield


def assert_proven(model, X, y, weights=1, **options):
    """It converged, the oracle finds no better point, and its gap is honest."""
    counts = np.eye(len(model.classes))[np.searchsorted(model.classes, y)] * np.c_[weights]
    assert model.converged
    assert judge_model(model, pose(X, counts, names=model.feature_names, **options)) == []


def draw(rng, scores):
    return scores > rng.logistic(size=len(scores))


def test_small_difference_of_large_columns_beside_sparse_ones():
    rng = np.random.default_rng(0)
    duration, start = rng.normal(size=4000), 1e5 * rng.normal(size=4000)
    y = draw(rng, 1.5 * duration)
    words = sparse.random_array((4000, 5000), density=0.002, random_state=np.random.default_rng(0))
    X = sparse.hstack([sparse.csr_array(np.c_[start, start + duration]), words], "csr")
    assert_proven(fastlogit.fit(X, y, l2=1), X, y, l2=1)


def test_small_difference_of_large_columns_in_a_lasso():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(3000, 300))
    y = draw(rng, X[:, 1:6] @ [1, -1, 0.5, 0.5, 2])
    X[:, 0] *= 1000
    X[:, 1] += X[:, 0]
    assert_proven(fastlogit.fit(X, y, l1=3), X, y, l1=3)


@pytest.mark.parametrize("seed", range(6))
def test_lasso_on_common_factors(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1700, 10)) @ rng.normal(size=(10, 270))
    X += 0.1 * rng.normal(size=X.shape)
    y = draw(rng, X[:, :3].mean(axis=1))
    assert_proven(fastlogit.fit(X, y, l1=0.5), X, y, l1=0.5)


@pytest.fixture
def wide():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 2000))
    return X, draw(rng, X[:, 0])


def test_wide_lasso_ends_when_its_iterations_run_out(wide):
    with pytest.warns(fastlogit.ConvergenceWarning):
        assert fastlogit.fit(*wide, l1=0.1, max_iter=3).status == "max_iter"


def test_wide_lasso_ends_in_a_stream(wide):
    assert_proven(fastlogit.fit_stream(lambda: [wide], l1=0.1), *wide, l1=0.1)


def test_max_iter_may_be_the_largest_integer(wide):
    X, y = wide[0][:, :3], wide[1]
    assert_proven(fastlogit.fit(X, y, max_iter=sys.maxsize), X, y)


def test_bounds_that_exclude_zero_spare_the_baseline_level():
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=2000), rng.choice(list("abc"), 2000)
    coded = np.c_[x, group == "b", group == "c"]
    y = draw(rng, coded @ [1, 2, 1.5])
    model = fastlogit.fit(pd.DataFrame({"x": x, "group": group}), y, bounds=(0.5, None))
    assert_proven(model, coded, y, bounds=(0.5, None))


def test_bounds_that_exclude_zero_spare_the_reference_class():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(2000, 1)), rng.choice(list("abc"), 2000)
    model = fastlogit.fit(X, y, bounds=(0.5, None), reference="a")
    assert not model.coef[0].any()
    assert_proven(model, X, y, bounds=(0.5, None), reference=0)


@pytest.mark.parametrize("seed", range(6))
def test_levels_with_only_successes_separate_a_non_negative_fit(seed):
    rng = np.random.default_rng(seed)
    chances = 1 / np.arange(1, 751)
    amounts = sparse.csr_array(np.exp(2 * rng.normal(size=(5000, 5))))
    codes, y = rng.choice(750, 5000, p=chances / chances.sum()), rng.random(5000) < 0.5
    X = sparse.hstack([amounts, sparse.eye_array(750, format="csr")[codes]], "csr")
    with pytest.warns(fastlogit.SeparationWarning):
        model = fastlogit.fit(X, y, bounds=(0, None))
    assert model.status == "separated"
    assert {f"x{5 + code}" for code in np.setdiff1d(codes[y], codes[~y])} <= set(model.separating)
    assert not {f"x{j}" for j in range(5)} & set(model.separating)


@pytest.mark.parametrize("penalty", [{}, {"l2": 1}, {"l1": 1}], ids=str)
def test_blank_row_of_no_weight_among_timestamps(penalty):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(60_000, 8)), np.arange(60_000) > 0
    y = draw(rng, X[:, :3].sum(axis=1))
    X[:, 0] = 1.7e9 + 10 * X[:, 0]
    X[0] = 0
    assert_proven(fastlogit.fit(X, y, weights=weights, **penalty), X, y, weights, **penalty)


def test_one_rare_level_leaves_the_other_terms_as_they_are_without_its_row():
    rng = np.random.default_rng(0)
    x, port = rng.normal(size=5000), rng.choice(list("abc"), 5000)
    y = draw(rng, x)
    port[0] = "z"
    with pytest.warns(fastlogit.SeparationWarning, match=r"port\[z\]"):
        model = fastlogit.fit(pd.DataFrame({"x": x, "port": port}), y, covariance="classical")
    assert model.status == "separated"
    assert model.separating == ("port[z]",)

    rest = pose(np.c_[x, port == "b", port == "c"][1:], np.c_[~y, y][1:])
    best = improve(rest, np.zeros((4, 2), np.longdouble))
    variances = best.probabilities.prod(axis=1, keepdims=True).astype(float)
    errors = np.sqrt(np.linalg.inv(rest.A.T @ (variances * rest.A)).diagonal())
    limits = best.theta[:, 1].astype(float)
    assert_allclose(np.r_[model.intercept, model.coef[0, :3]], limits, atol=1e-5)
    assert_allclose(model.summary().std_error[0, :4], errors, 1e-5)


def test_identifiers_are_refused_as_labels():
    X = np.random.default_rng(0).normal(size=(100_000, 5))
    with pytest.raises(ValueError, match="class"):
        fastlogit.fit(X, np.arange(100_000), l2=1)
