"""L1 on many columns: solves on the few that matter, then checks all the others."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._objective.batch import Batch
from .._objective.evaluation import Request
from .._objective.objective import Objective, Point
from .driver import Control, Solution
from .recipes import WHOLE, Recipes

Solve = Callable[[Objective, np.ndarray | None, Control], Solution]


def needs_working_set(objective: Objective, recipes: Recipes) -> bool:
    penalty = objective.penalty
    return (
        not penalty.is_smooth
        and not objective.is_working_set
        and isinstance(objective.data, Batch)
        and np.count_nonzero(penalty.l1) > 200
        and (WHOLE not in recipes.structures or recipes.least(WHOLE).time > 2 * recipes.iteration)
    )


def solve_on_working_sets(
    objective: Objective, start: np.ndarray | None, control: Control, solve: Solve
) -> Solution:
    point = objective.evaluate_start(start, lambda _: Request())
    features, solution, is_final = np.empty(0, np.intp), None, False
    while True:
        pull = _pull(objective, point)
        violators = pull > 1
        violators[features] = False
        if solution is not None and (
            solution.status != "converged" or (is_final and not violators.any())
        ):
            return solution
        active = np.count_nonzero(pull == np.inf)
        missing = np.count_nonzero(violators & (pull < np.inf))
        is_final = (missing <= active / 10 and not control.rough) or not missing
        size = active + max(50, min(2 * active, missing * 3 // 2 + active // 5))
        size = max(size, objective.shape.size // 100 if objective.shape.dense == 0 else 0)
        ranked = np.argpartition(-pull, min(size, len(pull) - 1))[:size]
        features = np.union1d(ranked[pull[ranked] > 0], features if is_final else [0])
        features = np.union1d(features, [0])
        inner = control if is_final else replace(control, tol=1e-4, rough=True, polish=False)
        part = objective.select(features)
        solution = solve(part, point.theta[features], inner)
        theta = np.zeros_like(point.theta)
        theta[features] = solution.theta
        separating = tuple(features[list(solution.separating)].tolist())
        solution = solution._replace(theta=theta, separating=separating)
        point = objective.evaluate(theta)


def _pull(objective: Objective, point: Point) -> np.ndarray:
    """Each feature's slope as a multiple of its L1; infinite if it is nonzero or has none."""
    penalty, gradient = objective.penalty, point.gradient
    slope = np.maximum(
        -gradient * (penalty.upper[:, None] > 0), gradient * (penalty.lower[:, None] < 0)
    )
    with np.errstate(all="ignore"):
        pull = np.where(penalty.l1 > 0, slope.max(axis=1) / penalty.l1, np.inf)
    pull[point.theta.any(axis=1)] = np.inf
    return np.where(penalty.movable(), pull, 0)
