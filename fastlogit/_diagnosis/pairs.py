"""A row's loss falls along a direction when its own class gains on another: a pair's margin.

Arrays here are (rows, classes), with a column for the first of two classes too.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .._data.targets import all_shares
from .._kernels.predict import Output
from .._objective.batch import Batch

RULED_OUT = -1e30  # An offset that leaves a class no probability, and is finite in float32.
ROUNDING = 1e-6  # Of a margin, beside the terms that it is the sum of.
SATURATED = 40.0  # A margin whose loss is lost in rounding.


def own_classes(batch: Batch) -> np.ndarray:
    if batch.labels is None:
        return all_shares(batch.shares) > 0
    return batch.labels[:, None] == np.arange(max(batch.n_scores, 2))


def live_pairs(batch: Batch) -> np.ndarray:
    """The classes that can have a probability, in the rows that have weight."""
    live = np.ones((batch.shape.rows, max(batch.n_scores, 2)), bool)
    if batch.offset is not None and batch.n_scores > 1:
        live = batch.offset > RULED_OUT / 2
    return live if batch.weights is None else live & (batch.weights[:, None] > 0)


def saturated_pairs(batch: Batch, theta: np.ndarray, level: float) -> np.ndarray:
    """The wrong classes whose weight times probability is at most `level`."""
    fitted = batch.design.apply(theta, Output.PROBABILITIES, batch.offset, batch.threads)[0]
    fitted *= 1 if batch.weights is None else batch.weights[:, None]
    return (fitted <= level) & ~own_classes(batch) & live_pairs(batch)


def _margins(batch: Batch, theta: np.ndarray, offset: np.ndarray | None = None) -> np.ndarray:
    scores = batch.design.apply(theta, offset=offset, threads=batch.threads)[0]
    if batch.n_scores == 1:
        scores = np.hstack([np.zeros_like(scores), scores])
    return np.where(own_classes(batch), scores, np.inf).min(axis=1, keepdims=True) - scores


def margins_along(batch: Batch, direction: np.ndarray) -> np.ndarray:
    """Zero within rounding, and for pairs that are not live."""
    squares = np.square(abs(direction).max(axis=1, keepdims=True))
    terms = np.sqrt(batch.design.apply(squares, Output.SQUARED_SCORES, threads=batch.threads)[0])
    margins = _margins(batch, direction)
    return np.where(live_pairs(batch) & (abs(margins) > ROUNDING * terms), margins, 0)


def count_margins(batch: Batch, direction: np.ndarray) -> np.ndarray:
    """How many pairs gain along the direction, and how many lose."""
    margins = margins_along(batch, direction)
    return np.array([(margins > 0).sum(), (margins < 0).sum()])


def saturating_length(batch: Batch, theta: np.ndarray, direction: np.ndarray) -> float:
    """How far from `theta` the pairs that gain along the direction have no loss left."""
    gains = margins_along(batch, direction)
    lacking = SATURATED - _margins(batch, theta, batch.offset)[gains > 0]
    return float((lacking / gains[gains > 0]).max(initial=0))


def without_separated(batch: Batch, direction: np.ndarray) -> Batch:
    """The rows in the limit along a separating direction."""
    return _without(batch, margins_along(batch, direction) > 0, batch.weights, batch.offset)


def without_saturated(batch: Batch, theta: np.ndarray, level: float) -> Batch:
    return _without(batch, saturated_pairs(batch, theta, level), batch.weights, batch.offset)


def as_ties(batch: Batch, theta: np.ndarray | None = None, level: float = 0) -> Batch:
    """Rows whose Hessian at zero is singular just along the directions that move no margin.

    Pairs that are saturated at `theta` do not count. Nor does the size of a weight.
    """
    live = live_pairs(batch)
    if theta is not None:
        live &= ~saturated_pairs(batch, theta, level)
    return _without(batch, ~live, (live.sum(axis=1) > 1).astype(float), None)


def _without(batch: Batch, pairs: np.ndarray, weights: Any, offset: Any) -> Batch:
    if batch.n_scores == 1:
        weights = np.where(pairs.any(axis=1), 0.0, 1 if weights is None else weights)
    else:
        offset = np.where(pairs, RULED_OUT, 0 if offset is None else offset)
    return batch.changed(weights=weights, offset=offset)


def pair_rows(batch: Batch, theta: np.ndarray, level: float) -> list[Any]:
    """A sparse matrix that gives the margins of the saturated pairs from a flattened direction.

    With an infinite `level` it has every pair.
    """
    from scipy import sparse

    own = own_classes(batch)
    rows, others = np.nonzero(saturated_pairs(batch, theta, level))
    firsts = own.argmax(axis=1)[rows]
    if level == np.inf:  # Classes that share a row must stay level.
        shared, second = np.nonzero(own & live_pairs(batch) & (own.cumsum(axis=1) > 1))
        first = own.argmax(axis=1)[shared]
        rows = np.concatenate([rows, shared, shared])
        firsts, others = (
            np.concatenate([firsts, first, second]),
            np.concatenate([others, second, first]),
        )
    entries, n_scores = batch.design.take(rows, batch.threads).to_csr().tocoo(), batch.n_scores
    shape = len(rows), batch.shape.n_params

    def scores_of(classes: np.ndarray) -> Any:
        places = (classes - (n_scores == 1))[entries.row]
        values = entries.data * (places >= 0)
        return sparse.csr_array(
            (values, (entries.row, entries.col * n_scores + places.clip(0))), shape
        )

    return [scores_of(firsts) - scores_of(others)]
