"""X and the arguments that go with its rows: found by name, paired, and rid of missing values."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .arrays import missing_rows, take_rows
from .design import Design, Sparse
from .labels import require_rows
from .matrices import read_design
from .messages import doubt, listed
from .schema import Schema
from .spelling import review_labels, review_levels
from .targets import Counts, Target
from .values import is_table

PerRow = dict[str, Any]  # "y", "weights" and the like. One that was not given may be None.


class Inputs(NamedTuple):
    design: Design
    schema: Schema
    per_row: PerRow
    named: tuple[str, ...] = ()  # The columns of X that are not features.
    is_kept: np.ndarray | None = None  # For each row of X, if any was dropped.

    @property
    def n_dropped(self) -> int:
        return 0 if self.is_kept is None else len(self.is_kept) - self.design.n_rows


def read_inputs(
    X: Any,
    per_row: PerRow,
    missing: str = "error",
    lenient: bool = False,
    categorical: Collection[str] = (),
) -> Inputs:
    per_row, named = pair_rows(X, per_row, lenient)
    if categorical:
        for name in categorical:
            column_names(X, "absorb", name)
        named = tuple(name for name in named if name not in categorical)
    inputs = Inputs(
        *read_design(
            X, known=None, unseen="error", excluded=named, lenient=lenient, categorical=categorical
        ),
        per_row,
        named,
    )
    return drop_missing(inputs) if missing == "drop" else inputs


def pair_rows(X: Any, per_row: PerRow, lenient: bool = False) -> tuple[PerRow, tuple[str, ...]]:
    """(the arguments with columns in place of their names, those names)"""
    named: list[str] = []
    first, first_index = "X", None if type(X) is np.ndarray else _index_of(X)
    for name, values in per_row.items():
        if values is None or type(values) is np.ndarray:
            continue
        if columns := column_names(X, name, values):
            from .series import as_frame

            frame = as_frame(X)
            found = frame.get_column(values) if isinstance(values, str) else frame[:, columns]
            per_row, named = per_row | {name: found.to_native()}, named + columns
        elif first_index is None:
            first, first_index = name, _index_of(values)
        elif (index := _index_of(values)) is not None and _is_reordered(index, first_index):
            doubt(
                f"{name} has the index of {first} in another order, and rows are paired by "
                f"position. To pair them by index, pass {name}.loc[{first}.index]. If their "
                f"positions are right, pass {name}.to_numpy().",
                lenient,
            )
    return per_row, tuple(named)


def column_names(X: Any, name: str, values: Any) -> list[str]:
    """The columns of X that an argument names, if it does."""
    if isinstance(values, str):
        names = [values]
    elif isinstance(values, list | tuple) and is_table(X) and may_be_names(values):
        names = list(values)
    else:
        return []
    if not is_table(X):
        raise ValueError(f"{name} is {values!r}, but X is not a table, so it has no such column.")
    from .series import as_frame

    columns = as_frame(X).columns
    known = set(columns)
    if lacking := [each for each in names if each not in known]:
        if not isinstance(values, str) and (len(lacking) == len(names) or len(names) == len(X)):
            return []  # They are labels.
        shown = listed([*map(repr, columns)])
        raise ValueError(f"{name} names {lacking[0]!r}, but X has no column of that name: {shown}.")
    return names


def may_be_names(values: Any) -> bool:
    """Distinct strings. A list of labels soon shows that it is not."""
    seen = set()
    for value in values:
        if not isinstance(value, str) or value in seen:
            return False
        seen.add(value)
    return True


def _index_of(values: Any) -> Any:
    if isinstance(values, Counts):
        return values.index
    return values.index if hasattr(values.__class__, "iloc") else None


def _is_reordered(index: Any, other: Any) -> bool:
    if len(index) != len(other) or index.equals(other) or index.nlevels != other.nlevels:
        return False
    if index.dtype.kind == other.dtype.kind == "i" and index.max() != other.max():
        return False  # A filtered table beside a fresh series, which is spared the search.
    return bool(index.isin(other).all() and other.isin(index).all())


def drop_missing(inputs: Inputs) -> Inputs:
    design, schema = inputs.design, inputs.schema
    lacking = design.rows_with(schema.missing_levels)
    by_row = {name: values for name, values in inputs.per_row.items() if has_rows(values)}
    for name, values in by_row.items():
        require_rows(rows := rows_missing_from(values), name, design.n_rows)
        lacking |= rows
    if not lacking.any():
        return inputs
    kept = np.flatnonzero(~lacking)
    by_row = {name: rows_of(values, kept) for name, values in by_row.items()}
    design, schema = without_unused_levels(design.take(kept), schema)
    return Inputs(
        design, schema, per_row=inputs.per_row | by_row, named=inputs.named, is_kept=~lacking
    )


def rows_missing_from(values: Any) -> np.ndarray:
    return missing_rows(values.table if isinstance(values, Counts) else values)


def rows_of(values: Any, rows: np.ndarray) -> Any:
    return values.take(rows) if isinstance(values, Counts) else take_rows(values, rows)


def has_rows(values: Any) -> bool:
    if isinstance(values, Counts):
        return True
    return hasattr(values, "__len__") and getattr(values, "ndim", 1) > 0


def without_unused_levels(design: Design, schema: Schema) -> tuple[Design, Schema]:
    if not schema.levels:
        return design, schema
    sparse = Sparse(*design.sparse)
    is_used = np.arange(design.n_columns) < schema.n_numeric
    is_used[design.n_dense :][sparse.indices] = True
    levels = {
        column: tuple(own[i] for i in np.flatnonzero(is_used[first : first + len(own)]).tolist())
        for (column, own), first in zip(
            schema.levels.items(), schema.first_level.values(), strict=True
        )
    }
    places = np.cumsum(is_used[design.n_dense :], dtype=np.int32) - 1
    sparse = sparse.recoded(places, int(is_used.sum()) - design.n_dense)
    return Design(design.n_rows, design.panels, sparse), replace(schema, levels=levels)


def review_columns(schema: Schema, n_rows: int, lenient: bool = False) -> None:
    """What only all the rows can show: a column with no value, or text that is not categories."""
    for column, kind in schema.kinds.items():
        if kind == "blank":
            raise ValueError(
                f"X has a missing value (NaN) in row 0, {schema.describe(column)}, and in every "
                "other row. Leave that column out."
            )
    review_levels(schema, n_rows, lenient)


def review_target(target: Target, n_rows: int, lenient: bool = False) -> None:
    if not target.is_categorical and target.classes.dtype.kind in "UTO":
        review_labels("y", target.classes.tolist(), n_rows, lenient)


def require_some_rows(inputs: Inputs) -> None:
    if not inputs.design.n_rows and inputs.n_dropped:
        raise ValueError("Every row has a missing value, so none is left to fit.")
    if not inputs.design.n_rows:
        raise ValueError(empty_message(0, inputs.schema.n_columns))


def empty_message(n_rows: int, n_columns: int) -> str:
    """In the words that scikit-learn's checks look for."""
    return (
        f"X is empty: it has {n_rows} sample(s) and {n_columns} feature(s) "
        f"(shape={(n_rows, n_columns)}) while a minimum of 1 is required."
    )
