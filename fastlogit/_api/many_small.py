"""The accelerator for many small models, which fits runs of them in compiled code."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from .._firth.evaluator import FirthEvaluator
from .._firth.ranges import FirthRangeFits
from .._kernels.loss import Meat
from .._kernels.machine import default_threads
from .._kernels.pool import map_reduce
from .._objective.objective import Objective
from .._objective.ranges import FIGURES, RangeFits
from .._solvers.control import Control
from .._solvers.driver import make_solver
from .._solvers.planner import use_newton
from .findings import describe_method
from .fitting import SMALL_ENTRIES
from .many_job import Job

RUN_TIME, LONGEST_RUN = 1e6, 1e8  # Nominal nanoseconds of iterations that one task takes on.
RUNS_PER_THREAD = 12


def can_compile(job: Job) -> bool:
    options = job.options
    if options.standardize or options.class_weight is not None:  # Each model would have its own.
        return False
    if not (job.family.is_logit and job.penalty.is_coordinatewise):
        return False
    if options.solver != "auto" or options.callback:
        return False
    if options.covariance and describe_method(job.penalty, options) == "bounded":
        return False
    return not (job.has_errors and job.stack.clusters is not None)


def fit_compiled(job: Job, indices: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Returns which of them it declines."""
    stack, options, models, layout = job.stack, job.options, job.models, job.layout
    start = layout.start(options.start, job.penalty)
    if job.has_errors:
        models.reserve_errors(options.covariance, stack.weighting == "sample")

    def fit_run(run: np.ndarray) -> list[np.ndarray]:
        labels, places = stack.of_models(run)
        thetas, figures, covariances = _range_fits(job, start).fit(
            stack.design, labels, stack.shares, stack.weights, stack.offset, places
        )
        is_accepted = np.isfinite(figures[:, 0])
        own: Any = slice(None) if is_accepted.all() else is_accepted
        coef, intercept = layout.coefficients(thetas[own].swapaxes(0, 1), job.penalty, options)
        if covariances is not None:
            by_class = covariances[own].transpose(0, 2, 1, 4, 3)
            covariances = layout.covariance_of_terms(by_class, job.penalty, models._method)
        named = dict(zip(FIGURES, figures[own].T, strict=True))
        models.put_converged(run[own], coef, intercept, named, covariances)
        job.advance(int(is_accepted.sum()))
        return [~is_accepted]

    # Long runs spare the interpreter's lock, and a few for each thread share the work evenly.
    threads = options.threads or default_threads()
    time = min(max(times.sum() / (RUNS_PER_THREAD * threads), RUN_TIME), LONGEST_RUN)
    runs = np.split(indices, np.flatnonzero(np.diff(times.cumsum() // time)) + 1)
    return np.concatenate(map_reduce(fit_run, runs, options.threads))


def _range_fits(job: Job, start: np.ndarray | None) -> RangeFits:
    """Each thread's has class weights of its own, which it fills for each model."""
    options, penalty = job.options, job.penalty
    empty = job.empty.changed(class_weights=np.ones(len(job.stack.classes)))
    objective = Objective(empty, penalty)
    polish_rows = sys.maxsize
    if not job.has_errors:
        polish_rows = int(SMALL_ENTRIES / max(job.shape.dense + job.shape.entries, 1))
    if options.firth:
        evaluator = FirthEvaluator(penalty.n_features, penalty.pinned)
        solver = evaluator.solver(objective.loss, penalty, options.max_iter)
        return FirthRangeFits(
            solver, polish_rows=polish_rows, start=start, has_errors=job.has_errors
        )
    meat = Meat.NO_MEAT
    if options.covariance == "robust":
        meat = Meat.BY_CASE if job.stack.weighting == "frequencies" else Meat.BY_ROW
    solver = make_solver(objective, Control(0, options.max_iter))
    use_newton(objective, solver)
    return RangeFits(
        solver,
        tol=options.tol,
        polish_rows=polish_rows,
        start=start,
        has_errors=job.has_errors,
        meat=meat,
    )
