"""A bound on the optimum under L2, from probabilities that need not be the fitted ones.

By Fenchel's inequality, for any q with v = Σ weight · (y - q) x zero on the intercept,

    F(optimum)  ≥  Σ weight · entropy(q)  -  ‖v‖² / 2 l2

It holds no tuning constant.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._data.targets import all_shares
from .._kernels.linalg import cholesky, cholesky_solve, inner, multiply, multiply_transposed
from .objective import Objective

LEAST_CHANCE = 1e-30
ROUNDING = 16 * np.finfo(float).eps  # Of a long sum, beside the sum of its terms' sizes.


def lower_bound(objective: Objective, chances: np.ndarray) -> float:
    """For rows in memory with no offset. The intercepts are all free, or else all pinned."""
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
    rounding = ROUNDING * weights.sum()
    if not (q.min() > 0 and abs(v[0]).max() * has_intercept <= rounding):
        return -math.inf
    entropy = -inner(q * weights, np.log(q))
    return entropy - inner(v[1:], v[1:]) / (2 * objective.penalty.l2[1, 0]) - rounding


def _balance(q: np.ndarray, y: np.ndarray, weights: np.ndarray) -> None:
    """Gives q the class totals of y, by the first-order effect of a shift of the intercepts."""
    weighted = q * weights
    hessian = np.diag(weighted.sum(axis=1)) - multiply_transposed(weighted, q)
    shift = ((y - q) * weights).sum(axis=1)[None]
    cholesky(hessian, dropping=True)
    cholesky_solve(hessian, shift)
    q *= 1 + shift.T - multiply(shift, q)
