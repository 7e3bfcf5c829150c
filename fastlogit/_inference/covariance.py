"""The covariance of the coefficients that the solvers see, from one more read of the data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._data.memory import require_memory
from .._data.targets import all_shares
from .._objective.batch import Batch
from .._objective.evaluation import EXACT_HESSIAN, Data, Evaluation
from .information import Information, submatrix
from .scores import (
    ClusterScores,
    cluster_scores,
    require_score_memory,
    row_meat,
    rows_are_clusters,
    weights_of,
)


class Estimate(NamedTuple):
    covariance: np.ndarray | None  # Of the free coefficients. None if the information is singular.
    n_clusters: int | None
    loglik: float
    loglik_saturated: float


@dataclass
class _Sums:
    likelihood: Evaluation
    saturated: float
    meat: Any = None  # For robust errors: an array, or the scores of the clusters.

    def __iadd__(self, other: _Sums) -> _Sums:
        self.likelihood += other.likelihood
        self.saturated += other.saturated
        if self.meat is not None:
            self.meat += other.meat
        return self


def require_room(data: Data) -> None:
    """Refuses before the fit what would fail after it."""
    n_params = data.shape.n_params
    require_memory(
        2 * data.shape.hessian_bytes(),
        f"The information matrix of {n_params:,} coefficients",
        "Fit without covariance, clusters, sampling_weights and firth, or use fewer columns or "
        "classes.",
    )
    if isinstance(data, Batch) and data.clusters is not None and not rows_are_clusters(data):
        require_score_memory(len(data.clusters[0]), n_params)


class Sandwich(NamedTuple):
    """What the independent observations of robust errors are, where there are no clusters."""

    by_row: bool  # Rows, and not the copies or trials that their weights count.
    class_factors: np.ndarray | None = None  # A part of the weights that counts nothing.


def estimate(
    data: Data, theta: np.ndarray, free: np.ndarray, sandwich: Sandwich | None
) -> Estimate:
    """`free` marks the estimated coefficients, as (classes, features)."""
    by_row, robust = rows_are_clusters(data), sandwich is not None
    sums = data.reduce(_read, theta, sandwich, by_row)
    meat, n_clusters = None, None
    if isinstance(sums.meat, ClusterScores):
        n_clusters = require_clusters(len(sums.meat.labels))
        triangle = sums.meat.meat(data.threads)[np.ix_(free.ravel(), free.ravel())]
        meat = np.triu(triangle) + np.triu(triangle, 1).T
    elif robust:
        meat = submatrix(sums.meat, free)
        n_clusters = require_clusters(data.reduce(_count_weighted)) if by_row else None

    information, covariance = Information(submatrix(sums.likelihood.hessian, free)), None
    if not information.is_singular:
        covariance = information.inverse() if meat is None else information.sandwich(meat)
        if n_clusters:
            covariance *= n_clusters / (n_clusters - 1)
    return Estimate(covariance, n_clusters, -sums.likelihood.loss, sums.saturated)


def require_clusters(count: int) -> int:
    if count < 2:
        raise ValueError("clusters has only one group with any weight, and errors need several.")
    return count


def saturated_loglik(batch: Batch) -> float:
    if batch.shares is None:
        return 0.0
    shares = all_shares(batch.shares)
    logs = np.log(np.where(shares > 0, shares, 1))
    return float(np.einsum("i,ik,ik->", weights_of(batch), shares, logs))


def _read(batch: Batch, theta: np.ndarray, sandwich: Sandwich | None, are_clusters: bool) -> _Sums:
    sums = _Sums(batch.evaluate(theta, None, EXACT_HESSIAN, False), saturated_loglik(batch))
    if sandwich is None:
        return sums
    if batch.clusters is not None and not are_clusters:
        sums.meat = cluster_scores(batch, theta)
    elif are_clusters or sandwich.by_row:
        sums.meat = row_meat(batch, theta, True)
    else:  # A case's score has its class's factor, so its square has that twice.
        factors = sandwich.class_factors
        sums.meat = row_meat(
            batch if factors is None else batch.class_weighted(factors), theta, False
        )
    return sums


def _count_weighted(batch: Batch) -> int:
    return int(np.count_nonzero(weights_of(batch)))
