"""The factorisation and the small products equal NumPy's, around each block size."""

import numpy as np
import pytest
from helpers import assert_close

from fastlogit._kernels import linalg

pytestmark = pytest.mark.usefixtures("instruction_set")


@pytest.mark.parametrize("n", [1, 23, 24, 25, 49, 300, 2400])
def test_solving_for_several_vectors(n):
    rng = np.random.default_rng(n)
    noise, expected = rng.random((n, n)), rng.standard_normal((7, n))
    matrix = noise + noise.T + n * np.eye(n)
    vectors = expected @ matrix
    linalg.cholesky(matrix)
    linalg.cholesky_solve(matrix, vectors)
    assert_close(vectors, expected)


def test_dependent_rows_are_dropped_among_many_small_pivots():
    rng = np.random.default_rng(0)
    columns = rng.standard_normal((400, 1)) + 1e-4 * rng.standard_normal((400, 150))
    columns[:, 140] = columns[:, 3] - 2 * columns[:, 100]
    gram = columns.T @ columns
    linalg.cholesky(gram, dropping=True)
    assert np.flatnonzero(gram.diagonal() == 0).tolist() == [140]


@pytest.mark.parametrize(("m", "depth", "n"), [(1, 9000, 5), (7, 1500, 33), (0, 4, 3)])
def test_products(m, depth, n):
    rng = np.random.default_rng(1)
    a, b = rng.standard_normal((m, depth)), rng.standard_normal((depth, n))
    assert_close(linalg.multiply(a, b), a @ b)
    assert_close(linalg.multiply_transposed(a, b.T.copy()), a @ b)
