"""Many labels of one X, and many small models with errors."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from helpers import assert_optimal
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastlogit


def tagged(n=300, p=6, count=5, density=1.0, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) * (rng.random((n, p)) < density)
    scores = X @ rng.normal(size=(p, count)) / np.sqrt(p * density) - np.linspace(0, 3, count)
    return X, scores > rng.logistic(size=scores.shape)


FORMS = {
    "csr": sparse.csr_array,
    "turned": lambda Y: sparse.coo_matrix(Y.T * 1.0),
    "pandas": pd.DataFrame,
    "pandas sparse": lambda Y: pd.DataFrame(Y * 1).astype(pd.SparseDtype(int, 0)),
    "polars": pl.DataFrame,
    "text": lambda Y: pd.DataFrame(np.where(Y, "yes", "no")),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_labels(form):
    X, Y = tagged()
    models = fastlogit.fit_many(X, FORMS[form](Y), l2=1)
    for model, y in zip(models, Y.T, strict=True):
        assert_optimal(model, X=X, y=y * 1, l2=1)


def test_names_and_reference():
    X, Y = tagged()
    table = pd.DataFrame(np.c_[X, Y], columns=[*"uvwxyzabcde"])
    models = fastlogit.fit_many(table, [*"edc"], reference=1, l2=1)
    assert models.groups.tolist() == models.to_frame()["group"].tolist() == [*"edc"]
    assert_optimal(models.group("d"), X=table.to_numpy()[:, :8], y=1 - Y[:, 3], l2=1)


def test_sparse_labels_are_marks():
    X, Y = tagged()
    with pytest.raises(ValueError, match="only 0 and 1"):
        fastlogit.fit_many(X, sparse.csr_array(2 * Y))


@pytest.mark.parametrize("extras", [False, True])
def test_sparse_columns(extras, instruction_set):
    X, Y = tagged(1200, 300, 21, 0.05)
    rng = np.random.default_rng(0)
    per_row = (
        {"weights": rng.integers(0, 3, 1200), "offset": rng.normal(size=1200)} if extras else {}
    )
    models, alone = (
        fastlogit.fit_many(sparse.csr_array(X), Y.T, l2=0.5, threads=count, **per_row)
        for count in (2, 1)
    )
    assert_array_equal(models.coef, alone.coef)
    for index in (0, 20):
        assert_optimal(models[index], X=X, y=Y[:, index] * 1, l2=0.5, **per_row)


@pytest.mark.parametrize("store", ["float32", "sparse"])
def test_stores(store):
    X, Y = tagged(p=30)
    full, small = (fastlogit.fit_many(X, Y.T, l1=8, store=own) for own in ("float64", store))
    small.save(file := io.BytesIO())
    for models in (small, fastlogit.load(file)):
        if store == "sparse":
            assert models.coef.nnz == np.count_nonzero(full.coef) < 100
        else:
            assert models.coef.dtype == np.float32
        assert_allclose(models[3].coef, full[3].coef, 1e-7)
        assert_allclose(models.predict_proba(X), full.predict_proba(X), 1e-6)
        assert_allclose(models.to_frame()["x7"], full.coef[:, 0, 7], 1e-7)


@pytest.mark.filterwarnings("ignore:Of 3 models")
def test_sparse_store_keeps_what_is_unknown():
    X, Y = tagged()
    table = pd.DataFrame({"x": X[:, 0], "c": np.where(np.arange(300) < 50, "a", "b")})
    table.loc[299, "x"], groups = np.nan, np.arange(300) // 100
    full, small = (
        fastlogit.fit_many(table, Y[:, 0], groups, l1=1, store=own) for own in ("float64", "sparse")
    )
    assert np.isnan(full.coef).sum() == 4
    assert_array_equal(small.coef.toarray(), full.coef[:, 0])


@pytest.mark.filterwarnings("ignore:Of 150 models")
@pytest.mark.parametrize("k", [1, 7, 149])
def test_top_labels(k):
    X, Y = tagged(2100, 4, 150)
    Y = Y * 1.0
    Y[:, 3], Y[0, 4] = 0, np.nan
    models = fastlogit.fit_many(X, pd.DataFrame(Y).add_prefix("tag"), l2=1)
    labels, probabilities = models.predict_top(sparse.csr_array(X), k)
    every = models.predict_proba(X)[..., 1].T
    order = np.argsort(-every)[:, :k]
    assert_array_equal(labels, models.groups[order])
    assert_allclose(probabilities, np.take_along_axis(every, order, 1), atol=1e-200)
    with pytest.raises(ValueError, match="from 1 to 149"):
        models.predict_top(X, 150)


@pytest.mark.parametrize("covariance", ["classical", "robust"])
@pytest.mark.parametrize("classes", [2, 3])
def test_errors_of_small_models(covariance, classes):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(4, 150, 2)) * [1, 100] + [0, 1e4], rng.integers(classes, size=(4, 150))
    models = fastlogit.fit_many(X, y, covariance=covariance, reference=0, start=None)
    for index in range(4):
        kind = {"classical": "nonrobust", "robust": "HC0"}[covariance]
        theirs = sm.MNLogit(y[index], sm.add_constant(X[index])).fit(disp=0, cov_type=kind)
        assert_allclose(models.std_error[index, classes - 2 :], theirs.bse.T, 1e-5)
        assert_allclose(models.p_value[index, classes - 2 :], theirs.pvalues.T, 1e-5)
        assert_allclose(models[index].summary().null_deviance, -2 * theirs.llnull, 1e-6)


def test_labels_of_hashed_text_need_no_square_matrix():
    """One of 2¹⁸ columns would take 550 GB."""
    rng = np.random.default_rng(0)
    places = np.arange(200).repeat(20), rng.integers(2**18, size=4000)
    X, Y = sparse.csr_array((rng.random(4000), places), (200, 2**18)), rng.random((3, 200)) < 0.3
    models = fastlogit.fit_many(X, Y, l2=1)
    residuals = Y - 1 / (1 + np.exp(-(X @ models.coef[:, 0].T).T - models.intercept))
    assert models.converged.all()
    assert_allclose(models.coef[:, 0], residuals @ X, atol=2e-3)


def test_firth_on_two_by_two_tables():
    """There it adds a half to each cell (Firth, 1993)."""
    cells = np.array([[3, 0, 2, 5], [4, 4, 1, 7], [0, 6, 6, 0]])
    models = fastlogit.fit_many([[0], [0], [1], [1]], [0, 1, 0, 1], weights=cells, firth=True)
    assert_allclose(models.coef[:, 0, 0], np.log(cells + 0.5) @ [1, -1, -1, 1], 1e-7)


def test_a_start_and_padding():
    X, Y = tagged()
    weights = np.arange(300) < np.array([[200], [300]])
    padded = np.where(weights[..., None], X, np.nan)
    start = fastlogit.fit(X, Y[:, 0])
    models = fastlogit.fit_many(padded, Y[:, 0], weights=weights, start=start)
    assert_optimal(models[0], X=X[:200], y=Y[:200, 0] * 1)
    assert models.n_iter[1] == 1 < models.n_iter[0]
