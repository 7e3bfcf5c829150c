"""What kind of container a user's values are in, and which of them are missing."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

SERIES_TYPES = {
    "pandas.Series",
    "pandas.Index",
    "pandas.ExtensionArray",
    "polars.Series",
    "narwhals.Series",
    "pyarrow.Array",
    "pyarrow.ChunkedArray",
}


def is_sparse(values: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(values)


def is_table(values: Any) -> bool:
    kind = values.__class__  # A proxy, such as formulaic's matrix, gives what it stands for.
    return hasattr(kind, "columns") or hasattr(kind, "column_names")


def names_of(table: Any) -> list[Any]:
    return list(table.column_names if hasattr(table.__class__, "column_names") else table.columns)


def is_records(values: Any) -> bool:
    first = values[0] if isinstance(values, list | tuple) and values else values
    return isinstance(first, Mapping) and not is_sparse(first)  # One sparse format is a dict.


def is_lazy(table: Any) -> bool:
    """A Dask data frame or a Polars LazyFrame."""
    kind = table.__class__
    return is_table(table) and (hasattr(kind, "map_partitions") or hasattr(kind, "sink_parquet"))


def is_series(values: Any) -> bool:
    return _is_series_type(values.__class__)


@cache
def _is_series_type(kind: type) -> bool:
    return any(
        f"{k.__module__.partition('.')[0]}.{k.__name__}" in SERIES_TYPES for k in kind.__mro__
    )


def is_masked(values: Any) -> bool:
    return isinstance(values, np.ndarray) and hasattr(values, "mask")


def find_missing(values: np.ndarray) -> np.ndarray:
    """Which cells are NaN, NaT, None, pandas' NA or masked."""
    if is_masked(values):
        return np.ma.getmaskarray(values) | find_missing(np.asarray(values))
    if values.dtype.kind in "fMm":
        return np.isnan(values)
    if not values.dtype.hasobject:
        return np.zeros(values.shape, bool)
    # pandas' NA compares to neither True nor False.
    cells = (v is None or not isinstance(v == v, bool | np.bool_) or v != v for v in values.flat)
    return np.fromiter(cells, bool, values.size).reshape(values.shape)
