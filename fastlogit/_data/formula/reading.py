"""(formula, table), in the place of (X, y)."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..inputs import (
    Inputs,
    PerRow,
    has_rows,
    pair_rows,
    rows_missing_from,
    rows_of,
)
from ..labels import require_rows
from ..memory import require_memory
from ..schema import Schema
from ..values import names_of
from .columns import Columns
from .expansion import Formula
from .learning import Lesson
from .parsing import Parsed, parse_formula

# Adds up function(table, per-row arguments) over the batches of a source.
Reduce = Callable[[Callable[[Any, PerRow], Any]], Any]


class Rows(NamedTuple):
    columns: Columns
    per_row: PerRow
    is_kept: np.ndarray | None


class Learnt(NamedTuple):
    """A formula that is ready for any batch of its source."""

    parsed: Parsed
    formula: Formula
    has_intercept: bool

    @property
    def baseline(self) -> dict[str, Any]:
        """The levels that the formula chose, for the columns that stay codes."""
        coded = (
            self.formula.parts[b.parts[0]]
            for b in self.formula.interactions
            if self.formula.is_coded(b) and b.reduced[0]
        )
        return {part.name: part.levels[part.base] for part in coded if part.levels and part.base}

    def read(self, table: Any, per_row: PerRow, missing: str) -> Inputs:
        rows = _complete_rows(self.parsed, table, per_row, missing)
        return self.inputs(rows, self.formula.values(self.formula.interpreter(rows.columns)))

    def inputs(self, rows: Rows, values: dict[int, Any]) -> Inputs:
        design = self.formula.design(values, rows.columns.n_rows)
        schema: Schema = replace(self.formula.layout[0], formula=self.formula)
        y = self.parsed.response(rows.columns) if self.parsed.responses else None
        return Inputs(
            design, schema, per_row=rows.per_row | {"y": y}, named=(), is_kept=rows.is_kept
        )


def parse_for(text: str, table: Any, per_row: PerRow, absorb: Sequence[str] = ()) -> Parsed:
    """`table` may be lazy."""
    names = [*map(str, names_of(table))] if hasattr(table, "dask") else Columns(table).names
    given = [values for values in per_row.values() if isinstance(values, str | list | tuple)]
    named = {
        name
        for own in given
        for name in ([own] if isinstance(own, str) else own[:9])
        if isinstance(name, str)
    }
    parsed = parse_formula(text, names, {*named, *absorb})
    parsed.absorbed += [name for name in absorb if name not in parsed.absorbed]
    return parsed


def read_formula(
    parsed: Parsed,
    table: Any,
    per_row: PerRow,
    missing: str,
    intercept: bool,
    baseline: Mapping[Any, Any] | None,
) -> tuple[Inputs, Learnt]:
    rows = _complete_rows(parsed, table, per_row, missing)
    if not rows.columns.n_rows:
        raise ValueError(
            "The table has no rows." if rows.is_kept is None else "Every row has a missing value."
        )
    lesson = Lesson(parsed, rows.columns)
    learnt = _conclude(lesson, intercept, baseline)
    values = {i: learnt.formula.encoded(i, own) for i, own in enumerate(lesson.values)}
    return learnt.inputs(rows, values), learnt


def learn_in_batches(
    parsed: Parsed, reduce: Reduce, missing: str, intercept: bool, baseline: Any
) -> Learnt:
    """In one read. Knots and means that the formula leaves open take another, of their columns."""
    lesson = reduce(partial(_learn, parsed, missing))
    if lesson is None:
        raise ValueError("The source gave no rows, or none without a missing value.")
    if lesson.unsettled:
        import pandas

        parts = [lesson.parts[index] for index in sorted(lesson.unsettled)]
        names = parsed.reads(parts)
        require_memory(
            200.0 * lesson.n_rows * len(names),
            f"Learning {parts[0].name} from all the rows",
            "Give its knots and bounds, or its center and scale, in the formula.",
        )
        pieces = reduce(partial(_collect, parsed, missing, names))
        columns = Columns(pandas.concat(pieces, ignore_index=True))
        for part in parts:
            part.state = {}
            part.evaluate(parsed.interpreter(columns), None)
    return _conclude(lesson, intercept, baseline)


def _learn(parsed: Parsed, missing: str, table: Any, per_row: PerRow) -> Lesson | None:
    columns = _complete_rows(parsed, table, per_row, missing).columns
    if not columns.n_rows:
        return None
    lesson = Lesson(parsed, columns)
    lesson.values = []
    return lesson


def _collect(parsed: Parsed, missing: str, names: list[str], table: Any, per_row: PerRow) -> Any:
    import pandas

    columns = _complete_rows(parsed, table, per_row, missing).columns
    return [pandas.DataFrame({name: columns.as_pandas(name) for name in names})]


def _conclude(lesson: Lesson, intercept: bool, baseline: Mapping[Any, Any] | None) -> Learnt:
    has_intercept = bool(intercept) and lesson.parsed.has_intercept
    return Learnt(lesson.parsed, lesson.formula(has_intercept, baseline or {}), has_intercept)


def _complete_rows(parsed: Parsed, table: Any, per_row: PerRow, missing: str) -> Rows:
    """Rows are dropped before anything is learnt from them."""
    columns, (per_row, _) = Columns(table), pair_rows(table, per_row)
    if missing != "drop":
        return Rows(columns, per_row, None)
    names = [*parsed.reads([*parsed.responses, *parsed.parts]), *parsed.absorbed]
    lacking, n = columns.lacking(names), columns.n_rows
    by_row = {name: values for name, values in per_row.items() if has_rows(values)}
    # Those of `fit_many` may have a leading axis of models.
    stacked = {k: v for k, v in by_row.items() if np.shape(v)[1:2] == (n,) and len(v) != n}
    for name in by_row.keys() - stacked.keys():
        require_rows(rows := rows_missing_from(by_row[name]), name, n)
        lacking |= rows
    if not lacking.any():
        return Rows(columns, per_row, None)
    kept = np.flatnonzero(~lacking)
    by_row = {
        name: np.asarray(values)[:, kept] if name in stacked else rows_of(values, kept)
        for name, values in by_row.items()
    }
    return Rows(columns.take(kept), per_row | by_row, ~lacking)
