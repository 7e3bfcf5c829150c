"""The solvers' view of rows that come in batches, wherever those are."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from .._data.inputs import review_columns
from .._data.matrices import LARGEST_VALUE, refuse_values
from .._data.schema import Schema
from .._data.spelling import review_labels
from .._data.targets import refuse_identifiers
from .._objective.batch import Batch
from .._objective.costs import Shape
from .._objective.evaluation import Result
from .._objective.family import Family
from .fingerprint import MODULUS, checksum, fingerprint
from .pieces import Layout, Piece, naming, read_piece
from .sample import join
from .survey import SourceSurvey

Combine = Callable[[Any, Any], Any]


class ReadOptions(NamedTuple):
    """The options of a fit that decide how its rows are read."""

    centring: bool
    reference: Any
    missing: str
    threads: int | None
    family: type[Family]


class Part(NamedTuple):
    """One batch of a source."""

    place: str  # As errors name it.
    number: int
    piece: Piece | None  # None if it has no rows.
    n_dropped: int
    batch: Batch | None = None  # The piece in the source's terms, where that is kept.
    fingerprint: int | None = None  # Of the piece as it was made, where it is kept.


class Tally(NamedTuple):
    """A result, and the rows that it came from."""

    result: Any = None
    rows: int = 0
    fingerprint: int = 0
    n_dropped: int = 0


def add_tallies(combine: Combine, first: Tally, second: Tally) -> Tally:
    n_dropped = first.n_dropped + second.n_dropped
    if not (first.rows and second.rows):
        return (first if first.rows else second)._replace(n_dropped=n_dropped)
    mark = (first.fingerprint + second.fingerprint) % MODULUS
    return Tally(combine(first.result, second.result), first.rows + second.rows, mark, n_dropped)


def add_found(total: Any, found: Any) -> Any:
    """Either may be None."""
    return found if total is None else total if found is None else operator.iadd(total, found)


class Source:
    """Implements `Data` for a subclass that can `read`. Making one reads it once, for a survey."""

    keeps_batches = False  # Whether a read finds them made, and needs no layout.
    sample_share = 1.0  # The most of the sample that one batch may supply.

    def __init__(self, reading: ReadOptions) -> None:
        self.threads, self.n_reads = reading.threads, 0
        first = self._tally(partial(_survey, self.sample_share), operator.iadd)
        survey, self.first_read = first.result, first._replace(result=None)
        if survey is None and first.n_dropped:
            raise ValueError("Every row has a missing value, so none is left to fit.")
        if survey is None:
            raise ValueError("The source is empty or exhausted: it gave no rows.")
        if not reading.family.is_ordered:
            refuse_identifiers(survey.class_rows)
        if not (survey.thin().draws and survey.class_weights.any()):
            raise ValueError("The weights are all zero, so there is nothing to fit.")
        layout = survey.layout(reading.reference, reading.threads, reading.family.is_ordered)
        review_columns(layout.schema, survey.rows)
        if not survey.is_categorical:
            review_labels("y", layout.classes.tolist(), survey.rows)
        self.family = reading.family.of(len(layout.classes))
        layout, n_scores = layout._replace(family=self.family), self.family.n_scores
        self.block = self.family.block
        if (given := survey.form["the offset's columns"]) not in (None, n_scores):
            raise ValueError(f"offset must have {n_scores} column(s), but has {given}.")
        self._sample, self._chances, self.layout = join(survey.draws, layout, reading.centring)
        sample = self._sample
        self.class_weights, self.has_offset = layout.class_weights, sample.has_offset
        self.has_clusters = "clusters" in survey.form["the per-row options"]
        self.is_moderate = sample.is_moderate
        self.is_float32 = sample.is_moderate and survey.is_float32
        self.form, self.weighting, self.n_weighted = survey.form, survey.weighting, survey.weighted
        self.shape = survey.shape(sample.shape).but(overhead=self.overhead(survey))

    def read(self, task: Callable[[Part], Tally], add: Combine) -> Tally:
        """Adds up the task's results over all parts, in order."""
        raise NotImplementedError

    def overhead(self, survey: SourceSurvey) -> float:
        """The nominal nanoseconds that a read takes beside its arithmetic: 1 GB/s from files."""
        return survey.dense_bytes + 12 * survey.entries + 1e6 * survey.batches

    def class_weighted(self, factors: np.ndarray) -> Source:
        """Changes this source, before any batch is kept."""
        self.class_weights = totals = self.class_weights * factors
        self.layout = self.layout._replace(class_weights=totals, class_factors=factors)
        self._sample = self._sample.class_weighted(factors).changed(class_weights=totals)
        return self

    def keep_batches(self) -> None:
        """Once the layout is final. Only a cluster has the room."""

    def _tally(self, work: Callable[[Part], Any], combine: Combine) -> Tally:
        self.n_reads += 1
        return self.read(partial(_run, work), partial(add_tallies, combine))

    def reduce(
        self, function: Callable[..., Result], *args: Any, combine: Any = operator.iadd
    ) -> Result:
        terms = None if self.keeps_batches else (self.layout, self.form)
        tally, first = self._tally(partial(_apply, terms, function, args), combine), self.first_read
        if not tally.rows:
            raise ValueError(
                f"The source is exhausted: read {self.n_reads} gave no rows. "
                "Each call of `batches` must start again from the first batch."
            )
        if tally.rows != first.rows:
            raise ValueError(
                f"The source changed between reads: the first gave {first.rows:,} rows, "
                f"and read {self.n_reads} gave {tally.rows:,}."
            )
        if tally.fingerprint != first.fingerprint:
            raise ValueError(
                f"The source changed between reads: read {self.n_reads} gave other values or "
                "labels than the first. Every read must give the same rows, in any order."
            )
        return tally.result

    def sample(self, rows: int) -> Batch:
        """It takes no read, and so has at most the rows that the survey kept."""
        return self._sample if 2 * rows > self._sample.shape.rows else self._sample.sample(rows)

    def gathered(self) -> Batch | Source:
        """A small source is all in its sample. One more read shows that it does not change."""
        if self._sample.shape.rows < self.shape.rows:
            return self
        self.reduce(_count_rows)
        return self.subset(self.shape.rows)

    def subset(self, rows: int) -> Batch:
        own = self._sample.changed(weights=self._sample.weights * self._chances)
        return (
            own
            if 2 * rows > own.shape.rows
            else own.subset(int(rows * self.shape.rows / own.shape.rows))
        )

    def map(self, function: Callable[..., Batch], *args: Any) -> Mapped:
        return Mapped(self, function, args)

    def refuse(self, schema: Schema) -> NoReturn:
        self.reduce(_refuse_if_guilty, schema)
        self._sample.refuse(schema)  # No cell is to blame, which is what this says.


class Mapped:
    """A source whose batches each go through a function."""

    class_weights: np.ndarray
    threads: int | None
    shape: Shape

    def __init__(self, source: Source | Mapped, function: Callable[..., Batch], args: Any) -> None:
        self.source, self.function, self.args = source, function, args
        self.class_weights, self.threads = source.class_weights, source.threads
        self.is_float32, self.is_moderate = False, False
        example = self.subset(1)
        self.family, self.block, self.has_offset = example.family, example.block, example.has_offset
        self.shape = source.shape.but(
            columns=example.shape.columns,
            n_scores=example.n_scores,
            thresholds=example.shape.thresholds,
        )

    def reduce(
        self, function: Callable[..., Result], *args: Any, combine: Any = operator.iadd
    ) -> Result:
        return self.source.reduce(
            _compose, self.function, self.args, function, args, combine=combine
        )

    def sample(self, rows: int) -> Batch:
        """The function sees the rows' own weights, which may decide what it does with them."""
        own = self.subset(rows)
        factors = np.full(own.shape.rows, self.source.shape.rows / max(own.shape.rows, 1))
        return own.reweighted(factors).changed(class_weights=own.class_weights)

    def subset(self, rows: int) -> Batch:
        return self.function(self.source.subset(rows), *self.args)

    def map(self, function: Callable[..., Batch], *args: Any) -> Mapped:
        return Mapped(self, function, args)

    def gathered(self) -> Mapped:
        return self

    def refuse(self, schema: Schema) -> NoReturn:
        self.source.refuse(schema)


def _compose(
    batch: Batch, first: Callable[..., Batch], its: Any, then: Callable[..., Any], args: Any
) -> Any:
    return then(first(batch, *its), *args)


def _run(work: Callable[[Part], Any], part: Part) -> Tally:
    if part.piece is None:
        return Tally(n_dropped=part.n_dropped)
    with naming(part.place):
        kept = part.fingerprint
        mark = fingerprint(part.piece) if kept is None else kept + checksum(part.piece)
        return Tally(work(part), part.piece.design.n_rows, mark % MODULUS, part.n_dropped)


def _survey(share: float, part: Part) -> SourceSurvey:
    assert part.piece is not None
    return SourceSurvey.of(part.piece, part.place, part.number).thin(share)


def _apply(
    terms: tuple[Layout, Any] | None, function: Callable[..., Any], args: Any, part: Part
) -> Any:
    assert part.piece is not None
    return function(part.batch if terms is None else conform(*terms, part.piece), *args)


def conform(layout: Layout, form: Any, piece: Piece) -> Batch:
    for what, first in form.items():
        if piece.form[what] != first:
            raise ValueError(
                f"The source changed between reads: {what} were {first}, "
                f"and now are {piece.form[what]}."
            )
    return layout.batch(piece)


def _count_rows(batch: Batch) -> int:
    return batch.shape.rows


def _refuse_if_guilty(batch: Batch, schema: Schema) -> int:
    if batch.design.find_cell(LARGEST_VALUE):
        refuse_values(batch.design, schema)
    return 0


def read_part(noun: str, number: int, item: Any, reading: ReadOptions) -> Part:
    with naming(place := f"{noun} {number}"):
        return Part(place, number, *read_piece(item, reading.missing, reading.family.is_ordered))
