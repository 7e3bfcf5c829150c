"""From a posed problem to its model."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from .._core.penalty import Penalty
from .._core.solver import accuracy_promise
from .._diagnosis.pairs import without_separated
from .._inference.covariance import Sandwich, estimate, require_room, saturated_loglik
from .._objective.batch import Batch
from .._objective.evaluation import Data
from .._objective.objective import NonFiniteError, Objective, WarmStart
from .._results.model import Model
from .._results.record import Inference, mark_rows
from .._solvers.control import Control, Iteration, Solution
from .._solvers.plans import is_small
from .._solvers.strategy import solve
from .options import Options
from .problem import Problem
from .progress import progress_bar
from .reporting import report

SMALL_ENTRIES = 100_000
POLISHED = 1e-11
CERTAIN = 50.0  # Log-odds whose probability rounds to 1.


class Fitted(NamedTuple):
    model: Model
    solution: Solution


def fit_problem(problem: Problem, options: Options) -> Model:
    fitted = fit_quietly(problem, options)
    report(*fitted, options)
    return fitted.model


def fit_quietly(
    problem: Problem,
    options: Options,
    warm: WarmStart | None = None,
    penalty: Penalty | None = None,
    start: np.ndarray | None = None,
    observer: Callable[[np.ndarray, np.ndarray], object] | None = None,
) -> Fitted:
    """With no warnings. `penalty` and `start` stand in for the options' own.

    `observer` stands in for their callback, and gets the coef and intercept of each iteration.
    """
    penalty = penalty or problem.penalty(options)
    if options.firth:
        require_firth_options(problem, penalty, options)
    if options.firth or (options.covariance and describe_method(penalty, options) != "penalised"):
        require_room(problem.data, _advise_absorbing(problem, options))
    control = make_control(problem, options)
    if observer is not None:
        control.callback = lambda _, theta: observer(*problem.coefficients(theta, penalty, options))
    objective = Objective(problem.data.gathered(), penalty, not options.firth, warm)
    start = problem.start(options.start, penalty) if start is None else start
    run = _solve_with_progress if options.progress else _solve
    with refusing_bad_values(problem):
        solution = run(problem, objective, start, control, options)
    return Fitted(make_model(problem, objective, solution, control, options), solution)


def _advise_absorbing(problem: Problem, options: Options) -> str:
    schema = problem.schema
    if not schema.levels or options.firth or len(problem.classes) > 2:
        return ""
    column = max(schema.levels, key=lambda column: len(schema.levels[column]))
    if 2 * len(schema.levels[column]) * len(schema.levels) < schema.n_features:
        return ""
    part = schema.formula and schema.formula.blocks[schema.formula.layout[1][column]].parts[0]
    name = schema.name(column) if schema.formula is None else schema.formula.parts[part].column
    return (
        f"For errors of the other terms, call fastlogit.fit with absorb=[{name!r}]. Or: "
        if name
        else ""
    )


class refusing_bad_values:
    """Turns a sum that is not finite into the error that names the cell."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, *_: object) -> None:
        if kind is NonFiniteError:
            self.problem.data.refuse(self.problem.schema)


def require_firth_options(problem: Problem, penalty: Penalty, options: Options) -> None:
    if len(problem.classes) > 2:
        raise ValueError(
            f"firth=True is for two classes, and y has {len(problem.classes)}. "
            "In its place, a penalty (l2=1) also keeps the coefficients finite."
        )
    if not penalty.is_plain:
        raise ValueError("firth=True is a penalty of its own, and cannot take l1, l2 or bounds.")
    if options.solver != "auto":
        raise ValueError(f'firth=True has its own solver, and cannot use "{options.solver}".')
    if options.covariance == "robust":
        raise ValueError(
            'firth=True takes only covariance="classical", without clusters or sampling_weights: '
            "robust errors are far too small where the classes are separated."
        )


def _solve(
    problem: Problem, objective: Objective, start: Any, control: Control, options: Options
) -> Solution:
    if options.intercept and problem.has_one_class:
        return _certain(problem.data)
    if options.firth:
        from .._firth.solving import solve_firth

        return solve_firth(objective, start, control, problem.scales())
    return solve(objective, start, control)


def _certain(data: Data) -> Solution:
    """Where one class has all the weight, the intercepts alone take the loss to zero."""
    theta = np.zeros((data.shape.n_features, data.shape.n_scores))
    scores = CERTAIN * (data.class_weights > 0)
    theta[0] = scores if len(scores) > 2 else scores[1] - scores[0]
    return Solution(theta, 0.0, "separated", 0.0)


def _solve_with_progress(
    problem: Problem, objective: Objective, start: Any, control: Control, options: Options
) -> Solution:
    callback = control.callback
    with progress_bar(True, "it") as advance:

        def watch(iteration: Iteration, theta: np.ndarray) -> object:
            advance()
            return callback is not None and callback(iteration, theta)

        is_live = not is_small(objective.shape)  # Those end before a bar could be drawn.
        if is_live:
            control.callback = watch
        solution = _solve(problem, objective, start, control, options)
        if not is_live:
            advance(len(control.history))
    return solution


def default_tolerance(problem: Problem) -> float:
    return accuracy_promise(max(problem.data.shape.rows, problem.total_weight))


def make_control(problem: Problem, options: Options) -> Control:
    shape, promise = problem.data.shape, default_tolerance(problem)
    tol = promise if options.tol is None else options.tol
    is_small = shape.rows * (shape.dense + shape.entries) <= SMALL_ENTRIES
    polish = options.covariance is not None or (options.solver == "auto" and is_small)
    control = Control(tol, options.max_iter, polish and tol <= promise, False, options.solver)
    if (callback := options.callback) is not None:
        control.callback = lambda iteration, theta: callback(iteration)
    return control


def settle_polish(control: Control, problem: Problem) -> Control:
    """Where each step is dear, many rows get a thousandth of a standard error, and not 8 digits."""
    if control.polish and problem.data.shape.rows > SMALL_ENTRIES:
        control.polish, control.tol = False, min(control.tol, POLISHED)
    return control


def has_no_active_bound(penalty: Penalty, theta: np.ndarray) -> bool:
    return bool(((penalty.lower < theta) & (theta < penalty.upper))[penalty.is_movable()].all())


def make_model(
    problem: Problem, objective: Objective, solution: Solution, control: Control, options: Options
) -> Model:
    inference = infer(problem, objective, solution, options)  # It may add to the passes.
    return Model(
        *problem.coefficients(solution.theta, objective.penalty, options),
        problem.classes,
        solution.status,
        solution.value,
        solution.gap,
        objective.n_passes,
        tuple(control.history),
        problem.schema.feature_names([j - 1 for j in solution.aliased]) if solution.aliased else (),
        ()
        if inference.limits is None
        else tuple(
            compress(problem.schema.feature_names(), inference.limits[:, 1:].any(axis=0).flat)
        ),
        problem.schema,
        options.threads,
        inference,
        problem.n_dropped,
    )


def describe_method(penalty: Penalty, options: Options) -> str:
    if options.firth or penalty.is_plain:
        return "firth" if options.firth else "likelihood"
    return "penalised" if penalty.is_smooth or penalty.l2.any() or penalty.l1.any() else "bounded"


def infer(
    problem: Problem, objective: Objective, solution: Solution, options: Options
) -> Inference:
    """It reads the data only for a covariance that is wanted and valid, or after Firth's fit."""
    data, penalty, theta = problem.data, objective.penalty, solution.theta
    method, loss = describe_method(penalty, options), solution.value
    if method == "firth":
        loss = objective.evaluate(theta).loss
    elif method != "likelihood":
        loss -= penalty.value(theta)
    if method == "bounded" and has_no_active_bound(penalty, theta):
        method = "likelihood"  # No bound is active, so it is the plain optimum.
    reference = problem.reference(options)
    saturated = saturated_loglik(data) if isinstance(data, Batch) else math.nan
    inference = Inference(
        method, bool(options.intercept), reference, problem.total_weight, -loss, saturated,
        math.nan if data.has_offset or method == "penalised" else -objective.null_loss(),
        has_offset=data.has_offset,
        counts_rows=options.counts_rows(problem.weighting),
        n_sampled=problem.count_rows() if problem.weighting == "sample" else None,
        rows_mark=mark_rows(data) if method == "likelihood" and isinstance(data, Batch) else None,
    )  # fmt: skip
    is_settled, separation, free = solution.status == "converged", solution.separation, None
    if separation is not None:
        inference = inference._replace(limits=problem.limits(separation, reference))
        if is_settled := separation.optimum is not None:
            theta, free = separation.optimum, separation.estimated.T.copy()
    if not (options.covariance and inference.is_regular and is_settled):
        return inference

    if free is None:
        free = penalty.is_movable().T.copy()
        if len(free) > 1:
            free[-1 if reference is None else reference] = False
    objective.n_passes += 1
    rows = data  # The problem's own, which have the clusters.
    for direction in separation.stages if separation else ():
        rows = rows.map(without_separated, direction)
    sandwich = Sandwich(problem.weighting != "frequencies", problem.class_factors)
    covariance, n_clusters, loglik, saturated = estimate(
        rows, theta, free, sandwich if options.covariance == "robust" else None
    )
    if covariance is not None:
        covariance = problem.covariance(covariance, free, penalty, inference)
    return inference._replace(
        loglik=loglik,
        loglik_saturated=saturated,
        errors="clustered" if n_clusters else options.covariance,
        n_clusters=n_clusters,
        covariance=covariance,
    )
