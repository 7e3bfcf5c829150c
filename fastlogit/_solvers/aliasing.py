"""Finds the unpenalised columns that are combinations of earlier ones."""

from __future__ import annotations

import numpy as np

from .._kernels.linalg import cholesky, cholesky_solve
from .._kernels.predict import Output
from .._objective.batch import Batch, weighted_gram
from .._objective.costs import cholesky_time, memory_limit
from .._objective.objective import NonFiniteError, Objective


def aliased_features(objective: Objective) -> np.ndarray:
    """A healthy fit pays for one small sample: if that has full rank, so has the data."""
    data, shape = objective.data, objective.shape
    features = np.flatnonzero(objective.penalty.unrestricted())
    size = len(features)
    allowance = max(2e9, 100 * shape.iteration_time(False))
    if not features.any() or 32 * size**2 > memory_limit() / 4 or cholesky_time(size) > allowance:
        return features[:0]

    if shape.overhead or shape.rows > 8 * size + 2000:
        # A larger sample misses fewer rare levels, which may save a costly read.
        rows = 2 * size + 500 + int(shape.overhead / shape.gram_time(False))
        dropped, relations = _relations(_gram(data.sample(rows), features))
        if not len(dropped):
            return features[:0]
        features = features[relations.any(axis=1)]
    objective.n_passes += 1
    dropped, relations = _relations(data.reduce(_gram, features))
    if not len(dropped):
        return features[:0]

    # One huge row makes a Gram matrix look singular, so each relation is checked row by row.
    objective.n_passes += 1
    vectors = np.zeros((shape.size, len(dropped)))
    vectors[features] = relations
    errors, involved = data.reduce(_relative_errors, vectors)
    return features[dropped[errors <= 1e-3 * involved]]


def _gram(batch: Batch, features: np.ndarray) -> np.ndarray:
    """Rank depends on which rows have weight, and not on how much."""
    weights = None if batch.weights is None else (batch.weights > 0).astype(float)
    if 2 * len(features) > batch.shape.size:
        gram = weighted_gram(batch.design, weights, False, batch.threads)
        return gram[np.ix_(features, features)]
    columns = features[features > 0] - 1
    gram = np.zeros((1 + len(columns),) * 2)
    for rows in batch.design.chunks(min(len(columns), batch.shape.dense + 1)):
        part = batch.design.take(rows).select(columns)
        gram += weighted_gram(
            part, None if weights is None else weights[rows], False, batch.threads
        )
    return gram[-len(features) :, -len(features) :].copy()


def _relations(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The dependent features, and for each a column of weights that sums the features to zero."""
    sizes = np.sqrt(gram.diagonal())
    if not np.isfinite(sizes).all():
        raise NonFiniteError
    factor = gram.copy()
    cholesky(factor, dropping=True)
    dropped = np.flatnonzero(factor.diagonal() == 0)
    relations = (
        np.ascontiguousarray((np.triu(gram) + np.triu(gram, 1).T)[dropped])
        if len(dropped)
        else gram[:0]
    )
    cholesky_solve(factor, relations)
    relations[abs(relations) * sizes <= 1e-7 * sizes[dropped, None]] = 0
    relations[np.arange(len(dropped)), dropped] = -1
    return dropped, relations.T


def _relative_errors(batch: Batch, vectors: np.ndarray) -> np.ndarray:
    """For each relation: the sum of its relative errors, and the rows that it involves."""
    totals, squares = np.zeros((2, vectors.shape[1])), np.square(vectors)
    for rows in batch.design.chunks(vectors.shape[1]):
        design = batch.design.take(rows)
        errors = abs(design.apply(vectors, threads=batch.threads)[0])
        terms = np.sqrt(design.apply(squares, Output.SQUARED_SCORES, threads=batch.threads)[0])
        involved = terms > 0
        if batch.weights is not None:
            involved &= batch.weights[rows, None] > 0
        totals[0] += np.divide(errors, terms, out=np.zeros_like(errors), where=involved).sum(axis=0)
        totals[1] += involved.sum(axis=0)
    return totals
