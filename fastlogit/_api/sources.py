"""Problems whose rows come in batches: from a function, or from a Dask collection."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from .._data.formula.reading import Learnt, Reduce, learn_in_batches, parse_for
from .._data.inputs import PerRow
from .._data.optional import require
from .._sources.pieces import naming, unpack
from .._sources.source import ReadOptions, Source
from .._sources.stream import Stream, Tables, peeked
from .options import Options
from .problem import Problem
from .refusals import require_support


def pose_stream(batches: Callable[[], Iterable[Any]], per_row: PerRow, options: Options) -> Problem:
    if not callable(batches):
        raise TypeError(
            "batches must be a function that returns a fresh iterator, because the rows are read "
            f"more than once, but it is a {type(batches).__name__}. Pass a generator function "
            "without calling it, or `lambda: a_list`."
        )
    for name, values in per_row.items():
        if values is not None:
            where = "(X, y)" if name == "y" else f'(X, y, {{"{name}": ...}})'
            raise TypeError(f"{name} belongs to the batches: yield {where}.")
    batches, first = peeked(batches)
    if not (isinstance(first, tuple | list) and len(first) > 1 and isinstance(first[0], str)):
        del first  # Or it would stay in memory.
        return _pose(Stream(batches, _read_options(options)), options)
    with naming("batch 0"):
        text, table, extras = unpack(first)
    tables = Tables(batches, text)
    learnt = _learn_formula(text, table, extras, tables.reduce, options)
    del first, table, extras
    source = Stream(partial(tables.under, learnt), _read_options(options))
    source.n_reads = tables.n_reads
    return _pose(source, options)


def pose_partitions(X: Any, per_row: PerRow, options: Options) -> Problem:
    dask = require("dask", "dask")
    from .._sources.partitions import Partitions, reduce_tables

    columns, text = dict(per_row), None
    if isinstance(X, str):
        text, X = X, columns.pop("y")
    if not (dask.is_dask_collection(X) and hasattr(X, "to_delayed")):
        raise TypeError(
            f"X must be a Dask array or data frame, not {type(X).__name__}. "
            "For data in memory, use fastlogit.fit."
        )
    if X.ndim != 2:
        raise ValueError(f"X must have 2 dimensions, not {X.ndim}.")
    learnt = None
    if text is not None:
        learnt = _learn_formula(text, X, columns, partial(reduce_tables, X, columns), options)
    return _pose(Partitions(X, columns, _read_options(options), learnt), options)


def _learn_formula(text: str, table: Any, per_row: Any, reduce: Reduce, options: Options) -> Learnt:
    """It settles `options.intercept` and `baseline`."""
    parsed = parse_for(text, table, per_row)
    require_support(options, absorbed=parsed.absorbed, in_batches=True)
    learnt = learn_in_batches(parsed, reduce, options.missing, options.intercept, options.baseline)
    options.intercept, options.baseline = learnt.has_intercept, learnt.baseline
    return learnt


def _read_options(options: Options) -> ReadOptions:
    require_support(options, in_batches=True)
    return ReadOptions(
        centring=options.intercept,
        reference=options.reference,
        missing=options.missing,
        threads=options.threads,
        family=options.family_type,
    )


def _pose(source: Source, options: Options) -> Problem:
    options.settle_covariance(source.weighting, source.has_clusters)
    layout = source.layout
    problem = Problem(
        source,
        layout.schema,
        layout.classes,
        layout.transform,
        weighting=source.weighting,
        n_dropped=source.first_read.n_dropped,
    ).weigh_classes(options.class_weight)
    problem.require_outcomes()
    source.keep_batches()
    return problem
