"""Wide sparse rows under L2, where the core's own vectors would take longer than its passes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._core import tuning
from .._core.solver import null_start
from .._kernels.columns import survey_columns
from .._kernels.dual import DualAscent
from .._kernels.linalg import inner
from .._objective.batch import Batch
from .._objective.dual_bound import lower_bound
from .._objective.evaluation import Request
from .._objective.objective import Objective
from .control import Control, Iteration, Solution

FLOAT32_TOLERANCE = 1e-10  # Under it, steps are mostly rounding.
WINDOW = 3  # Epochs over which the rate is judged.


def suits_dual_ascent(objective: Objective, control: Control) -> bool:
    data, penalty, shape = objective.data, objective.penalty, objective.shape
    width = min(tuning.DUAL_WIDTH * shape.entries / shape.n_scores, tuning.DUAL_ASPECT)
    fewest = shape.rows * max(width, 0.5)  # Its probabilities take no more memory than the result.
    if shape.dense or shape.columns < fewest or control.rough:
        return False
    pinned = penalty.pinned
    return bool(
        isinstance(data, Batch)
        and control.method == "auto"
        and not (control.polish and shape.n_scores == 1)
        and control.max_iter > WINDOW
        and data.is_moderate
        and not data.has_offset
        and data.class_weights.all()
        and penalty.is_ridge
        and (penalty.l2[0, 0] == 0 if pinned is None else pinned[0].all() and not pinned[1:].any())
        and int(np.count_nonzero(survey_columns(data.design)[0])) >= fewest
    )


def ascend(objective: Objective, control: Control) -> Solution:
    """Where it crawls, as on badly scaled columns, it stalls early and leaves only a start."""
    penalty, is_start = objective.penalty, control.polish or control.tol < FLOAT32_TOLERANCE
    tol = FLOAT32_TOLERANCE if is_start else control.tol
    data: Any = objective.data
    intercepts = null_start(objective.loss, penalty.select([0]))[0]
    ascent = DualAscent(data, penalty.l2[1, 0], intercepts if penalty.pinned is None else None)
    moves, lead, solution = [ascent.epoch()], tuning.DUAL_LEAD, None
    while 0 < moves[-1] < math.inf and len(moves) < min(tuning.DUAL_EPOCHS, control.max_iter):
        moves.append(ascent.epoch())
        recent = moves[-1 - WINDOW :]
        rate, goal = (recent[-1] / recent[0]) ** (1 / (len(recent) - 1)), tol * ascent.penalty
        if moves[-1] * rate <= lead * goal:
            if is_start or (solution := _judge(objective, ascent, tol)).status == "converged":
                break
            lead /= 2
        elif len(moves) > WINDOW and not moves[-1] * min(rate, 1) ** tuning.DUAL_EPOCHS <= goal:
            break
    objective.n_passes += math.ceil(ascent.n_steps / objective.shape.rows)
    if solution is None or solution.status != "converged":
        return Solution(ascent.theta, math.inf, "stalled", math.inf)
    control.history.append(Iteration(solution.value, solution.gap, objective.n_passes))
    if control.callback and control.callback(control.history[-1], solution.theta):
        return solution._replace(status="stopped")
    return solution


def _judge(objective: Objective, ascent: DualAscent, tol: float) -> Solution:
    theta, l2 = ascent.theta, objective.penalty.l2[1, 0]
    loss = objective.data.reduce(Batch.evaluate, theta, None, Request(gradient=False), False).loss
    value = loss + l2 * inner(theta[1:], theta[1:]) / 2
    gap = value - lower_bound(objective, ascent.chances)
    objective.n_passes += 1
    return Solution(theta, value, "converged" if gap <= tol * value < math.inf else "stalled", gap)
