"""From an objective to its solution: which problems the core is given, and in what order."""

from __future__ import annotations

import math

import numpy as np

from .._core import tuning
from .._core.penalty import Penalty
from .._core.solver import accuracy_promise
from .._data.memory import require_memory
from .._diagnosis.aliasing import aliased_features
from .._objective.costs import Shape
from .._objective.objective import Objective
from .._objective.rare_columns import merge_rare_columns
from .control import Control, Solution
from .driver import Run, solve_plainly
from .dual import ascend, suits_dual_ascent
from .elimination import suits_elimination
from .limits import to_the_limit
from .planner import Ladder
from .plans import COLUMNS, DIAGONAL, SHARED, WHOLE, PreconditionerPlan, Prices, is_small
from .proofs import LEAST_TOL
from .row_start import start_in_row_space
from .sample_start import fit_sample, start_without_reading
from .working_set import WorkingSets, needs_working_sets

SOLVERS = ("auto", "gd", "lbfgs", "newton", "newton-cg")
DEAR_READ = 8  # A source's read that costs so many passes carries a Hessian for next to nothing.
SAMPLE_SHARE = 3  # A sample must have under one row in so many to be worth its copy.
DEAR_BLOCKS = 3  # Iterations. A first preconditioner that costs more gives way to one shared block.


def solve(objective: Objective, start: np.ndarray | None, control: Control) -> Solution:
    shape = objective.shape
    if control.method == "auto" and is_small(shape):
        return solve_all_columns(objective, start, control)
    has_accelerators = objective.is_fused and objective.block is None
    # Along a path, the last point's optimum saves less than dual ascent does.
    may_ascend = has_accelerators and (start is None or objective.warm is not None)
    if may_ascend and suits_dual_ascent(objective, control):
        if (solution := ascend(objective, control)).status != "stalled":
            return solution
        if start is None and np.isfinite(solution.theta).all():
            start = objective.penalty.project(solution.theta)
    if control.method == "newton":
        _require_room_for_newton(objective)
    elif has_accelerators and (merged := merge_rare_columns(objective)):
        start = None if start is None else merged.narrow(start)
        solution = solve_all_columns(merged.objective, start, control.narrowed(merged.widen))
        objective.n_passes = merged.objective.n_passes
        return solution.widened(merged.widen)
    if has_accelerators and start is None and control.method == "auto" and not control.rough:
        start = start_in_row_space(objective, control.tol, solve_all_columns)
    if needs_working_sets(objective):
        sets = WorkingSets(objective, solve_all_columns)
        return sets.solve([objective.penalty], lambda _: start, [control])[0]
    return solve_all_columns(objective, start, control)


def _require_room_for_newton(objective: Objective) -> None:
    advice = 'Use solver="auto" or "lbfgs".'
    if objective.penalty.is_smooth:
        advice = 'Use solver="lbfgs" or "newton-cg", which never form it whole.'
    what = f'solver="newton" on {objective.shape.n_params:,} coefficients'
    require_memory(objective.shape.hessian_bytes(), what, advice)


def solve_all_columns(objective: Objective, start: np.ndarray | None, control: Control) -> Solution:
    """It drops aliased features, and follows separated ones to their limit."""
    block = objective.block
    if start is None and block is not None and (own := block.start(objective.data)) is not None:
        start = objective.penalty.project(own)
    is_plain = (
        control.method == "auto"
        and control.callback is None
        and is_small(objective.shape, control.rough)
    )
    if is_plain and (solution := solve_plainly(objective, start, control)):
        return solution
    if control.rough:
        return _minimise(objective, start, control)
    given = objective.penalty
    unbound, idle = _without_idle_bounds(given)
    dependent, is_identified = _dependent_features(objective, unbound, start)
    objective.penalty = unbound.pin(dependent) if len(dependent) else unbound
    # A dependent feature whose bound was lifted is shifted back into it afterwards. It may then not
    # be zero, so it is not reported as aliased.
    aliased = dependent if idle is None else dependent[~idle[dependent]]
    pinned = objective.penalty if idle is None else given.pin(aliased)
    if start is not None and objective.penalty is not given:
        start = objective.penalty.project(start)
    solution = to_the_limit(_minimise, objective, start, control)
    if solution.proof is None:
        solution = _within_domain(objective, solution)
    objective.penalty, theta = pinned, solution.theta
    if idle is not None:
        theta = pinned.project(_shifted_into_bounds(theta, given, idle))
    return solution._replace(
        theta=theta, aliased=tuple(aliased.tolist()), is_identified=is_identified
    )


def _within_domain(objective: Objective, solution: Solution) -> Solution:
    """A fit that ends early may not be at a valid model. Its bound on the optimum still holds."""
    theta = objective.data.family.within_domain(objective.data, solution.theta)
    if np.array_equal(theta, solution.theta):
        return solution
    value = objective.evaluate(theta).loss + objective.penalty.value(theta)
    return solution._replace(theta=theta, value=value, gap=solution.gap + value - solution.value)


def _dependent_features(
    objective: Objective, penalty: Penalty, start: np.ndarray | None
) -> tuple[np.ndarray, bool]:
    """As `aliased_features`. A block must be eliminated anyway, which may show full rank."""
    if (
        start is not None
        and suits_elimination(objective)
        and objective.eliminated(start).shows_full_rank
    ):
        return np.zeros(0, np.intp), True
    return aliased_features(objective.data, penalty)


def _without_idle_bounds(penalty: Penalty) -> tuple[Penalty, np.ndarray | None]:
    """Softmax can meet one bound on an unpenalised feature by shifting all its classes alike."""
    if penalty.is_smooth or penalty.n_scores == 1:
        return penalty, None
    idle = (penalty.may_diverge() & ~penalty.is_unbounded()).all(axis=1)
    return (penalty.unbound(idle), idle) if idle.any() else (penalty, None)


def _shifted_into_bounds(theta: np.ndarray, penalty: Penalty, idle: np.ndarray) -> np.ndarray:
    below = np.maximum(penalty.lower - theta, 0).max(axis=1)
    above = np.maximum(theta - penalty.upper, 0).max(axis=1)
    return theta + ((below - above) * idle)[:, None]


def _minimise(objective: Objective, start: np.ndarray | None, control: Control) -> Solution:
    solution = plan_run(objective, start, control).finish()
    assert solution is not None
    return solution


def plan_run(objective: Objective, start: np.ndarray | None, control: Control) -> Run:
    shape, warm, is_auto = objective.shape, objective.warm, control.method == "auto"
    if is_auto and suits_elimination(objective):
        return Run(objective, start, control, objective.block)
    if start is None and shape.overhead:
        start = start_without_reading(objective, solve)
    if control.method == "newton" or (is_auto and is_small(shape)):
        return Run(objective, start, control, None)
    usual = accuracy_promise(shape.rows)
    prices = Prices(objective, math.log(usual / min(max(control.tol, LEAST_TOL), usual)))
    if is_auto and _hessians_ride_on_reads(prices):
        return Run(objective, start, control, None)
    if warm and warm.hessian and warm.hessian.plan.structure in prices:
        return Run(objective, start, control, Ladder(prices, warm.hessian.plan))

    plan = prices.first()
    if COLUMNS in prices and plan.structure < COLUMNS and warm and warm.needs_columns:
        plan = prices.least(COLUMNS)
    gives_start = start is None and plan.structure == WHOLE and _suits_sample(plan, shape)
    gives_start &= plan.rows > tuning.ROWS_PER_PARAMETER * shape.n_params
    is_dear = plan.time > DEAR_BLOCKS * prices.iteration_with_calls
    if start is None and not gives_start and SHARED in prices and is_dear:
        plan = prices.first(SHARED)  # At the null model all the blocks are alike.
    sample = objective.data.sample(plan.rows) if _suits_sample(plan, shape) else None
    if gives_start and sample is not None and sample.shape.rows:
        start = fit_sample(objective, sample, solve_all_columns, objective.penalty)
    return Run(objective, start, control, Ladder(prices, plan, sample))


def _hessians_ride_on_reads(prices: Prices) -> bool:
    shape = prices.shape
    if WHOLE not in prices or shape.overhead <= DEAR_READ * shape.pass_time(False):
        return False
    return shape.newton_time() < 2 * tuning.NEWTON_COST * prices.iteration


def _suits_sample(plan: PreconditionerPlan, shape: Shape) -> bool:
    """A source's own sample may be smaller than a plan needs."""
    is_partial = plan.structure != DIAGONAL and plan.rows < shape.rows / SAMPLE_SHARE
    return is_partial and not shape.overhead
