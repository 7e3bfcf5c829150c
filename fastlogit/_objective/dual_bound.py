"""Prepares a proof under L2, from probabilities that need not be the fitted ones.

It only chooses q and reads the rows. The certificate decides.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .._core.certificate import Proof, prove_by_ridge_dual
from .._data.targets import all_shares
from .._kernels.linalg import cholesky, cholesky_solve, multiply, multiply_transposed
from .batch import Batch
from .evaluation import Request
from .objective import Objective

LEAST_CHANCE = 1e-30  # The entropy needs a logarithm of each, and float32 rounds some to zero.


def prove_by_chances(
    objective: Objective, theta: np.ndarray, chances: np.ndarray, tol: float
) -> Proof | None:
    """That `theta` is within `tol` of the optimum, if these probabilities show it.

    For rows in memory with no offset. The intercepts are all free, or else all pinned.
    """
    data: Any = objective.data
    weights = np.ones(len(chances)) if data.weights is None else data.weights
    q = np.maximum(all_shares(chances).T, LEAST_CHANCE, dtype=float, order="C")
    q /= q.sum(axis=0)
    classes = np.arange(len(q))[:, None]
    y = all_shares(data.shares).T if data.labels is None else data.labels == classes
    has_intercept = objective.penalty.pinned is None
    if has_intercept:
        _balance(q, y, weights)
    v = data.design.apply_transposed(((y - q) * weights)[-data.n_scores :].T, data.threads)
    loss = data.reduce(Batch.evaluate, theta, None, Request(gradient=False), False).loss
    objective.n_passes += 1
    return prove_by_ridge_dual(
        theta=theta,
        loss=loss,
        l2=objective.penalty.l2[1, 0],
        has_intercept=has_intercept,
        q=q,
        weights=weights,
        v=v,
        tol=tol,
    )


def _balance(q: np.ndarray, y: np.ndarray, weights: np.ndarray) -> None:
    """Gives q the class totals of y, by the first-order effect of a shift of the intercepts."""
    weighted = q * weights
    hessian = np.diag(weighted.sum(axis=1)) - multiply_transposed(weighted, q)
    shift = ((y - q) * weights).sum(axis=1)[None]
    cholesky(hessian, dropping=True)
    cholesky_solve(hessian, shift)
    q *= 1 + shift.T - multiply(shift, q)
