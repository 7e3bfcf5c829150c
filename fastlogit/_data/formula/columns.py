"""The raw columns that a formula reads."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..arrays import missing_rows
from ..messages import MissingValueError, listed
from ..records import Records
from ..series import Factor, as_frame, is_numeric, read_column, read_levels
from ..values import is_records, is_table

Column = np.ndarray | Factor


class Columns:
    """Each is read once. `changed` holds values that stand in for the table's own."""

    def __init__(self, table: Any) -> None:
        if not is_table(table):
            raise TypeError(
                "A formula needs a pandas, Polars or Arrow table to take its columns from, not "
                f"{type(table).__name__}."
            )
        self.frame = as_frame(table)
        self.names = {str(name): name for name in self.frame.columns}
        self.n_rows = len(self.frame)
        self.read: dict[str, Column] = {}
        self.changed: dict[str, Column] = {}
        self.unchanged = self

    @classmethod
    def of(cls, X: Any, names: Iterable[str]) -> Columns:
        """Of rows to predict, which may be dicts."""
        if is_records(X):
            import pandas

            records = Records(X)
            given = {name: records.column(name) for name in names}
            return cls(pandas.DataFrame(given, range(records.n_rows), dtype=object))
        columns = cls(X)
        if missing := [name for name in names if name not in columns.names]:
            raise ValueError(f"X lacks columns that the model has: {missing}.")
        return columns

    def series(self, name: str) -> Any:
        if name not in self.names:
            known = listed([*map(repr, self.names)])
            raise ValueError(f"The formula names {name!r}, but the table has only {known}.")
        return self.frame.get_column(self.names[name])

    def __getitem__(self, name: str) -> Column:
        if name in self.changed:
            return self.changed[name]
        if name not in self.read:
            self.read[name] = read_column(self.series(name), name)
        return self.read[name]

    def levels(self, name: str) -> Factor:
        """As categories, whatever its type."""
        if name not in self.changed and is_numeric(series := self.series(name)):
            return read_levels(series, name)
        column = self.changed[name] if name in self.changed else self.read.get(name)
        return column if isinstance(column, Factor) else read_levels(self.series(name), name)

    def operand(self, name: str) -> np.ndarray:
        """As read-only float64, or as objects. A comparison would hide a missing value."""
        column = self[name]
        if isinstance(column, Factor):
            values, is_missing = column.decoded(), column.codes < 0
        else:
            values = column.astype(np.float64, copy=False).view()
            values.flags.writeable, is_missing = False, np.isnan(values)
        if is_missing.any():
            raise MissingValueError(
                f"X has a missing value in row {is_missing.argmax()}, column {name!r}."
            )
        return values

    def as_pandas(self, name: str) -> Any:
        """A copy, for a function of the user's own."""
        import pandas

        if name in self.changed:
            column = self.changed[name]
            return pandas.Series(column.decoded() if isinstance(column, Factor) else column)
        if (is_missing := self.lacking([name])).any():
            raise MissingValueError(
                f"X has a missing value in row {is_missing.argmax()}, column {name!r}."
            )
        return self.series(name).to_pandas().reset_index(drop=True).infer_objects().copy()

    def lacking(self, names: Iterable[str]) -> np.ndarray:
        """Which rows have a missing value in these columns."""
        found = np.zeros(self.n_rows, bool)
        for name in names:
            found |= missing_rows(self.series(name).to_native())
        return found

    def take(self, rows: slice | np.ndarray) -> Columns:
        part = Columns(self.frame[rows].to_native())
        for name, own in self.read.items():
            if isinstance(own, Factor):
                part.read[name] = own._replace(codes=own.codes[rows])
            else:
                part.read[name] = own[rows]
        return part

    def but(self, name: str, column: Column) -> Columns:
        other = object.__new__(Columns)
        vars(other).update(vars(self), changed={name: column})
        return other
