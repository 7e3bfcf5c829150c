"""From an objective to its solution: which problems the core is given, and in what order."""

from __future__ import annotations

import numpy as np

from .._core import tuning
from .._core.penalty import Penalty
from .._data.memory import require_memory
from .._diagnosis.aliasing import aliased_features
from .._diagnosis.null_space import SUSPECT
from .._diagnosis.program import UndecidedError
from .._diagnosis.separation import far_along, limit_along
from .._objective.costs import CALL
from .._objective.evaluation import Data
from .._objective.objective import Objective
from .._objective.rare_columns import merge_rare_columns
from .control import Control, Separation, Solution
from .driver import Run, solve_plainly
from .dual import ascend, suits_dual_ascent
from .elimination import suits_elimination
from .planner import Ladder
from .plans import COLUMNS, DIAGONAL, SHARED, WHOLE, Prices, is_small
from .row_start import start_in_row_space
from .sample_start import fit_sample, start_without_reading
from .working_set import WorkingSets, needs_working_sets

SOLVERS = ("auto", "gd", "lbfgs", "newton", "newton-cg")
MAX_LIMITS = 50  # Separating directions, each found in the limit along those before it.


def solve(objective: Objective, start: np.ndarray | None, control: Control) -> Solution:
    shape = objective.shape
    if control.method == "auto" and is_small(shape):
        return solve_all_columns(objective, start, control)
    # Those know the logit's rows, and no block.
    has_accelerators = objective.is_fused and objective.block is None
    # Along a path, the last point's optimum saves less than dual ascent does.
    if (
        has_accelerators
        and (start is None or objective.warm)
        and suits_dual_ascent(objective, control)
    ):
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
    aliased = dependent if idle is None else dependent[~idle[dependent]]  # Those may not be zero.
    pinned = objective.penalty if idle is None else given.pin(aliased)
    if start is not None and objective.penalty is not given:
        start = objective.penalty.project(start)
    solution = _to_the_limit(objective, start, control)
    objective.penalty, theta = pinned, solution.theta
    if idle is not None:
        below = np.maximum(given.lower - theta, 0).max(axis=1)
        above = np.maximum(theta - given.upper, 0).max(axis=1)
        theta = pinned.project(theta + ((below - above) * idle)[:, None])
    return solution._replace(
        theta=theta, aliased=tuple(aliased.tolist()), is_identified=is_identified
    )


def _dependent_features(
    objective: Objective, penalty: Penalty, start: np.ndarray | None
) -> tuple[np.ndarray, bool]:
    """As `aliased_features`. A block's first metric is needed anyway, and may show full rank."""
    if start is not None and suits_elimination(objective):
        first = objective.eliminated(start)
        if first.is_hessian and first.smallest_pivot > SUSPECT:
            return np.zeros(0, np.intp), True
    return aliased_features(objective.data, penalty)


def _without_idle_bounds(penalty: Penalty) -> tuple[Penalty, np.ndarray | None]:
    """Softmax can meet one bound on an unpenalised feature by shifting all its classes alike."""
    if penalty.is_smooth or penalty.n_scores == 1:
        return penalty, None
    idle = (penalty.may_diverge() & ~penalty.is_unbounded()).all(axis=1)
    return (penalty.unbound(idle), idle) if idle.any() else (penalty, None)


def _to_the_limit(objective: Objective, start: np.ndarray | None, control: Control) -> Solution:
    """The fit to the rows that a separation leaves proves that none of them is separated too."""
    solution, rest = _minimise(objective, start, control), objective
    stages: list[tuple[Data, Penalty, np.ndarray]] = []
    undetermined = np.zeros(objective.penalty.shape)
    while solution.separation is not None and len(stages) < MAX_LIMITS:
        direction = solution.separation.direction
        try:
            limit = limit_along(rest.data, rest.penalty, solution.theta, direction)
        except UndecidedError:
            break
        stages.append((rest.data, rest.penalty, direction))
        undetermined += limit.undetermined
        passes, rest = rest.n_passes, Objective(limit.data, limit.penalty)
        rest.n_passes = passes
        solution = _minimise(rest, limit.start, control)
    if not stages:
        return solution
    if not undetermined.any():  # Rows that gain less than rounding were taken to stay level.
        undetermined = stages[0][2]
    theta = solution.theta
    for data, penalty, direction in reversed(stages):
        theta = far_along(data, penalty, theta, direction)
    objective.n_passes = rest.n_passes + 2 * len(stages)
    separation = Separation(
        theta - solution.theta,
        undetermined,
        tuple(direction for *_, direction in stages),
        solution.theta if solution.status == "converged" else None,
        rest.penalty.is_movable(),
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
    prices = Prices(objective)
    # Exact Hessians ride on reads that are paid for anyway.
    rides = shape.overhead > 8 * shape.pass_time(False) and WHOLE in prices
    if is_auto and rides and shape.newton_time() < 2 * tuning.NEWTON_COST * prices.iteration:
        return Run(objective, start, control, None)
    if warm and warm.hessian and warm.hessian.plan.structure in prices:
        return Run(objective, start, control, Ladder(prices, warm.hessian.plan))

    plan = prices.first()
    if COLUMNS in prices and plan.structure < COLUMNS and warm and warm.needs_columns:
        plan = prices.least(COLUMNS)
    # A source's own sample may be smaller than a plan needs.
    can_sample = not shape.overhead and plan.structure != DIAGONAL
    gives_start = start is None and can_sample and plan.structure == WHOLE
    gives_start &= tuning.ROWS_PER_PARAMETER * shape.n_params < plan.rows < shape.rows / 3
    if (
        start is None
        and not gives_start
        and SHARED in prices
        and plan.time > 3 * (prices.iteration + 2 * CALL)
    ):
        plan = prices.first(SHARED)  # At the null model all the blocks are alike.
    can_sample &= plan.structure != DIAGONAL and plan.rows < shape.rows / 3
    sample = objective.data.sample(plan.rows) if can_sample else None
    if gives_start and sample is not None and sample.shape.rows:
        start = fit_sample(objective, sample, solve_all_columns, objective.penalty)
    return Run(objective, start, control, Ladder(prices, plan, sample))
