"""pandas, Polars and Arrow tables. Numbers stay where they are, and categories become codes."""

from __future__ import annotations

from numbers import Number
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from .design import Design, Sparse
from .schema import Schema

FEW_ROWS = 20_000  # Up to here, pandas copies a column faster than it hands one over.


class Factor(NamedTuple):
    """A categorical column. A code of -1 is a missing value, and some values may be unused."""

    codes: np.ndarray
    values: list[Any]
    ordered: bool

    def levels(self, name: str) -> tuple[Any, ...]:
        """The values that occur, in order, with None last if any is missing."""
        used = np.zeros(len(self.values) + 1, bool)
        used[self.codes] = True
        levels = [value for value, occurs in zip(self.values, used, strict=False) if occurs]
        return (*(levels if self.ordered else sort_levels(levels, name)), *[None] * int(used[-1]))


def sort_levels(levels: Any, name: str) -> list[Any]:
    try:
        return sorted(levels)
    except TypeError:
        raise TypeError(f"Column {name!r} mixes types of value. Convert it to one type.") from None


def as_frame(table: Any) -> Any:
    if type(table).__name__ == "RecordBatch":
        import pyarrow

        table = pyarrow.table(table)
    frame = nw.from_native(table, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        raise TypeError(f"X is a {type(table).__name__}. Collect it into a table in memory first.")
    return frame


def factorise(series: Any) -> Factor:
    """narwhals has no access to codes, so this asks each library for its own."""
    native = series.to_native()
    if series.implementation.is_polars():
        polars = series.implementation.to_native_namespace()
        ordered = series.dtype == nw.Enum
        if series.dtype in (nw.String, nw.Categorical):
            native = native.cast(polars.Enum(native.unique().drop_nulls().cast(polars.String)))
        if isinstance(native.dtype, polars.Enum):
            codes, values = native.to_physical(), native.dtype.categories
        else:
            native = native.fill_nan(None) if native.dtype.is_float() else native
            codes, values = native.rank("dense") - 1, native.unique().drop_nulls().sort()
        return Factor(codes.cast(polars.Int32).fill_null(-1).to_numpy(), values.to_list(), ordered)
    if series.implementation.is_pyarrow():
        encoded = native.dictionary_encode().unify_dictionaries().combine_chunks()
        codes = encoded.indices.cast("int32").fill_null(-1).to_numpy()
        values = encoded.dictionary.to_pylist()
        if any(absent := [value is None or value != value for value in values]):
            codes = np.where(np.append(absent, True)[codes], -1, codes)
        return Factor(codes, values, encoded.type.ordered)
    if hasattr(native, "cat"):
        return Factor(
            native.cat.codes.to_numpy(), native.cat.categories.tolist(), native.cat.ordered
        )
    codes, values = native.factorize()
    return Factor(codes, values.tolist(), False)


def read_column(series: Any, name: str) -> np.ndarray | Factor:
    dtype = series.dtype
    if dtype.is_temporal():
        raise TypeError(
            f"Column {name!r} holds dates or times. Convert it to a number, such as the days "
            "since a fixed date, or to categories, such as the weekday."
        )
    if dtype in (nw.String, nw.Categorical, nw.Enum):
        return factorise(series)
    if dtype.is_nested():
        raise TypeError(f"Column {name!r} holds {dtype}, and not numbers or categories.")
    if dtype.is_numeric() or dtype == nw.Boolean:
        values = series.cast(nw.Float64).to_numpy() if dtype == nw.Decimal else series.to_numpy()
        return values if values.dtype != object else series.cast(nw.Float64).to_numpy()
    # pandas keeps anything in an object column, so only the values tell what it is.
    factor = factorise(series)
    if factor.values and all(isinstance(value, Number | np.bool_) for value in factor.values):
        return np.array([*factor.values, np.nan], float)[factor.codes]
    if all(isinstance(value, str) for value in factor.values):
        return factor
    kinds = ", ".join(sorted({type(value).__name__ for value in factor.values}))
    raise TypeError(
        f"Column {name!r} holds {kinds}. Convert it to numbers (for a date, the days since a "
        "fixed date) or to strings."
    )


def read_table(table: Any, known: Schema | None, unseen: str) -> tuple[Design, Schema]:
    frame = as_frame(table)
    columns = {str(name): name for name in frame.columns}
    if len(columns) < len(frame.columns):
        raise ValueError(f"X has columns whose names read the same: {frame.columns}.")
    names = tuple(columns)
    if known is not None and known.names is None:
        known.require_columns(len(names))
    elif known is not None and known.names is not None:
        names = known.names
        if missing := [name for name in names if name not in columns]:
            raise ValueError(f"X lacks columns that the model has: {missing}.")

    is_as_fitted = not (known and known.levels) and names == tuple(columns)
    if is_as_fitted and frame.implementation.is_pandas() and (matrix := _whole(table)) is not None:
        return Design(len(matrix), (matrix,)), known or Schema(len(names), names)

    numeric, factors = [], {}
    for index, name in enumerate(names):
        series = frame.get_column(columns[name])
        column = factorise(series) if known and index in known.levels else read_column(series, name)
        if not isinstance(column, Factor):
            numeric.append(column)
        elif known and index not in known.levels:
            raise TypeError(f"Column {name!r} is categorical, but the model has it as a number.")
        else:
            factors[index] = column
    levels = {} if known else {i: factor.levels(names[i]) for i, factor in factors.items()}
    schema = known or Schema(len(names), names, levels)
    codes = _encode(factors, schema, len(frame), unseen) if factors else None
    return Design(len(frame), _as_panels(numeric), codes), schema


def _whole(table: Any) -> Any:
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


def _encode(factors: dict[int, Factor], schema: Schema, rows: int, unseen: str) -> Sparse:
    """Codes that index the levels of all columns. Unseen levels may share one more index."""
    total = sum(map(len, schema.levels.values()))
    codes, first = np.empty((len(factors), rows), np.int32), 0
    for line, (column, factor) in zip(codes, factors.items(), strict=True):
        index = {level: first + i for i, level in enumerate(schema.levels[column])}
        values = [*factor.values, None]
        lookup = np.array([index.get(value, total) for value in values], np.int32)
        lookup.take(factor.codes, out=line, mode="wrap")
        if unseen == "error" and line.max(initial=0) == total:
            row = int(line.argmax())
            raise ValueError(
                f"X has the level {values[factor.codes[row]]!r} in row {row}, "
                f"{schema.describe(column)}, which the model has not seen. "
                'Pass unseen="zero" to score it as zero.'
            )
        first += len(index)
    return Sparse(None, np.ascontiguousarray(codes.T), None, total + (unseen != "error"))


def _as_panels(columns: list[np.ndarray]) -> tuple[np.ndarray, ...]:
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
