"""The accuracy promise and the diagnoses, on problems large enough for samples and sketches."""

import tracemalloc

import numpy as np
import pytest
from oracles import draw, objective_of
from scipy import optimize, sparse

import fastlogit
from fastlogit import reference


def outliers(rng, X, y):
    X[rng.integers(0, len(X), 5), rng.integers(0, X.shape[1], 5)] = [1e4, -1e5, 1e6, -1e7, 3e3]


def huge_rows(rng, X, y):
    X[rng.integers(0, len(X), 2)] *= 3000


def rare_columns(rng, X, y):
    X[:, -4:] = rng.random((len(X), 4)) < np.array([2, 5, 20, 80]) / len(X)


def tiny_class(rng, X, y):
    y[y == y.max()] = 0
    y[rng.integers(0, len(y), 4)] = y.max() + 1


def heavy_tails(rng, X, y):
    X[:, ::2] = np.exp(1.5 * X[:, ::2])


@pytest.mark.parametrize("spoil", [outliers, huge_rows, rare_columns, tiny_class, heavy_tails])
@pytest.mark.parametrize(("n", "p", "classes"), [(40_000, 25, 2), (6000, 100, 2), (8000, 15, 4)])
@pytest.mark.parametrize("seed", range(2))
def test_promise(spoil, n, p, classes, seed):
    X, y = draw(seed, n, p, classes)
    spoil(np.random.default_rng(seed), X, y)
    best = fastlogit.fit(X, y, l2=1, solver="newton", tol=1e-14)
    best.coef, best.intercept = reference.newton(X, y, l2=1.0)
    limit = objective_of(best, X, y, l2=1) * (1 + min(1e-6, 0.01 / n))
    for solver in ("auto", "lbfgs", "newton", "newton-cg"):
        assert objective_of(fastlogit.fit(X, y, l2=1, solver=solver), X, y, l2=1) <= limit


@pytest.mark.parametrize("n", [500, 60_000])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("store", [np.asarray, np.float32, sparse.csr_array])
def test_a_flag_that_one_class_owns_is_named(n, classes, store):
    X, y = draw(1, n, 12, classes)
    X[:, 7] = 0
    X[np.flatnonzero(y == 1)[:6], 7] = 1
    with pytest.warns(fastlogit.SeparationWarning, match="separated by x7:"):
        assert fastlogit.fit(store(X), y).status == "separated"


@pytest.mark.parametrize("n", [6000, 50_000])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("rows", [1, 5, 40])
def test_a_separated_baseline_is_found(n, classes, rows):
    X, y = draw(2, n, 12, classes)
    level = np.arange(n) % 3
    level[np.random.default_rng(rows).choice(np.flatnonzero(y == 0), rows)] = 3
    with pytest.warns(fastlogit.SeparationWarning, match="x1[234], x1[234], x1[234]:"):
        fastlogit.fit(np.column_stack([X, np.eye(4)[level, :3]]), y)


@pytest.mark.parametrize(("seed", "classes", "rows"), [(2, 2, 5), (4, 3, 1), (6, 2, 40)])
def test_a_step_that_was_blind_to_separated_rows_does_not_end_the_fit(
    seed, classes, rows, monkeypatch
):
    def small_program(costs, *arguments, solve=optimize.linprog, **options):
        assert len(costs) < 50_000  # One on all the rows would take minutes.
        return solve(costs, *arguments, **options)

    monkeypatch.setattr(optimize, "linprog", small_program)
    X, y = draw(seed, 150_000, 12, classes)
    level = np.arange(len(y)) % 3
    level[np.random.default_rng(rows).choice(np.flatnonzero(y == 0), rows)] = 3
    with pytest.warns(fastlogit.SeparationWarning):
        fastlogit.fit(np.column_stack([X, np.eye(4)[level, :3]]), y)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("kind", ["flag", "amount", "difference"])
def test_separation_is_found_after_a_long_step(seed, kind):
    rng = np.random.default_rng(seed)
    X, y = draw(seed, 5000, 30, (3, 6)[seed % 2])
    extra = np.zeros((len(y), 1))
    rows = rng.choice(np.flatnonzero(y == 1), (1, 10, 100)[seed % 3])
    extra[rows] = rng.lognormal(size=(len(rows), 1)) if kind == "amount" else 1
    if kind == "difference":
        extra = rng.integers(0, 5, extra.shape) + extra * [0, 1]
    store = np.asfortranarray if kind == "difference" else sparse.csr_array
    with pytest.warns(fastlogit.SeparationWarning):
        fastlogit.fit(store(np.hstack([X, extra])), y, weights=rng.lognormal(size=len(y)))


@pytest.mark.parametrize("n", [500, 60_000])
def test_later_columns_are_aliased(n):
    X, y = draw(3, n, 8)
    X[:, 3], X[:, 6] = X[:, 0] - 2 * X[:, 1] + 5, 0
    with pytest.warns(fastlogit.RankWarning, match="x3, x6"):
        model = fastlogit.fit(X, y)
    assert model.aliased == ("x3", "x6")
    expected, _ = reference.newton(np.delete(X, [3, 6], axis=1), y)
    np.testing.assert_allclose(np.delete(model.coef, [3, 6]), expected[0], atol=2e-3)


def test_a_sentinel_in_two_columns_is_not_aliasing():
    X, y = draw(4, 400, 3)
    X[0, :2] = -999_999_999
    assert fastlogit.fit(X, y).aliased == ()


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_extreme_units(unit):
    X, y = draw(5, 300, 3)
    np.testing.assert_allclose(
        fastlogit.fit(X * unit, y).coef * unit, reference.newton(X, y)[0], rtol=1e-7
    )


def test_a_hessian_too_large_is_refused_by_newton_alone():
    X = sparse.random_array(
        (200, 500_000), density=2e-5, random_state=np.random.default_rng(0), format="csr"
    )
    y = np.arange(200) % 2
    with pytest.raises(MemoryError, match="newton-cg"):
        fastlogit.fit(X, y, l2=1, solver="newton")
    assert fastlogit.fit(X, y, l2=1).converged


def test_x_is_not_copied():
    X, y = draw(6, 200_000, 50)
    X = X.astype(np.float32)
    tracemalloc.start()
    fastlogit.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("options", [{}, {"intercept": False}, {"reference": 0}])
def test_far_more_columns_than_rows(classes, options):
    X, y = draw(7, 40, 400, classes)
    X[:, 0], X[:, 1], X[5] = X[:, 0] + 2000, X[:, 1] * 1e4, X[4]
    model = fastlogit.fit(X, y, l2=1, **options)
    expected = fastlogit.fit(X, y, l2=1, solver="newton", tol=1e-14, **options)
    np.testing.assert_allclose(model.coef, expected.coef, atol=1e-7)
