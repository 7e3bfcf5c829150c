"""Scans against statsmodels, and against Firth's objective minimised by SciPy."""

import io

import dask.array as da
import mpmath
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse, special, stats

import fastlogit
from fastlogit import RankWarning, SeparationWarning


def study(seed, n=800, m=12, missing=0.0):
    """Genotypes from rare to common, and two continuous candidates."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3)) * [8, 1, 1e-3] + [55, 0, 0]
    G = rng.binomial(2, np.geomspace(20 / n, 0.5, m), (n, m)).astype(float)
    G[:, -2:] = rng.normal(size=(n, 2)) * [1, 1e4] + X[:, [1]] + [0, 1e6]
    y = (0.05 * X[:, 0] - 3.5 + X[:, 1] / 2 + G[:, 1] + G[:, -3] / 2 > rng.logistic(size=n)) * 1.0
    G[rng.random(G.shape) < missing] = np.nan
    return X, y, G


def by_statsmodels(X, y, g, test, weights=None, offset=None):
    """(coef, error, statistic, n)"""
    kept = ~np.isnan(g + y)
    A = np.column_stack([np.ones(len(y)), stats.zscore(X), g - np.nanmean(g)])[kept]
    extras = {"freq_weights": weights, "offset": offset}
    extras = {name: own[kept] for name, own in extras.items() if own is not None}
    null, full = (
        sm.GLM(y[kept], own, sm.families.Binomial(), **extras).fit(tol=1e-13)
        for own in (A[:, :-1], A)
    )
    if test == "score":
        p, w = null.fittedvalues, extras.get("freq_weights", 1)
        slope = A.T @ (w * (y[kept] - p))
        statistic = slope @ np.linalg.solve(A.T * (w * p * (1 - p)) @ A, slope)
    else:
        statistic = full.tvalues[-1] ** 2 if test == "wald" else 2 * (full.llf - null.llf)
    return full.params[-1], full.bse[-1], statistic, kept.sum()


def by_firth(X, y, g):
    """(coef, error, the penalised likelihood ratio)"""
    A = np.column_stack([np.ones(len(y)), stats.zscore(X), g - np.nanmean(g)])[~np.isnan(g)]
    y, scale = y[~np.isnan(g)], A[:, -1].std()
    A[:, -1] /= scale

    def information(theta):
        p = special.expit(A @ theta)
        return p, A.T * (p * (1 - p)) @ A

    def objective(free):
        theta = np.pad(free, (0, A.shape[1] - len(free)))
        (p, H), z = information(theta), A @ theta
        leverages = p * (1 - p) * np.einsum("ij,ji->i", A, np.linalg.solve(H, A.T))
        value = (np.logaddexp(0, z) - y * z).sum() - np.linalg.slogdet(H)[1] / 2
        return value, (A.T @ (p - y - leverages * (0.5 - p)))[: len(free)]

    null, full = (
        optimize.minimize(objective, np.zeros(size), jac=True, tol=1e-9)
        for size in (A.shape[1] - 1, A.shape[1])
    )
    error = np.linalg.inv(information(full.x)[1])[-1, -1] ** 0.5
    return full.x[-1] / scale, error / scale, 2 * (null.fun - full.fun)


def assert_agree(found, expected, tolerance):
    coef, error, statistic = np.transpose(expected)[:3]
    assert found.converged.all()
    assert_allclose(found.coef / error, coef / error, atol=tolerance, rtol=0)
    assert_allclose(found.std_error, error, tolerance)
    assert_allclose(found.statistic, statistic, tolerance, tolerance)


@pytest.mark.parametrize("test", ["wald", "lr", "score"])
@pytest.mark.parametrize("missing", [0, 0.03, 0.6])
def test_exact_fits(test, missing):
    X, y, G = study(1, 1500, missing=missing)
    y[::50] = np.nan
    found, expected = (
        fastlogit.scan(X, y, G, test=test),
        [by_statsmodels(X, y, g, test) for g in G.T],
    )
    assert_agree(found, expected, 1e-6)
    assert_array_equal(found.n, np.transpose(expected)[3])
    assert_allclose(found.p_value, stats.chi2.sf(found.statistic, 1))
    assert_allclose(found.q_value, stats.false_discovery_control(found.p_value))
    assert (found.gap < 1e-3).all()


def test_many_rows():
    X, y, G = study(2, 40_000, 6, 0.01)
    expected = [by_statsmodels(X, y, g, "lr") for g in G.T]
    assert_agree(fastlogit.scan(X, y, G, test="lr"), expected, 2e-4)


def test_weights_and_offset():
    (X, y, G), rng = study(3, missing=0.02), np.random.default_rng(0)
    extras = {"weights": rng.integers(0, 4, len(y)), "offset": rng.normal(size=len(y))}
    expected = [by_statsmodels(X, y, g, "lr", **extras) for g in G.T]
    assert_agree(fastlogit.scan(X, y, G, test="lr", **extras), expected, 1e-6)


@pytest.mark.parametrize("missing", [0, 0.1])
def test_firth(missing):
    X, y, G = study(4, 400, 6, missing)
    G[:, 0] = (y == 1) & (np.arange(400) < 20)
    found = fastlogit.scan(X, y, G, test="lr", firth=True)
    assert_agree(found, [by_firth(X, y, g) for g in G.T], 1e-5)
    fallback = fastlogit.scan(X, y, G, test="lr")
    assert fallback.firth.tolist() == [True] + [False] * 5
    assert_allclose(fallback.statistic[0], found.statistic[0], 1e-5)


def test_each_kind_of_candidate_gets_its_status():
    X, y, G = study(5)
    G[:, 0], G[:, 1], G[:, 2] = 1, 2 * X[:, 0] - X[:, 1], np.nan
    G[:, 3], G[:, 4] = np.where(y, G[:, 3], np.nan), (y == 0) & (np.arange(800) < 9)
    G[0, 5], G[:, 6] = np.inf, y + G[:, -2] / 100
    found = fastlogit.scan(X, y, G, firth=False)
    assert found.status[[0, 1, 3, 4, 5, 6]].tolist() == [
        "constant",
        "aliased",
        "one_class",
        "separated",
        "invalid",
        "separated",
    ]
    assert (found.n[2], found.coef[4], found.coef[6]) == (0, -np.inf, np.inf)
    assert np.isnan(found.p_value[:7]).all()
    assert found.converged[7:].all()


def test_troubled_covariates():
    X, y, G = study(6)
    expected = fastlogit.scan(X, y, G)
    with pytest.warns(RankWarning, match="x3"):
        assert_allclose(fastlogit.scan(np.c_[X, X[:, 1]], y, G).coef, expected.coef, 1e-5)
    flag = (y == 1) & (np.arange(800) < 30)
    with pytest.warns(SeparationWarning):
        found = fastlogit.scan(np.c_[X, flag], y, G, firth=False)
    assert_agree(found, [by_statsmodels(X[~flag], y[~flag], g[~flag], "wald") for g in G.T], 1e-5)


@pytest.mark.parametrize("test", ["wald", "lr", "score"])
def test_p_values_are_uniform_under_the_null(test):
    (X, y, _), rng = study(7, 2000), np.random.default_rng(0)
    G = rng.binomial(2, rng.uniform(0.05, 0.5, 1500), (2000, 1500)).astype(np.int8)
    assert stats.kstest(fastlogit.scan(X, y, G, test=test).p_value, "uniform").pvalue > 0.01


def test_logarithm_far_below_the_smallest_float():
    X, y, _ = study(8, 20_000)
    found = fastlogit.scan(X, y, 2 * y + np.random.default_rng(0).normal(size=len(y)), test="lr")
    expected = mpmath.log10(mpmath.erfc(mpmath.sqrt(found.statistic[0] / 2)))
    assert found.log10_p[0] == pytest.approx(float(expected), 1e-12)
    assert expected < -2000
    assert f"e{int(mpmath.floor(expected))}" in repr(found)


def memory_mapped(G, folder):
    np.save(folder / "G.npy", G.astype(np.float32))
    return np.load(folder / "G.npy", "r")


FORMS = {
    "int8": lambda G, _: np.nan_to_num(G, nan=-127).astype(np.int8),
    "by columns": lambda G, _: np.asfortranarray(G, np.float16),
    "masked": lambda G, _: np.ma.masked_array(np.nan_to_num(G).astype(int), np.isnan(G)),
    "sparse": lambda G, _: sparse.csr_array(G),
    "mapped": memory_mapped,
    "pandas": lambda G, _: pd.DataFrame(G).astype("Int8"),
    "polars": lambda G, _: pl.DataFrame(G, nan_to_null=True),
    "blocks": lambda G, _: iter([G[:, :3], G[:, :0], sparse.csc_array(G[:, 3:])]),
    "dask": lambda G, _: da.from_array(G, (300, 4)),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_candidates(form, tmp_path):
    X, y, G = study(9, missing=0.02)
    expected, found = (
        fastlogit.scan(X, y, own) for own in (G[:, :-2], FORMS[form](G[:, :-2], tmp_path))
    )
    assert_array_equal([found.coef, found.n], [expected.coef, expected.n])


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_outcomes_by_name(library):
    X, y, G = study(10)
    table = pd.DataFrame(X).add_prefix("x").assign(sex=np.resize(["f", "m"], 800), a=y)
    table["<b>"] = np.where(y[::-1], "yes", None)
    table.loc[::3, "<b>"] = "no"
    found = fastlogit.scan(table, ["a", "<b>"], pd.DataFrame(G[:, -3:], columns=[*"uvw"]))
    second = table["<b>"].map({"no": 0, "yes": 1}).to_numpy(float)
    for line, own in zip(found.coef, (y, second), strict=True):
        expected = [by_statsmodels(np.c_[X, table.sex == "m"], own, g, "wald") for g in G.T[-3:]]
        assert_allclose(line, np.transpose(expected)[0], 1e-5)
    frame = found.to_frame(library)
    assert np.asarray(frame["outcome"]).tolist() == ["a"] * 3 + ["<b>"] * 3
    assert np.asarray(frame["candidate"]).tolist() == [*"uvwuvw"]
    assert "<b>" not in found._repr_html_()


def test_threads_and_progress_change_nothing(monkeypatch):
    X, y, G = study(11, m=200, missing=0.01)
    monkeypatch.setattr("sys.stderr", shown := io.StringIO())
    one, two = (fastlogit.scan(X, y, G, threads=count, progress=True) for count in (1, 2))
    assert_array_equal(one.coef, two.coef)
    assert "200/200" in shown.getvalue()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"candidates": np.zeros((5, 2))}, "800 rows"),
        ({"candidates": iter([])}, "no columns"),
        ({"candidates": np.resize(np.int8([0, 1, 2, -9]), (800, 1))}, "missing_value=-9"),
        ({"y": np.arange(800) % 3}, "two classes"),
        ({"X": np.full((800, 1), np.nan)}, "missing"),
        ({"weights": np.full(800, 0.5)}, "whole numbers"),
        ({"test": "score", "firth": True}, "no score test"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(ValueError, match=message):
        fastlogit.scan(**dict(zip(["X", "y", "candidates"], study(0), strict=True)) | changes)
