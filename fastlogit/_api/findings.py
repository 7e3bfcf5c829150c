"""From a solution to its model: coefficients in X's units, the record of the fit, and errors."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from .._core.penalty import Penalty
from .._diagnosis.pairs import without_separated
from .._inference.covariance import Estimate, estimate, saturated_loglik
from .._inference.sandwich import OneClusterError, Sandwich
from .._objective.batch import Batch
from .._objective.evaluation import Data
from .._objective.objective import Objective
from .._objective.registry import model_class
from .._results.model import Model
from .._results.record import Inference, mark_rows
from .._solvers.control import Control, Solution
from .options import Options
from .problem import Divergence, Problem


class Spread(NamedTuple):
    """What gives the variance of a threshold less the intercept, in X's units."""

    intercept: float  # Its variance.
    less_intercept: np.ndarray  # Each threshold's, less twice its covariance with the intercept.


@dataclass(slots=True)
class Findings:
    """What a family or a block needs to report itself."""

    problem: Problem
    solution: Solution
    penalty: Penalty  # It pins the aliased features.
    spread: Spread | None = None

    def divergence(self) -> Divergence | None:
        separation = self.solution.separation
        return separation and self.problem.divergence(separation, None)

    def rows_left(self) -> Data:
        """In the limit of any separation. Unlike a source's sample, they have their clusters."""
        problem, separation = self.problem, self.solution.separation
        rows = problem.rows if isinstance(problem.data, Batch) else problem.data
        for direction in separation.stages if separation else ():
            rows = rows.map(without_separated, direction)
        return rows

    def estimated(self) -> np.ndarray:
        """The coefficients that those rows determine, once the others are held."""
        separation = self.solution.separation
        if separation is None or separation.estimated is None:
            return self.penalty.is_movable()
        return separation.estimated

    def drop_rows(self, model: Model, count: int, weight_left: float) -> None:
        """Records the rows that told nothing."""
        record = model._inference
        model.n_dropped += count
        model._inference = record._replace(
            n_uninformative=count,
            total_weight=weight_left,
            n_sampled=record.n_sampled and record.n_sampled - count,
        )


def make_model(
    problem: Problem, objective: Objective, solution: Solution, control: Control, options: Options
) -> Model:
    is_convex = not options.firth
    if is_convex and solution.status_in_the_limit == "converged" and solution.proof is None:
        raise AssertionError("Only a proof says that a convex fit has converged.")
    findings, schema = Findings(problem, solution, objective.penalty), problem.schema
    inference = _record(problem, objective, solution, options)
    if options.covariance and inference.is_regular and solution.status_in_the_limit == "converged":
        objective.n_passes += 1
        inference = _with_errors(inference, findings, objective, options)
    separating: tuple[str, ...] = ()
    if inference.limits is not None:
        separating = tuple(
            compress(schema.feature_names(), inference.limits[:, 1:].any(axis=0).flat)
        )
    aliased = [feature - 1 for feature in solution.aliased]
    if schema.absorbed:
        aliased = [column for column in aliased if not schema.is_absorbed[column]]
    coef, intercept = problem.coefficients(solution.theta, objective.penalty, options)
    data: Any = problem.data
    model = (model_class(inference.family) or Model)(
        coef=coef,
        intercept=intercept,
        classes=problem.classes,
        status=solution.status,
        objective=solution.value,
        gap=solution.gap,
        n_passes=objective.n_passes if isinstance(data, Batch) else data.n_reads,
        history=tuple(control.history),
        aliased=schema.feature_names(aliased),
        separating=separating,
        n_dropped=problem.n_dropped,
        _schema=schema,
        _threads=options.threads,
        _inference=inference,
    )
    for part in problem.parts:
        part.report(model, findings)
    return model


def describe_method(penalty: Penalty, options: Options) -> str:
    if options.firth:
        return "firth"
    if penalty.is_plain:
        return "likelihood"
    return "penalised" if penalty.is_smooth or penalty.l2.any() or penalty.l1.any() else "bounded"


def _has_no_active_bound(penalty: Penalty, theta: np.ndarray) -> bool:
    return bool(((penalty.lower < theta) & (theta < penalty.upper))[penalty.is_movable()].all())


def _record(
    problem: Problem, objective: Objective, solution: Solution, options: Options
) -> Inference:
    """It reads the data only after Firth's fit."""
    data, penalty, theta = problem.data, objective.penalty, solution.theta
    method, loss = describe_method(penalty, options), solution.value
    if method == "firth":
        loss = objective.evaluate(theta).loss
    elif method != "likelihood":
        loss -= penalty.value(theta)
    if method == "bounded" and _has_no_active_bound(penalty, theta):
        method = "likelihood"
    null_loss = math.nan
    if not (data.has_offset or method == "penalised"):
        null_loss = objective.null_loss() if problem.has_intercept else objective.loss.null_loss
    # Only the logit takes shares, and a source's would need another read.
    saturated, rows_mark = math.nan if data.family.is_logit else 0.0, None
    if isinstance(data, Batch):
        saturated = saturated_loglik(data)
        rows_mark = mark_rows(data) if method == "likelihood" else None
    reference, separation = problem.reference(options), solution.separation
    return Inference(
        method=method,
        has_intercept=bool(options.intercept) and problem.has_intercept,
        reference=reference,
        total_weight=problem.total_weight,
        loglik=-loss,
        loglik_saturated=saturated,
        loglik_null=-null_loss,
        limits=None if separation is None else problem.limits(separation, reference),
        has_offset=data.has_offset,
        counts_rows=options.counts_rows(problem.weighting),
        n_sampled=problem.count_rows() if problem.weighting == "sample" else None,
        rows_mark=rows_mark,
        family=data.family.name,
    )


def _estimating(findings: Findings, solved: Objective, reference: int | None) -> Objective:
    """The rows that are left, with pins on all that is not estimated, and no other penalty."""
    rows, is_pinned = findings.rows_left(), ~findings.estimated()
    if findings.solution.separation is None and rows.shape.n_scores > 1:
        is_pinned[:, -1 if reference is None else reference] = True
    elif rows is solved.data and solved.penalty.is_plain and findings.solution.separation is None:
        return solved  # Its proof may have left the Hessian.
    return Objective(rows, Penalty(np.zeros(is_pinned.shape), None, is_pinned))


def _with_errors(
    inference: Inference, findings: Findings, solved: Objective, options: Options
) -> Inference:
    problem, separation = findings.problem, findings.solution.separation
    theta = findings.solution.theta if separation is None else separation.optimum
    rows = _estimating(findings, solved, inference.reference)
    sandwich = None
    if options.covariance == "robust":
        sandwich = Sandwich(problem.weighting != "frequencies", problem.class_factors)
    try:
        found = estimate(rows, theta, problem.terms(), sandwich)
    except OneClusterError:
        if separation is None:
            raise
        # The separation left only one cluster.
        return inference._replace(errors="clustered", n_clusters=1)
    inference = inference._replace(
        errors="clustered" if found.n_clusters else options.covariance, n_clusters=found.n_clusters
    )
    if found.logliks is not None:
        inference = inference._replace(loglik=found.logliks[0], loglik_saturated=found.logliks[1])
    if found.covariance is None:
        return inference
    if not problem.has_intercept:
        findings.spread = _spread(problem, found)
    covariance = problem.covariance(found.covariance, findings.penalty, inference)
    return inference._replace(covariance=covariance)


def _spread(problem: Problem, found: Estimate) -> Spread:
    def of_intercept(columns: Any) -> Any:
        return problem.untransform(columns, problem.terms())[0]

    with np.errstate(over="ignore", invalid="ignore"):
        intercept = of_intercept(of_intercept(found.covariance[0, :, 0]))  # type: ignore[index]
        return Spread(intercept, found.threshold_variances - 2 * of_intercept(found.crossed))
