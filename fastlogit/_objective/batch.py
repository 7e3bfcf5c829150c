"""Rows in memory: their loss and its derivatives, on threads."""

from __future__ import annotations

from collections.abc import Callable
from itertools import count
from typing import Any, NoReturn

import numpy as np

from .._data.design import Design
from .._data.matrices import refuse_values
from .._data.schema import Schema
from .._data.targets import all_shares, class_totals
from .._kernels.gram import gram
from .._kernels.machine import default_threads
from .._kernels.pool import map_reduce, shard_rows
from .._kernels.predict import Output
from .._kernels.rows import Rows
from .._kernels.sampling import draw, expected_draws
from .costs import Shape
from .evaluation import Evaluation, Request, Result, Sketch, Structure

THREADED = 50_000  # Entries of X, from which its reads are likely to be shared out.
NARROW = 128  # Dense columns.
MANY_CLASSES = 24
NEGLIGIBLE = 1e-140  # Products of smaller probabilities would be subnormal, and slow.


class Batch(Rows):
    design: Design
    clusters: tuple[np.ndarray, np.ndarray] | None = None  # Their labels, and each row's index.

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
        n_scores: int | None = None,
    ) -> None:
        n_scores = n_scores or (1 if len(class_weights) == 2 else len(class_weights))
        super().__init__(design, n_scores, labels, shares, weights, offset)
        if weights is not None:
            is_moderate &= bool(1e-8 * len(weights) < class_weights.sum() < 1e8 * len(weights))
        if threads is None and design.n_rows * (design.n_dense + design.entries_per_row) > THREADED:
            threads = default_threads()  # Once, and not for each read.
        self.class_weights, self.threads, self.is_moderate = class_weights, threads, is_moderate
        self.has_offset = offset is not None
        self.is_float32 = is_moderate and design.gains_by_float32(n_scores)
        self.shape = Shape(
            design.n_rows,
            design.n_columns,
            design.n_dense,
            design.row_bytes,
            design.entries_per_row,
            n_scores,
        )

    def arguments(self) -> dict[str, Any]:
        names = "design class_weights labels shares weights offset is_moderate threads n_scores"
        return {name: getattr(self, name) for name in names.split()}

    def __reduce__(self) -> tuple[Any, ...]:
        return Batch, tuple(self.arguments().values()), {"clusters": self.clusters}

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state)  # Cython's own would refuse.

    def changed(self, **changes: Any) -> Batch:
        batch = Batch(**self.arguments() | changes)
        batch.clusters = self.clusters if batch.shape.rows == self.shape.rows else None
        return batch

    def flat(self, **changes: Any) -> Batch:
        """With one score and no offset, so that at zero every row's curvature is weight / 4."""
        labels = np.zeros(self.shape.rows, np.int32)
        return self.changed(labels=labels, shares=None, offset=None, n_scores=1, **changes)

    def restricted(self, theta: np.ndarray | None, features: np.ndarray) -> Batch:
        """The intercept and these features. Their scores under `theta` become the offset."""
        offset = self.offset
        if theta is not None:
            offset = self.design.apply(theta, offset=offset, threads=self.threads)[0]
        design = self.design.select(features[features > 0] - 1, self.threads)
        return self.changed(design=design, offset=offset)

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
        design = self.design.take(rows, self.threads)
        return self.changed(
            design=design, labels=labels, shares=shares, weights=weights, offset=offset
        )

    def reduce(self, function: Callable[..., Result], *args: Any, combine: Any = None) -> Result:
        return function(self, *args)

    def refuse(self, schema: Schema) -> NoReturn:
        refuse_values(self.design, schema)

    def gathered(self) -> Batch:
        return self

    def map(self, function: Callable[..., Batch], *args: Any) -> Batch:
        return function(self, *args)

    def sample(self, rows: int) -> Batch:
        return self.take(*self._draw(rows))

    def subset(self, rows: int) -> Batch:
        return self.take(self._draw(rows)[0])

    def _draw(self, rows: int) -> tuple[np.ndarray | slice, np.ndarray]:
        """Rare classes are drawn more often, because each of their rows tells more."""
        totals, n = self.class_weights, self.shape.rows
        if self.weights is None and self.design.is_row_major and 4 * totals.min() > totals.max():
            # Every so many rows need no copy. A prime step keeps clear of the data's periods.
            step = next(
                k for k in count(max(n // rows, 2)) if all(k % d for d in range(2, min(k, 8)))
            )
            return slice(step // 2, None, step), np.full(
                len(range(step // 2, n, step)), float(step)
            )
        if self.labels is None:
            totals = totals.sum(keepdims=True)
        portions = np.sqrt(totals)
        rates = rows / portions.sum() / np.maximum(portions, 1e-150)
        importance = None
        if self.weights is not None:
            mean = totals.sum() / n
            importance, rates = (self.weights / mean).astype(np.float32), rates * mean
        return draw(n, rates, self.labels, importance, rows, self.threads)

    def evaluate(
        self, theta: np.ndarray, step: np.ndarray | None, request: Request, use_float32: bool
    ) -> Evaluation:
        sketch = request.sketch
        if sketch is None or sketch.structure == Structure.DIAGONAL:
            return self._read(theta, step, request, use_float32)
        if sketch.structure == Structure.WHOLE and sketch.fraction >= 1:
            if use_float32 or not (sketch.use_float32 and request.gradient):
                return self._read(theta, step, request, sketch.use_float32, hessian=True)
            # The gradient needs more precision than the Hessian does.
            result = self._read(theta, step, request, use_float32)
            result.hessian = self.hessian(theta, sketch.use_float32)
            return result

        n, blocks = self.shape.rows, self.n_scores if sketch.structure == Structure.BLOCKS else 1
        norm = np.eye(1, self.shape.n_features)[0] if sketch.norm is None else sketch.norm
        norms, importance = np.empty(n), np.zeros((blocks, n), np.float32)
        result = self._read(theta, step, request, use_float32, survey=(norm, norms, importance))
        if sketch.structure == Structure.WHOLE:
            sample = self.take(*_draw_important(importance[0], sketch, self.threads))
            result.hessian = sample.hessian(theta, sketch.use_float32)
            return result

        hessian = result.hessian = np.empty((blocks, *[self.shape.n_features] * 2))

        def fill(k: int) -> int:
            rows, factors = _draw_important(importance[k], sketch, self.threads)
            weights = importance[k, rows] / norms[rows] * factors
            design = self.design if len(rows) == n else self.design.take(rows, self.threads)
            hessian[k] = weighted_gram(design, weights, sketch.use_float32, self.threads)
            return 0

        map_reduce(fill, range(blocks), self.threads)
        return result

    def diagonal(self, theta: np.ndarray, use_float32: bool) -> Any:
        """Of the Hessian."""
        return self._read(theta, None, Request(False, diagonal=True), use_float32).diagonal

    def hessian(self, theta: np.ndarray, use_float32: bool = False) -> Any:
        return self._read(theta, None, Request(False), use_float32, hessian=True).hessian

    def block_hessian(self, theta: np.ndarray | None, features: np.ndarray) -> np.ndarray:
        """The triangles of some features, given in rising order, at `theta` or else at zero."""
        shape, first = self.shape, int(features[0] > 0)
        if theta is not None and len(features) == 1 and not first and self.n_scores > MANY_CLASSES:
            chunks = list(self.design.chunks(self.n_scores))
            return map_reduce(lambda rows: self.take(rows)._intercepts(theta), chunks, self.threads)
        # Copying a narrow table's columns takes longer than all their products do.
        is_narrow = shape.dense == shape.columns < NARROW and len(features) > 8
        if is_narrow or 4 * len(features) > 3 * shape.n_features:
            whole = self.hessian(
                np.zeros((shape.n_features, self.n_scores)) if theta is None else theta
            )
            is_all = len(features) == shape.n_features
            return whole if is_all else whole.take(features, 1).take(features, 2)
        zero = np.zeros((first + len(features), self.n_scores))
        chunks = list(self.design.chunks(min(len(features), shape.dense + 1) + self.n_scores))
        parts = [self] if len(chunks) < 2 or shape.dense < 8 else map(self.take, chunks)
        total: Any = sum(part.restricted(theta, features).hessian(zero) for part in parts)
        return np.ascontiguousarray(total[:, first:, first:])

    def _intercepts(self, theta: np.ndarray) -> np.ndarray:
        """Their triangle, as one Gram matrix of the probabilities. Each of its rows sums to 0."""
        chances = self.design.apply(theta, Output.PROBABILITIES, self.offset, self.threads)[0]
        chances[chances < NEGLIGIBLE] = 0
        products = weighted_gram(Design(len(chances), (chances,)), self.weights, False, 1)
        products = np.triu(products[1:, 1:], 1)
        block = np.diag(products.sum(axis=0) + products.sum(axis=1)) - products
        return block[np.triu_indices(self.n_scores)].reshape(-1, 1, 1)

    def _read(
        self,
        theta: np.ndarray,
        step: np.ndarray | None,
        request: Request,
        use_float32: bool,
        hessian: bool = False,
        survey: tuple[np.ndarray, ...] | None = None,
    ) -> Evaluation:
        shape, sketch = self.shape, request.sketch
        centring = sketch is not None and sketch.structure == Structure.DIAGONAL
        total = np.zeros(theta.shape)
        first = np.empty(theta.shape) if centring else None
        diagonal = np.empty(theta.shape) if centring or request.diagonal else None
        pairs = np.empty((shape.pairs, shape.n_features, shape.n_features)) if hessian else None
        gradient = total if request.gradient and step is None else None
        scalars = self.read(
            self.threads, use_float32, theta, step, request.limit, gradient, total, first,
            diagonal, pairs, survey,
        )  # fmt: skip
        return Evaluation(*scalars, total, first, diagonal, pairs)


def _draw_important(
    importance: np.ndarray, sketch: Sketch, threads: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Rows with chances in proportion to their importance, and the inverses of those chances."""
    n = len(importance)
    wanted, rate = sketch.fraction * n, 1e300
    if wanted < n and (total := float(importance.sum())) > 0:
        rate = wanted / total
        for _ in range(8):  # A row is drawn at most once, so an outlier's excess is shared out.
            expected, uncapped = expected_draws(importance, min(rate, 1e37), threads)
            if expected > 0.85 * wanted or uncapped == 0:
                break
            rate *= 1 + (wanted - expected) / uncapped
    return draw(n, np.array([rate]), None, importance, sketch.seed, threads)


def weighted_gram(
    design: Design, weights: np.ndarray | None, use_float32: bool, threads: int | None
) -> np.ndarray:
    """The upper triangle of Σ weight · x xᵀ, where x starts with a 1."""
    shape = Shape(design.n_rows, design.n_columns, design.n_dense, 0, design.entries_per_row, 1)

    def read_shard(rows: tuple[int, int]) -> np.ndarray:
        total = np.zeros((shape.n_features, shape.n_features))
        gram(design, *rows, use_float32, weights, total)
        return total

    shards = shard_rows(shape.rows, shape.rows * shape.gram_time(use_float32), shape.n_features**2)
    return map_reduce(read_shard, shards, threads)
