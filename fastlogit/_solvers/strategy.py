"""From an objective to its solution: which solvers run, from where, and in what order."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from .._objective.objective import Objective, Point
from .aliasing import aliased_features
from .control import Control, Solution
from .curvature import Curvature
from .directions import LBFGS, GradientDescent, Newton, NewtonCG, Solver
from .driver import minimise
from .proximal import ProximalQuasiNewton
from .rare_columns import solve_without_rare_columns
from .recipes import DIAGONAL, SHARED, WHOLE, Recipes
from .row_space import start_in_row_space
from .sample_start import ROWS_PER_UNKNOWN, fit_sample, start_without_reading
from .small import solve_small
from .working_set import needs_working_set, solve_on_working_sets

SOLVERS = ("auto", "gd", "lbfgs", "newton", "newton-cg")
PATIENCE = 300  # Quasi-Newton iterations after which `auto` turns to Newton's method.
CHEAP = 8  # Exact Hessians that cost fewer iterations than this are worth it on a stream.


def solve(objective: Objective, name: str, start: np.ndarray | None, control: Control) -> Solution:
    """Aliased features are pinned in `objective.penalty`."""
    if name == "auto" and (solution := solve_small(objective, start, control)):
        return solution
    newton = Newton(objective) if name == "newton" else None  # It may refuse, so it comes first.
    if len(aliased := aliased_features(objective)):
        objective.penalty = objective.penalty.pin(aliased)
        start = None if start is None else objective.penalty.project(start)
    if start is None and objective.shape.overhead:
        start = start_without_reading(objective, _solve_part)

    if newton:
        solution = minimise(objective, newton, start, control)
    elif name == "auto" and len(aliased):  # Those may be all that kept it from the compiled loop.
        solution = _solve_part(objective, start, control)
    else:
        run = partial(_solve_large, name=name)
        solution = solve_without_rare_columns(objective, start, control, run)
        solution = solution or run(objective, start, control)
    return solution._replace(aliased=tuple(aliased.tolist()))


def _solve_part(objective: Objective, start: np.ndarray | None, control: Control) -> Solution:
    """`auto`, for some rows or columns of a problem whose rank is already settled."""
    return solve_small(objective, start, control) or _solve_large(objective, start, control)


def _solve_large(
    objective: Objective,
    start: np.ndarray | None,
    control: Control,
    name: str = "auto",
    sampling: bool = True,
) -> Solution:
    shape, recipes = objective.shape, Recipes(objective)
    if needs_working_set(objective, recipes):
        return solve_on_working_sets(objective, start, control, _solve_part)

    newton = recipes.newton_time() / recipes.iteration if name == "auto" else math.inf
    if shape.overhead > 8 * shape.pass_time(False) and newton < CHEAP:
        # Exact Hessians ride on reads that are paid for anyway.
        return minimise(objective, Newton(objective), start, control)

    if start is None and name == "auto":
        start = start_in_row_space(objective, control.goal(False), _solve_part)
    curvature, is_sampled = _first_curvature(objective, recipes, start is None, sampling)
    if is_sampled and curvature.sketcher.sample is not None:
        start = fit_sample(objective, curvature.sketcher.sample, _solve_part)
    sample_rows = curvature.recipe.rows if is_sampled else None
    watch = _Watch(objective, control, sample_rows, newton, name == "auto")
    solution = minimise(objective, _solver(name, curvature), start, control, watch)

    if watch.is_misled:
        return _solve_large(objective, None, control, name, sampling=False)
    if name != "auto" or solution.status != "stalled":
        return solution
    if newton < PATIENCE:
        # Many refused steps mean walls, which Newton avoids only if it starts afresh.
        start = None if objective.n_passes > 3 * watch.iterations else solution.theta
        return minimise(objective, Newton(objective), start, control)
    curvature = Curvature(objective, recipes, curvature.recipe)
    return minimise(objective, _solver("newton-cg", curvature), solution.theta, control)


def _first_curvature(
    objective: Objective, recipes: Recipes, is_cold: bool, sampling: bool
) -> tuple[Curvature, bool]:
    """Also, whether its sample is large enough to give the start."""
    shape, memory = objective.shape, objective.memory
    if memory and memory.hessian and memory.hessian.recipe.structure in recipes.structures:
        return Curvature(objective, recipes, memory.hessian.recipe), False
    recipe = recipes.first(WHOLE)
    can_sample = not shape.overhead  # A source's own sample may be smaller than a recipe needs.
    gives_start = is_cold and sampling and can_sample and recipe.structure == WHOLE
    gives_start &= ROWS_PER_UNKNOWN * shape.unknowns < recipe.rows < shape.rows / 3
    if is_cold and not gives_start and SHARED in recipes.structures:
        # At the null model all the blocks are alike.
        recipe = recipes.first(SHARED) if recipe.time > 3 * recipes.iteration else recipe
    can_sample &= recipe.structure != DIAGONAL and recipe.rows < shape.rows / 3
    sample = objective.data.sample(recipe.rows) if can_sample else None
    return Curvature(objective, recipes, recipe, sample), gives_start


def _solver(name: str, curvature: Curvature) -> Solver:
    if not curvature.objective.penalty.is_smooth:
        return ProximalQuasiNewton(curvature)
    return {"gd": GradientDescent, "newton-cg": NewtonCG}.get(name, LBFGS)(curvature)


@dataclass
class _Watch:
    """Tells when a quasi-Newton run should give way to another."""

    objective: Objective
    control: Control
    sample_rows: int | None  # Behind the start, if it is a sample's optimum.
    newton: float  # The cost of an exact iteration, in quasi-Newton ones.
    is_auto: bool
    is_misled: bool = False
    iterations: int = 0

    def __call__(self, point: Point, gap: float) -> bool:
        self.iterations += 1
        if self.sample_rows and self.iterations <= 5:
            # Rows that the sample lacks may be badly wrong, with no curvature to lead them back.
            weight = self.objective.data.class_weights.sum() / self.sample_rows
            self.is_misled = point.length < 0.1 or gap > 30 * weight * self.objective.shape.unknowns
        is_slow = self.objective.n_passes > 18 * self.newton and not self.control.rough
        return self.is_misled or is_slow or (self.is_auto and self.iterations > PATIENCE)
