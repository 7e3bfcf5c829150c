"""Scans of unkind covariates and candidates, against Newton's method in NumPy and against SciPy."""

import warnings

import numpy as np
import pandas as pd
import pytest
from firth_oracle import minima, with_intercept
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit

import fastlogit
from fastlogit import RankWarning, SeparationWarning
from fastlogit._api import scanner


def study(n=1500, m=5):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 2))
    G = rng.binomial(2, np.geomspace(0.03, 0.4, m), (n, m)).astype(np.int8)
    return X, 1 * (0.5 * X[:, 0] + 0.5 * G[:, -1] - 2.5 > rng.logistic(size=n)), G


def newton(A, y):
    """(theta, loss, covariance)"""
    theta = np.zeros(A.shape[1])
    for _ in range(15):
        p = expit(A @ theta)
        covariance = np.linalg.inv(A.T * (p * (1 - p)) @ A)
        theta += covariance @ A.T @ (y - p)
    return theta, (np.logaddexp(0, A @ theta) - y * (A @ theta)).sum(), covariance


def statistic(X, y, g, test):
    A = with_intercept(np.c_[X, g])[~np.isnan(g)]
    y = y[~np.isnan(g)]
    (null, null_loss, _), (theta, loss, covariance) = newton(A[:, :-1], y), newton(A, y)
    if test == "score":
        p = expit(A[:, :-1] @ null)
        return (y - p) @ A @ np.linalg.solve(A.T * (p * (1 - p)) @ A, A.T @ (y - p))
    return 2 * (null_loss - loss) if test == "lr" else theta[-1] ** 2 / covariance[-1, -1]


@pytest.fixture(params=["accelerated", "by the pipeline"])
def either_way(request, monkeypatch):
    """With no null model to expand about, every candidate is declined."""
    if request.param == "by the pipeline":
        monkeypatch.setattr("fastlogit._api.covariates.fit_quickly", lambda *_, **__: None)


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize(
    ("test", "firth"), [("score", "fallback"), ("score", False), ("lr", False), ("wald", False)]
)
def test_a_site_with_no_case_tells_nothing(test, firth):
    X, y, G = study()
    G = G.astype(float)
    G[7, 0] = G[::9, 1] = np.nan
    site = np.isin(np.arange(len(y)), np.flatnonzero(y == 0)[:5])
    with pytest.warns(SeparationWarning):
        found = fastlogit.scan(np.c_[X, site], y, G, test=test, firth=firth)
    expected = [statistic(X[~site], y[~site], g[~site], test) for g in G.T]
    assert_allclose(found.statistic, expected, 1e-5, 1e-6)
    assert_array_equal(found.n, np.isfinite(G).sum(axis=0))
    assert (found.firth == bool(firth)).all()


def awkward(kind, X):
    """Covariates, and sound ones that span the same models."""
    year = np.random.default_rng(1).integers(1940, 1971, len(X)) * 1.0
    return {
        "constant": (np.c_[X, np.full(len(X), 0.1)], X),
        "aliased": (np.c_[X, X @ [3, 7] + 1], X),
        "units": (X * [1e-200, 1e200], X),
        "twins": (np.c_[X[:, 0], X[:, 0] + 1e-6 * X[:, 1]], X),
        "powers": (np.c_[year, year**2, year**3], np.vander((year - 1955) / 10, 4)[:, :-1]),
    }[kind]


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("kind", ["constant", "aliased", "units", "twins", "powers"])
def test_awkward_covariates(kind):
    X, y, G = study(m=3)
    given, sound = awkward(kind, X)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for test in ("wald", "lr", "score"):
            expected = [statistic(sound, y, 1.0 * g, test) for g in G.T]
            assert_allclose(fastlogit.scan(given, y, G, test=test).statistic, expected, 1e-4, 1e-5)
        expected = [minima(with_intercept(np.c_[sound, g]), y, starts=1)[0][1][-1] for g in G.T]
        assert_allclose(fastlogit.scan(given, y, G, firth=True).coef, expected, atol=1e-5)
    is_aliased = kind in ("constant", "aliased")
    assert [each.category for each in caught] == [RankWarning] * 4 * is_aliased


@pytest.mark.parametrize("seed", range(6))
def test_firth_on_a_few_carriers(seed):
    """Two carriers of very different risks, or unequal doses, give the objective two minima."""
    rng, n = np.random.default_rng(seed), 400
    x = 2 * rng.normal(size=n)
    y = 1 * (x - 1 > rng.logistic(size=n))
    G = np.zeros((n, 5))
    G[[np.where(y, np.inf, x).argmin(), np.where(y, x, -np.inf).argmax()], 0] = 1
    G[np.flatnonzero(y == 0)[:6], 1] = [1, 1, 1, 1, 1, 2]
    G[np.flatnonzero(y)[:3], 2] = [1, 1, 30]
    G[0, 3], G[:4, 4] = 1, rng.lognormal(0, 2, 4)
    found = fastlogit.scan(x[:, None], y, G, firth=True, test="lr")
    for g, coef, ratio in zip(G.T, found.coef, found.statistic, strict=True):
        A = with_intercept(np.c_[x, g])
        least = minima(A, y, held=coef, starts=1)[0][0]
        others = [minima(A, y, held=value, starts=1)[0][0] for value in (-6, -4, 4, 6)]
        assert least < min(minima(A, y)[0][0], *others) + 1e-9
        assert_allclose(coef, fastlogit.fit(A[:, 1:], y, firth=True).coef[0, -1], 1e-5)
        assert_allclose(ratio, 2 * (minima(A, y, held=0.0, starts=1)[0][0] - least), atol=1e-5)


def test_tied_minima_are_chosen_as_fit_chooses():
    """One case and one control give an objective that is symmetric, and flat or of two minima."""
    rng, n = np.random.default_rng(0), 60
    X = rng.normal(size=(n, 2))
    y = 1 * (rng.logistic(size=n) < X @ [1.5, 1])
    G = np.zeros((n, 100))
    for k in (0, 1):
        G[rng.choice(np.flatnonzero(y == k), 100), np.arange(100)] = 1
    expected = [fastlogit.fit(np.c_[X, g], y, firth=True).coef[0, -1] for g in G.T]
    assert_allclose(fastlogit.scan(X, y, G, firth=True).coef, expected, atol=1e-4)


@pytest.mark.parametrize("error", [scanner.LARGE_ERROR, 0.05])
def test_the_gap_bounds_the_true_distance(error, monkeypatch):
    """A loose expansion leaves distances that can be measured, and a false gap would show."""
    monkeypatch.setattr(scanner, "SMALL_ERROR", error)
    X, y, G = study(8000, 12)
    found = fastlogit.scan(X, y, G)
    distances = []
    for g, coef in zip(G.T, found.coef, strict=True):
        theta, loss, covariance = newton(with_intercept(np.c_[X, g]), y)
        distances.append((coef - theta[-1]) ** 2 / covariance[-1, -1] / 2)
    assert found.converged.all()
    assert max(distances) > 1e-16
    assert (found.gap >= 0.99 * np.array(distances) - 1e-20).all()
    assert (found.gap <= 1e-6 * loss).all()
    assert np.sqrt(2 * max(distances)) <= error


@pytest.mark.parametrize("kind", ["i1", "i2", "i4", "i8", "f2", "f4", "f8"])
@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, sparse.csc_array])
@pytest.mark.parametrize("largest", [1, 2])
def test_minus_nine_is_never_a_call(kind, form, largest):
    if kind == "f2" and form is sparse.csc_array:
        pytest.skip("SciPy has no sparse float16.")
    X, y, G = study(300)
    is_lost = np.random.default_rng(2).random(G.shape) < 0.05
    G = G.clip(0, largest)
    marked = form(np.where(is_lost, -9, G).astype(kind))
    for options in ({}, {"missing_value": -1}):
        with pytest.raises(ValueError, match="missing_value=-9"):
            fastlogit.scan(X, y, marked, **options)
    assert_array_equal(fastlogit.scan(X, y, marked, missing_value=-9).n, (~is_lost).sum(axis=0))
    assert (fastlogit.scan(X, y, marked, missing_value=np.nan).n == len(y)).all()


def test_minus_nine_among_dosages_and_among_measurements():
    X, y, G = study(300)
    measured = np.round(5 * X[:, 0] + X[:, 1] ** 3).clip(-9, None)
    assert fastlogit.scan(None, y, measured).n == len(y)
    dosages = np.r_[-9, np.nan, 0.93 * G[2:, -1]]
    with pytest.raises(ValueError, match="missing_value=-9"):
        fastlogit.scan(None, y, np.c_[measured, dosages])


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("kind", ["f2", "f4", "f8"])
def test_a_mark_that_its_type_rounds(kind):
    X, y, G = study()
    is_lost = np.random.default_rng(2).random(G.shape) < 0.05
    found = fastlogit.scan(X, y, np.where(is_lost, -999.9, G).astype(kind), missing_value=-999.9)
    expected = [statistic(X, y, g, "wald") for g in np.where(is_lost, np.nan, G).T]
    assert_allclose(found.statistic, expected, 1e-5)


def firth_figures(X, y, g):
    """The candidate's coefficient by `fit`, and its error there by QR."""
    model, A = fastlogit.fit(np.c_[X, g], y, firth=True), with_intercept(np.c_[X, g])
    scores = A @ np.append(model.intercept, model.coef)
    R = np.linalg.qr(A * np.sqrt(expit(scores) * expit(-scores))[:, None], "r")
    return model.coef[0, -1], 1 / abs(R[-1, -1])


@pytest.mark.parametrize("seed", range(4))
def test_firth_beside_a_row_of_codes_for_missing(seed):
    rng, n = np.random.default_rng(seed), 40
    X, g = rng.normal(size=(n, 3)), rng.binomial(2, 0.3, n)
    y = 1 * (X[:, 2] > rng.logistic(size=n))
    X[0, :2] = 99999999
    found = fastlogit.scan(X, y, g, firth=True)
    assert_allclose([found.coef.item(), found.std_error.item()], firth_figures(X, y, g), 1e-5)


def test_aliasing_does_not_depend_on_the_allele_that_is_counted():
    """Only the one carrier has an outlying covariate, so that is nearly the candidate."""
    rng, n = np.random.default_rng(0), 12
    X, y, g = rng.normal(size=(n, 1)), np.arange(n) % 2, 1.0 * (np.arange(n) == 0)
    X[0] = 99999999
    found = fastlogit.scan(X, y, np.c_[g, 2 - g], firth=True)
    assert found.status.tolist() == ["converged"] * 2
    # The carrier's own coefficient gives it a probability of ¼, and leaves the others alone.
    intercept, slope = minima(with_intercept(X[1:]), y[1:], starts=1)[0][1]
    expected = np.log(1 / 3) - intercept - slope * X[0, 0]
    assert_allclose(found.coef, [expected, -expected], 1e-4)
