"""One column of pandas, Polars or Arrow, as numbers or as codes."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from numbers import Number
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from .._kernels.labels import encode_small_integers, group_equal
from .spelling import odd_cell
from .values import find_missing, is_table


class Factor(NamedTuple):
    """A categorical column. A code of -1 is a missing value, and some values may be unused."""

    codes: np.ndarray
    values: list[Any]
    kind: str = "text"  # Or "category" or "ordered" for such a type, or "blank" for no type at all.

    def levels(self, name: str) -> tuple[Any, ...]:
        """The values that occur, in order, with None last if any is missing."""
        used = np.zeros(len(self.values) + 1, bool)
        used[self.codes] = True
        levels = list(compress(self.values, used.tolist()))
        levels = levels if self.kind == "ordered" else sort_levels(levels, name)
        return (*levels, *[None] * int(used[-1]))

    def decoded(self) -> np.ndarray:
        return np.fromiter([*self.values, None], object)[self.codes]

    def as_floats(self) -> np.ndarray:
        return np.array([*self.values, np.nan], float)[self.codes]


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


def columns_of(values: Any) -> list[Any]:
    """narwhals' series of a table's columns, or of one column in any of a library's forms."""
    if is_table(values):
        return list(as_frame(values).iter_columns())
    series = nw.from_native(values, series_only=True, pass_through=True)
    if isinstance(series, nw.Series):
        return [series]
    if hasattr(values, "null_count"):
        return columns_of(nw.dependencies.get_pyarrow().chunked_array([values]))
    return columns_of(nw.dependencies.get_pandas().Series(values))


def boolean_columns(frame: Any) -> set[str]:
    if not frame.implementation.is_pandas_like():
        return {name for name, dtype in frame.schema.items() if dtype == nw.Boolean}
    dtypes = frame.to_native().dtypes.tolist()
    return {str(name) for name, own in zip(frame.columns, dtypes, strict=True) if own.kind == "b"}


def is_numeric(series: Any) -> bool:
    dtype = _numpy_dtype(series)
    if dtype is not None:  # narwhals would guess an object column's type from its first rows.
        return dtype.kind in "biuf"
    return bool(series.dtype.is_numeric() or series.dtype == nw.Boolean)


def _numpy_dtype(series: Any) -> np.dtype | None:
    dtype = getattr(series.to_native(), "dtype", None)
    return dtype if isinstance(dtype, np.dtype) else None


def has_codes(series: Any) -> bool:
    """Whether it holds strings or categories, whose codes are far quicker than their values."""
    return _numpy_dtype(series) is None and series.dtype in (nw.String, nw.Categorical, nw.Enum)


def to_array(series: Any) -> np.ndarray:
    """Its values, with NaN, NaT or None for the missing ones."""
    if has_codes(series):
        return factorise(series).decoded()
    native = series.to_native()
    if _numpy_dtype(series) is not None or series.implementation.is_pandas_like():
        return np.asarray(native)
    dtype = series.dtype
    if dtype.is_temporal() or (is_numeric(series) and dtype not in (nw.Int128, nw.UInt128)):
        return series.to_numpy()
    return np.fromiter(series.to_list(), object, len(series))


def to_numbers(series: Any) -> np.ndarray:
    """Of a numeric series, in place where its memory allows. Missing values become NaN."""
    if _numpy_dtype(series) is not None or series.dtype not in (nw.Decimal, nw.Int128, nw.UInt128):
        values = series.to_numpy()
        if values.dtype != object:
            return values
    return series.cast(nw.Float64).to_numpy()


def factorise(series: Any) -> Factor:
    """narwhals has no access to codes, so this asks each library for its own."""
    native = series.to_native()
    if is_numeric(series) and series.dtype.is_integer() and (small := _factorise_integers(series)):
        return small
    if series.implementation.is_pandas_like():
        if hasattr(native, "cat"):
            kind = "ordered" if native.cat.ordered else "category"
            return Factor(native.cat.codes.to_numpy(), native.cat.categories.tolist(), kind)
        if hasattr(getattr(native.dtype, "pyarrow_dtype", None), "index_type"):
            return _factorise_arrow(native.array.__arrow_array__())
        codes, values = native.factorize()
        return Factor(codes, values.tolist())
    if not has_codes(series):
        return factorise_array(to_array(series) if is_numeric(series) else series.to_list())
    if series.implementation.is_pyarrow():
        return _factorise_arrow(native)
    polars = series.implementation.to_native_namespace()
    kind = {polars.Enum: "ordered", polars.String: "text"}.get(native.dtype.base_type(), "category")
    if kind != "ordered":
        native = native.cast(polars.Enum(native.unique().drop_nulls().cast(polars.String)))
    codes = native.to_physical().cast(polars.Int32).fill_null(-1).to_numpy()
    return Factor(codes, native.dtype.categories.to_list(), kind)


def _factorise_integers(series: Any) -> Factor | None:
    """Those of a narrow range need no hashing, and come out sorted."""
    if (values := to_array(series)).dtype.kind not in "iu":
        return None
    encoded = encode_small_integers(np.ascontiguousarray(values))
    return encoded and Factor(encoded[1], encoded[0].tolist())


def factorise_array(values: np.ndarray | Sequence[Any]) -> Factor:
    array = values if isinstance(values, np.ndarray) else np.fromiter(values, object, len(values))
    firsts, groups = group_equal(array)
    return _without_missing(groups, array[firsts])


def _without_missing(codes: np.ndarray, values: np.ndarray, kind: str = "text") -> Factor:
    if not (missing := find_missing(values)).any():
        return Factor(codes, values.tolist(), kind)
    places = np.full(len(values) + 1, -1, np.int32)
    places[:-1][~missing] = np.arange(np.count_nonzero(~missing))
    return Factor(places[codes], values[~missing].tolist(), kind)


def _factorise_arrow(column: Any) -> Factor:
    """Each chunk has a dictionary of its own, which may hold nulls and repeats."""
    is_ordered = getattr(column.type, "ordered", None)
    kind = {None: "text", False: "category", True: "ordered"}[is_ordered]
    index: dict[Any, int] = {}
    codes, first, dictionary = np.empty(len(column), np.int32), 0, None
    for chunk in column.dictionary_encode().chunks:
        if dictionary is None or not chunk.dictionary.equals(dictionary):
            dictionary = chunk.dictionary
            places = [index.setdefault(value, len(index)) for value in dictionary.to_pylist()]
            lookup = np.array([*places, -1], np.int32)
        own = chunk.indices.cast("int32").fill_null(-1).to_numpy()
        lookup.take(own, out=codes[first : first + len(own)], mode="wrap")
        first += len(own)
    if kind == "text":
        return Factor(codes, list(index))
    return _without_missing(codes, np.fromiter(index, object, len(index)), kind)


def read_levels(series: Any, name: str) -> Factor:
    try:
        return factorise(series)
    except (TypeError, NotImplementedError):  # Lists, dicts and the like have no hash.
        raise TypeError(
            f"Column {name!r} holds nested values ({series.dtype}), and not numbers or categories."
        ) from None


def read_column(series: Any, name: str) -> np.ndarray | Factor:
    if is_numeric(series):
        return to_numbers(series)
    if has_codes(series):
        return read_levels(series, name)
    if series.dtype.is_temporal():
        raise TypeError(
            f"Column {name!r} holds dates or times. Convert it to a number, such as the days "
            "since a fixed date, or to categories, such as the weekday."
        )
    # An object column may hold anything, so only its values tell what it is.
    return by_values(read_levels(series, name), name)


def by_values(factor: Factor, name: str) -> np.ndarray | Factor:
    """Numbers or text, whichever these objects all are."""
    types = set(map(type, factor.values))
    if all(issubclass(each, str) for each in types):
        return factor if types else factor._replace(kind="blank")
    if all(issubclass(each, Number | np.bool_) and not issubclass(each, complex) for each in types):
        return factor.as_floats()
    texts = [value for value in factor.values if isinstance(value, str)]
    raise TypeError(
        f"Column {name!r} holds {', '.join(sorted(each.__name__ for each in types))}, such as "
        f"{odd_cell(texts or factor.values)!r}. Convert it to numbers (for a date, the days since "
        "a fixed date) or to strings."
    )
