"""Every way to hold the same numbers gives the same fit."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from oracles import assert_optimal, draw, objective_of
from scipy import sparse

import fastlogit


def untidy(X):
    """Unsorted columns, each entry in two halves, and stored zeros."""
    n, p = X.shape
    columns = np.tile(np.repeat(np.arange(p)[::-1], 2), n)
    values = np.repeat(X[:, ::-1], 2, axis=1).ravel() / 2
    return sparse.csr_array((values, columns, np.arange(n + 1) * 2 * p), X.shape)


def wide_indices(X):
    A = sparse.csr_array(X)
    A.indices, A.indptr = A.indices.astype(np.int64), A.indptr.astype(np.int64)
    return A


def columns_of(X):
    return {f"x{j}": column.copy() for j, column in enumerate(X.T)}


STORAGES = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "float32": lambda X: X.astype(np.float32),
    "float16": lambda X: X.astype(np.float16),
    "big-endian": lambda X: X.astype(">f8"),
    "object": lambda X: X.astype(object),
    "csr": sparse.csr_array,
    "csr float32": lambda X: sparse.csr_matrix(X, dtype=np.float32),
    "csr int64": wide_indices,
    "csr untidy": untidy,
    "csc": sparse.csc_array,
    "coo": sparse.coo_matrix,
    "pandas": lambda X: pd.DataFrame(columns_of(X)),
    "pandas view": lambda X: pd.DataFrame(X, copy=False),
    "pandas nullable": lambda X: pd.DataFrame(columns_of(X)).convert_dtypes(),
    "polars": lambda X: pl.DataFrame(columns_of(X)),
    "arrow": lambda X: pa.concat_tables(pa.table(columns_of(part)) for part in (X[:99], X[99:])),
}
PENALTIES = [{}, {"l2": 2.0}, {"l1": 4.0}, {"l1": 2.0, "l2": 1.0, "bounds": (-0.1, 0.3)}]


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize(
    ("n", "p", "classes"), [(400, 6, 2), (400, 6, 3), (6000, 40, 2), (3000, 20, 4)]
)
def test_same_fit(storage, n, p, classes):
    X, y = draw(n + p, n, p, classes, density=0.4)
    X = np.round(X * 64) / 64  # Exact in every dtype.
    stored = STORAGES[storage](X)
    for options in PENALTIES:
        model, plain = (fastlogit.fit(data, y, **options) for data in (stored, X))
        assert_optimal(model, X, y, **options, tol=0.05)
        penalty = {name: options.get(name, 0) for name in ("l1", "l2")}
        values = [objective_of(each, X, y, **penalty) for each in (model, plain)]
        assert values[0] == pytest.approx(values[1], rel=1e-6)
        assert model.objective == pytest.approx(values[0], rel=1e-6)
    np.testing.assert_allclose(model.predict_proba(stored), model.predict_proba(X), atol=1e-12)


@pytest.mark.parametrize("classes", [2, 3])
def test_wide_sparse_agrees_with_scikit_learn(classes):
    from sklearn.linear_model import LogisticRegression

    rng = np.random.default_rng(0)
    X = sparse.random_array((3000, 20_000), density=0.002, random_state=rng, format="csr")
    y = (X @ rng.standard_normal((20_000, classes)) + rng.gumbel(size=(3000, classes))).argmax(1)
    model = fastlogit.fit(X, y, l2=0.1)
    other = LogisticRegression(C=10, solver="newton-cg", tol=1e-10).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X), other.predict_proba(X), atol=2e-3)


def test_one_hot_columns_hide_no_flat_direction():
    rng = np.random.default_rng(1)
    codes = np.column_stack([rng.zipf(1.5, 40_000) % levels for levels in (3, 40, 900)])
    columns = (codes + np.array([0, 3, 43])).ravel()
    X = sparse.csr_array((np.ones(codes.size), columns, np.arange(0, codes.size + 1, 3)))
    y = (X @ rng.standard_normal(X.shape[1]) - 1 > rng.logistic(size=40_000)).astype(int)
    model, exact = fastlogit.fit(X, y, l2=1), fastlogit.fit(X, y, l2=1, solver="newton", tol=1e-14)
    assert objective_of(model, X, y, l2=1) < objective_of(exact, X, y, l2=1) + 0.01
    assert model.n_passes < 20


@pytest.mark.parametrize("format", ["csr", "csc"])
@pytest.mark.parametrize(
    ("part", "position", "value"),
    [
        ("indices", 3, 10**6),
        ("indices", 0, -1),
        ("indptr", 2, 10**6),
        ("indptr", -1, 10**6),
        ("indptr", 1, -4),
    ],
)
def test_corrupt_indices(format, part, position, value):
    X, y = draw(0, 50, 5)
    A = sparse.csr_array(X).asformat(format)
    getattr(A, part)[position] = value
    with pytest.raises(ValueError, match="X is corrupt"):
        fastlogit.fit(A, y)


def test_sparse_nan_is_located():
    X, y = draw(0, 50, 5)
    X[7, 2] = np.nan
    with pytest.raises(ValueError, match="NaN.*row 7, column 2"):
        fastlogit.fit(sparse.csc_array(X), y)


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("density", [0.02, 0.1, 0.25])
def test_short_sparse_rows_take_nothing_from_their_neighbours(density):
    X, y = draw(8, 700, 30, density=density)
    model = fastlogit.fit(X, y, l2=1)
    X[300, 4] = 1e140
    expected = X @ model.coef[0] + model.intercept
    assert_allclose(model.decision_function(sparse.csr_array(X)), expected, 1e-12, 1e-14)
