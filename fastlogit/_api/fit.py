"""One fit."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._core.penalty import Penalty
from .._core.solver import accuracy_promise
from .._diagnosis.pairs import without_separated
from .._inference.covariance import Sandwich, estimate, require_room, saturated_loglik
from .._objective.batch import Batch
from .._objective.evaluation import Data
from .._objective.objective import NonFiniteError, Objective, WarmStart
from .._results.model import Model
from .._results.record import Inference
from .._solvers.control import Control, Iteration, Solution
from .._solvers.plans import is_small
from .._solvers.strategy import solve
from .options import MAX_ITER, Options, PerColumn
from .problem import Problem, read_problem
from .progress import progress_bar
from .reporting import advising_on_missing, report

SMALL_ENTRIES = 100_000
CERTAIN = 50.0  # Log-odds whose probability rounds to 1.


@advising_on_missing
def fit(
    X: Any,
    y: Any,
    *,
    l2: PerColumn = 0.0,
    l1: PerColumn = 0.0,
    standardize: bool = False,
    weights: ArrayLike | None = None,
    sampling_weights: ArrayLike | None = None,
    class_weight: Mapping[Any, float] | str | None = None,
    offset: ArrayLike | None = None,
    missing: str = "error",
    intercept: bool = True,
    solver: str = "auto",
    reference: Any = None,
    bounds: tuple[PerColumn | None, PerColumn | None] | Mapping[Any, Any] | None = None,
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
        It and the other per-row arguments may name columns of X, which then are not features.
    l2, l1 : a number, one for each column of X, or a mapping or Series by column name
    standardize : whether to penalise each numeric column on the scale of its own deviation
    weights : (n,) frequencies. With proportions they are the numbers of trials.
    sampling_weights : (n,), such as a survey's. They imply `covariance="robust"`.
    class_weight : {label: a factor for its rows' weights}, or "balanced"
    offset : (n,) for two classes, or (n, K). It is added to the scores.
    missing : "error", or "drop" to leave out the rows that have a missing value anywhere
    intercept : whether to fit one
    solver : "auto", "gd", "lbfgs", "newton" or "newton-cg"
    reference : the class that the odds are against
        Of two, it comes first in `classes`. Of more, it is by default the last without a penalty,
        and there is none with one.
    bounds : (lower, upper), each None or like `l2`, or {column: (lower, upper)}
    firth : whether to use Firth's bias reduction, which is finite under separation
    covariance : "classical" or "robust", for the errors in `Model.summary`
    clusters : (n,) labels of correlated groups of rows. Implies `covariance="robust"`.
    baseline : {column: level}, the levels that get no coefficient
        By default, the first level of each unpenalised categorical column.
    tol : the relative distance of the objective from its optimum that the fit must prove
        By default min(1e-6, 0.01 / n), where n is the larger of the rows and their weight.
    start : a `Model`, matched by name, or (coef, intercept). It changes only the time taken.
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
        max_iter, threads, progress, callback, standardize, class_weight, missing,
    )  # fmt: skip
    problem = read_problem(X, y, weights, offset, options, clusters, sampling_weights)
    return fit_problem(problem, options)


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
    if options.firth or (options.covariance and penalty.is_plain):
        require_room(problem.data)
    control = make_control(problem, options)
    if observer is not None:
        control.callback = lambda _, theta: observer(*problem.coefficients(theta, penalty, options))
    objective = Objective(problem.data.gathered(), penalty, not options.firth, warm)
    start = problem.start(options.start, penalty) if start is None else start
    run = _solve_with_progress if options.progress else _solve
    with refusing_bad_values(problem):
        solution = run(problem, objective, start, control, options)
    return Fitted(make_model(problem, objective, solution, control, options), solution)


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
        from .._inference.firth import solve_firth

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
    reference = problem.reference(options)
    saturated = saturated_loglik(data) if isinstance(data, Batch) else math.nan
    inference = Inference(
        method, bool(options.intercept), reference, problem.total_weight, -loss, saturated,
        has_offset=data.has_offset,
        counts_rows=options.counts_rows(problem.weighting),
        n_sampled=problem.count_rows() if problem.weighting == "sample" else None,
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
        loglik_null=math.nan if data.has_offset else -objective.null_loss(),
        errors="clustered" if n_clusters else options.covariance,
        n_clusters=n_clusters,
        covariance=covariance,
    )
