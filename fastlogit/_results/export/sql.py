"""A SELECT, built as a syntax tree so that names and levels are never read as SQL."""

from __future__ import annotations

import datetime as dt
import math
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from ..._data.optional import require
from ..prediction import NEEDS_OFFSET
from .scoring import Scoring

sqlglot = require("sqlglot", "sql")
exp = sqlglot.exp
UNDERFLOW = -700  # PostgreSQL raises an error where an exponential is too small to hold.
MOST_ARGUMENTS = 100  # SQLite's functions may have 127.
# Without a fence these copy a subquery's expressions into every place that uses them.
FENCED = ("postgres", "sqlite")
ROWS = "input"  # Qualified names, since SQLite reads an unknown quoted one as a string.


def to_sql(
    scoring: Scoring, table: str | Sequence[str], dialect: str, keep: Sequence[str], offset: Any
) -> str:
    keep = [keep] if isinstance(keep, str) else list(keep)
    parts = [table] if isinstance(table, str) else list(table)
    if not 1 <= len(parts) <= 3:
        raise ValueError(f"table must be a name, or two or three parts of one, not {table!r}.")
    qualified = dict(zip(("this", "db", "catalog"), map(_name, reversed(parts)), strict=False))
    query = exp.Table(**qualified, alias=exp.TableAlias(this=_name(ROWS)))
    kept = [_column(name) for name in keep]

    def stage(expressions: list[Any]) -> list[Any]:
        """Selects these from the last stage, and returns them as the next one's columns."""
        nonlocal query, kept
        own = [_named(each, f"c{i}") for i, each in enumerate([*kept, *expressions])]
        select = exp.Select(expressions=own, from_=exp.From(this=query))
        if dialect in FENCED:
            select = select.offset(0, copy=False)
        query = exp.Subquery(this=select, alias=exp.TableAlias(this=_name(ROWS)))
        columns = [_column(f"c{i}") for i in range(len(own))]
        kept = columns[: len(kept)]
        return columns[len(kept) :]

    scores = _scores(scoring, offset)
    scores = stage([_double(_number(0)), *scores] if len(scores) == 1 else scores)
    *scores, largest = stage([*scores, _greatest(scores)])
    powers = stage([_exponential(exp.Sub(this=z, expression=largest.copy())) for z in scores])
    *powers, total = stage([*powers, _sum(powers)])
    shares = [exp.Div(this=power, expression=total.copy(), typed=True) for power in powers]
    names = [*keep, *(f"probability_{label}" for label in scoring.classes.tolist())]
    columns = [_named(*pair) for pair in zip([*kept, *shares], names, strict=True)]
    return exp.Select(expressions=columns, from_=exp.From(this=query)).sql(dialect, copy=False)


def _scores(scoring: Scoring, offset: Any) -> list[Any]:
    schema, n_scores = scoring.schema, scoring.theta.shape[1]
    if offset is None and scoring.has_offset:
        raise ValueError(NEEDS_OFFSET)
    offsets = [offset] if isinstance(offset, str) else offset or []
    if not isinstance(offsets, list | tuple) or len(offsets) not in (0, n_scores):
        raise ValueError(f"offset must be 0, or the names of {n_scores} column(s), not {offset!r}.")
    unseen = _number(0) if scoring.unseen == "zero" else exp.Null()
    factors, scores = list(scoring.factors()), []
    for k in range(n_scores):
        terms = [
            _number(scoring.theta[0, k]),
            *(_double(_column(name)) for name in offsets[k:][:1]),
        ]
        for column, slope in zip(scoring.numeric, scoring.slopes[:, k], strict=True):
            value = _column(schema.name(column))
            value = _cast(value, "INT") if column in schema.flags else value
            terms.append(exp.Mul(this=_double(value), expression=_number(slope)))
        for column, effects in factors:
            own = {level: effect[k] for level, effect in effects.items()}
            terms.append(_lookup(schema.name(column), own, unseen))
        scores.append(_double(_sum(terms)))
    return scores


def _lookup(name: str, effects: dict[Any, float], unseen: Any) -> Any:
    missing = _number(effects.pop(None)) if None in effects else unseen.copy()
    value = _column(name)
    if all(isinstance(level, str) for level in effects):
        value = _cast(value, "TEXT")  # An enumerated type would refuse a level that it lacks.
    cases = [exp.If(this=_level(level, name), true=_number(own)) for level, own in effects.items()]
    known = exp.Case(this=value, ifs=cases, default=unseen.copy()) if cases else unseen.copy()
    is_null = exp.Is(this=_column(name), expression=exp.Null())
    return exp.Case(ifs=[exp.If(this=is_null, true=missing)], default=known)


def _level(level: Any, name: str) -> Any:
    level = level.item() if isinstance(level, np.generic) else level
    if isinstance(level, str):
        return exp.Literal.string(_text(level))
    if isinstance(level, float) and math.isfinite(level):
        return _number(level)
    if isinstance(level, int | Decimal | dt.date):
        return exp.Literal.number(level) if isinstance(level, Decimal) else exp.convert(level)
    raise TypeError(f"SQL cannot hold the level {level!r} of {name!r}. Fit that column as text.")


def _text(text: str) -> str:
    if "\0" in text:
        raise ValueError(f"SQL cannot hold the NUL in {text!r}. Remove it before the fit.")
    return text


def _name(name: str) -> Any:
    return exp.Identifier(this=_text(name), quoted=True)


def _column(name: str) -> Any:
    return exp.Column(this=_name(name), table=_name(ROWS))


def _named(expression: Any, name: str) -> Any:
    return exp.Alias(this=expression, alias=_name(name))


def _number(value: float) -> Any:
    """With an exponent, or DuckDB would take it for a decimal of fixed width."""
    return exp.Literal.number(np.format_float_scientific(float(value), trim="0"))


def _cast(value: Any, kind: str) -> Any:
    return exp.Cast(this=value, to=exp.DataType.build(kind))


def _double(value: Any) -> Any:
    return _cast(value, "DOUBLE")


def _exponential(value: Any) -> Any:
    is_tiny = exp.LT(this=value.copy(), expression=_number(UNDERFLOW))
    return exp.Case(ifs=[exp.If(this=is_tiny, true=_number(0))], default=exp.Exp(this=value))


def _sum(terms: list[Any]) -> Any:
    return _tree(terms, 2, lambda a, b: exp.Paren(this=exp.Add(this=a, expression=b)))


def _greatest(terms: list[Any]) -> Any:
    return _tree(terms, MOST_ARGUMENTS, lambda a, *rest: exp.Greatest(this=a, expressions=[*rest]))


def _tree(terms: list[Any], width: int, combine: Callable[..., Any]) -> Any:
    """Databases limit the depth of an expression."""
    terms = [term.copy() if isinstance(term, exp.Column) else term for term in terms]
    while len(terms) > 1:
        parts = (terms[first : first + width] for first in range(0, len(terms), width))
        terms = [combine(*part) if len(part) > 1 else part[0] for part in parts]
    return terms[0]
