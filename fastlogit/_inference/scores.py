"""The spread of the rows' gradients, which is the meat of a sandwich covariance."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .._data.design import Design, Sparse
from .._data.labels import crossed_clusters, encode
from .._data.memory import require_memory
from .._kernels.loss import Meat
from .._kernels.predict import Output
from .._objective.batch import Batch
from .._objective.sketches import weighted_gram


def row_meat(batch: Batch, theta: np.ndarray, as_clusters: bool) -> np.ndarray:
    """Σ weight · score scoreᵀ, laid out as a Hessian. A row that is a cluster has weight²."""
    size, kind = batch.shape.n_features, Meat.BY_ROW if as_clusters else Meat.BY_CASE
    meat = np.empty((batch.shape.pairs, size, size))
    batch.read(batch.threads, False, theta, hessian=meat, meat=kind)
    return meat


@dataclass
class ClusterScores:
    """Each cluster's summed score. A cluster may span batches, so they add up by label."""

    labels: np.ndarray
    sums: np.ndarray  # (clusters, classes, features)

    def __iadd__(self, other: ClusterScores) -> ClusterScores:
        labels, places = np.unique(np.concatenate([self.labels, other.labels]), return_inverse=True)
        if len(labels) > len(self.labels):
            sums = _zero_scores(len(labels), *self.sums.shape[1:])
            sums[places[: len(self.labels)]] = self.sums
            self.labels, self.sums = labels, sums
        self.sums[places[len(places) - len(other.labels) :]] += other.sums
        return self

    def meat(self, threads: int | None) -> np.ndarray:
        """The upper triangle of Σ score scoreᵀ."""
        design = Design(len(self.sums), (self.sums.reshape(len(self.sums), -1),))
        return weighted_gram(design, None, False, threads)[1:, 1:]


def cluster_ways(labels: np.ndarray, codes: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The clusters of each set of the columns, in the order of those sets as binary numbers."""
    names = labels.dtype.names or ()
    for way in range(1, 2 ** len(names) - 1):
        own = [name for bit, name in enumerate(names) if way >> bit & 1]
        parts = [
            encode(np.ascontiguousarray(labels[name]), "clusters", len(labels)) for name in own
        ]
        distinct, places = crossed_clusters(parts)
        yield distinct, places.take(codes)
    yield labels, codes


def cluster_scores(
    batch: Batch, theta: np.ndarray, clusters: tuple[np.ndarray, np.ndarray]
) -> ClusterScores:
    from scipy.sparse import csc_array

    (labels, codes), dense = clusters, 1 + batch.shape.dense
    sums = _zero_scores(len(labels), batch.n_scores, batch.shape.n_features)
    for rows in batch.design.chunks(dense + int(batch.shape.entries) + batch.n_scores):
        part = batch.take(rows)
        residuals = _residuals(part, theta) * weights_of(part)[:, None]
        present, members = np.unique(codes[rows], return_inverse=True)
        columns, sparse = part.design.dense_columns(), part.design.sparse
        for k, line in enumerate(np.ascontiguousarray(residuals.T)):
            adder = csc_array((line, members, np.arange(len(line) + 1)))
            sums[present, k, :dense] += adder @ columns
            if sparse is not None:
                sums[present, k, dense:] += (adder @ Sparse(*sparse).to_csr()).toarray()
    # As if the rows without weight were not there.
    used = np.flatnonzero(np.bincount(codes, batch.weights, len(labels)))
    is_whole = np.array_equal(used, np.arange(len(labels)))
    return ClusterScores(labels, sums) if is_whole else ClusterScores(labels[used], sums[used])


def rows_are_clusters(data: object) -> bool:
    """Such scores need no table."""
    return (
        isinstance(data, Batch)
        and data.clusters is not None
        and np.bincount(data.clusters[1]).max(initial=0) == 1
    )


def require_score_memory(n_clusters: int, n_params: int) -> None:
    require_memory(
        16 * n_clusters * n_params,
        f"The covariance of {n_params:,} coefficients over {n_clusters:,} clusters",
        "Use fewer columns or larger clusters.",
    )


def weights_of(batch: Batch) -> np.ndarray:
    return np.ones(batch.shape.rows) if batch.weights is None else batch.weights


def _zero_scores(n_clusters: int, n_scores: int, size: int) -> np.ndarray:
    require_score_memory(n_clusters, n_scores * size)
    return np.zeros((n_clusters, n_scores, size))


def _residuals(batch: Batch, theta: np.ndarray) -> np.ndarray:
    """Probability minus response, for each row of `theta`'s classes."""
    fitted, _ = batch.design.apply(theta, Output.PROBABILITIES, batch.offset, batch.threads)
    if batch.labels is None:
        return fitted[:, -batch.n_scores :] - batch.shares
    fitted[np.arange(len(fitted)), batch.labels] -= 1
    return fitted[:, -batch.n_scores :]
