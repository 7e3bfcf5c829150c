"""The rest of the logit family: ordinal and conditional fits."""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._core.penalty import Penalty
from .._data.labels import encode_runs
from .._data.memory import require_memory
from .._data.messages import listed
from .._inference.covariance import Sandwich, robust_meat
from .._objective.batch import Batch
from .._objective.family import Bordered, Family
from .._objective.ordinal import Ordinal
from .._results.families import ConditionalModel, OrdinalModel
from .._results.model import Model
from .._results.record import Inference, mark_rows
from .._solvers.control import Separation
from .._solvers.family import Outcome, solve_family
from .fitting import (
    describe_method,
    has_no_active_bound,
    make_control,
    refusing_bad_values,
    settle_polish,
)
from .options import Dialect, Options
from .problem import Problem, pose, read_data
from .progress import progress_bar
from .reporting import advising_on_missing, report

DIALECT = Dialect(has_firth=False)


def ordinal_options(options: Options) -> Options:
    _require_options(options, "An ordinal fit", options.reference is not None and "reference")
    return options.but(dialect=DIALECT._replace(is_ordinal=True))


def _require_options(options: Options, subject: str, other: str | bool) -> None:
    given = {
        "firth": options.firth, "solver": options.solver != "auto",
        "l1_groups": options.l1_groups is not None, "intercept=False": not options.intercept,
        other: bool(other),
    }  # fmt: skip
    for name in compress(given, given.values()):
        raise ValueError(f"{subject} does not take {name}.")


def fit_ordinal_problem(problem: Problem, options: Options) -> OrdinalModel:
    if not options.intercept:
        raise ValueError(
            "The thresholds are an ordinal model's intercepts. Its formula needs them."
        )
    if not (totals := problem.data.class_weights).all():
        lacking = listed(problem.classes[totals == 0].tolist())
        raise ValueError(f"y has no weight at {lacking}. Leave those rows out.")
    problem.data = problem.data.gathered()
    family = Ordinal(problem.data)
    fit = _Fit(problem, family, options)
    model, theta = fit.model(OrdinalModel, "ordinal"), fit.outcome.solution.theta
    head, thresholds = family.split(theta)
    model.thresholds = thresholds[1:-1] - problem.untransform(head)[0, 0]
    model._threshold_errors = fit.threshold_errors()
    report(model, fit.outcome.solution, options)
    return model


@advising_on_missing
def fit_conditional(
    X: Any,
    y: Any,
    groups: Any,
    *,
    weights: ArrayLike | None = None,
    sampling_weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    clusters: ArrayLike | None = None,
    **options: Any,
) -> ConditionalModel:
    """Fit a binary model given each group's number of successes, which removes its intercept.

    Groups whose outcome never varies tell nothing, and are dropped.

    Parameters
    ----------
    X : as in `fit`, or a formula
    y : (n,) labels of two classes
    groups : (n,) labels in any order, or the names of one or more columns
    weights, sampling_weights, clusters : as in `fit`, but the same for all the rows of a group
    offset, **options : as in `fit`
        It does not take `class_weight`, `solver`, `firth`, `absorb` or `l1_groups`.
    """
    from .._objective.conditional import Conditional

    settings = Options.of(options, "fit_conditional").but(dialect=DIALECT, intercept=True)
    _require_options(
        settings, "A conditional fit", settings.class_weight is not None and "class_weight"
    )
    if groups is None:
        raise ValueError("groups must tell which rows belong together.")
    per_row = {
        "y": y, "weights": weights, "sampling_weights": sampling_weights, "offset": offset,
        "clusters": clusters, "groups": groups,
    }  # fmt: skip
    inputs = read_data(X, per_row, settings)
    settings.intercept = True  # Each group has its own, so baselines are dropped as beside one.
    problem = pose(inputs, settings)
    data: Any = problem.data
    if data.labels is None or len(problem.classes) > 2:
        raise ValueError("A conditional fit needs labels of two classes, one row for each case.")
    order, starts = encode_runs(inputs.per_row["groups"], data.shape.rows)
    if order is not None:
        clustered, data = data.clusters, data.take(order)
        problem.data, data.clusters = data, clustered and (clustered[0], clustered[1][order])
    for name, values in {
        "weights": data.weights,
        "clusters": data.clusters and data.clusters[1],
    }.items():
        if values is not None and (values != values[starts[:-1]].repeat(np.diff(starts))).any():
            raise ValueError(f"{name} must be the same for all the rows of a group.")
    family = Conditional(data, starts)
    if not (is_used := family.is_informative & (family.weights > 0)).any():
        raise ValueError("No group has both a success and a failure, so there is nothing to fit.")
    fit = _Fit(problem, family, settings)
    model = fit.model(ConditionalModel, "conditional")
    dropped = int(family.sizes[~family.is_informative & (family.weights > 0)].sum())
    model.n_dropped, record = model.n_dropped + dropped, model._inference
    model._inference = record._replace(
        n_uninformative=dropped,
        total_weight=float(np.einsum("g,g->", family.weights * is_used, family.sizes)),
        n_sampled=record.n_sampled and record.n_sampled - dropped,
    )
    report(model, fit.outcome.solution, settings)
    return model


class _Fit:
    def __init__(self, problem: Problem, family: Family, options: Options) -> None:
        self.problem, self.family, self.options = problem, family, options
        self.size, given = problem.data.shape.n_features, problem.penalty(options)
        self.penalty = penalty = _extended(given, family.n_features - self.size)
        penalty = penalty if family.has_intercept else penalty.pin(0)
        self.control, callback = (
            settle_polish(make_control(problem, options), problem),
            options.callback,
        )
        with refusing_bad_values(problem), progress_bar(options.progress, "it") as advance:
            self.control.callback = lambda step, _: (advance(), callback and callback(step))[1]
            self.outcome: Outcome = solve_family(
                family, penalty, self._start(given, penalty), self.control
            )
        solution = self.outcome.solution
        self.meat: np.ndarray | None = None
        self.method = describe_method(penalty, options)
        if self.method == "bounded" and has_no_active_bound(penalty, solution.theta):
            self.method = "likelihood"
        is_settled = solution.status in ("converged", "separated") and self.method == "likelihood"
        self.has_errors = is_settled and options.covariance is not None

    def _start(self, given: Penalty, penalty: Penalty) -> np.ndarray | None:
        """Only its slopes count, and only if they do better than the null model."""
        start, family = self.options.start, self.family
        if isinstance(start, Model):
            start = replace(start, classes=self.problem.classes[:2])
        if (
            head := replace(self.problem, classes=self.problem.classes[:2]).start(start, given)
        ) is None:
            return None
        null, theta = penalty.project(family.null()), penalty.project(family.null())
        theta[1 : self.size] = head[1:]
        values = [
            family.answer(own, None, math.inf, False, False).loss + penalty.value(own)
            for own in (theta, null)
        ]
        return theta if values[0] < values[1] else None

    def model(self, kind: Any, name: str) -> Any:
        problem, family, solution, schema = (
            self.problem,
            self.family,
            self.outcome.solution,
            self.problem.schema,
        )
        data = problem.data
        record = Inference(
            self.method, False, None, problem.total_weight,
            self.penalty.value(solution.theta) - solution.value, 0.0,
            math.nan if data.has_offset else -family.loss.null_loss,
            has_offset=data.has_offset,
            counts_rows=self.options.counts_rows(problem.weighting),
            n_sampled=problem.count_rows() if problem.weighting == "sample" else None,
            rows_mark=mark_rows(data) if isinstance(data, Batch) else None,
            family=name,
        )  # fmt: skip
        separating: tuple[str, ...] = ()
        if solution.separation is not None:
            direction, undetermined = (own[: self.size] for own in solution.separation[:2])
            limits = problem.limits(Separation(direction, undetermined), None)
            limits[:, 0], separating = 0, tuple(compress(schema.feature_names(), limits[0, 1:]))
            record = record._replace(limits=limits)
        if self.has_errors:
            record = self._with_errors(record)
        slopes = problem.untransform(solution.theta[: self.size])[1:]
        return kind(
            schema.to_features(slopes.T).copy(), np.zeros(1), problem.classes, solution.status,
            solution.value, solution.gap, family.n_passes, tuple(self.control.history),
            schema.feature_names([j - 1 for j in solution.aliased]), separating, schema,
            self.options.threads, record, problem.n_dropped,
        )  # fmt: skip

    def _with_errors(self, record: Inference) -> Inference:
        problem, family, (_, penalty, optimum) = self.problem, self.family, self.outcome
        count, n_clusters = family.n_features, None
        self.inverse = Bordered(penalty, family.at(optimum, "hessian").hessian)
        self.columns = self.inverse.apply(np.eye(count, self.size))
        inner = self.columns[: self.size]
        if self.options.covariance == "robust":
            require_memory(
                48.0 * count**2,
                f"Robust errors of {count:,} coefficients",
                "Use fewer levels or columns.",
            )
            family.n_passes += 1
            sandwich = Sandwich(not record.counts_rows)
            meat, n_clusters = robust_meat(
                family.data, sandwich, *family.scores(family.origin + optimum)
            )
            self.meat = meat = 4 * meat
            inner = self.columns.T @ meat @ self.columns
        errors = "clustered" if n_clusters else self.options.covariance
        if len(self.inverse.dependent):
            self.has_errors = False
            return record._replace(errors=errors)
        features, scales = np.append(0, 1 + problem.schema.features), problem.scales()
        covariance = ((inner + inner.T) / 2 * np.outer(scales, scales))[np.ix_(features, features)]
        is_unknown = ~penalty.is_movable()[features, 0] | (
            record.limits is not None and record.limits[0] != 0
        )
        is_unknown[0] = True
        covariance[is_unknown] = covariance[:, is_unknown] = np.nan
        return record._replace(errors=errors, n_clusters=n_clusters, covariance=covariance)

    def threshold_errors(self) -> np.ndarray | None:
        """Each threshold is its τ less the intercept, which is a combination of the features."""
        if not self.has_errors:
            return None
        inverse, count = self.inverse, self.family.n_features - self.size
        intercept = self.problem.untransform(np.eye(self.size))[0]
        if self.meat is None:
            lines = np.pad(inverse.responses, ((1, 0), (0, 0))) + intercept
            variances = np.einsum("kj,kj->k", lines @ self.columns[: self.size], lines)
            variances[1:] += inverse.hessian.chain_variances()
        else:
            lines = inverse.apply(
                np.vstack([-np.outer(intercept, np.ones(count + 1)), np.eye(count, count + 1, 1)])
            )
            variances = np.einsum("jk,jk->k", self.meat @ lines, lines)
        if (separation := self.outcome.solution.separation) is not None:
            head, tail = np.split(separation.undetermined[:, 0], [self.size])
            sizes = abs(head) @ abs(intercept) + abs(np.append(0, tail))
            variances[abs(np.append(0, tail) - head @ intercept) > 1e-6 * sizes] = np.nan
        return np.sqrt(np.where(variances >= 0, variances, np.nan))


def _extended(penalty: Penalty, count: int) -> Penalty:
    """With so many more coefficients, which are free."""

    def longer(array: Any, value: Any) -> Any:
        return None if array is None else np.vstack([array, np.full((count, 1), value)])

    limits = penalty.limits and [*map(longer, penalty.limits, (0.0, -np.inf, np.inf))]
    return Penalty(longer(penalty.l2, 0.0), limits, longer(penalty.pinned, False))
