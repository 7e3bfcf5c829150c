"""Predictions for a Dask data frame or a Polars LazyFrame, as another such frame."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from .._data.arrays import as_array
from .._data.schema import Schema
from .._kernels.predict import Output


def predict_lazily(
    predict: Callable[[Any], np.ndarray],
    X: Any,
    schema: Schema,
    classes: Any,
    output: Output,
    per_row: Sequence[Any] = (),
    *,
    is_ordered: bool = False,
) -> Any:
    """With a column for each class, or one of labels or of scores. Dask gives that as a series."""
    has_one_score = is_ordered or len(classes) == 2
    named = [own for values in per_row for own in _names(values)]
    names = [str(label) for label in classes]
    if output == Output.CLASSES or (output == Output.SCORES and has_one_score):
        names = ["prediction" if output == Output.CLASSES else "score"]
    example = as_array(classes)[:1] if output == Output.CLASSES else np.zeros((1, len(names)))
    is_dask = hasattr(X.__class__, "map_partitions")
    given = {str(name): name for name in (X.columns if is_dask else X.collect_schema())}
    if (variables := schema.variables) is not None:
        if missing := [name for name in (*variables, *named) if name not in given]:
            raise ValueError(f"X lacks columns that the model has: {missing}.")
        needed = [given[name] for name in dict.fromkeys([*variables, *named])]
        if needed:  # The others are then never read.
            X = X[needed] if is_dask else X.select(needed)
    if is_dask:
        meta = _as_pandas(example, names, None).iloc[:0]
        return X.map_partitions(partial(_predict_pandas, predict, names), meta=meta)
    return X.map_batches(
        lambda rows: _as_polars(predict(rows), names),
        schema=_as_polars(example, names).schema,
        predicate_pushdown=False,
        projection_pushdown=False,
        streamable=True,
    )


def _names(values: Any) -> list[str]:
    if values is None or isinstance(values, int | float):
        return []
    names = [values] if isinstance(values, str) else values
    if not (isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)):
        raise TypeError("With a lazy X, offset and groups must be names of its columns.")
    return list(names)


def _predict_pandas(predict: Callable[[Any], np.ndarray], names: list[str], rows: Any) -> Any:
    return _as_pandas(predict(rows), names, rows.index)


def _as_pandas(result: np.ndarray, names: list[str], index: Any) -> Any:
    import pandas

    frame = pandas.DataFrame(as_array(result), index, names)
    return frame if len(names) > 1 else frame[names[0]]


def _as_polars(result: np.ndarray, names: list[str]) -> Any:
    import polars

    columns = as_array(result).reshape(len(result), len(names)).T
    plain = (own.tolist() if own.dtype == object else own for own in columns)
    return polars.DataFrame(dict(zip(names, plain, strict=True)))
