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


def start_in_row_space(objective: Objective, tol: float, solve: Solve) -> np.ndarray | None:
    """With XXᵀ = UᵀU, the n columns of Uᵀ pose the same problem. None where that does not pay.

    Forming XXᵀ loses digits, so the answer is only a start, which is usually within `tol`.
    """
    data, penalty, shape = objective.data, objective.penalty, objective.shape
    n = shape.rows
    if not (isinstance(data, Batch) and 2 * n <= shape.dense == shape.columns and penalty.is_ridge):
        return None
    cost = shape.dense * shape.but(dense=n).gram_time(False) + cholesky_time(n)
    is_even = penalty.pinned is None or (penalty.pinned[1:] == penalty.pinned[-1]).all()
    budget = tuning.ROW_SPACE_BUDGET * shape.iteration_time(False)
    if not is_even or len(data.design.panels) > 1 or cost > budget:
        return None

    (rows,) = data.design.panels
    if data.design.centre is not None:
        rows = (rows - data.design.centre) * data.design.scale
    transposed = Design(shape.dense, (rows.T,))
    factor = weighted_gram(transposed, None, False, data.threads)[1:, 1:].copy()
    if not np.isfinite(factor).all():
        return None
    cholesky(factor, dropping=True)
    inverses = factor.diagonal()
    upper = np.triu(factor, 1) + np.diag(
        np.divide(1, inverses, where=inverses > 0, out=np.zeros(n))
    )

    reduced = data.changed(design=Design(n, (upper.T,)), is_moderate=False)
    pinned = None if penalty.pinned is None else penalty.pinned[: 1 + n]
    smaller = Objective(reduced, Penalty(penalty.l2[: 1 + n], None, pinned))
    theta = solve(smaller, None, Control(tol / 1000, 500, rough=True)).theta

    # The combination a has the same scores: XXᵀa = Uᵀβ.
    slopes = np.vstack([np.zeros(shape.n_scores), theta[1:]])
    combination = reduced.design.apply(slopes)[0].T.copy()
    cholesky_solve(factor, combination)
    slopes[1:] = combination.T
    objective.n_passes += 2
    return penalty.project(np.vstack([theta[0], transposed.apply(slopes, threads=data.threads)[0]]))
