"""Finds the columns in which a few rows outweigh all the others."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._objective.objective import Objective


class Typical(NamedTuple):
    """What a sample says of the columns."""

    diagonal: np.ndarray  # Of the Hessian, as a multiple of the intercept's.
    largest_entry: float  # That a sparse column may hold without suspicion.


def typical_columns(objective: Objective, theta: np.ndarray) -> Typical:
    sample = objective.data.sample(600)
    thirds = [sample.take(np.s_[i::3]).diagonal(theta, objective.single) for i in range(3)]
    diagonal = np.sum(thirds, axis=2).min(axis=0)
    # A column that is missing from the sample is rare, which is no spike in itself.
    diagonal[diagonal == 0] = np.median(diagonal[diagonal > 0]) if diagonal.any() else 0
    sparse, usual = sample.design.sparse, 0.0
    if sparse and sparse.values is None:
        usual = np.inf  # Categorical codes are all ones.
    elif sparse and len(sparse.values):
        usual = float(np.median(np.abs(sparse.values[:2000])))
    return Typical(diagonal / (diagonal[0] or 1), 30 * usual)


def has_spikes(objective: Objective, diagonal: np.ndarray, typical: Typical) -> bool:
    penalty, sparse = objective.penalty, np.s_[1 + objective.shape.dense :]
    suspects = (diagonal / 300 > typical.diagonal * diagonal[0] + penalty.l2) & penalty.movable()
    if suspects[sparse].any():
        # The sample holds a few entries of each sparse column, which may be small by chance.
        is_large = typical.largest_entry < np.inf and objective.extents > typical.largest_entry
        suspects[sparse] &= (is_large | penalty.unpenalised())[sparse]
    return bool(suspects.any())
