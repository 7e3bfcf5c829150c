"""Firth's method where its objective is hard: flat, steep, ill-conditioned or of several minima."""

import numpy as np
import pandas as pd
import pytest
from firth_oracle import minima, objective, terms, with_intercept
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse, stats

import fastlogit


def skewed(seed, n=30):
    rng = np.random.default_rng(seed)
    X = np.c_[rng.normal(size=n), rng.lognormal(0, 2, n)]
    return X, 1 * (rng.logistic(size=n) < X @ [1, 0.3] - 1)


def streamed(X, y, size, **options):
    def batches():
        return ((X[i : i + size], y[i : i + size]) for i in range(0, len(y), size))

    return fastlogit.fit_stream(batches, firth=True, **options)


@pytest.mark.parametrize("n", [1000, 100_000])
@pytest.mark.parametrize(("cases", "exposed"), [(20, 5), (10, 1), (100, 2)])
@pytest.mark.parametrize("is_flipped", [False, True])
def test_a_rare_outcome_gains_a_half_in_each_cell(n, cases, exposed, is_flipped):
    y, x = np.arange(n) < cases, 1.0 * (np.arange(n) < exposed)
    expected = np.log((exposed + 0.5) * (n - cases + 0.5) / 0.5 / (cases - exposed + 0.5))
    model = fastlogit.fit(x[:, None], y != is_flipped, firth=True)
    assert model.converged
    assert_allclose(model.coef[0, 0], -expected if is_flipped else expected, 1e-5)


def test_tables_with_empty_cells_and_any_counts():
    rng = np.random.default_rng(0)
    cells = rng.choice([0, 0, 1, 3, 50, 10**6], (60, 4)) + np.array([1, 0, 0, 1])
    halves = np.log(cells + 0.5)
    expected = halves[:, 3] - halves[:, 2] - halves[:, 1] + halves[:, 0]
    models = fastlogit.fit_many([[0], [0], [1], [1]], [0, 1, 0, 1], weights=cells, firth=True)
    assert_allclose(models.coef[:, 0, 0], expected, atol=1e-5)
    for table, own in zip(cells, expected, strict=True):
        model = fastlogit.fit([[0], [1]], fastlogit.Counts(table.reshape(2, 2)), firth=True)
        assert_allclose(model.coef[0, 0], own, atol=1e-5)


def test_levels_of_one_row():
    """In a model of one factor, each level gains half a case and half a control."""
    sizes, cases = np.array([1, 1, 1, 2, 7, 3000]), np.array([0, 1, 1, 0, 7, 30])
    table = pd.DataFrame({"level": np.repeat([*"abcdef"], sizes)})
    y = np.concatenate([np.arange(size) < own for size, own in zip(sizes, cases, strict=True)])
    model = fastlogit.fit(table, y, firth=True)
    fitted = model.predict_proba(pd.DataFrame({"level": [*"abcdef"]}))[:, 1]
    assert_allclose(fitted, (cases + 0.5) / (sizes + 1), 1e-6)


@pytest.mark.parametrize("kind", ["powers", "twins"])
@pytest.mark.parametrize("form", ["dense", "sparse", "stream", "many"])
def test_nearly_dependent_columns_give_the_fit_of_sound_ones(kind, form):
    rng = np.random.default_rng(1)
    n = 60_000 if form == "stream" else 300
    year, noise = rng.integers(1940, 1971, n) * 1.0, rng.normal(size=n)
    age = (year - 1955) / 10
    X, sound = np.c_[year, year**2, year**3], np.c_[age, age**2, age**3]
    if kind == "twins":
        X, sound = np.c_[age, age + 1e-6 * noise], np.c_[age, noise]
    y = 1 * (age - 2 > rng.logistic(size=n))
    if form == "stream":
        model = streamed(X, y, 7000, tol=1e-12)
    elif form == "many":
        model = fastlogit.fit_many(X, [y, y], firth=True)[0]
    else:
        model = fastlogit.fit(sparse.csr_array(X) if form == "sparse" else X, y, firth=True)
    A = with_intercept(sound)
    assert model.converged
    assert_allclose(with_intercept(X) @ terms(model), A @ minima(A, y, starts=1)[0][1], atol=1e-4)


def test_it_takes_the_lowest_minimum_from_any_start_and_entry_point():
    with_several = 0
    for seed in range(25):
        X, y = skewed(seed)
        found = minima(with_intercept(X), y)
        (least, best), (highest, worst) = found[0], found[-1]
        with_several += highest > least + 1e-3
        model = fastlogit.fit(X, y, firth=True)
        assert model.converged
        assert_allclose(model.objective, least, atol=1e-7)
        assert_allclose(terms(model), best, 1e-4, 1e-5)
        start = worst[None, 1:], worst[:1]
        for other in (
            fastlogit.fit(X, y, firth=True, start=start),
            fastlogit.fit_many(X, [y, y], firth=True, start=start)[0],
            fastlogit.fit_many(X, [y, y], firth=True)[0],
            streamed(X, y, 7),
        ):
            assert_allclose(terms(other), terms(model), 1e-6, 1e-7)
        assert_allclose(fastlogit.scan(X[:, :1], y, X[:, 1], firth=True).coef, best[-1], 1e-4, 1e-5)
    assert with_several >= 3


@pytest.mark.parametrize("seed", range(20))
def test_no_start_of_scipy_does_better_on_unkind_rows(seed):
    rng, n = np.random.default_rng(seed), 40
    code = np.where(np.arange(n) < 1 + seed % 3, 10.0 ** rng.integers(2, 9), rng.normal(size=n))
    X = np.c_[rng.standard_cauchy(n), code, np.arange(n) == 9, np.arange(n) > n - 4]
    weights, offset = rng.integers(1, 4, n), rng.normal(size=n) * (seed % 4)
    y = 1 * (X @ rng.normal(size=4) + offset - 1 > rng.logistic(size=n))
    model = fastlogit.fit(X, y, weights=weights, offset=offset, firth=True)
    A = with_intercept(X)
    assert model.converged
    assert_allclose(model.objective, objective(terms(model), A, y, weights, offset)[0], atol=1e-6)
    assert model.objective < minima(A, y, weights, offset)[0][0] + 1e-6


@pytest.mark.parametrize("copies", [1, 40])
def test_outliers_among_many_rows(copies):
    """Held near the boundary they leave a slope near 0, and let go they leave the others' own."""
    rng, n = np.random.default_rng(2), 60_000
    X = rng.normal(size=(n, 2))
    y = 1 * (rng.logistic(size=n) < X @ [1, 0.1])
    X[np.flatnonzero(y)[:copies], 1] = 99999999
    A = with_intercept(X)
    one, two = (fastlogit.fit(X, y, firth=True, threads=count, tol=1e-12) for count in (1, 2))
    assert_array_equal(one.coef, two.coef)
    assert one.objective < objective(np.array([0, 1, 0.1]), A, y)[0]
    assert one.coef[0, 1] > 0.05
    assert_allclose(streamed(X, y, 9000, tol=1e-12).coef, one.coef, 1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_the_ends_of_a_profile_are_of_the_lowest_minima(seed):
    X, y = skewed(seed)
    A = with_intercept(X)
    found = fastlogit.fit(X, y, firth=True).profile(X, y, terms="x1")
    least = minima(A, y)[0][0]
    lower, upper, at_zero = (
        2 * (minima(A, y, held=value)[0][0] - least)
        for value in (found.ci_lower.item(), found.ci_upper.item(), 0.0)
    )
    assert_allclose([lower, upper], stats.chi2.isf(0.05, 1), 1e-5)
    assert_allclose(found.p_value.item(), stats.chi2.sf(at_zero, 1), 1e-5)


def test_the_profile_of_a_raw_power():
    rng = np.random.default_rng(3)
    year = rng.integers(1940, 1971, 200) * 1.0
    X, y = np.c_[year, year**2, year**3], 1 * (rng.random(200) < 0.2)
    found = fastlogit.fit(X, y, firth=True).profile(X, y, terms="x2")
    A = np.vander((year - 1955) / 10, 4, increasing=True)
    rise = minima(A, y, held=1000 * found.ci_upper.item())[0][0] - minima(A, y)[0][0]
    assert_allclose(2 * rise, stats.chi2.isf(0.05, 1), 1e-4)


@pytest.mark.parametrize("size", [-800, 40, 1e4])
def test_an_offset_that_the_coefficients_can_cancel(size):
    X, y = skewed(0)
    model = fastlogit.fit(X, y, offset=size * (1 + X[:, 0]), firth=True)
    expected = minima(with_intercept(X), y)[0][1]
    assert_allclose(terms(model) + np.array([size, size, 0]), expected, atol=1e-4)


def test_a_fit_that_runs_out_of_iterations_says_so():
    with pytest.warns(fastlogit.ConvergenceWarning):
        model = fastlogit.fit(*skewed(0), firth=True, max_iter=2)
    assert (model.status, model.n_iter) == ("max_iter", 2)


@pytest.mark.parametrize("seed", range(12))
def test_a_flag_on_separated_rows_may_hold_a_case_or_a_control(seed):
    """Its coefficient has a minimum for each, and they are hundreds of log-odds apart."""
    rng, n = np.random.default_rng(seed), 200
    x, weights = rng.normal(size=n), rng.integers(1, 5, n)
    X, y = np.c_[x, np.arange(n) < 5], 1 * (x > 0)
    model = fastlogit.fit(X, y, weights=weights, firth=True)
    A = with_intercept(X)
    for row in range(5):
        start = terms(model)
        start[-1] -= A[row] @ start
        found = optimize.minimize(objective, start, (A, y, weights), jac=True)
        assert model.objective < found.fun + 1e-6


@pytest.mark.parametrize("width", range(3, 12))
def test_near_duplicates_whose_difference_is_like_later_columns(width):
    rng, n = np.random.default_rng(width), 100
    sound, y = rng.normal(size=(n, width)), 1 * (rng.random(n) < 0.5)
    sound[:, 2:] += 0.5 * sound[:, [1]]
    X = sound.copy()
    X[:, 1] = X[:, 0] + 1e-4 * sound[:, 1]
    model = fastlogit.fit(X, y, firth=True)
    A = with_intercept(sound)
    assert_allclose(with_intercept(X) @ terms(model), A @ minima(A, y, starts=1)[0][1], atol=1e-4)


def test_a_descent_that_leaves_a_plateau_takes_whole_steps_again():
    """It nearly settles between two minima, where L-BFGS learns to shorten its steps."""
    rng = np.random.default_rng(506)
    n, p = rng.choice([30, 80, 220]), rng.integers(1, 4)
    x, flag = rng.normal(size=(n, p)), np.zeros((n, rng.integers(1, 3)))
    flag[rng.choice(n, rng.integers(2, 7), replace=False)] = 1
    X, y = np.c_[x, flag], 1 * (x @ rng.normal(size=p) > 0)
    model = fastlogit.fit(X, y, firth=True, max_iter=200)
    assert model.converged
    assert model.objective < minima(with_intercept(X), y)[0][0] + 1e-6


def test_a_model_does_not_depend_on_the_one_before_it():
    rng, n = np.random.default_rng(0), 150
    X, G = rng.normal(size=(n, 6)), rng.binomial(2, 0.3, (n, 40))
    y = 1 * (X[:, 0] > rng.logistic(size=n))
    forwards, backwards = (fastlogit.scan(X, y, own, firth=True) for own in (G, G[:, ::-1]))
    assert_array_equal(forwards.coef, backwards.coef[::-1])
