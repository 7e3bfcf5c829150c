"""The covariance of the coefficients that the solvers see, from one more read of the data."""

from __future__ import annotations

import operator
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
    cluster_ways,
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
    meats: list[Any]  # For robust errors, for each way to cluster: an array, or clusters' scores.

    def __iadd__(self, other: _Sums) -> _Sums:
        self.likelihood += other.likelihood
        self.saturated += other.saturated
        self.meats = [*map(operator.iadd, self.meats, other.meats)]
        return self


def require_room(data: Data, remedy: str = "") -> None:
    """Refuses before the fit what would fail after it."""
    n_params = data.shape.n_params
    require_memory(
        2 * data.shape.hessian_bytes(),
        f"The information matrix of {n_params:,} coefficients",
        f"{remedy}Fit without covariance, clusters, sampling_weights and firth, or use fewer "
        "columns or classes.",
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
    sums = data.reduce(_read, theta, sandwich, rows_are_clusters(data))
    meat, n_clusters = _add_meats(data, sums.meats, free) if sandwich else (None, None)
    information, covariance = Information(submatrix(sums.likelihood.hessian, free)), None
    if not information.is_singular:
        covariance = information.inverse() if meat is None else information.sandwich(meat)
    return Estimate(covariance, n_clusters, -sums.likelihood.loss, sums.saturated)


def robust_meat(data: Data, sandwich: Sandwich, *convert: Any) -> tuple[np.ndarray, int | None]:
    """Of binary rows at zero, without their intercept, and the fewest clusters.

    `convert` is a function that makes such rows of each batch, and its other arguments.
    """
    if convert and isinstance(data, Batch):
        data, convert = data.map(*convert), ()
    meats, size = data.reduce(
        _meats_at_zero, sandwich, rows_are_clusters(data), convert, combine=_add_at_zero
    )
    return _add_meats(data, meats, np.arange(size)[None] > 0)


def _meats_at_zero(batch: Batch, sandwich: Sandwich, are_clusters: bool, convert: Any) -> Any:
    batch = convert[0](batch, *convert[1:]) if convert else batch
    size = batch.shape.n_features
    return _meats(batch, np.zeros((size, 1)), sandwich, are_clusters), size


def _add_at_zero(first: Any, second: Any) -> Any:
    return [*map(operator.iadd, first[0], second[0])], first[1]


def _add_meats(data: Data, meats: list[Any], free: np.ndarray) -> tuple[np.ndarray, int | None]:
    """And the fewest clusters. Ways add by inclusion and exclusion (Cameron et al., 2011)."""
    total: Any = 0
    counts = []
    for way, meat in enumerate(meats, 1):
        if isinstance(meat, ClusterScores):
            counts.append(require_clusters(len(meat.labels)))
            triangle = meat.meat(data.threads)[np.ix_(free.ravel(), free.ravel())]
            meat = np.triu(triangle) + np.triu(triangle, 1).T
        else:
            meat = submatrix(meat, free)
            counts += (
                [require_clusters(data.reduce(_count_weighted))] if rows_are_clusters(data) else []
            )
        total = total - (-1) ** way.bit_count() * meat * (
            counts[-1] / (counts[-1] - 1) if counts else 1
        )
    return total, min(counts, default=None)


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
    meats = [] if sandwich is None else _meats(batch, theta, sandwich, are_clusters)
    return _Sums(batch.evaluate(theta, None, EXACT_HESSIAN, False), saturated_loglik(batch), meats)


def _meats(batch: Batch, theta: np.ndarray, sandwich: Sandwich, are_clusters: bool) -> list[Any]:
    if batch.clusters is not None:
        *ways, finest = cluster_ways(*batch.clusters)
        last = (
            row_meat(batch, theta, True) if are_clusters else cluster_scores(batch, theta, finest)
        )
        return [*(cluster_scores(batch, theta, way) for way in ways), last]
    if sandwich.by_row:
        return [row_meat(batch, theta, True)]
    factors = sandwich.class_factors  # A case's score has its class's, so its square has it twice.
    return [row_meat(batch if factors is None else batch.class_weighted(factors), theta, False)]


def _count_weighted(batch: Batch) -> int:
    return int(np.count_nonzero(weights_of(batch)))
