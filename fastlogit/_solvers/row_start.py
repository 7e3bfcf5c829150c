"""Far more columns than rows, under L2: the optimum is a combination of the rows."""

from __future__ import annotations

import numpy as np

from .._core import tuning
from .._core.penalty import Penalty
from .._data.design import Design
from .._kernels.linalg import cholesky, cholesky_solve
from .._objective.batch import Batch
from .._objective.costs import cholesky_time
from .._objective.objective import Objective
from .._objective.sketches import weighted_gram
from .control import Control, Solve

COLUMNS_PER_ROW = 2  # With fewer, the problem in the rows is not much smaller.
TIGHTENING = 1000  # It is solved to `tol` over this, so that its answer can be proved as it is.
MAX_ITER = 500  # For that problem.
USUAL_ROWS = 15  # Their median stands for the rest.
PASSES = 2  # Over X: one for XXᵀ, and one to combine the rows.


def start_in_row_space(objective: Objective, tol: float, solve: Solve) -> np.ndarray | None:
    """With XXᵀ = UᵀU, the n columns of Uᵀ pose the same problem. None where that does not pay.

    Forming XXᵀ loses digits, so the answer is only a start, which is usually within `tol`.
    """
    data, penalty, shape = objective.data, objective.penalty, objective.shape
    if not isinstance(data, Batch) or not _suits_row_space(objective, data):
        return None

    (rows,) = data.design.panels
    if data.design.centre is not None:
        rows = (rows - data.design.centre) * data.design.scale
    # With no intercept the columns keep their means, which would swamp XXᵀ. The rows' span is also
    # within that of a usual row and their differences from it.
    keeps_means = not penalty.is_movable()[0].any()
    if keeps_means:
        usual = np.median(rows[:USUAL_ROWS], axis=0).astype(np.float64)
        rows = np.vstack([usual, rows - usual])
    n = len(rows)
    transposed = Design(shape.dense, (rows.T,))
    factor = weighted_gram(transposed, None, False, data.threads)[1:, 1:].copy()
    if not np.isfinite(factor).all():
        return None
    cholesky(factor, dropping=True)
    inverses = factor.diagonal()
    diagonal = np.divide(1, inverses, where=inverses > 0, out=np.zeros(n))
    lower = (np.triu(factor, 1) + np.diag(diagonal)).T

    coordinates = lower[1:] + lower[0] if keeps_means else lower
    reduced = data.changed(design=Design(shape.rows, (coordinates,)), is_moderate=False)
    pinned = None if penalty.pinned is None else penalty.pinned[: 1 + n]
    smaller = Objective(reduced, Penalty(penalty.l2[: 1 + n], None, pinned))
    theta = solve(smaller, None, Control(tol / TIGHTENING, MAX_ITER, rough=True)).theta

    # The combination a has the same scores: XXᵀa = Uᵀβ.
    slopes = np.vstack([np.zeros(shape.n_scores), theta[1:]])
    combination = Design(n, (lower,)).apply(slopes)[0].T.copy()
    cholesky_solve(factor, combination)
    slopes[1:] = combination.T
    objective.n_passes += PASSES
    return penalty.project(np.vstack([theta[0], transposed.apply(slopes, threads=data.threads)[0]]))


def _suits_row_space(objective: Objective, data: Batch) -> bool:
    penalty, shape = objective.penalty, objective.shape
    is_dense = shape.dense == shape.columns
    is_wide = shape.columns >= COLUMNS_PER_ROW * shape.rows
    if not (is_dense and is_wide and penalty.is_ridge) or len(data.design.panels) > 1:
        return False
    are_pinned_alike = penalty.pinned is None or (penalty.pinned[1:] == penalty.pinned[-1]).all()
    column_time = shape.but(dense=shape.rows).gram_time(use_float32=False)
    cost = shape.dense * column_time + cholesky_time(shape.rows)
    budget = tuning.ROW_SPACE_BUDGET * shape.iteration_time(use_float32=False)
    return bool(are_pinned_alike) and cost <= budget
