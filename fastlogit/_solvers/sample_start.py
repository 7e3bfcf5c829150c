"""Starts that are the optimum of a sample of the rows."""

from __future__ import annotations

import numpy as np

from .._objective.batch import Batch
from .._objective.objective import Objective
from .._objective.penalty import Penalty
from .control import Control, Solve

ROWS_PER_UNKNOWN = 12  # With fewer, a sample's optimum is a poor start.


def fit_sample(objective: Objective, sample: Batch, solve: Solve) -> np.ndarray:
    """It stops well inside its own sampling error, and before rare columns run away."""
    tol = 0.2 * objective.shape.unknowns / max(sample.shape.rows, 1)
    smaller = Objective(sample, objective.penalty, objective.single)
    return solve(smaller, None, Control(tol, 15, rough=True)).theta


def start_without_reading(objective: Objective, solve: Solve) -> np.ndarray | None:
    """From all the rows that a source has at hand, if they are enough."""
    shape, penalty = objective.shape, objective.penalty
    sample = objective.data.sample(shape.rows)
    if sample.shape.rows < min(ROWS_PER_UNKNOWN * shape.unknowns, shape.rows):
        return None
    # A level's few rows may be separated in the sample. One row's worth of ridge holds it back.
    weight = sample.class_weights.sum() / sample.shape.rows
    with np.errstate(all="ignore"):
        ridge = np.nan_to_num(weight / 4 * sample.design.extents() ** 2, posinf=0)
    ridge[: 1 + shape.dense] = 0
    held = Penalty(shape.width, penalty.l2 + ridge, penalty.limits, penalty.pinned)
    return penalty.project(fit_sample(Objective(sample, held, objective.single), sample, solve))
