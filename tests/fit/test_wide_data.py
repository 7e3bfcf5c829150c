"""More columns than a whole Hessian can afford: factors, rare columns and slow convergence."""

import numpy as np
import pytest
from helpers import draw_labels
from numpy.testing import assert_allclose, assert_array_equal
from oracles import assert_optimal, objective_of, scores_of
from scipy import sparse
from scipy.special import softmax

import fastlogit
from fastlogit._core import tuning
from fastlogit._data.design import Design
from fastlogit._objective.batch import Batch


def with_factors(seed, n, p, classes=2):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) + rng.standard_normal((n, 3)) @ rng.random((3, p))
    scores = X @ rng.standard_normal((p, classes))
    return X, draw_labels(rng, 2 * (scores - scores.mean(axis=0)) / scores.std(axis=0))


def hashed_text(seed, n, p, classes=2):
    """Most columns are empty, or in one row."""
    rng = np.random.default_rng(seed)
    rows = np.repeat(np.arange(n), rng.integers(0, 30, n))
    columns = (rng.random(len(rows)) ** 6 * p).astype(int)
    X = sparse.csr_array((rng.standard_normal(len(rows)), (rows, columns)), (n, p))
    return X, draw_labels(rng, X @ rng.standard_normal((p, classes)))


def assert_within_promise(model, X, y, l2, **per_row):
    """The ridge alone bounds the gap by the gradient, once the intercepts have none."""
    residuals = softmax(scores_of(model, X, per_row.get("offset")), axis=1)
    residuals = (residuals - np.eye(len(model.classes))[y])[:, -len(model.coef) :]
    residuals *= np.reshape(per_row.get("weights", 1), (-1, 1))
    value = objective_of(model, X, y, l2, **per_row)
    assert model.converged
    assert_allclose(model.objective, value, 1e-6)
    assert np.sum((residuals.T @ X + l2 * model.coef) ** 2) / (2 * l2) < 1e-6 * value


@pytest.mark.parametrize("shape", [(600, 3000, 2), (1500, 1200, 2), (600, 1500, 3)])
@pytest.mark.parametrize("intercept", [True, False])
def test_dominant_factors(shape, intercept):
    X, y = with_factors(0, *shape)
    weights = np.random.default_rng(0).uniform(0, 2, len(y))
    options = {"l2": 30.0, "weights": weights, "intercept": intercept}
    best = fastlogit.fit(X, y, **options, tol=1e-13)
    assert_within_promise(best, X, y, 30.0, weights=weights)
    model = fastlogit.fit(X, y, **options)
    assert_allclose(objective_of(model, X, y, 30.0, weights=weights), best.objective, 1e-6)


def test_factors_cost_few_passes():
    X, y = with_factors(1, 6000, 2500)
    assert fastlogit.fit(X.astype(np.float32), y, l2=300).n_passes < 30  # A diagonal takes over 60.


def test_an_outlying_row_leaves_no_false_factor():
    X, y = with_factors(2, 600, 1500)
    X[5] *= 1e4
    model, best = (fastlogit.fit(X, y, l2=10, tol=tol) for tol in (None, 1e-13))
    assert_within_promise(best, X, y, 10)
    assert_allclose(objective_of(model, X, y, 10), best.objective, 1e-6)


@pytest.mark.parametrize(("classes", "dtype"), [(2, np.float64), (4, np.float32)])
def test_rare_columns(classes, dtype):
    X, y = hashed_text(0, 800, 200_000, classes)
    X = X.astype(dtype)
    X.data[::50] = 0
    model = fastlogit.fit(X, y, l2=0.5)
    assert_within_promise(model, X, y, 0.5)
    assert_array_equal(model.coef[:, abs(X).sum(axis=0) == 0], 0)
    again = fastlogit.fit(X, y, l2=0.5, start=model)
    assert again.n_passes < model.n_passes / 3
    assert_allclose(again.coef, model.coef, atol=1e-6)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_bad_value_in_a_rare_column_is_named(value):
    X, y = hashed_text(1, 800, 200_000)
    entry = X.indices.argmax()
    X.data[entry] = value
    with pytest.raises(ValueError, match=f"column {X.indices[entry]}"):
        fastlogit.fit(X, y, l2=1)


@pytest.mark.parametrize("kind", ["dense", "sparse"])
def test_wide_fits_do_not_depend_on_the_thread_count(kind):
    X, y = with_factors(3, 800, 2500, 3) if kind == "dense" else hashed_text(3, 9000, 60_000, 5)
    serial, threaded = (fastlogit.fit(X, y, l2=10, threads=count) for count in (1, 3))
    assert_array_equal(threaded.coef, serial.coef)


@pytest.mark.parametrize("seed", [8, 10, 24])
def test_a_new_working_set_does_not_end_on_its_first_estimate(seed):
    X, y = with_factors(seed, 300, 600)
    X *= 10 ** np.random.default_rng(seed).uniform(-3, 3, 600)
    best = fastlogit.fit(X, y, l1=0.5, solver="newton", tol=1e-13)
    assert_optimal(best, X, y, l1=0.5)
    assert_allclose(objective_of(fastlogit.fit(X, y, l1=0.5), X, y, l1=0.5), best.objective, 1e-6)


def test_the_callback_sees_every_round_of_working_sets():
    X, y = hashed_text(5, 2000, 50_000)
    seen = []
    model = fastlogit.fit(X, y, l1=0.3, callback=seen.append)
    assert [each.objective for each in seen] == [each.objective for each in model.history]


@pytest.mark.parametrize(
    ("shape", "l1_ratio"), [((390, 380), 1), ((450, 800), 0), ((1200, 270), 0)]
)
@pytest.mark.parametrize("seed", range(2))
def test_a_warm_start_along_a_path_is_not_mistaken_for_its_end(shape, l1_ratio, seed):
    X, y = with_factors(seed, *shape)
    path = fastlogit.fit_path(X, y, l1_ratio, 60, standardize=False)
    for strength, model in zip(path.strengths[-12:], path[-12:], strict=True):
        penalty = {"l1": strength * l1_ratio, "l2": strength * (1 - l1_ratio)}
        best = fastlogit.fit(X, y, **penalty, solver="newton", start=model, tol=1e-12)
        assert_optimal(best, X, y, **penalty)
        assert_allclose(objective_of(model, X, y, **penalty), best.objective, 1e-6)


@pytest.mark.parametrize(("classes", "l1_ratio"), [(2, 1.0), (2, 0.7), (3, 1.0)])
def test_a_wide_path_shares_a_factor(classes, l1_ratio, monkeypatch):
    """With a diagonal alone, its later points take over thirty iterations each."""
    for name in ("SLIDING_SIZE", "SLIDING_POINTS") if classes > 2 else ():  # It would not pay.
        monkeypatch.setattr(tuning, name, 1000)
    rng = np.random.default_rng(classes)
    n = 600 if classes == 2 else 200
    X = rng.standard_normal((n, 3000)) + 0.3 * rng.standard_normal((n, 1))
    X[:, 1] = X[:, 0]
    y = draw_labels(rng, X[:, :40] @ rng.normal(0, 0.3, (40, classes)))
    path = fastlogit.fit_path(X, y, l1_ratio, 60, standardize=False)
    assert np.median([model.n_iter for model in path[30:]]) < 12
    for strength, model in list(zip(path.strengths, path, strict=True))[10::8]:
        l1, l2 = strength * l1_ratio, strength * (1 - l1_ratio)
        residuals = softmax(scores_of(model, X, None), axis=1) - np.eye(classes)[y]
        slopes = residuals[:, -len(model.coef) :].T @ X + l2 * model.coef
        is_active = model.coef != 0
        assert model.converged and abs(slopes).max() < 1.01 * l1
        assert_allclose(slopes[is_active], -l1 * np.sign(model.coef[is_active]), 0.01)


def test_the_intercepts_of_many_classes_are_one_gram_matrix():
    rng = np.random.default_rng(0)
    X, theta, weights = rng.normal(size=(900, 3)), rng.normal(0, 3, (4, 30)), rng.random(900)
    labels, offset = np.arange(900, dtype=np.int32) % 30, rng.normal(size=(900, 30))
    batch = Batch(
        Design(900, (X,)),
        class_weights=np.bincount(labels, weights),
        labels=labels,
        shares=None,
        weights=weights,
        offset=offset,
    )
    p = softmax(theta[0] + X @ theta[1:] + offset, axis=1)
    hessian = np.diag(weights @ p) - (p.T * weights) @ p
    block = batch.block_hessian(theta, np.zeros(1, np.intp))
    assert_allclose(block.ravel(), hessian[np.triu_indices(30)], atol=1e-12)
