"""A fit whose high-cardinality factors are absorbed, and reported apart from its terms."""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import compress

import numpy as np

from .._data.design import Design
from .._data.inputs import Inputs
from .._data.memory import require_memory
from .._inference.covariance import Sandwich, robust_meat, saturated_loglik
from .._objective.batch import Batch
from .._objective.elimination import Factors
from .._results.model import Model
from .._results.record import UNDETERMINED, Inference, mark_rows
from .._solvers.absorption import Absorption, solve_absorbed
from .._solvers.control import Separation
from .fitting import describe_method, make_control, refusing_bad_values, settle_polish
from .options import Options
from .problem import Problem, pose
from .progress import progress_bar
from .reporting import report


def fit_absorbed(inputs: Inputs, options: Options) -> Model:
    schema, n_dense = inputs.schema, inputs.design.n_dense
    # Centring a sparse column would copy it, and might take a level's column with it.
    options.intercept = inputs.design.sparse.starts is None
    problem = pose(inputs, options)
    options.intercept, data = True, problem.data
    assert isinstance(data, Batch)
    penalty = problem.penalty(options)
    _require_options(problem, penalty.is_smooth, options)
    problem.start(options.start, penalty)  # It is checked, but the levels' own odds do better.
    firsts = {column: schema.first_level[column] - n_dense for column in schema.absorbed}
    factors = Factors(data.design, [slice(k, k + len(schema.levels[j])) for j, k in firsts.items()])
    control, callback = settle_polish(make_control(problem, options), problem), options.callback
    with refusing_bad_values(problem), progress_bar(options.progress, "it") as advance:
        control.callback = lambda iteration, _: (advance(), callback and callback(iteration))[1]
        found = solve_absorbed(data, penalty, factors, control)

    solution, schema = found.solution, problem.schema
    inference = _infer(problem, found, describe_method(penalty, options), options)
    theta = problem.untransform(solution.theta)[:, 0]
    theta[factors.features(0)] += theta[0]
    limits = inference.limits
    model = Model(
        schema.to_features(theta[None, 1:]), np.zeros(1), problem.classes, solution.status,
        solution.value, solution.gap, found.system.objective.n_passes, tuple(control.history),
        schema.feature_names([j - 1 for j in solution.aliased]),
        () if limits is None else tuple(compress(schema.feature_names(), limits[0, 1:])),
        replace(schema, effects=theta[1:][schema.is_absorbed]), options.threads, inference,
        problem.n_dropped + inference.n_uninformative,
    )  # fmt: skip
    report(model, solution, options)
    return model


def _require_options(problem: Problem, is_smooth: bool, options: Options) -> None:
    if len(problem.classes) > 2:
        raise ValueError(
            f"absorb is for two classes, and y has {len(problem.classes)}. In its place, use "
            "categorical columns with a penalty (l2=1)."
        )
    if not is_smooth or options.firth or options.solver != "auto":
        raise ValueError("absorb has its own solver, and takes l2 but not l1, bounds or firth.")


def _infer(problem: Problem, found: Absorption, method: str, options: Options) -> Inference:
    system, schema, data = found.system, problem.schema, found.system.data
    penalty, factors = system.objective.penalty, system.factors
    is_movable = penalty.is_movable()[:, 0]
    is_movable[system.metric.dependent] = False
    is_used = np.pad(found.is_used, (factors.first, 0))
    states = np.where(is_used | (found.signs != 0), found.signs, UNDETERMINED)[1:][
        schema.is_absorbed
    ]
    n_rows = data.shape.rows if data.weights is None else int(np.count_nonzero(data.weights))
    n_given = problem.count_rows()
    inference = Inference(
        method, False, None, float(data.class_weights.sum()),
        penalty.value(found.optimum) - found.solution.value, saturated_loglik(data),
        math.nan if data.has_offset else -system.objective.loss.null_loss,
        has_offset=data.has_offset,
        counts_rows=options.counts_rows(problem.weighting),
        n_sampled=n_rows if problem.weighting == "sample" else None,
        rows_mark=mark_rows(data),
        n_absorbed=int(is_movable[1:][schema.is_absorbed].sum()),
        n_uninformative=n_given - n_rows,
        effect_limits=states.astype(np.int8),
    )  # fmt: skip
    is_finite = is_movable & (found.undetermined[:, 0] == 0)
    if found.undetermined.any():
        direction = (found.solution.theta - found.optimum) * (found.undetermined != 0)
        limits = problem.limits(Separation(direction, found.undetermined), None)
        limits[:, 0] = 0
        inference = inference._replace(limits=limits)
    is_settled = found.solution.status in ("converged", "separated")
    if not (options.covariance and inference.is_regular and is_settled):
        return inference

    features = 1 + schema.features
    estimated = features[is_finite[features]]
    require_memory(
        8.0
        * len(estimated)
        * (len(is_finite) + data.shape.rows * (options.covariance == "robust")),
        f"The covariance of {len(estimated):,} terms beside absorbed columns",
        "Absorb the largest of the other categorical columns too.",
    )
    columns = system.inverse_columns(found.optimum, estimated, options.covariance == "robust")
    inner, n_clusters = columns[estimated], None
    if options.covariance == "robust":
        sandwich = Sandwich(problem.weighting != "frequencies", problem.class_factors)
        inner, n_clusters = _sandwich(data, found.optimum, columns, sandwich)
    covariance, places = (
        np.full((1 + len(features),) * 2, np.nan),
        1 + np.flatnonzero(is_finite[features]),
    )
    scales = problem.scales()[estimated]
    covariance[np.ix_(places, places)] = (inner + inner.T) / 2 * np.outer(scales, scales)
    errors = "clustered" if n_clusters else options.covariance
    return inference._replace(errors=errors, n_clusters=n_clusters, covariance=covariance)


def _sandwich(
    data: Batch, theta: np.ndarray, columns: np.ndarray, sandwich: Sandwich
) -> tuple[np.ndarray, int | None]:
    """Each row's x, times those columns of the inverse, already has the bread in it."""
    scores = data.design.apply(theta, offset=data.offset, threads=data.threads)[0]
    panels = (data.design.apply(columns.copy(), threads=data.threads)[0],) if columns.size else ()
    influence = data.changed(design=Design(len(scores), panels), offset=scores)
    return robust_meat(influence, sandwich)
