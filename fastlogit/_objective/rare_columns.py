"""Sparse columns with one entry or none. In text they are often most of the columns."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._data.design import Design, Sparse
from .._kernels.columns import survey_columns
from .batch import Batch
from .objective import Objective

# Merging pays for its copy of X if the coefficients that it saves are at least
SAVED_PER_ENTRY = 0.125  # so many for each entry of X,
SAVED_FOR_SETUP = 20_000  # and so many more for its fixed cost,
LEAST_SAVED_SHARE = 0.125  # and are also this share of them all.
LARGEST_MERGED = 1e100  # Merging squares the entries, which must stay far from overflow.
PASSES = 2  # Over X: one to count each column's entries, and one to copy.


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
        wide[self.kept] = theta[: len(self.kept)]
        wide[self.lone] = self.merge.T @ theta[len(self.kept) :]
        return wide


def merge_rare_columns(objective: Objective) -> Merged | None:
    """None where it would not pay for its copy of X."""
    data, penalty, shape = objective.data, objective.penalty, objective.shape
    if shape.dense or not isinstance(data, Batch) or not penalty.is_ridge:
        return None
    coefficients = shape.rows * shape.entries * SAVED_PER_ENTRY + SAVED_FOR_SETUP
    fewest_saved = max(coefficients / shape.n_scores, LEAST_SAVED_SHARE * shape.n_features)
    if shape.columns < fewest_saved:
        return None
    counts, extents = survey_columns(data.design)
    is_rare = (counts <= 1) & (extents < LARGEST_MERGED)
    if penalty.pinned is not None:
        is_rare &= ~penalty.pinned[1:].all(axis=1)
    kept = np.flatnonzero(~is_rare)
    lone = np.flatnonzero(is_rare & (counts == 1))
    most_merged = min(len(lone), shape.rows)
    saved = shape.columns - len(kept) - most_merged
    if saved < fewest_saved or not len(kept):
        return None
    design, merge = _merged(data, kept, lone)
    kept = np.append(0, 1 + kept)  # From columns to features, of which the intercept is the first.
    lone = 1 + lone
    narrower = Objective(
        data.changed(design=design),
        penalty.select(np.append(kept, lone[: merge.shape[0]])),
        objective.use_float32,
    )
    narrower.n_passes = objective.n_passes + PASSES
    return Merged(narrower, shape.n_features, kept=kept, lone=lone, merge=merge)


def _merged(data: Batch, kept: np.ndarray, lone: np.ndarray) -> tuple[Design, Any]:
    """The `kept` columns, then one for each row's `lone` ones. Also, the merging unit rows."""
    from scipy import sparse

    n = data.shape.rows
    common = data.design.select(kept, data.threads)
    if not len(lone):
        return common, sparse.csr_array((0, 0))
    own = data.design.select(lone, data.threads).sparse.to_csr().astype(float)
    norms = np.sqrt(own.power(2).sum(axis=1))
    rows = np.flatnonzero(norms)
    merged = sparse.csr_array((norms[rows], (rows, np.arange(len(rows)))), (n, len(rows)))
    both = sparse.hstack([common.sparse.to_csr(), merged], format="csr")
    return Design(n, (), Sparse.of(both)), sparse.diags_array(1 / norms[rows]) @ own[rows]
