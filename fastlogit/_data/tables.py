"""pandas, Polars and Arrow tables. Numbers stay where they are, and categories become codes."""

from __future__ import annotations

import datetime as dt
from collections.abc import Collection
from contextlib import suppress
from numbers import Number
from typing import Any

import numpy as np

from .design import Design, Sparse
from .messages import warn
from .schema import Schema
from .series import Factor, as_frame, boolean_columns, read_column, read_levels
from .spelling import disguise, odd_cell

FEW_ROWS = 20_000  # Up to here, pandas copies a column faster than it hands one over.
FAMILIES = {"text": str, "numbers": Number | np.bool_, "times": dt.datetime, "dates": dt.date}


def read_table(
    table: Any,
    known: Schema | None,
    unseen: str,
    excluded: Collection[str],
    lenient: bool,
    categorical: Collection[str] = (),
) -> tuple[Design, Schema]:
    """The `categorical` columns are so whatever their type."""
    frame = as_frame(table)
    given = frame.columns
    columns = {str(name): name for name in given}
    if len(columns) < len(given):
        raise ValueError(f"X has columns whose names read the same: {given}.")
    names = whole = tuple(columns)
    # scikit-learn takes columns by position, unless they are named by strings.
    has_names = not lenient or any(isinstance(name, str) for name in given)
    if known is not None and known.names is not None and not has_names:
        warn("X does not have valid feature names, so its columns are taken by position.")
    elif known is not None and known.names is not None:
        names = known.names
        if names != whole and (missing := [name for name in names if name not in columns]):
            raise ValueError(f"X lacks columns that the model has: {missing}.")
    elif excluded:
        names = tuple(name for name in names if name not in excluded)
    if known is not None:
        known.require_columns(len(names))

    is_pandas = frame.implementation.is_pandas()
    is_as_fitted = is_pandas and names == whole and not (known and known.levels) and not categorical
    matrix = _as_matrix(table) if is_as_fitted else None
    if matrix is not None and (known or not np.isnan(matrix[:1]).any()):  # No column is blank.
        return Design(len(matrix), (matrix,)), known or _describe(frame, names, has_names, {})

    numeric, factors = [], {}
    for index, name in enumerate(names):
        series = frame.get_column(columns[name])
        if known and index in known.levels:
            factors[index] = read_levels(series, name)
        elif name in categorical:
            factor = read_levels(series, name)
            factors[index] = factor._replace(kind="category") if factor.kind == "text" else factor
        elif is_pandas and _is_sparse_column(native := series.to_native()):
            numeric.append(native.array)
        elif isinstance(column := settled(read_column(series, name), name, known, lenient), Factor):
            factors[index] = column
        else:
            numeric.append(column)
    schema = known or _describe(frame, names, has_names, factors)
    codes = encode_levels(factors, schema, len(frame), unseen) if factors else None
    return _assemble(len(frame), numeric, codes), schema


def settled(
    column: np.ndarray | Factor, name: str, known: object, lenient: bool
) -> np.ndarray | Factor:
    """A column as the fit will have it, or a `known` model that has it as a number."""
    if not isinstance(column, Factor):
        if not known and len(column) and column[0] != column[0] and np.isnan(column).all():
            return Factor(np.full(len(column), -1), [], "blank")  # Its type is a reader's guess.
        return column
    if known and not column.values:
        return column.as_floats()
    if lenient and column.kind == "text" and (known or disguise("", column.values, len(column[0]))):
        with suppress(ValueError):
            numbers = column.as_floats()
            warn(
                f"Column {name!r} holds numbers as text. They are converted, as scikit-learn does."
            )
            return numbers
    if known:
        raise TypeError(
            f"Column {name!r} is categorical, with values such as {odd_cell(column.values)!r}, "
            "but the model has it as a number."
        )
    return column


def _describe(
    frame: Any, names: tuple[str, ...], has_names: bool, factors: dict[int, Factor]
) -> Schema:
    flags = boolean_columns(frame)
    return Schema(
        len(names),
        names if has_names else None,
        {i: factor.levels(names[i]) for i, factor in factors.items()},
        flags=tuple(i for i, name in enumerate(names) if name in flags) if flags else (),
        kinds={i: factor.kind for i, factor in factors.items()},
        orders={i: factor.values for i, factor in factors.items() if factor.kind == "ordered"},
    )


def _as_matrix(table: Any) -> Any:
    """A numeric pandas frame as one array, if that is a small copy or none."""
    dtypes = set(table.dtypes)
    if not (
        dtypes and all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes)
    ):
        return None
    if len(table) > FEW_ROWS:
        head = table.iloc[:1]
        if not np.may_share_memory(head.to_numpy(), head.to_numpy()):
            return None
    return table.to_numpy(np.result_type(*dtypes))


def encode_levels(factors: dict[int, Factor], schema: Schema, rows: int, unseen: str) -> Sparse:
    """Codes that index the levels of all columns. Unseen levels may share one more index."""
    total = schema.n_levels
    codes = np.empty((len(factors), rows), np.int32, "F" if len(factors) < 4 else "C")
    for line, (column, factor) in zip(codes, factors.items(), strict=True):
        if tuple(factor.values) == schema.levels[column] and factor.codes.min(initial=0) == 0:
            np.add(factor.codes, np.int32(schema.first_level[column] - schema.n_numeric), out=line)
            continue
        index, values = schema.level_indices[column], [*factor.values, None]
        lookup = np.array([index.get(value, total) for value in values], np.int32)
        lookup.take(factor.codes, out=line, mode="wrap")
        if line.max(initial=-1) == total:
            lost = np.flatnonzero(line == total)
            strangers = [values[code] for code in np.unique(factor.codes[lost]).tolist()]
            _require_same_family(strangers, column, schema)
            report_unseen(
                values[factor.codes[lost[0]]],
                row=lost[0],
                column=column,
                schema=schema,
                unseen=unseen,
            )
    return Sparse(None, np.ascontiguousarray(codes.T), None, total + (unseen != "error"))


def report_unseen(
    level: Any, row: int, column: int, schema: Schema, unseen: str, model: str = "the model"
) -> None:
    found = (
        f"X has the level {level!r} in row {row}, {schema.describe(column)}, "
        f"which {model} has not seen."
    )
    if unseen == "error":
        raise ValueError(f'{found} With unseen="zero", such levels score as zero.')
    if unseen == "warn":
        warn(f'{found} Such levels score as zero, and with unseen="zero" they do so quietly.')


def _require_same_family(strangers: list[Any], column: int, schema: Schema) -> None:
    """The number 2 is not an unseen level beside the text "2", but a mistake."""
    ends = [level for level in schema.levels[column][:2] if level is not None]
    if len(families := set(map(_family, ends))) != 1:
        return
    for value in strangers:
        if value is not None and _family(value) not in families:
            raise TypeError(
                f"X has {_family(value)} in {schema.describe(column)}, such as {value!r}, but the "
                f"model's levels are {_family(ends[0])}, such as {ends[0]!r}. Convert the column."
            )


def _family(value: Any) -> str:
    found = (name for name, types in FAMILIES.items() if isinstance(value, types))
    return next(found, type(value).__name__)


def _is_sparse_column(column: Any) -> bool:
    """Another fill value, such as NaN, is in every row that is not stored."""
    subtype = getattr(column.dtype, "subtype", None)
    if getattr(subtype, "kind", "O") not in "biuf" or not hasattr(column.dtype, "fill_value"):
        return False
    return isinstance(fill := column.dtype.fill_value, Number | np.bool_) and bool(fill == 0)


def _assemble(rows: int, numeric: list[Any], codes: Sparse | None) -> Design:
    """A design has one sparse part, which takes in all that follows a sparse column."""
    is_dense = [isinstance(column, np.ndarray) for column in numeric]
    if all(is_dense):
        return Design(rows, as_panels(numeric), codes)
    from scipy.sparse import csc_array, hstack

    first, indices, values = is_dense.index(False), [], []
    for column in numeric[first:]:
        stored = column.nonzero()[0] if isinstance(column, np.ndarray) else column.sp_index.indices
        indices.append(stored)
        values.append(column[stored] if isinstance(column, np.ndarray) else column.sp_values)
    starts = np.cumsum([0, *map(len, indices)])
    parts = np.concatenate(values, dtype=np.float64), np.concatenate(indices), starts
    matrix = csc_array(parts, shape=(rows, len(indices))).tocsr()
    matrix = matrix if codes is None else hstack([matrix, codes.to_csr()], "csr")
    return Design(rows, as_panels(numeric[:first]), Sparse.of(matrix))


def as_panels(columns: list[np.ndarray]) -> tuple[np.ndarray, ...]:
    """Joins neighbours that are evenly spaced views of one array, as pandas' columns often are."""
    runs: list[list[np.ndarray]] = []
    for column in columns:
        if runs and _continues(runs[-1], column):
            runs[-1].append(column)
        else:
            runs.append([column])
    return tuple(
        np.lib.stride_tricks.as_strided(
            run[0], (len(run[0]), len(run)), (*run[0].strides, _distance(run[0], run[1 % len(run)]))
        )
        for run in runs
    )


def _distance(first: np.ndarray, second: np.ndarray) -> int:
    return int(second.ctypes.data - first.ctypes.data)


def _continues(run: list[np.ndarray], column: np.ndarray) -> bool:
    last = run[-1]
    return (
        column.base is not None
        and column.base is last.base
        and (column.dtype, column.strides) == (last.dtype, last.strides)
        and (len(run) == 1 or _distance(last, column) == _distance(run[0], run[1]))
    )
