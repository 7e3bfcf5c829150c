"""Sparse columns with one entry or none. In text they are often most of the columns."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._data.design import Design, Sparse
from .._kernels.columns import survey_columns
from .._objective.batch import Batch
from .._objective.objective import Objective
from .control import Control, Solution, Solve


def solve_without_rare_columns(
    objective: Objective, start: np.ndarray | None, control: Control, solve: Solve
) -> Solution | None:
    """Under L2, a row's own columns act as one, and empty ones as none.

    So a narrower problem has the same optimum. None where it would not pay for its copy of X.
    """
    data, penalty, shape = objective.data, objective.penalty, objective.shape
    worthwhile = max((shape.rows * shape.entries / 8 + 20_000) / shape.width, shape.size / 8)
    if (
        shape.dense
        or shape.columns < worthwhile
        or not (isinstance(data, Batch) and penalty.is_ridge)
    ):
        return None
    counts, extents = survey_columns(data.design)
    is_rare = (counts < 2) & penalty.movable()[1:] & (extents < 1e100)
    kept, lone = np.flatnonzero(~is_rare), np.flatnonzero(is_rare & (counts == 1))
    if shape.columns - len(kept) - min(len(lone), shape.rows) < worthwhile or not len(kept):
        return None

    design, merge = _merged(data, kept, lone)
    features = np.append(0, 1 + kept)
    terms = penalty.select(np.append(features, 1 + lone[: merge.shape[0]]))
    narrower = Objective(data.changed(design=design), terms)
    if start is not None:
        start = np.vstack([start[features], merge @ start[1 + lone]])
    solution = solve(narrower, start, control)
    objective.n_passes += narrower.n_passes + 2
    theta = np.zeros(penalty.shape)
    theta[features] = solution.theta[: len(features)]
    theta[1 + lone] = merge.T @ solution.theta[len(features) :]
    return solution._replace(theta=theta)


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
