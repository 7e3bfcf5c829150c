"""Sparse columns with one entry or none. In text they are often most of the columns."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._data.design import Design, Sparse
from .._kernels.columns import survey_columns
from .batch import Batch
from .objective import Objective


class Merged(NamedTuple):
    """Under L2 a row's own columns act as one, and empty ones as none.

    So a narrower problem has the same objective, and the same optimum.
    """

    objective: Objective
    n_features: int  # Of the original.
    kept: np.ndarray
    lone: np.ndarray
    merge: Any  # A unit row for each merged column, over the `lone` features.

    def narrow(self, theta: np.ndarray) -> np.ndarray:
        return np.vstack([theta[self.kept], self.merge @ theta[self.lone]])

    def widen(self, theta: np.ndarray) -> np.ndarray:
        wide = np.zeros((self.n_features, theta.shape[1]))
        wide[self.kept], wide[self.lone] = (
            theta[: len(self.kept)],
            self.merge.T @ theta[len(self.kept) :],
        )
        return wide


def merge_rare_columns(objective: Objective) -> Merged | None:
    """None where it would not pay for its copy of X."""
    data, penalty, shape = objective.data, objective.penalty, objective.shape
    worthwhile = max(
        (shape.rows * shape.entries / 8 + 20_000) / shape.n_scores, shape.n_features / 8
    )
    if (
        shape.dense
        or shape.columns < worthwhile
        or not (isinstance(data, Batch) and penalty.is_ridge)
    ):
        return None
    counts, extents = survey_columns(data.design)
    is_rare = (counts < 2) & (extents < 1e100)
    if penalty.pinned is not None:
        is_rare &= ~penalty.pinned[1:].all(axis=1)
    kept, lone = np.flatnonzero(~is_rare), np.flatnonzero(is_rare & (counts == 1))
    if shape.columns - len(kept) - min(len(lone), shape.rows) < worthwhile or not len(kept):
        return None
    design, merge = _merged(data, kept, lone)
    kept, lone = np.append(0, 1 + kept), 1 + lone
    narrower = Objective(
        data.changed(design=design),
        penalty.select(np.append(kept, lone[: merge.shape[0]])),
        objective.use_float32,
    )
    narrower.n_passes = objective.n_passes + 2
    return Merged(narrower, shape.n_features, kept, lone, merge)


def _merged(data: Batch, kept: np.ndarray, lone: np.ndarray) -> tuple[Design, Any]:
    """The `kept` columns, then one for each row's `lone` ones. Also, the merging unit rows."""
    from scipy import sparse

    n, common = data.shape.rows, data.design.select(kept, data.threads)
    if not len(lone):
        return common, sparse.csr_array((0, 0))
    own = data.design.select(lone, data.threads).sparse.to_csr().astype(float)
    norms = np.sqrt(own.power(2).sum(axis=1))
    rows = np.flatnonzero(norms)
    merged = sparse.csr_array((norms[rows], (rows, np.arange(len(rows)))), (n, len(rows)))
    both = sparse.hstack([common.sparse.to_csr(), merged], format="csr")
    return Design(n, (), Sparse.of(both)), sparse.diags_array(1 / norms[rows]) @ own[rows]
