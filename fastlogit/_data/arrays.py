"""Any container as an array, with nothing that is missing turned into a value."""

from __future__ import annotations

from typing import Any

import numpy as np

from .values import find_missing, is_masked, is_series, is_sparse, is_table


def as_array(values: Any) -> np.ndarray:
    """Missing values are NaN, NaT or None."""
    if type(values) is np.ndarray:
        return values
    if is_masked(values) and values.mask.any():
        blank: Any = np.nan if values.dtype.kind == "f" else None
        return np.where(values.mask, blank, np.asarray(values))
    if _needs_reader(values):
        from .series import columns_of, to_array

        columns = [to_array(column) for column in columns_of(values)]
        if len({column.dtype.kind in "biuf" for column in columns}) > 1:
            columns = [column.astype(object) for column in columns]
        return np.column_stack(columns) if is_table(values) else columns[0]
    array = np.asarray(values)
    if array.dtype.kind in "US" and isinstance(values, list | tuple):
        return np.array(values, object)  # NumPy would spell a NaN or a number as text.
    return array


def _needs_reader(values: Any) -> bool:
    """NumPy reads pandas well, but not Arrow's dictionaries or the widest integers of Polars."""
    return (is_series(values) or is_table(values)) and not hasattr(values, "isna")


def as_numbers(values: Any, name: str) -> np.ndarray:
    """An array of a real dtype, with no copy if it is one already. Missing values become NaN."""
    try:
        if is_masked(values) and values.dtype.kind in "biu" and values.mask.any():
            values = values.astype(np.float64)
        array = np.asarray(values) if isinstance(values, list | tuple) else as_array(values)
        array = _objects_as_floats(array) if array.dtype == object else array
    except (ValueError, TypeError) as error:
        kind = ValueError if isinstance(error, ValueError) else TypeError
        raise kind(f"{name} must be a rectangular array of numbers: {error}") from None
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must hold real numbers.")
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}.")
    return array


def _objects_as_floats(array: np.ndarray) -> np.ndarray:
    try:
        return array.astype(np.float64)
    except TypeError:  # pandas' NA is no float.
        return np.where(find_missing(array), np.nan, array).astype(np.float64)


def missing_rows(values: Any) -> np.ndarray:
    """Which rows have a missing value."""
    if is_series(values) or is_table(values):
        from .series import columns_of, factorise, has_codes, to_array

        cells = np.column_stack(
            [
                factorise(column).codes < 0 if has_codes(column) else find_missing(to_array(column))
                for column in columns_of(values)
            ]
        )
    else:
        cells = find_missing(values if is_masked(values) else as_array(values))
    return np.asarray(cells.any(axis=tuple(range(1, cells.ndim))))


def take_rows(data: Any, rows: np.ndarray) -> Any:
    """Some rows of an array, a sparse matrix, a series or a table, in the same form."""
    if is_table(data) or is_series(data):
        from .series import as_frame, columns_of

        return (as_frame(data) if is_table(data) else columns_of(data)[0])[rows].to_native()
    return (data.tocsr() if is_sparse(data) else data if is_masked(data) else as_array(data))[rows]
