"""Follows a separation to its limit, in which the rows that are left have a finite optimum."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._core.penalty import Penalty
from .._diagnosis.program import UndecidedError
from .._diagnosis.separation import far_along, limit_along
from .._objective.evaluation import Data
from .._objective.objective import Objective
from .control import Control, Separation, Solution, Solve

MAX_STAGES = 50


class _Stage(NamedTuple):
    """A separating direction, and the problem that the stages before it had left."""

    data: Data
    penalty: Penalty
    direction: np.ndarray


def to_the_limit(
    minimise: Solve, objective: Objective, start: np.ndarray | None, control: Control
) -> Solution:
    """The fit to the rows that a separation leaves proves that none of them is separated too."""
    solution, rest = minimise(objective, start, control), objective
    stages: list[_Stage] = []
    undetermined = np.zeros(objective.penalty.shape)
    while solution.separation is not None and len(stages) < MAX_STAGES:
        direction = solution.separation.direction
        try:
            limit = limit_along(rest.data, rest.penalty, solution.theta, direction)
        except UndecidedError:
            break
        stages.append(_Stage(rest.data, rest.penalty, direction))
        undetermined += limit.undetermined
        passes, rest = rest.n_passes, Objective(limit.data, limit.penalty)
        rest.n_passes = passes
        solution = minimise(rest, limit.start, control)
    if not stages:
        return solution
    if not undetermined.any():  # Rows that gain less than rounding were taken to stay level.
        undetermined = stages[0].direction
    theta = solution.theta
    for stage in reversed(stages):
        theta = far_along(stage.data, stage.penalty, theta, stage.direction)
    objective.n_passes = rest.n_passes + 2 * len(stages)
    separation = Separation(
        direction=theta - solution.theta,
        undetermined=undetermined,
        stages=tuple(stage.direction for stage in stages),
        optimum=solution.theta if solution.status == "converged" else None,
        estimated=rest.penalty.is_movable(),
    )
    # A direction is level only to the rank check's digits, so going far along it may gain a little.
    theta, objective.use_float32 = objective.penalty.project(theta), False
    reached = objective.evaluate(theta).loss + objective.penalty.value(theta)
    gain = solution.value - reached if reached < solution.value else 0.0
    return solution._replace(
        theta=theta,
        value=solution.value - gain,
        gap=solution.gap + gain,
        status="separated",
        separation=separation,
    )
