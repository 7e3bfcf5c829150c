"""The meat of a robust covariance: the spread of the scores of independent units or clusters."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._objective.batch import Batch
from .._objective.evaluation import Data
from .information import submatrix
from .scores import ClusterScores, cluster_scores, cluster_ways, row_meat, rows_are_clusters


class OneClusterError(ValueError):
    """No spread can be estimated."""


class Sandwich(NamedTuple):
    """What the independent observations of robust errors are, where there are no clusters."""

    by_row: bool  # Rows, and not the copies or trials that their weights count.
    class_factors: np.ndarray | None = None  # A part of the weights that counts nothing.


def meats_of(batch: Batch, theta: np.ndarray, sandwich: Sandwich, are_clusters: bool) -> list[Any]:
    """Of logit rows. For each way to cluster: an array, or the clusters' scores."""
    if batch.clusters is None:
        return [row_meat(_with_class_factors(batch, sandwich), theta, sandwich.by_row)]
    *ways, finest = cluster_ways(*batch.clusters)
    last = row_meat(batch, theta, True) if are_clusters else cluster_scores(batch, theta, finest)
    return [*(cluster_scores(batch, theta, way) for way in ways), last]


def _with_class_factors(batch: Batch, sandwich: Sandwich) -> Batch:
    """A case's score has its class's factor, so its square has that twice."""
    if sandwich.by_row or sandwich.class_factors is None or batch.clusters is not None:
        return batch
    return batch.class_weighted(sandwich.class_factors).changed(class_weights=batch.class_weights)


def add_each(first: list[Any], second: list[Any]) -> list[Any]:
    return [*map(operator.iadd, first, second)]


def meat_through(
    data: Data, sandwich: Sandwich, convert: Callable[..., Batch], *args: Any
) -> tuple[np.ndarray, int | None]:
    """Of the binary rows that convert(batch, *args) makes, at zero and without their intercept."""
    rows = data.map(_with_class_factors, sandwich).map(convert, *args)
    size, plain = rows.shape.n_features, Sandwich(sandwich.by_row)
    meats = rows.reduce(
        meats_of, np.zeros((size, 1)), plain, rows_are_clusters(rows), combine=add_each
    )
    return total_meat(rows, meats, np.arange(size)[None] > 0)


def total_meat(data: Data, meats: list[Any], free: np.ndarray) -> tuple[np.ndarray, int | None]:
    """(the meat, the fewest clusters of any way)

    Ways add by inclusion and exclusion (Cameron et al., 2011).
    """
    total: Any = 0
    counts = []
    for way, meat in enumerate(meats, 1):
        if isinstance(meat, ClusterScores):
            counts.append(_require_clusters(len(meat.labels)))
            triangle = meat.meat(data.threads)[np.ix_(free.ravel(), free.ravel())]
            meat = np.triu(triangle) + np.triu(triangle, 1).T
        else:
            meat = submatrix(meat, free)
            if rows_are_clusters(data):
                counts.append(_require_clusters(data.reduce(_count_weighted)))
        correction = counts[-1] / (counts[-1] - 1) if counts else 1
        total = total - (-1) ** way.bit_count() * meat * correction
    return total, min(counts, default=None)


def _require_clusters(count: int) -> int:
    if count < 2:
        raise OneClusterError(
            "clusters has only one group with any weight, and errors need several."
        )
    return count


def _count_weighted(batch: Batch) -> int:
    return int(np.count_nonzero(batch.has_weight()))
