"""One fit."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from numpy.typing import ArrayLike

from .._kernels.rules import accuracy_promise
from .._objective.objective import NonFiniteError, Objective
from .._solvers.driver import Control, Iteration, Solution
from .._solvers.strategy import solve
from .model import Model
from .options import MAX_ITER, Options
from .problem import Problem, read_problem
from .reporting import report

SMALL_ENTRIES = 100_000


def fit(
    X: Any,
    y: Any,
    *,
    l2: ArrayLike = 0.0,
    l1: ArrayLike = 0.0,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    intercept: bool = True,
    solver: str = "auto",
    reference: Any = None,
    bounds: tuple[ArrayLike | None, ArrayLike | None] | None = None,
    firth: bool = False,
    covariance: str | None = None,
    clusters: ArrayLike | None = None,
    baseline: Mapping[Any, Any] | None = None,
    tol: float | None = None,
    start: Model | tuple[ArrayLike, ArrayLike] | None = None,
    max_iter: int = MAX_ITER,
    threads: int | None = None,
    progress: bool = False,
    callback: Callable[[Iteration], object] | None = None,
) -> Model:
    """Fit a binary or multinomial logistic regression.

    It minimises the negative log-likelihood plus Σ (l2 w² / 2 + l1 |w|). Intercepts are never
    penalised. Columns need no scaling.

    Parameters
    ----------
    X : (n, p) array-like, SciPy sparse matrix, or pandas, Polars or Arrow table
        A table's string and categorical columns get one coefficient for each level.
    y : (n,) labels of any type, proportions in [0, 1], or `Counts`
    l2, l1 : a number, or one for each column of X
    weights : (n,) frequencies. With proportions they are the numbers of trials.
    offset : (n,) for two classes, or (n, K). It is added to the scores.
    intercept : whether to fit one
    solver : "auto", "gd", "lbfgs", "newton" or "newton-cg"
    reference : the class whose coefficients are zero, with more than two classes
        By default it is the last class without a penalty, and there is none with one.
    bounds : (lower, upper), each None, a number, or one for each column of X
    firth : whether to use Firth's bias reduction, which is finite under separation
    covariance : "classical" or "robust", for the errors in `Model.summary`
    clusters : (n,) labels of correlated groups of rows. Implies `covariance="robust"`.
    baseline : {column: level}, the levels that get no coefficient
        By default, the first level of each unpenalised categorical column.
    tol : the relative distance of the objective from its optimum at which to stop
        By default min(1e-6, 0.01 / n), where n is the larger of the rows and their weight.
    start : a `Model` or (coef, intercept). It changes only the time taken.
    max_iter : the most iterations
    threads : by default, the CPUs that the process may use. It never changes the result.
    progress : whether to show a progress bar
    callback : called with each `Iteration`. A true result stops the fit.

    Warns
    -----
    ConvergenceWarning, SeparationWarning, RankWarning
    """
    options = Options(
        l2, l1, intercept, solver, reference, bounds, firth, covariance, baseline, tol, start,
        max_iter, threads, progress, callback,
    )  # fmt: skip
    return fit_problem(read_problem(X, y, weights, offset, options), options)


def fit_problem(problem: Problem, options: Options) -> Model:
    penalty = problem.penalty(options)
    control = make_control(problem, options)
    objective = Objective(problem.data, penalty, single=control.goal(False) >= 1e-10)
    try:
        solution = solve(objective, options.solver, problem.start(options.start, penalty), control)
    except NonFiniteError:
        problem.data.refuse(problem.schema)
    model = make_model(problem, objective, solution, control, options)
    report(model, solution, options)
    return model


def default_tolerance(problem: Problem) -> float:
    return accuracy_promise(max(problem.data.shape.rows, problem.total_weight))


def make_control(problem: Problem, options: Options) -> Control:
    shape, promise = problem.data.shape, default_tolerance(problem)
    tol = promise if options.tol is None else options.tol
    is_small = shape.rows * (shape.dense + shape.entries) <= SMALL_ENTRIES
    polish = options.covariance is not None or (options.solver == "auto" and is_small)
    return Control(tol, options.max_iter, polish and tol <= promise, callback=options.callback)


def make_model(
    problem: Problem, objective: Objective, solution: Solution, control: Control, options: Options
) -> Model:
    return Model(
        *problem.coefficients(solution.theta, objective.penalty, options),
        problem.classes,
        solution.status,
        solution.value,
        objective.n_passes,
        tuple(control.history),
        problem.schema.feature_names([j - 1 for j in solution.aliased]),
        problem.schema,
        options.threads,
    )
