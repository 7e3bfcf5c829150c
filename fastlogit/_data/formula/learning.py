"""What a formula learns from the rows of a fit: levels, knots and the like."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from ..messages import listed
from ..optional import require
from ..schema import Schema
from ..series import Factor, boolean_columns, sort_levels
from ..spelling import review_levels
from .columns import Columns
from .expansion import Formula, Interaction
from .expressions import foreign_parts, parse
from .parsing import Parsed, declared_order, find_interactions
from .parts import Numbers, Part, explained


class Seen:
    """The levels of one part or column, which add up over batches."""

    def __init__(self, factor: Factor, name: str) -> None:
        self.name, self.kind, self.levels = name, factor.kind, dict.fromkeys(factor.levels(name))
        self.order = dict.fromkeys(factor.values if factor.kind == "ordered" else ())
        self.is_sorted = True

    def add(self, other: Seen) -> None:
        self.kind = other.kind if self.kind == "blank" else self.kind
        self.levels, self.order = self.levels | other.levels, self.order | other.order
        self.is_sorted = False

    def in_order(self) -> tuple[Any, ...]:
        if self.is_sorted:
            return tuple(self.levels)
        known = [level for level in self.order if level in self.levels]
        others = sort_levels(self.levels.keys() - {None, *known}, self.name)
        return (*known, *others, *[None] * (None in self.levels))


class Lesson:
    """From one table. `values` are those of its parts, which a fit need not compute again."""

    def __init__(self, parsed: Parsed, columns: Columns) -> None:
        self.parsed, self.parts, self.n_rows = parsed, deepcopy(parsed.parts), columns.n_rows
        self.parts += [Part(name, None, name) for name in parsed.absorbed]
        self.seen: dict[int | str, Seen] = {}
        self.unsettled: set[int] = set()  # The parts that learn something else from each batch.
        self.values: list[Numbers | Factor] = []
        for index, part in enumerate(self.parts):
            is_declared = index in parsed.declared or index >= len(parsed.parts)
            values = part.evaluate(parsed.interpreter(columns), is_declared or None)
            if isinstance(values, Factor):
                levels = parsed.declared.get(index, {}).get("levels")
                values = declared_order(values, levels, part.name)
                if is_declared and values.kind == "text":
                    values = values._replace(kind="category")
                self.seen[index] = Seen(values, part.name)
            else:
                part.labels = tuple(values)
            if part.code and any(foreign_parts(parse(part.code), parsed.scope)):
                _require_by_row(part, parsed, columns, values)
            self.values.append(values)
        for part in self.parts:
            for name in part.reads(parsed.names) if part.code else ():
                if isinstance(column := columns.read.get(name), Factor):
                    self.seen[name] = Seen(column, name)
        self.flags = boolean_columns(columns.frame)

    def __iadd__(self, other: Lesson) -> Lesson:
        for key in self.seen.keys() ^ other.seen.keys():
            name = self.parts[key].name if isinstance(key, int) else key
            raise ValueError(
                f"All batches must be alike, but {name} holds numbers in some, and in others "
                "categories or only missing values."
            )
        for key, seen in other.seen.items():
            self.seen[key].add(seen)
        pairs = enumerate(zip(self.parts, other.parts, strict=True))
        self.unsettled |= other.unsettled | {i for i, (a, b) in pairs if a.state != b.state}
        self.n_rows += other.n_rows
        return self

    def formula(self, has_intercept: bool, baseline: Mapping[Any, Any]) -> Formula:
        parsed, parts, chosen = self.parsed, self.parts, {str(k): v for k, v in baseline.items()}
        variables: dict[str, Any] = dict.fromkeys(parsed.reads(parts))
        for key, seen in self.seen.items():
            levels = seen.in_order()
            if seen.kind == "blank":
                raise ValueError(
                    f"X has a missing value in row 0, column {seen.name!r}, and in every other row."
                )
            review_levels(Schema(1, (seen.name,), {0: levels}, kinds={0: seen.kind}), self.n_rows)
            if isinstance(key, str):
                variables[key] = levels
                continue
            part = parts[key]
            part.levels, part.spans_intercept = levels, True
            if part.column is not None:
                variables[part.column] = levels
            with explained(part.name):
                _choose_contrasts(part, parsed.declared.get(key, {}).get("contrasts"))
            if (name := part.name if part.name in chosen else part.column) in chosen:
                if (level := chosen.pop(str(name))) not in levels:
                    known = listed([*map(repr, levels)])
                    raise ValueError(
                        f"baseline: column {name!r} has no level {level!r}, only {known}."
                    )
                part.base, part.coding = levels.index(level), None
        for name in chosen:
            raise ValueError(f"baseline names {name!r}, which is not a categorical column.")
        spanning = tuple(part.spans_intercept for part in parts[: len(parsed.parts)])
        interactions = [
            *find_interactions(
                tuple(parsed.terms), spanning, has_intercept or bool(parsed.absorbed)
            )
        ]
        interactions += [
            Interaction(parts[i].name, (i,), (False,)) for i in range(len(spanning), len(parts))
        ]
        flags = tuple(name for name in variables if name in self.flags)
        return Formula(
            text=parsed.text,
            responses=parsed.responses,
            parts=parts,
            interactions=interactions,
            variables=variables,
            flags=flags,
            scope=parsed.scope,
            is_trusted=True,
        )


def _choose_contrasts(part: Part, given: Any) -> None:
    if given is None:
        return
    kinds, levels = require("formulaic.transforms.contrasts", "formula"), list(part.levels or ())
    contrasts = given() if callable(given) else given
    if not isinstance(contrasts, kinds.Contrasts):
        contrasts = kinds.CustomContrasts(contrasts)
    if isinstance(contrasts, kinds.TreatmentContrasts):
        part.base = levels.index(contrasts.get_drop_field(levels, reduced_rank=False))
        return
    coding, style = contrasts.get_coding_matrix(levels), contrasts.get_factor_format(levels)
    part.coding = coding.to_numpy(float).tolist()
    part.labels = tuple(style.format(name="", field=each) for each in coding.columns)


def _require_by_row(part: Part, parsed: Parsed, columns: Columns, values: Numbers | Factor) -> None:
    """`x - x.mean()` would mean something else for each table that is predicted."""

    def cells(own: Numbers | Factor) -> np.ndarray:
        return own.decoded() if isinstance(own, Factor) else np.transpose([*own.values()])

    whole, n = cells(values), columns.n_rows
    order = (values.codes if isinstance(values, Factor) else whole[:, 0]).argsort(kind="stable")
    for rows in (order[: 1 + n // 3][:1000], order[-1 - n // 3 :][-1000:][::-1]):
        try:
            own = cells(
                replace(part).evaluate(parsed.interpreter(columns.take(rows)), whole.ndim == 1)
            )
            is_same = np.array_equal(own, whole[rows]) or np.allclose(own, whole[rows], 1e-9, 0)
        except (ValueError, TypeError):
            is_same = False
        if not is_same:
            raise ValueError(
                f"The formula's {part.name} depends on other rows than its own, so it would change "
                "with the rows that are predicted. Use center, scale, poly or bs outside any other "
                "function, or compute it as a column of the table."
            )
