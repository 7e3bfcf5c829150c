"""One factor of a formula, such as `origin` or `bs(distance, 4)`, and its values."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..messages import BadValueError
from ..series import Factor, by_values, columns_of, factorise, factorise_array, has_codes
from ..tables import settled
from ..targets import Counts
from ..values import is_series
from .expressions import Interpreter, State, names_in, parse

Numbers = dict[str, np.ndarray]  # Columns, by what they add to the part's name.


@dataclass
class Part:
    """The fields' names are part of the file format."""

    name: str
    code: str | None  # None for a column as it is.
    column: str | None  # That column.
    state: State = field(default_factory=dict)
    labels: tuple[str, ...] = ("",)  # Of its columns, if it is numeric or has a `coding`.
    levels: tuple[Any, ...] | None = None
    base: int = 0  # The level or the column that is left out where the intercept stands for it.
    coding: list[list[float]] | None = None  # (levels, labels), for contrasts that have no base.
    spans_intercept: bool = False

    def reads(self, variables: Mapping[str, Any]) -> list[str]:
        if self.code is None:
            return [str(self.column)]
        found = names_in(parse(self.code))
        return list(dict.fromkeys(name for name, may in found if may and name in variables))

    def evaluate(self, interpreter: Interpreter, as_levels: bool | None) -> Numbers | Factor:
        """`as_levels` is None while the type of the values is left to decide."""
        columns = interpreter.columns
        if self.code is None:
            assert self.column is not None
            if as_levels:
                return columns.levels(self.column)
            values = settled(columns[self.column], self.column, as_levels is False, False)
            return values if isinstance(values, Factor) else {"": values}
        with explained(self.name), np.errstate(all="ignore"):
            result = replace(interpreter, state=self.state)(parse(self.code))
        metadata = getattr(result, "__formulaic_metadata__", None)
        self.spans_intercept |= bool(metadata and metadata.spans_intercept)
        result = getattr(result, "__wrapped__", result)
        if (factor := self._as_factor(result, as_levels)) is not None:
            _require_length(self.name, factor.codes, columns.n_rows)
            return factor
        numbers = _labelled(result, metadata and metadata.column_names)
        for label, own in numbers.items():
            _require_length(self.name, own, columns.n_rows)
            if not (is_finite := np.isfinite(own)).all():
                row = is_finite.argmin()
                raise BadValueError(f"The formula's {self.name}{label} is {own[row]} in row {row}.")
        return numbers

    def _as_factor(self, result: Any, as_levels: bool | None) -> Factor | None:
        if is_series(result) and has_codes(series := columns_of(result)[0]):
            return factorise(series)
        if isinstance(result, Mapping) or (array := np.asarray(result)).ndim != 1:
            return None
        if as_levels or array.dtype.kind not in "biuf":
            factor = factorise_array(np.ascontiguousarray(array))
            return factor if as_levels or isinstance(by_values(factor, self.name), Factor) else None
        return None


def outcomes_of(parts: list[Part], interpreter: Interpreter) -> Any:
    """A formula's left side: one column, or a table of several."""
    (first, *others), columns = parts, interpreter.columns
    if others:
        names = [columns.series(str(part.column)).name for part in parts]
        return columns.frame[:, names].to_native()
    if first.column is not None:
        return columns.series(first.column).to_native()
    with explained(first.name), np.errstate(all="ignore"):
        return interpreter(parse(str(first.code)))


def response_of(parts: list[Part], interpreter: Interpreter) -> Any:
    """`successes + failures ~` gives counts, and the odds of the first."""
    y = outcomes_of(parts, interpreter)
    if len(parts) == 1:
        return y
    counts, step = Counts(y), -1 if len(parts) == 2 else 1
    return Counts(counts.table[:, ::step], counts.classes[::step])


@contextmanager
def explained(name: str) -> Iterator[None]:
    try:
        yield
    except (BadValueError, ImportError, MemoryError):
        raise
    except Exception as error:  # The user's own functions may raise anything.
        cause = f"there is no column or name {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"The formula's {name} failed: {cause}") from error


def _labelled(result: Any, names: Any) -> Numbers:
    if isinstance(result, Mapping):
        return {f"[{key}]": np.asarray(own, float) for key, own in result.items()}
    array = np.asarray(result, float)
    if array.ndim != 2:
        return {"": array}
    names = names or range(array.shape[1])
    return {f"[{key}]": own for key, own in zip(names, array.T, strict=True)}


def _require_length(name: str, values: np.ndarray, n_rows: int) -> None:
    if values.shape != (n_rows,):
        raise ValueError(
            f"The formula's {name} must have a value for each of the table's {n_rows} rows, not "
            f"shape {values.shape}. It can take per-row values only from the table."
        )
