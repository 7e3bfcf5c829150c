"""Repeated and unsorted CSR indices give the plain form's results, for the plain form's work."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import draw
from scipy import sparse

import fastlogit
from fastlogit._data.matrices import read_design
from fastlogit._kernels import columns, gram


def untidy(X, copies):
    """Each entry in so many equal parts, and each row shuffled. Writing to it is an error."""
    starts = X.indptr * copies
    rows = np.repeat(np.arange(X.shape[0]), np.diff(starts))
    order = np.lexsort((np.random.default_rng(0).random(len(rows)), rows))
    values, indices = X.data.repeat(copies)[order] / copies, X.indices.repeat(copies)[order]
    A = sparse.csr_array((values, indices, starts), X.shape)
    for array in (A.data, A.indices, A.indptr):
        array.flags.writeable = False
    return A


def as_stored(A):
    """As a prediction reads it, with its repeats."""
    return read_design(A, read_design(A)[1])[0]


def one_hot(n=6000, levels=(3, 40, 300)):
    rng = np.random.default_rng(1)
    codes = np.column_stack([rng.zipf(1.5, n) % size for size in levels])
    indices = (codes + np.cumsum([0, *levels[:-1]])).ravel()
    X = sparse.csr_array((np.ones(codes.size), indices, np.arange(n + 1) * len(levels)))
    return X, X @ rng.standard_normal(X.shape[1]) > rng.logistic(size=n)


def by_stream(X, y):
    parts = [(X[:250], y[:250]), (X[250:], y[250:])]
    return fastlogit.fit_stream(lambda: parts).coef


FITS = {
    "errors": lambda X, y: fastlogit.fit(X, y, covariance="robust").covariance,
    "clusters": lambda X, y: fastlogit.fit(X, y, clusters=np.arange(len(y)) % 30).covariance,
    "firth": lambda X, y: fastlogit.fit(X, y, firth=True).coef,
    "standardized": lambda X, y: fastlogit.fit(X, y, l1=5, standardize=True).coef,
    "path": lambda X, y: fastlogit.fit_path(X, y, strengths=[20, 5, 1])[2].coef,
    "stream": by_stream,
    "labels": lambda X, y: fastlogit.fit_many(X, np.stack([y, y[::-1]]), l2=1).coef,
    "groups": lambda X, y: fastlogit.fit_many(X, y, np.arange(len(y)) % 2, l2=1).coef,
    "ordinal": lambda X, y: fastlogit.fit_ordinal(X, y + np.arange(len(y)) % 2).coef,
    "conditional": lambda X, y: fastlogit.fit_conditional(X, y, np.arange(len(y)) // 4).coef,
}


@pytest.mark.parametrize("copies", [1, 4])
@pytest.mark.parametrize("fit", FITS)
def test_same_results(fit, copies):
    X, y = draw(0, 600, 12, density=0.3)
    X[:, 5] = 1000 + np.random.default_rng(0).standard_normal(600)  # This one is centred.
    X = sparse.csr_array(X)
    assert_allclose(FITS[fit](untidy(X, copies), y), FITS[fit](X, y), 1e-6, 1e-8)


@pytest.mark.parametrize("copies", [1, 4])
def test_indicators_take_the_same_passes(copies):
    X, y = one_hot()
    plain, model = (fastlogit.fit(A, y, l2=1) for A in (X, untidy(X, copies)))
    assert model.n_passes == plain.n_passes
    assert_allclose(model.coef, plain.coef, atol=1e-4)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("index_type", ["i4", "i8"])
@pytest.mark.parametrize("format", ["csr", "csc"])
def test_a_fit_holds_each_cell_once(format, index_type, dtype):
    X = sparse.csr_array(draw(0, 200, 9, density=0.2)[0].astype(dtype))
    A = untidy(X, 2) if format == "csr" else untidy(X.T.tocsr(), 2).T
    A.indices, A.indptr = A.indices.astype(index_type), A.indptr.astype(index_type)
    held = read_design(A)[0].sparse
    assert (len(held.values), held.values.dtype) == (X.nnz, dtype)
    assert_array_equal(held.to_csr().toarray(), X.toarray())


def test_rows_without_repeats_are_searched_once_and_not_copied(monkeypatch):
    A = untidy(one_hot()[0], 1)
    design = read_design(A)[0]
    assert np.shares_memory(design.sparse.values, A.data)
    monkeypatch.delattr("fastlogit._data.design.has_repeats")
    for part in (design, design.take(slice(9)), design.select(np.arange(9))):
        assert part.canonical() is part


def test_the_kernels_on_small_rows_in_any_order(instruction_set):
    rng = np.random.default_rng(0)
    for _ in range(300):
        lengths = rng.integers(3, size=rng.integers(1, 6))
        starts, indices = np.append(0, lengths.cumsum()), rng.integers(4, size=lengths.sum())
        A = sparse.csr_array((rng.uniform(1, 2, len(indices)), indices, starts), (len(lengths), 4))
        design, dense = as_stored(A), A.toarray()
        assert columns.has_repeats(design) == (np.count_nonzero(dense) < len(indices))
        assert_allclose(design.canonical().sparse.to_csr().toarray(), dense)

        products = np.zeros((5, 5))
        gram.gram(design, start=0, stop=len(dense), use_float32=False, weights=None, out=products)
        assert_allclose(np.triu(products[1:, 1:]), np.triu(dense.T @ dense))

        meets = np.tril(dense[1:].T @ dense[1:], -1) > 0
        expected = np.where(meets, np.arange(4), -1).max(axis=1)
        assert_array_equal(columns.find_neighbours(design.canonical(), 1, len(dense)), expected)
