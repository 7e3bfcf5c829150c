"""From an objective to its solution: which solvers run, from where, and in what order."""

from __future__ import annotations

import numpy as np

from .._kernels.newton import fit_small
from .._objective.batch import Batch
from .._objective.costs import cholesky_time
from .._objective.objective import Objective
from .aliasing import aliased_features
from .curvature import Curvature
from .directions import LBFGS, GradientDescent, Newton, NewtonCG, Solver
from .driver import Control, Iteration, Solution, minimise
from .proximal import ProximalQuasiNewton
from .recipes import DIAGONAL, SHARED, WHOLE, Recipes
from .working_set import needs_working_set, solve_on_working_sets

SOLVERS = ("auto", "gd", "lbfgs", "newton", "newton-cg")
PATIENCE = 300  # Quasi-Newton iterations after which `auto` turns to Newton's method.
SMALL = 250_000  # Nanoseconds for an iteration, below which Python would be the main cost.


def solve(objective: Objective, name: str, start: np.ndarray | None, control: Control) -> Solution:
    """Aliased features are pinned in `objective.penalty`."""
    if name == "auto" and (solution := _solve_small(objective, start, control)):
        return solution
    newton = Newton(objective) if name == "newton" else None  # It may refuse, so it comes first.
    aliased = aliased_features(objective)
    if len(aliased):
        objective.penalty = objective.penalty.pin(aliased)
        start = None if start is None else objective.penalty.project(start)
        solution = _solve_small(objective, start, control) if name == "auto" else None
    if newton:
        solution = _run(objective, newton, start, control)
    elif not len(aliased) or solution is None:
        solution = _solve_large(objective, name, start, control)
    return solution._replace(aliased=tuple(aliased.tolist()))


def is_small(objective: Objective) -> bool:
    shape = objective.shape
    rows = shape.pass_time(False) + shape.rows * shape.pairs * shape.gram_time(False)
    return 2 * rows + cholesky_time(shape.unknowns) < SMALL


def _solve_small(objective: Objective, start: np.ndarray | None, control: Control) -> Solution | None:
    """The compiled Newton loop. None if the problem is too large for it, or not healthy."""
    data = objective.data
    if not (isinstance(data, Batch) and control.callback is None and is_small(objective)):
        return None
    theta = objective.null_model() if start is None else start.copy()
    converged, value, passes, steps = fit_small(
        data, objective.penalty, theta, control.goal(True), control.iterations_left,
        control.rough, control.rough and objective.single_sketches,
    )  # fmt: skip
    first = objective.n_passes + 1
    objective.n_passes += passes
    if not (converged or control.rough):
        return None
    control.history += [Iteration(*step, first + i) for i, step in enumerate(steps)]
    return Solution(theta, value, "converged")


def _solve(objective: Objective, start: np.ndarray | None, control: Control) -> Solution:
    """For the samples and working sets of a problem whose rank is already settled."""
    return _solve_small(objective, start, control) or _solve_large(objective, "auto", start, control)


def _solve_large(
    objective: Objective, name: str, start: np.ndarray | None, control: Control
) -> Solution:
    shape, recipes = objective.shape, Recipes(objective)
    if needs_working_set(objective, recipes):
        return solve_on_working_sets(objective, start, control, _solve)

    recipe, sample = recipes.first(WHOLE), None
    if recipe.structure != DIAGONAL and recipe.rows < shape.rows / 3:
        if start is None and recipe.rows > 12 * shape.unknowns:
            sample = objective.data.sample(recipe.rows)
            start = _fit_sample(objective, sample)
        elif start is None and SHARED in recipes.structures:
            recipe = recipes.first(SHARED)  # At the null model all the blocks are alike.
        sample = sample or objective.data.sample(recipe.rows)
    elif start is None and SHARED in recipes.structures and recipe.time > 3 * recipes.iteration:
        recipe = recipes.first(SHARED)

    kind = {"gd": GradientDescent, "newton-cg": NewtonCG}.get(name, LBFGS)
    solver = (kind if objective.penalty.is_smooth else ProximalQuasiNewton)(
        Curvature(objective, recipes, recipe, sample)
    )
    del sample
    solution = _run(objective, solver, start, control, PATIENCE if name == "auto" else None)
    if name != "auto" or solution.status not in ("max_iter", "stalled") or not control.iterations_left:
        return solution
    if WHOLE in recipes.structures and recipes.make(WHOLE, shape.rows).time < 100 * recipes.iteration:
        return _run(objective, Newton(objective), solution.theta, control)
    kind = NewtonCG if objective.penalty.is_smooth else ProximalQuasiNewton
    curvature = Curvature(objective, recipes, solver.curvature.recipe)
    return _run(objective, kind(curvature), solution.theta, control)


def _fit_sample(objective: Objective, sample: Batch) -> np.ndarray:
    """A start. It stops well inside its own sampling error, and before rare columns run away."""
    tol = 0.2 * objective.shape.unknowns / max(sample.shape.rows, 1)
    smaller = Objective(sample, objective.penalty, objective.single)
    return _solve(smaller, None, Control(tol, 15, rough=True)).theta


def _run(
    objective: Objective,
    solver: Solver,
    start: np.ndarray | None,
    control: Control,
    max_iter: int | None = None,
) -> Solution:
    point = objective.evaluate_start(start, solver.first_request)
    return minimise(objective, solver, point, control, max_iter or control.max_iter)
