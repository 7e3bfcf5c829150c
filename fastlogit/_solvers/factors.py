"""The few directions in which wide dense data varies far more than its diagonal shows.

They are a Nyström approximation of the columns' covariance, which takes one read of X.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._core import tuning
from .._kernels.linalg import cholesky, forward_solve, inner, multiply_transposed
from .._objective.batch import Batch
from .._objective.evaluation import Data
from .._objective.objective import Objective

SAMPLE = 256  # Rows that show whether there are factors, and roughly where.
ROWS_PER_FACTOR = 16  # Data with fewer rows than these for each factor is not searched,
COLUMNS_PER_FACTOR = 4  # and nor is data with fewer columns than these.
EVIDENT_SPREAD = 3  # This mean square of the correlations' eigenvalues shows factors.
L2_AS_VARIANCE = 8  # What L2 counts as, over the rows' weight: a row's curvature is taken as 1 / 8.
JITTER = 1e-5  # The share that is added to a diagonal. It is more than float32's rounding.
LEAST_UNEXPLAINED = 1e-3  # The share of a variance that the diagonal always keeps.
CURVATURE_AT_ZERO = 0.25  # p (1 - p) at a score of zero.
TINY = 1e-290  # A variance or a curvature under this is too near underflow to divide by.


class CommonFactors(NamedTuple):
    lines: np.ndarray  # F, one factor in each line. The covariance is FᵀF and more.
    explained: np.ndarray  # The diagonal of FᵀF.
    unexplained: np.ndarray  # The share of each feature's variance that is left.


def may_have_factors(objective: Objective) -> bool:
    shape = objective.shape
    has_rows = shape.rows >= ROWS_PER_FACTOR * tuning.FACTORS
    has_columns = shape.dense >= COLUMNS_PER_FACTOR * tuning.FACTORS
    is_large = has_rows and has_columns
    is_dense = shape.dense == shape.columns
    return is_large and is_dense and objective.penalty.is_smooth and objective.data.family.is_logit


def find_factors(objective: Objective) -> CommonFactors:
    """There are none where the diagonal is about as good."""
    size = objective.shape.n_features
    with np.errstate(all="ignore"):
        if (probes := _probes(objective)) is not None:
            objective.n_passes += 1
            variances, lines = _covariance(objective, objective.data, probes)
            core = multiply_transposed(probes, lines)
            core.flat[:: len(core) + 1] *= 1 + JITTER
            cholesky(core, dropping=True)
            forward_solve(core, lines)
            explained = np.einsum("kj,kj->j", lines, lines)
            unexplained = 1 - explained / np.maximum(variances, TINY)
            if np.isfinite(unexplained).all():
                return CommonFactors(lines, explained, unexplained.clip(LEAST_UNEXPLAINED, 1))
    return CommonFactors(np.empty((0, size)), np.zeros(size), np.ones(size))


def _probes(objective: Objective) -> np.ndarray | None:
    """Lines that lean towards the factors, if a sample shows any."""
    penalty = objective.penalty
    size = objective.shape.n_features
    sample = objective.data.sample(SAMPLE)
    variances, _ = _covariance(objective, sample, np.empty((0, size)))
    variances += L2_AS_VARIANCE * penalty.l2[:, 0] / objective.data.class_weights.sum()
    is_varying = penalty.is_movable().any(axis=1) & (variances > TINY)
    scale = np.where(is_varying, variances**-0.5, 0)
    scale[0] = 0
    n_probes = 1 + int(tuning.FACTORS)
    bits = np.random.default_rng(0).integers(2, size=(n_probes, size), dtype=np.int8)
    signs = 2 * bits - 1
    first, second = (
        scale * _covariance(objective, sample.take(np.s_[half::2]), scale * signs)[1]
        for half in (0, 1)
    )
    # The mean square of the correlations' eigenvalues. Two halves do not share their noise.
    has_factors = inner(first, second) > EVIDENT_SPREAD * first.size
    return scale * (first + second) if has_factors else None


def _covariance(
    objective: Objective, rows: Data, lines: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Its diagonal, and its product with each line. Without an intercept, X is not centred."""
    vectors = np.zeros((objective.shape.n_features, 1 + len(lines)))
    vectors[0, 0] = 1
    vectors[:, 1:] = lines.T
    sums = rows.reduce(_read, vectors)
    sums /= sums[0, 0]
    has_intercept = objective.penalty.is_movable()[0].any()
    means = sums[0] if has_intercept else np.zeros_like(sums[0])
    products = sums[1:-1] - sums[1:-1, :1] * means
    products[:, 0] = 0
    return sums[-1] - means**2, products


def _read(batch: Batch, vectors: np.ndarray) -> np.ndarray:
    """Lines of Σ weight · x xᵀ: its product with each vector, and then its diagonal."""
    scores = batch.design.apply(vectors, threads=batch.threads)[0]
    if batch.weights is not None:
        scores *= batch.weights[:, None]
    diagonal = batch.flat().diagonal(np.zeros((len(vectors), 1)), False) / CURVATURE_AT_ZERO
    return np.hstack([batch.design.apply_transposed(scores, batch.threads), diagonal]).T.copy()
