"""What the first read learns. The surveys of batches add up to that of their source."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._data.messages import MissingValueError
from .._data.orders import merge_orders
from .._data.schema import Schema
from .._data.spelling import disguise, odd_cell
from .._data.targets import class_order, weighting_of
from .._objective.costs import Shape
from .pieces import Layout, Piece
from .sample import Draw

SAMPLE_ROWS = 20_000  # From the optimum of so many, Newton's method needs about three reads.
ROWS_PER_COEFFICIENT = 100
SAMPLE_BYTES = 32e6


@dataclass
class SourceSurvey:
    place: str  # The first of its batches.
    form: Mapping[str, Any]
    schema: Schema
    levels: dict[int, set[Any]]
    kinds: dict[int, str]
    orders: dict[int | str, dict[Any, None]]  # Of the ordered columns, and of "y".
    y_orders: set[tuple[Any, ...]]  # As the batches declare them.
    classes: np.ndarray
    class_weights: np.ndarray
    class_rows: np.ndarray  # Of labels only.
    is_categorical: bool  # Whether y's type says that it holds classes.
    has_shares: bool
    weighting: str
    weighted: int  # The rows that have weight.
    is_sparse: bool
    is_float32: bool
    batches: int
    rows: int
    dense_bytes: int
    entries: float
    draws: list[Draw]
    drawn: int

    @classmethod
    def of(cls, piece: Piece, place: str, seed: int) -> SourceSurvey:
        design, target, n = piece.design, piece.target, piece.design.n_rows
        schema, is_sample = piece.schema, "sampling_weights" in piece.form["the per-row options"]
        for column, levels in schema.levels.items():  # Or such a column's levels might fill memory.
            texts, name = [text for text in levels if text is not None], schema.name(column)
            is_text = schema.kinds[column] == "text"
            if is_text and (problem := disguise(f"Column {name!r}", texts, math.inf)):
                raise ValueError(problem)
        orders: list[Any] = [*schema.orders.items(), ("y", target.order)]
        labels = np.empty(0, np.int32) if target.labels is None else target.labels
        return cls(
            place,
            piece.form,
            piece.schema,
            levels={column: set(levels) for column, levels in piece.schema.levels.items()},
            kinds=dict(schema.kinds),
            orders={column: dict.fromkeys(order) for column, order in orders},
            y_orders={tuple(target.order)} - {()},
            classes=target.classes,
            class_weights=target.class_weights,
            class_rows=np.bincount(labels, minlength=len(target.classes)),
            is_categorical=target.is_categorical,
            has_shares=target.shares is not None,
            weighting=weighting_of("sampling_weights" if is_sample else "weights", target.weights),
            weighted=n if target.weights is None else int(np.count_nonzero(target.weights)),
            is_sparse=design.n_dense < schema.n_numeric,
            is_float32=design.is_float32,
            batches=1,
            rows=n,
            dense_bytes=n * design.row_bytes,
            entries=n * design.entries_per_row,
            draws=[Draw.of(piece, seed)],
            drawn=n,
        )

    def __iadd__(self, other: SourceSurvey) -> SourceSurvey:
        for what, ours in self.form.items():
            if (theirs := other.form[what]) != ours:
                raise ValueError(
                    f"All batches must be alike, but {what} are {theirs} in {other.place} "
                    f"and {ours} in {self.place}."
                )
        self._add_classes(other)
        self._add_levels(other)
        self.is_categorical &= other.is_categorical
        self.weighting = other.weighting if self.weighting == "frequencies" else self.weighting
        self.weighted += other.weighted
        self.is_sparse |= other.is_sparse
        self.is_float32 &= other.is_float32
        self.batches += other.batches
        self.rows += other.rows
        self.dense_bytes += other.dense_bytes
        self.entries += other.entries
        self._admit(other.draws)
        if self.drawn > 1.5 * self._capacity():  # Not every time, since it copies the sample.
            self.thin()
        return self

    def _add_levels(self, other: SourceSurvey) -> None:
        for column in self.levels.keys() ^ other.levels.keys():
            text, numbers = (self, other) if column in self.levels else (other, self)
            name = self.schema.describe(column)
            if not (values := [level for level in text.levels[column] if level is not None]):
                raise MissingValueError(f"In {text.place}: X has a missing value in row 0, {name}.")
            raise ValueError(
                f"All batches must be alike, but {name} holds numbers in {numbers.place}, and is "
                f"categorical in {text.place}, with values such as {odd_cell(values)!r}."
            )
        for column, levels in other.levels.items():
            if self.kinds[column] == "blank" or (self.levels[column] == {None} != levels):
                self.kinds[column] = other.kinds[column]
            self.levels[column] |= levels
        for key, order in other.orders.items():
            self.orders.setdefault(key, {}).update(order)

    def _add_classes(self, other: SourceSurvey) -> None:
        self.has_shares |= other.has_shares
        self.y_orders |= other.y_orders
        if self.form["the classes of Counts"] is not None:
            self.class_weights = self.class_weights + other.class_weights
            return
        classes = np.union1d(self.classes, other.classes)
        if self.has_shares and len(classes) > 2:
            raise ValueError(
                f"y mixes proportions with the labels {np.setdiff1d(classes, [0, 1])[:5]}, "
                f"as of {other.place}. It must hold class labels, or proportions between 0 and 1."
            )
        totals = np.zeros((2, len(classes)))
        for part in (self, other):
            totals[:, np.searchsorted(classes, part.classes)] += part.class_weights, part.class_rows
        self.classes = np.arange(2) if self.has_shares else classes
        self.class_weights, self.class_rows = totals

    def _capacity(self) -> float:
        """The rows that the sample should have."""
        size = self.schema.n_columns + sum(map(len, self.levels.values()))
        wanted = max(SAMPLE_ROWS, ROWS_PER_COEFFICIENT * size * (len(self.classes) - 1))
        row_bytes = 32 + (self.dense_bytes + 12 * self.entries) / self.rows
        return max(min(wanted, SAMPLE_BYTES / row_bytes), 100)

    def thin(self, share: float = 1.0) -> SourceSurvey:
        """Cuts the sample down to this share of its capacity."""
        draws, self.draws, self.drawn = self.draws, [], 0
        self._admit(draws, share)
        return self

    def _admit(self, draws: list[Draw], share: float = 1.0) -> None:
        # Rare classes are drawn more often, because each of their rows tells more.
        portions = np.maximum(np.sqrt(self.class_weights), 1e-150)
        rates = share * self._capacity() / portions.sum() / portions
        if self.rows <= share * self._capacity():  # They may be the whole source.
            self.draws += [draw if draw.is_copy else draw.thinned(None) for draw in draws]
            self.drawn += sum(len(draw.tickets) for draw in draws)
            return
        for draw in draws:
            own = draw.piece.target.classes  # Those of Counts are not sorted, but are always whole.
            is_whole = len(own) == len(rates)
            kept = draw.thinned(rates if is_whole else rates[np.searchsorted(self.classes, own)])
            if len(kept.tickets):
                self.draws.append(kept)
                self.drawn += len(kept.tickets)

    def layout(self, reference: Any, threads: int | None, is_ordered: bool) -> Layout:
        levels = {j: self._sorted_levels(j) for j in self.levels}
        schema = replace(self.schema, levels=levels, kinds=self.kinds, orders={})
        declared = list(self.orders["y"])
        if is_ordered and declared:  # The model itself then depends on the order.
            declared = merge_orders(self.y_orders, self.classes.tolist())
        order = class_order(self.classes, declared, reference)
        classes, totals = self.classes[order], self.class_weights[order]
        return Layout(
            schema,
            classes=classes,
            class_weights=totals,
            has_shares=self.has_shares,
            is_sparse=self.is_sparse,
            threads=threads,
        )

    def _sorted_levels(self, column: int) -> tuple[Any, ...]:
        from .._data.series import sort_levels

        seen, order = self.levels[column], self.orders.get(column, {})
        known = [level for level in order if level in seen and level is not None]
        others = sort_levels(seen - {None, *known}, self.schema.name(column))
        return (*known, *others, *[None] * (None in seen))

    def shape(self, sample: Shape) -> Shape:
        row_bytes, entries = self.dense_bytes // self.rows, self.entries / self.rows
        return sample.but(rows=self.rows, row_bytes=row_bytes, entries=entries)
