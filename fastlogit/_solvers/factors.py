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


class Factors(NamedTuple):
    lines: np.ndarray  # F, one factor in each line. The covariance is FᵀF and more.
    explained: np.ndarray  # The diagonal of FᵀF.
    unexplained: np.ndarray  # The share of each feature's variance that is left.


def may_have_factors(objective: Objective) -> bool:
    shape = objective.shape
    is_large = shape.rows >= 16 * tuning.FACTORS and shape.dense >= 4 * tuning.FACTORS
    is_dense = shape.dense == shape.columns
    return is_large and is_dense and objective.penalty.is_smooth and objective.data.family.is_logit


def find_factors(objective: Objective) -> Factors:
    """There are none where the diagonal is about as good."""
    size = objective.shape.n_features
    with np.errstate(all="ignore"):
        if (probes := _probes(objective)) is not None:
            objective.n_passes += 1
            variances, lines = _covariance(objective, objective.data, probes)
            core = multiply_transposed(probes, lines)
            core.flat[:: len(core) + 1] *= 1 + 1e-5  # More than float32's rounding.
            cholesky(core, dropping=True)
            forward_solve(core, lines)
            explained = np.einsum("kj,kj->j", lines, lines)
            unexplained = 1 - explained / np.maximum(variances, 1e-290)
            if np.isfinite(unexplained).all():
                return Factors(lines, explained, unexplained.clip(1e-3, 1))
    return Factors(np.empty((0, size)), np.zeros(size), np.ones(size))


def _probes(objective: Objective) -> np.ndarray | None:
    """Lines that lean towards the factors, if a sample shows any."""
    penalty, size, sample = (
        objective.penalty,
        objective.shape.n_features,
        objective.data.sample(SAMPLE),
    )
    variances, _ = _covariance(objective, sample, np.empty((0, size)))
    variances += 8 * penalty.l2[:, 0] / objective.data.class_weights.sum()
    scale = np.where(penalty.is_movable().any(axis=1) & (variances > 1e-290), variances**-0.5, 0)
    scale[0] = 0
    signs = (
        2
        * np.random.default_rng(0).integers(2, size=(1 + int(tuning.FACTORS), size), dtype=np.int8)
        - 1
    )
    first, second = (
        scale * _covariance(objective, sample.take(np.s_[half::2]), scale * signs)[1]
        for half in (0, 1)
    )
    # The mean square of the correlations' eigenvalues. Two halves do not share their noise.
    return scale * (first + second) if inner(first, second) > 3 * first.size else None


def _covariance(
    objective: Objective, rows: Data, lines: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Its diagonal, and its product with each line. Without an intercept, X is not centred."""
    vectors = np.zeros((objective.shape.n_features, 1 + len(lines)))
    vectors[0, 0], vectors[:, 1:] = 1, lines.T
    sums = rows.reduce(_read, vectors)
    sums /= sums[0, 0]
    means = sums[0] * objective.penalty.is_movable()[0].any()
    products = sums[1:-1] - sums[1:-1, :1] * means
    products[:, 0] = 0
    return sums[-1] - means**2, products


def _read(batch: Batch, vectors: np.ndarray) -> np.ndarray:
    """Lines of Σ weight · x xᵀ: its product with each vector, and then its diagonal."""
    scores = batch.design.apply(vectors, threads=batch.threads)[0]
    scores *= 1 if batch.weights is None else batch.weights[:, None]
    diagonal = 4 * batch.flat().diagonal(np.zeros((len(vectors), 1)), False)
    return np.hstack([batch.design.apply_transposed(scores, batch.threads), diagonal]).T.copy()
