"""From a posed problem to its model."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._core.penalty import Penalty
from .._core.solver import accuracy_promise
from .._inference.covariance import require_room
from .._objective.evaluation import Data
from .._objective.objective import NonFiniteError, Objective, WarmStart
from .._results.model import Model
from .._solvers.control import Control, Iteration, Solution
from .._solvers.plans import is_small
from .._solvers.strategy import solve
from .findings import describe_method, make_model
from .options import Options
from .problem import Problem
from .progress import progress_bar
from .refusals import require_firth_options
from .reporting import report

SMALL_ENTRIES = 100_000  # Of X. A fit with no more goes on to 8 digits.
MANY_ROWS = 100_000
NEARLY_POLISHED = 1e-11  # A tolerance that leaves a thousandth of a standard error.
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
        require_room(
            problem.data, _advise_absorbing(problem, options), options.covariance == "robust"
        )
    control = make_control(problem, options)
    if observer is not None:
        control.callback = lambda _, theta: observer(*problem.coefficients(theta, penalty, options))
    objective = Objective(problem.rows, penalty, use_float32=not options.firth, warm=warm)
    start = problem.start(options.start, penalty) if start is None else start
    run = _solve_with_progress if options.progress else _solve
    with refusing_bad_values(problem):
        solution = run(problem, objective, start, control, options)
    return Fitted(make_model(problem, objective, solution, control, options), solution)


def _advise_absorbing(problem: Problem, options: Options) -> str:
    """Where one categorical column has a large share of the features."""
    schema = problem.schema
    is_binary_logit = len(problem.classes) == 2 and "absorb" not in problem.data.family.refuses
    if options.firth or not is_binary_logit or not schema.levels:
        return ""
    column = max(schema.levels, key=lambda column: len(schema.levels[column]))
    name = schema.source_name(column)
    if not name or 2 * len(schema.levels[column]) * len(schema.levels) < schema.n_features:
        return ""
    return f"For errors of the other terms, call fastlogit.fit with absorb=[{name!r}]. Or: "


class refusing_bad_values:
    """Turns a sum that is not finite into the error that names the cell."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, *_: object) -> None:
        if kind is NonFiniteError:
            self.problem.data.refuse(self.problem.schema)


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
    return Solution(theta, value=0.0, status="separated", gap=0.0)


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
    has_few_entries = shape.rows * (shape.dense + shape.entries) <= SMALL_ENTRIES
    polish = options.covariance is not None or (options.solver == "auto" and has_few_entries)
    polish = polish and tol <= promise
    has_dear_steps = problem.data.block is not None or not problem.data.family.is_logit
    if polish and has_dear_steps and shape.rows > MANY_ROWS:
        polish, tol = False, min(tol, NEARLY_POLISHED)
    control = Control(tol, options.max_iter, polish=polish, method=options.solver)
    if (callback := options.callback) is not None:
        control.callback = lambda iteration, theta: callback(iteration)
    return control
