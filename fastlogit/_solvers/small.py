"""Problems for the compiled Newton loop, in which Python would be the main cost."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._kernels.newton import fit_small
from .._objective.batch import Batch
from .._objective.costs import Shape, cholesky_time
from .._objective.objective import Objective
from .control import Control, Iteration, Solution

SMALL = 250_000  # Nanoseconds for an iteration.


def compiled_time(shape: Shape) -> Any:
    """For one iteration, on one core. `shape.rows` may be an array."""
    rows = shape.pass_time(False) + shape.rows * shape.pairs * shape.gram_time(False)
    return 2 * (rows + cholesky_time(shape.unknowns))


def is_small(objective: Objective) -> bool:
    return isinstance(objective.data, Batch) and compiled_time(objective.shape) < SMALL


def solve_small(
    objective: Objective, start: np.ndarray | None, control: Control
) -> Solution | None:
    """None if the problem is too large, or needs a diagnosis."""
    data: Any = objective.data
    if control.callback is not None or not is_small(objective):
        return None
    theta = objective.null_model() if start is None else start.copy()
    converged, value, passes, steps = fit_small(
        data, objective.penalty, theta, control.goal(True), control.iterations_left,
        control.rough, control.rough and objective.single_sketches,
        math.fsum(data.class_weights.tolist()) if start is None else 0,
    )  # fmt: skip
    first = objective.n_passes + 1
    objective.n_passes += passes
    if not (converged or control.rough):
        return None
    control.history += [Iteration(*step, first + i) for i, step in enumerate(steps)]
    return Solution(theta, value, "converged")
