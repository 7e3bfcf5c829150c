"""Finds the unpenalised columns that are combinations of earlier ones."""

from __future__ import annotations

import numpy as np

from .._core.penalty import Penalty
from .._objective.batch import Batch
from .._objective.evaluation import Data
from .null_space import null_space


def aliased_features(data: Data, penalty: Penalty) -> tuple[np.ndarray, bool]:
    """Those features, and whether they are all: very wide data may have too many to name."""
    free = penalty.is_unpenalised() & penalty.is_unbounded()
    features = np.flatnonzero(free.any(axis=1))
    if not features.any():
        return features[:0], True
    ties, rows = data.map(_weighted_alike), data.shape.rows
    # Once the first columns span the rows, all the later ones depend on them.
    for count in (rows + rows // 8 + 8, len(features))[2 * rows + 8 > len(features) :]:
        chosen = np.zeros((len(free), 1), bool)
        chosen[features[:count]] = True
        space = null_space(ties, chosen)
        if count == len(features) or (chosen & ~space.dependent).sum() == ties.reduce(_count_rows):
            break
    return np.append(np.flatnonzero(space.dependent), features[count:]), space.basis is not None


def level_direction(data: Data, is_free: np.ndarray) -> np.ndarray:
    """A change of these features that moves no row's score, and that involves all that can be."""
    return null_space(data.map(_weighted_alike), is_free[:, None]).generic()


def _weighted_alike(batch: Batch) -> Batch:
    """Rank depends on which rows have weight, and not on how much."""
    is_used = np.ones(batch.shape.rows) if batch.weights is None else batch.weights > 0
    return batch.flat(weights=is_used.astype(float))


def _count_rows(batch: Batch) -> int:
    return int(np.count_nonzero(batch.weights))  # type: ignore[arg-type]
