"""A user's strengths, bounds and groups as a `Penalty` on the solvers' coefficients."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._core.penalty import Penalty
from .options import Options, column_groups, per_column, strengths


def make_penalty(problem: Any, options: Options) -> Penalty:
    """For a `Problem`, whose baselines it also settles."""
    l2 = strengths("l2", options.l2, problem.schema)
    l1 = strengths("l1", options.l1, problem.schema)
    has_l1 = l1.any() if l1.ndim else l1  # NumPy is slow to reduce one number.
    factors = problem.deviations() if options.standardize and (has_l1 or l2.any()) else None
    if problem.schema.levels or options.baseline:
        _settle_baselines(problem, (l1 == 0) & (l2 == 0), options)

    l2, limits = _spread(problem, l2, 0), None
    if options.bounds is not None or has_l1:
        if options.solver in ("gd", "newton-cg"):
            raise ValueError(
                f'solver="{options.solver}" cannot handle l1 or bounds. '
                '"auto", "lbfgs" and "newton" can.'
            )
        limits = (_spread(problem, l1, 0), *_bounds(problem, options))
    pinned = [1 + column for column in problem.schema.dropped] + problem.idle()
    if not options.intercept:
        pinned.append(0)
    if problem.column_transform is not None or factors is not None:
        scale = problem.scales()[:, None]
        size = scale if factors is None else scale * factors[:, None]
        with np.errstate(over="ignore"):
            l2 = l2 * size * size
            if limits is not None:
                limits = limits[0] * size, limits[1] / scale, limits[2] / scale
        pinned += np.flatnonzero(l2[:, 0] == np.inf).tolist()
        l2[l2 == np.inf] = 0
    penalty = Penalty(l2, limits)
    if pinned:
        penalty = penalty.pin(pinned)
    reference = problem.reference(options)
    if reference is not None and penalty.n_scores > 1 and not penalty.is_plain:
        penalty = penalty.pin(np.s_[:, reference])
    return penalty if options.l1_groups is None else _grouped(problem, penalty, options)


def _settle_baselines(problem: Any, is_unpenalised: np.ndarray, options: Options) -> None:
    schema = problem.schema
    is_unpenalised = np.broadcast_to(is_unpenalised, schema.n_columns)
    columns = [j for j in schema.levels if is_unpenalised[j] and j not in schema.absorbed]
    if not options.intercept:  # The first such column then takes its place, as in R.
        columns = columns[1:]
    problem.schema = schema.with_baselines(columns, options.baseline or {})


def _spread(problem: Any, values: np.ndarray, free: float) -> np.ndarray:
    """Over the features. The intercept, the thresholds and absorbed levels are `free`."""
    schema, shape = problem.schema, problem.data.shape
    spread = np.full((shape.n_features, shape.n_scores), free, float)
    columns = spread[1 : 1 + shape.columns]
    columns[:] = schema.per_design_column(values)[:, None] if values.ndim else values
    if schema.absorbed:
        columns[schema.is_absorbed] = free
    return spread


def _bounds(problem: Any, options: Options) -> tuple[np.ndarray, np.ndarray]:
    schema = problem.schema
    lower, upper = (
        _spread(problem, per_column("bounds", side, schema, none), none)
        for side, none in zip(options.bounds or (None, None), (-np.inf, np.inf), strict=True)
    )
    is_empty = ~(lower <= upper) | (lower == np.inf) | (upper == -np.inf)
    if is_empty.any():
        j = is_empty[:, 0].argmax()
        column = schema.describe(int(schema.sources[j - 1]))
        raise ValueError(f"bounds leave no value for {column}: {lower[j, 0]} to {upper[j, 0]}.")
    return lower, upper


def _grouped(problem: Any, penalty: Penalty, options: Options) -> Penalty:
    from .._core.groups import GroupPenalty

    if options.bounds is not None:
        raise ValueError("l1_groups cannot be combined with bounds.")
    schema = problem.schema
    of_columns = column_groups(options.l1_groups, schema)[schema.sources]
    labels = np.pad(of_columns, (1, problem.data.shape.thresholds))
    if penalty.is_smooth:
        raise ValueError("l1_groups needs an L1 penalty: l1, or in a path l1_ratio, above zero.")
    sizes = np.bincount(labels, ((penalty.l1 > 0) & penalty.is_movable()).sum(axis=1))
    limits = penalty.l1 * np.sqrt(sizes.clip(1))[labels, None], penalty.lower, penalty.upper
    return GroupPenalty(penalty.l2, limits, penalty.pinned, labels)
