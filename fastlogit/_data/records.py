"""Rows to predict as a service gets them: a dict, or a list of dicts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .arrays import as_array
from .design import Design
from .schema import Schema
from .series import by_values, factorise_array
from .tables import encode_levels, settled

PLAIN_NUMBERS = frozenset({float, int, bool})


class Records:
    """One row {column: value}, a list of such rows, or {column: values}."""

    def __init__(self, given: Mapping[Any, Any] | Sequence[Mapping[Any, Any]]) -> None:
        self.rows: Any = given
        self.n_rows, self.by_column = len(given), None
        if isinstance(given, Mapping):
            sizes = {len(own) if _is_column(own) else None for own in given.values()}
            if sizes <= {None}:
                self.rows, self.n_rows = [given], 1
            elif len(sizes) > 1:
                raise ValueError("X must map columns to single values, or to equally many.")
            else:
                self.by_column, self.n_rows = given, sizes.pop() or 0

    def column(self, name: str) -> Any:
        """A key that is absent may be misspelt, so it is not a missing value."""
        rows = self.rows if self.by_column is None else [self.by_column]
        try:
            values = [row[name] if name in row else _by_text(row, name) for row in rows]
        except KeyError:
            raise ValueError(f"X lacks the column {name!r}. A missing value is None.") from None
        except (TypeError, AttributeError):
            raise TypeError("X mixes dicts with other kinds of row.") from None
        return values if self.by_column is None else as_array(values[0]).tolist()

    def argument(self, values: Any) -> Any:
        """A per-row argument, which may be the name of a column."""
        return self.column(values) if isinstance(values, str) else values


def _is_column(values: Any) -> bool:
    return not isinstance(values, str | bytes) and hasattr(values, "__len__")


def _by_text(row: Mapping[Any, Any], name: str) -> Any:
    return {str(key): value for key, value in row.items()}[name]


def read_records(records: Records, known: Schema, unseen: str, lenient: bool) -> Design:
    numbers, factors = np.empty((known.n_numeric, records.n_rows)), {}
    lines = iter(numbers)
    for index in range(known.n_columns):
        values = records.column(name := known.name(index))
        if index not in known.levels and PLAIN_NUMBERS.issuperset(map(type, values)):
            next(lines)[:] = values
            continue
        try:
            factor = factorise_array(values)
        except TypeError:
            raise TypeError(f"Column {name!r} holds nested values.") from None
        if index in known.levels:
            factors[index] = factor
        else:
            next(lines)[:] = settled(by_values(factor, name), name, known, lenient)
    codes = encode_levels(factors, known, records.n_rows, unseen) if factors else None
    return Design(records.n_rows, (numbers.T,), codes)
