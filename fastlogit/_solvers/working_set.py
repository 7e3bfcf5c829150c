"""L1 on many columns: solves on the few that matter, then checks all the others."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from .._data.design import Design
from .._kernels import MaybeNone
from .._objective.batch import Batch
from .._objective.evaluation import Request
from .._objective.objective import Memory, Objective
from .._objective.penalty import Penalty
from .driver import Control, Solution
from .recipes import WHOLE, Recipes

Solve = Callable[[Objective, np.ndarray | None, Control], Solution]


@dataclass
class WorkingSet:
    """A copy of some features. Along a path it serves until another feature wants in."""

    features: np.ndarray
    design: Design
    memory: Memory = field(default_factory=Memory)
    data: Batch | None = None  # The data on which `gradient` was last measured.
    gradient: MaybeNone = None


def needs_working_set(objective: Objective, recipes: Recipes) -> bool:
    penalty = objective.penalty
    return (
        not penalty.is_smooth
        and not objective.is_working_set
        and isinstance(objective.data, Batch)
        and int(np.count_nonzero(penalty.l1)) > 200
        and (WHOLE not in recipes.structures or recipes.least(WHOLE).time > 2 * recipes.iteration)
    )


def solve_on_working_sets(
    objective: Objective, start: np.ndarray | None, control: Control, solve: Solve
) -> Solution:
    data, penalty, memory = objective.data, objective.penalty, objective.memory or Memory()
    assert isinstance(data, Batch)
    working: WorkingSet | None = memory.working_set
    if start is not None and working is not None and working.data is data:
        theta, gradient = start, working.gradient  # It screens as well as a fresh one would.
    else:
        point = objective.evaluate_start(start, lambda _: Request())
        theta, gradient = point.theta, point.gradient

    solution, is_final = None, False
    while True:
        pull = _pull(penalty, theta, gradient)
        left_out = pull > 1
        if working is not None:
            left_out[working.features] = False
        if solution is not None and (
            solution.status != "converged" or (is_final and not left_out.any())
        ):
            return solution
        active = int((pull == np.inf).sum())
        wanting = int((pull > 1).sum()) - active
        if working is None or left_out.any():
            kept = working.features if working is not None and is_final else [0]
            features = np.union1d(_strongest(pull, active, wanting, objective), np.append(kept, 0))
            working = WorkingSet(features, data.design.select(features[1:] - 1, data.threads))
            memory.working_set = working
        # While many features are left out, precision on the others would be wasted.
        is_final = active + wanting <= len(working.features)
        rough = replace(control, tol=1e-4, rough=True, polish=False)

        part = Objective(
            data.changed(design=working.design),
            penalty.select(working.features),
            objective.single,
            working.memory,
        )
        part.is_working_set = True
        solution = solve(part, theta[working.features], control if is_final else rough)
        theta = np.zeros(penalty.shape)
        theta[working.features] = solution.theta
        separating = tuple(working.features[list(solution.separating)].tolist())
        solution = solution._replace(theta=theta, separating=separating)
        objective.single &= part.single
        gradient = objective.evaluate(theta).gradient
        working.data, working.gradient = data, gradient


def _strongest(pull: np.ndarray, active: int, wanting: int, objective: Objective) -> np.ndarray:
    """The features in the model, those that pull hardest, and a margin of the next in line."""
    shape = objective.shape
    least = max(shape.size // (100 if shape.dense else 30), 50)
    size = active + max(least, min(2 * active, 3 * wanting // 2 + active // 3))
    ranked = np.argpartition(-pull, min(size, len(pull) - 1))[:size]
    return ranked[pull[ranked] > 0]


def _pull(penalty: Penalty, theta: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """Each feature's slope as a multiple of its L1; infinite if it is nonzero or has none."""
    rising = -gradient.min(axis=1) * (penalty.upper > 0)
    falling = gradient.max(axis=1) * (penalty.lower < 0)
    pull = np.full(len(theta), np.inf)
    np.divide(np.maximum(rising, falling), penalty.l1, out=pull, where=penalty.l1 > 0)
    pull[theta.any(axis=1)] = np.inf
    return pull if penalty.pinned is None else np.where(penalty.movable(), pull, 0)
