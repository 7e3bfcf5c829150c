"""Along a lasso path, one Hessian serves all the strengths that share a working set."""

from __future__ import annotations

import numpy as np

from .._core import tuning
from .._core.preconditioner import Dense
from .._core.sliding import Sliding
from .._objective.batch import Batch
from .._objective.costs import cholesky_time
from .._objective.objective import Objective, WarmStart
from .plans import sketches_in_float32

FACTORINGS = 2  # A sliding factor and its updates are priced as so many factorisations.


def note_passes(objective: Objective, warm: WarmStart) -> None:
    """After a point of the path. The passes that a factor would have saved pay for the next."""
    saved_passes = objective.n_passes - tuning.SLIDING_PASSES
    saved = saved_passes * objective.shape.iteration_time(use_float32=False)
    warm.sliding_budget = max(warm.sliding_budget, tuning.SLIDING_POINTS * saved)


def slide(
    objective: Objective, warm: WarmStart, theta: np.ndarray, curvature: float
) -> Sliding | None:
    """`curvature` is the intercepts'. None where a factor would cost more than it saves."""
    shape, penalty = objective.shape, objective.penalty
    if not penalty.suits_coordinate_descent or not curvature > 0:
        return None
    if warm.sliding is None:
        use_float32 = sketches_in_float32(objective)
        cost = shape.rows * shape.pairs * shape.gram_time(use_float32)
        cost += FACTORINGS * cholesky_time(shape.n_params)
        products = shape.rows * (shape.dense + shape.entries) * shape.n_scores
        is_too_large = shape.n_params**2 > tuning.SLIDING_SIZE * products
        if cost > warm.sliding_budget or is_too_large:
            return None
        objective.n_passes += 1
        pairs = objective.data.reduce(Batch.hessian, theta, use_float32)
        warm.sliding = Sliding(Dense(penalty).load(pairs)), curvature
    preconditioner, curvature_at_build = warm.sliding
    return preconditioner.serve(penalty, curvature / curvature_at_build)
