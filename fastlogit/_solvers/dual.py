"""Wide sparse rows under L2, where the core's own vectors would take longer than its passes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._core import tuning
from .._core.certificate import Proof
from .._core.penalty import Penalty
from .._core.solver import null_start
from .._kernels.columns import survey_columns
from .._kernels.dual import DualAscent
from .._objective.batch import Batch
from .._objective.dual_bound import prove_by_chances
from .._objective.objective import Objective
from .control import Control, Iteration, Solution

FLOAT32_TOLERANCE = 1e-10  # Under it, steps are mostly rounding.
WINDOW = 3  # Epochs over which the rate is judged.
LEAST_ASPECT = 0.5  # Columns for each row. Its probabilities then take about the result's memory.


def suits_dual_ascent(objective: Objective, control: Control) -> bool:
    data, shape = objective.data, objective.shape
    aspect = min(tuning.DUAL_WIDTH * shape.entries / shape.n_scores, tuning.DUAL_ASPECT)
    fewest_columns = shape.rows * max(aspect, LEAST_ASPECT)
    if shape.dense or shape.columns < fewest_columns:
        return False
    if control.rough or control.method != "auto" or control.max_iter <= WINDOW:
        return False
    if control.polish and shape.n_scores == 1:
        return False
    if not isinstance(data, Batch) or not data.is_moderate or data.has_offset:
        return False
    if not data.class_weights.all() or not _is_plain_ridge(objective.penalty):
        return False
    used_columns = int(np.count_nonzero(survey_columns(data.design)[0]))
    return used_columns >= fewest_columns


def _is_plain_ridge(penalty: Penalty) -> bool:
    """One L2 for all the columns, with intercepts that are all free or else all pinned."""
    if not penalty.is_ridge:
        return False
    if penalty.pinned is None:
        return bool(penalty.l2[0, 0] == 0)
    return bool(penalty.pinned[0].all() and not penalty.pinned[1:].any())


def ascend(objective: Objective, control: Control) -> Solution:
    """Where it crawls, as on badly scaled columns, it stalls early and leaves only a start."""
    theta, proof = _run_epochs(objective, control)
    if proof is None:
        return Solution(theta, math.inf, "stalled", math.inf)
    iteration = Iteration(proof.value, proof.gap, objective.n_passes)
    control.history.append(iteration)
    is_stopped = control.callback and control.callback(iteration, theta)
    status = "stopped" if is_stopped else "converged"
    return Solution(theta, proof.value, status, proof.gap, proof=proof)


def _run_epochs(objective: Objective, control: Control) -> tuple[np.ndarray, Proof | None]:
    """The coefficients that it reaches, and their proof if it finds one."""
    penalty = objective.penalty
    data: Any = objective.data
    is_only_a_start = control.polish or control.tol < FLOAT32_TOLERANCE
    tol = FLOAT32_TOLERANCE if is_only_a_start else control.tol
    intercepts = None
    if penalty.pinned is None:
        intercepts = null_start(objective.loss, penalty.select([0]))[0]
    ascent = DualAscent(data, penalty.l2[1, 0], intercepts)

    moves = [ascent.epoch()]  # How far each epoch moved, which falls as the gap does.
    max_epochs = min(tuning.DUAL_EPOCHS, control.max_iter)
    lead, proved = tuning.DUAL_LEAD, None
    while 0 < moves[-1] < math.inf and len(moves) < max_epochs:
        moves.append(ascent.epoch())
        recent = moves[-1 - WINDOW :]
        rate = (recent[-1] / recent[0]) ** (1 / (len(recent) - 1))
        goal = tol * ascent.penalty  # That part of the objective is known without a read.
        if moves[-1] * rate <= lead * goal:
            if is_only_a_start:
                break
            theta = ascent.theta
            if proof := prove_by_chances(objective, theta, ascent.chances, tol):
                proved = theta, proof
                break
            lead /= 2
        elif len(moves) > WINDOW:
            would_arrive = moves[-1] * min(rate, 1) ** tuning.DUAL_EPOCHS <= goal
            if not would_arrive:
                break
    objective.n_passes += math.ceil(ascent.n_steps / objective.shape.rows)
    return proved or (ascent.theta, None)
