"""Inputs on which fits tend to go silently wrong, and fits that share a process."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import assert_close, assert_optimal, draw_labels, fit_arguments, run_python
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logit

import fastlogit
from fastlogit import reference


def bernoulli(rng, scores):
    return (rng.random(len(scores)) < expit(scores)).astype(int)


def assert_scores(model, X, intercept, *coef):
    assert model.converged
    assert_allclose(model.decision_function(X), X @ coef + intercept, rtol=1e-3, atol=1e-3)


def test_mixed_units():
    rng = np.random.default_rng(101)
    income = np.round(rng.lognormal(10.8, 0.6, 600))
    X = np.column_stack([income, rng.integers(19, 75, 600), rng.beta(2, 4, 600)])
    y = bernoulli(rng, X @ [-1.2e-5, -0.02, 3] - 0.5)
    model = fastlogit.fit(X, y, l2=1.0)
    assert_scores(model, X, -0.472881239, -1.028575642e-05, -0.020741324, 2.718494095)


def test_timestamps_whose_mean_dwarfs_their_spread():
    rng = np.random.default_rng(102)
    seconds, z = rng.integers(0, 86_400, 600), rng.standard_normal(600)
    y = bernoulli(rng, (seconds - 43_200) / 25_000 + z)
    X = np.column_stack([1.7e9 + seconds, z])
    assert_scores(fastlogit.fit(X, y), X, -66596.5074211275, 3.91734012089113e-05, 0.896345883)


@pytest.mark.parametrize(
    ("x", "y", "weights"),
    [([0, 0, 1, 1], [0, 1, 0, 1], [999_990, 10, 999_960, 40]), ([0, 1], [1e-5, 4e-5], [1e6, 1e6])],
    ids=["labels", "proportions"],
)
def test_rare_events(x, y, weights):
    X = np.array(x, float)[:, None]
    model = fastlogit.fit(X, y, weights=weights)
    assert_scores(model, X, logit(1e-5), logit(4e-5) - logit(1e-5))


def test_quasi_separation_names_the_flag():
    rng = np.random.default_rng(106)
    z = rng.standard_normal(300)
    flag = np.arange(300) < 8
    X, y = np.column_stack([z, flag]), bernoulli(rng, z - 0.5) | flag
    with pytest.warns(fastlogit.SeparationWarning, match="x1") as caught:
        model = fastlogit.fit(X, y)
    assert "x0" not in str(caught[0].message)
    assert (model.status, model.converged) == ("separated", False)
    coef, intercept = reference.newton(X[8:, :1], y[8:])
    assert_allclose([model.coef[0, 0], *model.intercept], np.append(coef, intercept), atol=1e-3)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_separated_class_is_reported_and_a_penalty_cures_it(classes):
    X, y = fit_arguments().values()
    y = np.where(X[:, 2] > 0.5, classes - 1, y % (classes - 1))
    with pytest.warns(fastlogit.SeparationWarning, match="x2"):
        assert fastlogit.fit(X, y).status == "separated"
    assert_optimal(fastlogit.fit(X, y, l2=1.0), X=X, y=y, l2=1.0)


def test_redundant_dummies_are_dropped_from_the_end():
    group = np.repeat(np.arange(3), 50)
    y = np.tile(np.arange(50), 3) < np.array([10, 25, 35])[group]
    X = np.column_stack([np.eye(3)[group], np.full(150, 7.0)])
    with pytest.warns(fastlogit.RankWarning, match="x2.*x3"):
        model = fastlogit.fit(X, y)
    assert model.aliased == ("x2", "x3")
    assert_array_equal(model.coef[0, 2:], 0)
    assert_allclose(model.predict_proba(X[::50])[:, 1], [0.2, 0.5, 0.7], 1e-6)


def test_far_predictions_keep_their_digits():
    model = fastlogit.fit(np.repeat([[-1.0], [1.0]], 4, axis=0), [0, 0, 0, 1, 0, 1, 1, 1])
    z = np.array([[-1000.0], [-50.0], [50.0], [1000.0]])
    expected = -np.logaddexp(0, np.hstack([z, -z]))
    assert_allclose(model.predict_log_proba(z / np.log(3)), expected, 1e-5, 1e-300)
    assert_allclose(model.predict_proba(z / np.log(3)), np.exp(expected), 1e-5, 1e-300)


def test_a_column_whose_square_underflows():
    X = 1e-200 * np.random.default_rng(112).standard_normal((40, 1))
    assert_scores(fastlogit.fit(X, np.arange(40) % 2, l2=1.0), X, 0.0, 0.0)


def test_a_missing_value_code_on_the_correct_side():
    rng = np.random.default_rng(113)
    X = rng.standard_normal((300, 2))
    y = bernoulli(rng, X @ [1.2, -0.8])
    X[0, 0], y[0] = -999_999_999.0, 0
    assert_scores(fastlogit.fit(X, y, l2=1.0), X, 0.02276175, 1.472885714, -0.770735617)


def test_counts_per_class():
    X, table = np.array([[0.0], [1.0]]), np.array([[60, 30, 10], [5, 15, 30]])
    model = fastlogit.fit(X, fastlogit.Counts(table))
    assert_close(model.predict_proba(X), table / table.sum(axis=1, keepdims=True), 1e-7)


def test_a_warm_start_survives_a_change_of_classes():
    X, y = fit_arguments(classes=3).values()
    estimator = fastlogit.LogisticRegression(warm_start=True).fit(X, y).fit(X[y < 2], y[y < 2])
    assert_close(estimator.coef_, reference.newton(X[y < 2], y[y < 2], l2=1.0)[0], 1e-6)


@pytest.mark.parametrize("seed", range(12))
def test_units_and_row_order_do_not_change_predictions(seed):
    rng = np.random.default_rng(seed)
    rows, tolerance = (40_000, 2e-3) if seed < 2 else (500, 1e-6)
    X = rng.standard_normal((rows, 5))
    y = draw_labels(rng, X @ rng.normal(0, 0.5, (5, 3 if seed % 2 else 1)))
    moved = (X + rng.normal(size=5) * 10 ** rng.uniform(0, 5, 5)) * 10 ** rng.uniform(-8, 8, 5)
    order = rng.permutation(rows)
    expected = fastlogit.fit(X, y).predict_proba(X)
    assert_close(fastlogit.fit(moved[order], y[order]).predict_proba(moved), expected, tolerance)


@pytest.mark.parametrize(("classes", "dtype"), [(2, np.float64), (3, np.float32)])
def test_results_do_not_depend_on_the_thread_count(classes, dtype):
    arguments = fit_arguments(100_000, 30, classes, dtype=dtype)
    serial, *threaded = (fastlogit.fit(**arguments, threads=count) for count in (1, 2, 3))
    for model in threaded:
        assert_array_equal(model.coef, serial.coef)
        assert_array_equal(model.intercept, serial.intercept)
        assert model.objective == serial.objective


def test_fits_from_several_threads_at_once():
    def fit(arguments):
        return fastlogit.fit(**arguments, threads=2).coef

    problems = [fit_arguments(50_000, 20, seed=seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(fit, problems)), list(map(fit, problems)))


THREADED_FIT = """
import numpy as np, fastlogit

def fit():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((100_000, 30))
    return fastlogit.fit(X, X[:, 0] > rng.logistic(size=len(X)), threads=2).objective

in_parent = fit()
"""
FORK = """
import multiprocessing
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(abs(pool.apply_async(fit).get(30) / in_parent - 1))
"""
JOBLIB = """
from joblib import Parallel, delayed
results = Parallel(2, timeout=30)(delayed(fit)() for _ in range(2))
print(max(abs(result / in_parent - 1) for result in results))
"""


@pytest.mark.parametrize("workers", [FORK, JOBLIB], ids=["fork", "joblib"])
def test_fits_in_worker_processes(workers):
    if workers == FORK and not hasattr(os, "fork"):
        pytest.skip("Windows has no fork")
    assert float(run_python(THREADED_FIT + workers)) < 1e-7
