"""From an objective to its solution: which solvers run, from where, and in what order."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._kernels.newton import fit_small
from .._objective.batch import Batch
from .._objective.costs import Shape, cholesky_time
from .._objective.objective import Objective, Point
from .._objective.penalty import Penalty
from .aliasing import aliased_features
from .curvature import Curvature
from .directions import LBFGS, GradientDescent, Newton, NewtonCG, Solver
from .driver import Control, Iteration, Solution, minimise
from .proximal import ProximalQuasiNewton
from .rare_columns import solve_without_rare_columns
from .recipes import DIAGONAL, SHARED, WHOLE, Recipes
from .row_space import start_in_row_space
from .working_set import needs_working_set, solve_on_working_sets

SOLVERS = ("auto", "gd", "lbfgs", "newton", "newton-cg")
PATIENCE = 300  # Quasi-Newton iterations after which `auto` turns to Newton's method.
CHEAP = 8  # Exact Hessians that cost fewer iterations than this are worth it on a stream.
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
    if start is None and objective.shape.overhead:
        start = _start_without_reading(objective)
    if newton:
        solution = minimise(objective, newton, start, control)
    elif not len(aliased) or solution is None:
        solution = solve_without_rare_columns(
            objective, start, control, lambda *a: _solve_large(a[0], name, *a[1:])
        ) or _solve_large(objective, name, start, control)
    return solution._replace(aliased=tuple(aliased.tolist()))


def compiled_time(shape: Shape) -> Any:
    """For one iteration of the compiled loop, on one core. `shape.rows` may be an array."""
    rows = shape.pass_time(False) + shape.rows * shape.pairs * shape.gram_time(False)
    return 2 * rows + cholesky_time(shape.unknowns)


def is_small(objective: Objective) -> bool:
    return compiled_time(objective.shape) < SMALL


def _solve_small(
    objective: Objective, start: np.ndarray | None, control: Control
) -> Solution | None:
    """The compiled Newton loop. None if the problem is too large for it, or not healthy."""
    data = objective.data
    if not (isinstance(data, Batch) and control.callback is None and is_small(objective)):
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


def _solve(objective: Objective, start: np.ndarray | None, control: Control) -> Solution:
    """For the samples and working sets of a problem whose rank is already settled."""
    return _solve_small(objective, start, control) or _solve_large(
        objective, "auto", start, control
    )


def _solve_large(
    objective: Objective,
    name: str,
    start: np.ndarray | None,
    control: Control,
    sampling: bool = True,
) -> Solution:
    shape, recipes = objective.shape, Recipes(objective)
    if needs_working_set(objective, recipes):
        if start is not None and objective.memory and (chosen := objective.memory.working_set):
            return chosen.solve(objective, start, control, _solve)  # Its chooser checks the rest.
        return solve_on_working_sets(objective, start, control, _solve)

    newton = recipes.newton_time() / recipes.iteration if name == "auto" else math.inf
    if shape.overhead > 8 * shape.pass_time(False) and newton < CHEAP:
        # Exact Hessians ride on reads that are paid for anyway.
        return minimise(objective, Newton(objective), start, control)

    if start is None and name == "auto" and shape.columns > shape.rows:
        start = start_in_row_space(objective, control.goal(False), _solve)
    curvature, is_sampled = _first_curvature(objective, recipes, start is None, sampling)
    if is_sampled and curvature.sketcher.sample is not None:
        start = _fit_sample(objective, curvature.sketcher.sample)
    sample_rows = curvature.recipe.rows if is_sampled else None
    watch = _Watch(objective, control, sample_rows, newton, name == "auto")
    solution = minimise(objective, _solver(name, curvature), start, control, watch)
    if watch.is_misled:
        return _solve_large(objective, name, None, control, sampling=False)
    if name != "auto" or solution.status != "stalled":
        return solution
    if newton < PATIENCE:
        # Many refused steps mean walls, which Newton avoids only if it starts afresh.
        is_walled = objective.n_passes > 3 * watch.iterations
        return minimise(
            objective, Newton(objective), None if is_walled else solution.theta, control
        )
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
    gives_start = recipe.structure == WHOLE and 12 * shape.unknowns < recipe.rows < shape.rows / 3
    gives_start &= is_cold and sampling and can_sample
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


def _start_without_reading(objective: Objective) -> np.ndarray | None:
    """The optimum of all the rows that a source has at hand, if they are enough."""
    shape, penalty = objective.shape, objective.penalty
    sample = objective.data.sample(shape.rows)
    if sample.shape.rows < min(12 * shape.unknowns, shape.rows):
        return None
    # A level's few rows may be separated in the sample. One row's worth of ridge holds it back.
    weight = sample.class_weights.sum() / sample.shape.rows
    with np.errstate(all="ignore"):
        ridge = np.nan_to_num(weight / 4 * sample.design.extents() ** 2, posinf=0)
    ridge[: 1 + shape.dense] = 0
    held = Penalty(shape.width, penalty.l2 + ridge, penalty.limits, penalty.pinned)
    return penalty.project(_fit_sample(Objective(sample, held, objective.single), sample))


def _fit_sample(objective: Objective, sample: Batch) -> np.ndarray:
    """A start. It stops well inside its own sampling error, and before rare columns run away."""
    tol = 0.2 * objective.shape.unknowns / max(sample.shape.rows, 1)
    smaller = Objective(sample, objective.penalty, objective.single)
    return _solve(smaller, None, Control(tol, 15, rough=True)).theta
