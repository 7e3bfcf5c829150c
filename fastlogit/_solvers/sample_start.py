"""Starts that are the optimum of a sample of the rows."""

from __future__ import annotations

import numpy as np

from .._core import tuning
from .._core.penalty import Penalty
from .._objective.batch import Batch
from .._objective.objective import Objective
from .control import Control, Solve

MAX_ITER = 15  # It stops before rare columns run away.
LOOSEST_TOLERANCE = 0.5  # However large a sample's error is.
LARGE_SHARE = 0.25  # A sample of more of the rows is fitted nearly as the data would be:
LARGE_TOLERANCE = 1e-3  # to this tolerance,
LARGE_MAX_ITER = 1000  # and with no early stop to speak of.
ROW_CURVATURE = 0.25  # The most that a row of unit weight has: p (1 - p) at p = ½.


def fit_sample(objective: Objective, sample: Batch, solve: Solve, penalty: Penalty) -> np.ndarray:
    """It stops well inside its own sampling error."""
    tol = tuning.SAMPLE_TOLERANCE * objective.shape.n_params / max(sample.shape.rows, 1)
    smaller = Objective(sample, penalty, use_float32=True)
    return solve(smaller, None, Control(min(tol, LOOSEST_TOLERANCE), MAX_ITER, rough=True)).theta


def start_without_reading(objective: Objective, solve: Solve) -> np.ndarray | None:
    """From all the rows that a source has at hand, if they are enough."""
    shape, penalty = objective.shape, objective.penalty
    sample = objective.data.sample(shape.rows)
    is_large = sample.shape.rows > LARGE_SHARE * shape.rows
    if is_large and not penalty.may_diverge()[1 : 1 + shape.columns].any():
        control = Control(LARGE_TOLERANCE, LARGE_MAX_ITER, rough=True)
        return solve(Objective(sample, penalty), None, control).theta
    if sample.shape.rows < min(tuning.ROWS_PER_PARAMETER * shape.n_params, shape.rows):
        return None
    # A level's few rows may be separated in the sample. One row's worth of ridge holds it back.
    ridge = np.zeros(penalty.shape)
    mean_weight = sample.class_weights.sum() / sample.shape.rows
    ridge[1 + shape.dense : 1 + shape.columns] = ROW_CURVATURE * mean_weight
    held = penalty.like(penalty.l2 + ridge, penalty.limits, penalty.pinned)
    return penalty.project(fit_sample(objective, sample, solve, held))
