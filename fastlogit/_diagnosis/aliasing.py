"""Finds the unpenalised columns that are combinations of earlier ones."""

from __future__ import annotations

import math

import numpy as np

from .._core.penalty import Penalty
from .._objective.batch import Batch
from .._objective.evaluation import Data
from .null_space import null_space, sample_has_full_rank

SPARE_COLUMNS = 8  # Beyond an eighth more than the rows, which nearly always span those.


def aliased_features(data: Data, penalty: Penalty) -> tuple[np.ndarray, bool]:
    """Those features, and whether they are all: very wide data may have too many to name."""
    free = (penalty.is_unpenalised() & penalty.is_unbounded())[: 1 + data.shape.columns]
    is_free = free.any(axis=1, keepdims=True)
    features = np.flatnonzero(is_free)
    if not features.any():
        return features[:0], True
    # The ties of groups are a copy of X, which healthy columns are spared.
    if data.family.has_groups and sample_has_full_rank(data, _rank_rows, is_free):
        return features[:0], True
    ties = data.map(_rank_rows)
    if len(later := _beyond_the_span(ties, features)):
        is_early = is_free.copy()
        is_early[later] = False
        space = null_space(ties, is_early)
        if (is_early & ~space.dependent).sum() == ties.reduce(_count_rows):
            return np.append(np.flatnonzero(space.dependent), later), space.basis is not None
    space = null_space(ties, is_free)
    return np.flatnonzero(space.dependent), space.basis is not None


def _beyond_the_span(ties: Data, features: np.ndarray) -> np.ndarray:
    """The features after some that are likely to span the rows. If those do, these all depend."""
    shape = ties.shape
    if len(features) < 2 * shape.rows + SPARE_COLUMNS or ties.block is not None:
        return features[:0]
    count = shape.rows + shape.rows // 8 + SPARE_COLUMNS
    # With under log(rows) entries in a row, some row has none among them.
    entries = min(shape.dense, count) + shape.entries * count / shape.columns
    return features[count:] if entries > math.log(shape.rows) else features[:0]


def level_direction(data: Data, is_free: np.ndarray) -> np.ndarray:
    """A change of these features that moves no row's score, and that involves all that can be."""
    of_design = is_free[: 1 + data.shape.columns, None]
    found = null_space(data.map(_rank_rows), of_design).generic()
    return np.pad(found, ((0, data.shape.thresholds), (0, 0)))


def _rank_rows(batch: Batch) -> Batch:
    """Rank depends on which rows have weight, and not on how much."""
    return batch.family.rank_rows(batch)


def _count_rows(batch: Batch) -> int:
    return int(np.count_nonzero(batch.has_weight()))
