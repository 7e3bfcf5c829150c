"""From what a user passes to a `Problem`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .._data.inputs import (
    Inputs,
    PerRow,
    read_inputs,
    require_some_rows,
    review_columns,
    review_target,
)
from .._data.labels import encode_clusters
from .._data.targets import given_weights, read_offset, read_target, weighting_of
from .._objective.batch import Batch
from .._objective.registry import find_block
from .options import Options
from .problem import Problem
from .refusals import require_groups, require_support

Absorb = str | Sequence[str] | None


def pose_any(X: Any, per_row: PerRow, options: Options, absorb: Absorb = None) -> Problem:
    """X may be in memory, a function that gives batches, or a Dask collection."""
    if not is_in_batches(X, per_row["y"]):
        inputs = read_data(X, per_row, options, absorb)
        require_groups(options, per_row["groups"] is not None)
        return pose(inputs, options)
    from .sources import pose_partitions, pose_stream

    require_support(options, absorbed=_names(absorb), in_batches=True)
    per_row = dict(per_row)
    require_groups(options, per_row.pop("groups") is not None)
    return (pose_stream if callable(X) else pose_partitions)(X, per_row, options)


def is_in_batches(X: Any, y: Any) -> bool:
    return callable(X) or hasattr(type(y if isinstance(X, str) else X), "__dask_graph__")


def read_problem(X: Any, y: Any, weights: Any, offset: Any, options: Options) -> Problem:
    """Poses a problem from arrays in memory."""
    per_row = {"y": y, "weights": weights, "offset": offset, "clusters": None}
    return pose(read_data(X, per_row, options), options)


def read_data(X: Any, per_row: PerRow, options: Options, absorb: Absorb = None) -> Inputs:
    """With a formula for X, y is its table, and it settles `options.intercept` and `baseline`."""
    is_lenient, names = options.dialect.is_lenient, _names(absorb)
    if isinstance(X, str) and not is_lenient:
        from .._data.formula.reading import parse_for, read_formula

        table, per_row = per_row["y"], per_row | {"y": None}
        parsed = parse_for(X, table, per_row, names)
        names = parsed.absorbed
        inputs, learnt = read_formula(
            parsed, table, per_row, options.missing, options.intercept, options.baseline
        )
        options.intercept, options.baseline = learnt.has_intercept, learnt.baseline
    else:
        inputs = read_inputs(X, per_row, options.missing, is_lenient, names)
    if not names:
        return inputs
    schema = inputs.schema
    absorbed = tuple(column for column in schema.levels if schema.name(column) in names)
    return inputs._replace(schema=replace(schema, absorbed=absorbed))


def _names(absorb: Absorb) -> list[str]:
    if absorb is None:
        return []
    names = [absorb] if isinstance(absorb, str) else list(absorb)
    if not all(isinstance(name, str) for name in names):
        raise TypeError("absorb takes the names of columns, as strings.")
    return names


def pose(inputs: Inputs, options: Options) -> Problem:
    """Also settles `options.covariance` and `intercept`, where the inputs imply them."""
    design, schema, per_row = inputs[:3]
    n, is_lenient, kind = design.n_rows, options.dialect.is_lenient, options.family_type
    require_support(options, absorbed=schema.absorbed_names)
    require_some_rows(inputs)
    if schema.levels:
        review_columns(schema, n, is_lenient)
    name, weights = given_weights(per_row)
    target = read_target(per_row["y"], weights, n, weights_name=name, is_ordered=kind.is_ordered)
    review_target(target, n, is_lenient)
    if not is_lenient:  # scikit-learn requires sorted classes.
        target = target.arranged(options.reference)
    family = kind.of(len(target.classes))

    if schema.absorbed or not family.has_intercept:  # Baselines are dropped as beside one.
        options.intercept = True
    # Centring a sparse column would copy it, and might take an absorbed level's column with it.
    centring = design.sparse.starts is None if schema.absorbed else options.intercept
    transform, is_moderate = design.choose_transform(centring, target.weights)
    data = Batch(
        design.transformed(transform),
        target.class_weights,
        target.labels,
        shares=target.shares,
        weights=target.weights,
        offset=read_offset(per_row["offset"], n, family.n_scores),
        is_moderate=is_moderate,
        threads=options.threads,
        family=family,
    )
    if per_row["clusters"] is not None:
        data.clusters = encode_clusters(per_row["clusters"], n)
    weighting = weighting_of(name, target.weights)
    options.settle_covariance(weighting, data.clusters is not None)
    data, order = family.arranged(data, per_row)
    if schema.absorbed:
        data.columns_block = find_block("absorb").of(data, schema)
    problem = Problem(data, schema, target.classes, transform, weighting, inputs.n_dropped)
    problem.order = order
    problem = problem.weigh_classes(options.class_weight)
    problem.require_outcomes(is_lenient)
    return problem
