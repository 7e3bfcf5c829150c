"""Rows in memory, with the family that gives them a loss."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from itertools import count
from typing import Any, NoReturn

import numpy as np

from .._data.design import Design
from .._data.matrices import refuse_values
from .._data.schema import Schema
from .._data.targets import all_shares, class_totals
from .._kernels.machine import default_threads
from .._kernels.pool import map_reduce
from .._kernels.predict import Output
from .._kernels.rows import Rows
from .._kernels.sampling import draw
from .block import Block
from .costs import Shape
from .evaluation import Evaluation, Request, Result, Sketch, Structure
from .family import Family
from .logit import BINARY, Logit
from .sketches import weighted_gram

THREADED = 50_000  # Entries of X, from which its reads are likely to be shared out.
MODERATE_WEIGHT = 1e8  # A mean weight within this factor of 1 is in float32's range.
BALANCED = 4  # Classes within this factor of each other are sampled at one rate.
LONGEST_PERIOD = 7  # That a sample's step keeps clear of.
NARROW = 128  # Dense columns.
FEW_FEATURES = 8
MOST_FEATURES = 0.75  # A larger share of them is not worth a copy.
MANY_CLASSES = 24
NEGLIGIBLE = 1e-140  # Products of smaller probabilities would be subnormal, and slow.
DIAGONAL_ONLY = Request(gradient=False, diagonal=True)


class Batch(Rows):
    """`class_weights` are those of the whole problem, where these rows are only a part of it."""

    design: Design
    clusters: tuple[np.ndarray, np.ndarray] | None = None  # Their labels, and each row's index.
    columns_block: Block | None = None  # It knows these very rows and columns.

    def __init__(
        self,
        design: Design,
        class_weights: np.ndarray,
        labels: np.ndarray | None,
        shares: np.ndarray | None = None,
        weights: np.ndarray | None = None,
        offset: np.ndarray | None = None,
        is_moderate: bool = False,
        threads: int | None = None,
        family: Family | None = None,
    ) -> None:
        self.family = family = family or Logit.of(len(class_weights))
        super().__init__(design, family.n_scores, labels, shares, weights, offset)
        if weights is not None:
            n, total = len(weights), class_weights.sum()
            is_moderate &= bool(n / MODERATE_WEIGHT < total < n * MODERATE_WEIGHT)
        if threads is None and design.n_rows * (design.n_dense + design.entries_per_row) > THREADED:
            threads = default_threads()  # Once, and not for each read.
        self.class_weights, self.threads = class_weights, threads
        self.is_moderate = is_moderate and family.is_logit  # Only those have float32 kernels.
        self.is_float32 = self.is_moderate and design.gains_by_float32(family.n_scores)
        self.has_offset = offset is not None
        self.shape = Shape(
            rows=design.n_rows,
            columns=design.n_columns,
            dense=design.n_dense,
            row_bytes=design.row_bytes,
            entries=design.entries_per_row,
            n_scores=family.n_scores,
            thresholds=family.n_thresholds,
        )

    @property
    def block(self) -> Block | None:
        return self.columns_block or self.family.block

    def arguments(self) -> dict[str, Any]:
        names = "design class_weights labels shares weights offset is_moderate threads family"
        return {name: getattr(self, name) for name in names.split()}

    def __reduce__(self) -> tuple[Any, ...]:
        return Batch, tuple(self.arguments().values()), {"clusters": self.clusters}

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state)  # Cython's own would refuse.

    def has_weight(self) -> np.ndarray:
        return np.ones(self.shape.rows, bool) if self.weights is None else self.weights > 0

    @cached_property
    def own_class_weights(self) -> np.ndarray:
        """Of these rows alone."""
        return class_totals(self.labels, self.shares, self.weights, len(self.class_weights))

    def scores(self, theta: np.ndarray) -> np.ndarray:
        """With the offset."""
        of_design = theta[: 1 + self.shape.columns]
        return self.design.apply(of_design, offset=self.offset, threads=self.threads)[0]

    # Other batches.

    def changed(self, **changes: Any) -> Batch:
        batch = Batch(**self.arguments() | changes)
        batch.clusters = self.clusters if batch.shape.rows == self.shape.rows else None
        batch.columns_block = self.columns_block if batch.design is self.design else None
        return batch

    def flat(self, **changes: Any) -> Batch:
        """Binary and with no offset, so that at zero every row's curvature is weight / 4."""
        labels = np.zeros(changes.get("design", self.design).n_rows, np.int32)
        return self.changed(labels=labels, shares=None, offset=None, family=BINARY, **changes)

    def as_units(self, scores: Design, rows: np.ndarray | slice = slice(None)) -> Batch:
        """With these rows' weights and clusters. At zero, each one's gradient is half its x."""
        weights = None if self.weights is None else np.ascontiguousarray(self.weights[rows])
        units = self.flat(design=scores, weights=weights, class_weights=np.ones(2))
        units.clusters = self.clusters and (self.clusters[0], self.clusters[1][rows])
        return units

    def restricted(self, theta: np.ndarray | None, features: np.ndarray) -> Batch:
        """The intercept, the thresholds and these features. Scores under `theta` are the offset."""
        columns = features[(features > 0) & (features <= self.shape.columns)] - 1
        offset = self.offset if theta is None else self.scores(theta)
        return self.changed(design=self.design.select(columns, self.threads), offset=offset)

    def reweighted(self, factors: np.ndarray) -> Batch:
        weights = factors if self.weights is None else self.weights * factors
        totals = class_totals(self.labels, self.shares, weights, len(self.class_weights))
        return self.changed(weights=weights, class_weights=totals)

    def class_weighted(self, factors: np.ndarray) -> Batch:
        """With each class's cases counted so many times."""
        if self.shares is None:
            return self.reweighted(factors.take(self.labels))
        cases = all_shares(self.shares) * factors
        gains = cases.sum(axis=1)
        shares = (cases / np.where(gains > 0, gains, 1)[:, None])[:, -self.n_scores :]
        return self.changed(shares=np.ascontiguousarray(shares)).reweighted(gains)

    def take(self, rows: np.ndarray | slice, factors: np.ndarray | None = None) -> Batch:
        """Some rows, with their weights multiplied by `factors`. They stand for all the rows."""
        labels, shares, weights, offset = (
            None if array is None else np.ascontiguousarray(array[rows])
            for array in (self.labels, self.shares, self.weights, self.offset)
        )
        if factors is not None:
            weights = factors if weights is None else weights * factors
        part = self.changed(
            design=self.design.take(rows, self.threads),
            labels=labels,
            shares=shares,
            weights=weights,
            offset=offset,
            family=self.family.take(rows),
        )
        part.clusters = self.clusters and (self.clusters[0], self.clusters[1][rows])
        return part

    # As `Data`.

    def reduce(self, function: Callable[..., Result], *args: Any, combine: Any = None) -> Result:
        return function(self, *args)

    def refuse(self, schema: Schema) -> NoReturn:
        refuse_values(self.design, schema)

    def gathered(self) -> Batch:
        return self

    def map(self, function: Callable[..., Batch], *args: Any) -> Batch:
        return function(self, *args)

    def sample(self, rows: int) -> Batch:
        return self.take(*self.family.draw(self, rows))

    def subset(self, rows: int) -> Batch:
        return self.take(self.family.draw(self, rows)[0])

    def draw_rows(self, rows: int) -> tuple[np.ndarray | slice, np.ndarray]:
        """Rare classes are drawn more often, because each of their rows tells more."""
        totals, n = self.class_weights, self.shape.rows
        is_even = self.weights is None and BALANCED * totals.min() > totals.max()
        if is_even and self.design.is_row_major:  # Every so many rows need no copy.
            step = aperiodic_step(max(n // rows, 2))
            drawn = slice(step // 2, None, step)
            return drawn, np.full(len(range(n)[drawn]), float(step))
        if not totals.any():
            return np.zeros(1, np.intp), np.ones(1)
        if self.labels is None:
            totals = totals.sum(keepdims=True)
        portions = np.sqrt(totals)
        rates = rows / portions.sum() / np.maximum(portions, 1e-150)
        importance = None
        if self.weights is not None:
            mean = totals.sum() / n
            importance, rates = (self.weights / mean).astype(np.float32), rates * mean
        return draw(n, rates, self.labels, importance, rows, self.threads)

    # Sums over the rows.

    def evaluate(
        self, theta: np.ndarray, step: np.ndarray | None, request: Request, use_float32: bool
    ) -> Evaluation:
        return self.family.evaluate(self, theta, step, request, use_float32)

    def diagonal(self, theta: np.ndarray, use_float32: bool) -> Any:
        """Of the Hessian."""
        return self.evaluate(theta, None, DIAGONAL_ONLY, use_float32).diagonal

    def hessian(self, theta: np.ndarray, use_float32: bool = False) -> Any:
        request = Request(gradient=False, sketch=Sketch(Structure.WHOLE, use_float32=use_float32))
        return self.evaluate(theta, None, request, use_float32).hessian

    def block_hessian(self, theta: np.ndarray | None, features: np.ndarray) -> np.ndarray:
        """The triangles of some features, given in rising order, at `theta` or else at zero."""
        shape = self.shape
        is_intercept = len(features) == 1 and features[0] == 0
        if theta is not None and is_intercept and self.n_scores > MANY_CLASSES:
            chunks = list(self.design.chunks(self.n_scores))
            return map_reduce(lambda rows: self.take(rows)._intercepts(theta), chunks, self.threads)
        # Copying a narrow table's columns takes longer than all their products do.
        is_narrow = shape.dense == shape.columns < NARROW and len(features) > FEW_FEATURES
        if is_narrow or len(features) > MOST_FEATURES * shape.n_features:
            at = np.zeros((shape.n_features, self.n_scores)) if theta is None else theta
            return _corner(self.hessian(at), features)

        # The other columns become an offset, so only the thresholds are left away from zero.
        thresholds = np.arange(1 + shape.columns, shape.n_features)
        kept = np.union1d(features, np.append(0, thresholds))
        at = np.zeros((len(kept), self.n_scores))
        if theta is not None:
            at[len(kept) - len(thresholds) :] = theta[thresholds]
        parts: Any = [self]
        chunks = list(self.design.chunks(min(len(features), shape.dense + 1) + self.n_scores))
        if len(chunks) > 1 and shape.dense >= FEW_FEATURES and not self.family.has_groups:
            parts = map(self.take, chunks)
        total: Any = sum(part.restricted(theta, features).hessian(at) for part in parts)
        return _corner(total, kept.searchsorted(features))

    def _intercepts(self, theta: np.ndarray) -> np.ndarray:
        """Their triangle, as one Gram matrix of the probabilities. Each of its rows sums to 0."""
        chances = self.design.apply(theta, Output.PROBABILITIES, self.offset, self.threads)[0]
        chances[chances < NEGLIGIBLE] = 0
        products = weighted_gram(Design(len(chances), (chances,)), self.weights, False, 1)
        products = np.triu(products[1:, 1:], 1)
        block = np.diag(products.sum(axis=0) + products.sum(axis=1)) - products
        return block[np.triu_indices(self.n_scores)].reshape(-1, 1, 1)


def _corner(triangles: np.ndarray, features: np.ndarray) -> np.ndarray:
    if len(features) == triangles.shape[1]:
        return triangles
    return triangles.take(features, 1).take(features, 2)


def aperiodic_step(least: int) -> int:
    """The first step from `least` on that shares no factor with a short period in the data."""
    return next(
        step
        for step in count(least)
        if all(step % period for period in range(2, min(step, LONGEST_PERIOD + 1)))
    )
