"""Starts that are the optimum of a sample of the rows."""

from __future__ import annotations

import numpy as np

from .._core import tuning
from .._core.penalty import Penalty
from .._objective.batch import Batch
from .._objective.objective import Objective
from .control import Control, Solve

MAX_ITER = 15  # It stops before rare columns run away.


def fit_sample(objective: Objective, sample: Batch, solve: Solve, penalty: Penalty) -> np.ndarray:
    """It stops well inside its own sampling error."""
    tol = tuning.SAMPLE_TOLERANCE * objective.shape.n_params / max(sample.shape.rows, 1)
    smaller = Objective(sample, penalty, True)
    return solve(smaller, None, Control(min(tol, 0.5), MAX_ITER, rough=True)).theta


def start_without_reading(objective: Objective, solve: Solve) -> np.ndarray | None:
    """From all the rows that a source has at hand, if they are enough."""
    shape, penalty = objective.shape, objective.penalty
    sample = objective.data.sample(shape.rows)
    if (
        4 * sample.shape.rows > shape.rows
        and not penalty.may_diverge()[1 : 1 + shape.columns].any()
    ):
        return solve(Objective(sample, penalty), None, Control(1e-3, 1000, rough=True)).theta
    if sample.shape.rows < min(tuning.ROWS_PER_PARAMETER * shape.n_params, shape.rows):
        return None
    # A level's few rows may be separated in the sample. One row's worth of ridge holds it back.
    ridge = np.zeros(penalty.shape)
    ridge[1 + shape.dense : 1 + shape.columns] = sample.class_weights.sum() / sample.shape.rows / 4
    held = penalty.like(penalty.l2 + ridge, penalty.limits, penalty.pinned)
    return penalty.project(fit_sample(objective, sample, solve, held))
