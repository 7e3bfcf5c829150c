"""Rows in memory: their loss and its derivatives, on threads."""

from __future__ import annotations

from collections.abc import Callable
from itertools import count
from typing import Any, NoReturn

import numpy as np

from .._data.design import Design
from .._data.matrices import refuse_values
from .._data.schema import Schema
from .._data.targets import class_totals
from .._kernels.gram import gram
from .._kernels.loss import Rows
from .._kernels.recycling import Recycling
from .._kernels.sampling import draw, expected_draws
from .._kernels.threads import BRIEF, brief_shards, map_reduce, shard_rows
from .costs import Shape
from .evaluation import Evaluation, Request, Result, Sketch, Structure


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
        width: int | None = None,
    ) -> None:
        width = width or (1 if len(class_weights) == 2 else len(class_weights))
        super().__init__(design, width, labels, shares, weights, offset)
        if weights is not None:
            is_moderate &= bool(1e-8 * len(weights) < class_weights.sum() < 1e8 * len(weights))
        self.class_weights, self.threads, self.is_moderate = class_weights, threads, is_moderate
        self.has_offset = offset is not None
        self.is_single = is_moderate and design.is_single
        self.shape = Shape(
            design.n_rows,
            design.n_columns,
            design.n_dense,
            design.row_bytes,
            design.entries_per_row,
            width,
        )

    def arguments(self) -> dict[str, Any]:
        names = "design class_weights labels shares weights offset is_moderate threads width"
        return {name: getattr(self, name) for name in names.split()}

    def __reduce__(self) -> tuple[Any, ...]:
        return Batch, tuple(self.arguments().values()), {"clusters": self.clusters}

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state)  # Cython's own would refuse.

    def changed(self, **changes: Any) -> Batch:
        return Batch(**self.arguments() | changes)

    def reweighted(self, factors: np.ndarray) -> Batch:
        weights = factors if self.weights is None else self.weights * factors
        totals = class_totals(self.labels, self.shares, weights, len(self.class_weights))
        return self.changed(weights=weights, class_weights=totals)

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

    def sample(self, rows: int) -> Batch:
        """Rare classes are drawn more often, because each of their rows tells more."""
        totals, n = self.class_weights, self.shape.rows
        if self.weights is None and self.design.is_row_major and 4 * totals.min() > totals.max():
            # Every so many rows need no copy. A prime step keeps clear of the data's periods.
            step = next(
                k for k in count(max(n // rows, 2)) if all(k % d for d in range(2, min(k, 8)))
            )
            return self.take(
                slice(step // 2, None, step), np.full(len(range(step // 2, n, step)), float(step))
            )
        if self.labels is None:
            totals = totals.sum(keepdims=True)
        portions = np.sqrt(totals)
        rates = rows / portions.sum() / np.maximum(portions, 1e-150)
        importance = None
        if self.weights is not None:
            mean = totals.sum() / self.shape.rows
            importance, rates = (self.weights / mean).astype(np.float32), rates * mean
        return self.take(*draw(self.shape.rows, rates, self.labels, importance, rows))

    def evaluate(
        self, theta: np.ndarray, step: np.ndarray | None, request: Request, single: bool
    ) -> Evaluation:
        sketch = request.sketch
        if sketch is None or sketch.structure == Structure.DIAGONAL:
            return self._read(theta, step, request, single)
        if sketch.structure == Structure.WHOLE and sketch.fraction >= 1:
            if single or not sketch.single:
                return self._read(theta, step, request, sketch.single, hessian=True)
            # The gradient needs more precision than the Hessian does.
            result = self._read(theta, step, request, single)
            result.hessian = self._hessian(theta, sketch.single)
            return result

        n, blocks = self.shape.rows, self.width if sketch.structure == Structure.BLOCKS else 1
        norm = np.eye(1, self.shape.size)[0] if sketch.norm is None else sketch.norm
        norms, importance = np.empty(n), np.zeros((blocks, n), np.float32)
        result = self._read(theta, step, request, single, survey=(norm, norms, importance))
        if sketch.structure == Structure.WHOLE:
            sample = self.take(*_draw_important(importance[0], sketch))
            result.hessian = sample._hessian(theta, sketch.single)
            return result

        def block(line: np.ndarray) -> list[np.ndarray]:
            rows, factors = _draw_important(line, sketch)
            weights = line[rows] / norms[rows] * factors
            design = self.design if len(rows) == n else self.design.take(rows, self.threads)
            return [weighted_gram(design, weights, sketch.single, self.threads)]

        result.hessian = np.array(map_reduce(block, list(importance), self.threads))
        return result

    def diagonal(self, theta: np.ndarray, single: bool) -> Any:
        """Of the Hessian."""
        with np.errstate(all="ignore"):
            return self._read(theta, None, Request(gradient=False, diagonal=True), single).diagonal

    def _hessian(self, theta: np.ndarray, single: bool) -> np.ndarray | None:
        return self._read(theta, None, Request(gradient=False), single, hessian=True).hessian

    def _read(
        self,
        theta: np.ndarray,
        step: np.ndarray | None,
        request: Request,
        single: bool,
        hessian: bool = False,
        survey: tuple[np.ndarray, ...] | None = None,
    ) -> Evaluation:
        shape, sketch = self.shape, request.sketch
        centring = sketch is not None and sketch.structure == Structure.DIAGONAL
        step = step if request.movement or request.product else None
        # Dense coefficients and their sums are also repacked for each shard.
        time, size = shape.pass_time(single), shape.unknowns + 2 * shape.dense * shape.width
        if hessian:
            time += shape.rows * shape.pairs * shape.gram_time(single)
            size += shape.pairs * shape.size**2

        def read_shard(rows: tuple[int, int], team: tuple[int, int] = (1, 1)) -> Evaluation:
            total = np.zeros(theta.shape)
            first = np.zeros(theta.shape) if centring else None
            diagonal = np.zeros(theta.shape) if centring or request.diagonal else None
            pairs = np.zeros((shape.pairs, shape.size, shape.size)) if hessian else None
            gradient = total if request.gradient and not request.product else None
            product = total if request.product else None
            loss, movement = self.accumulate(
                *rows, single, theta, step, gradient, product, first, diagonal, pairs, survey, *team
            )
            return Evaluation(loss, movement, total, first, diagonal, pairs)

        if time < BRIEF:
            return read_shard((0, shape.rows), brief_shards(time, size, self.threads))
        with Recycling():
            return map_reduce(read_shard, shard_rows(shape.rows, time, size), self.threads)


def _draw_important(importance: np.ndarray, sketch: Sketch) -> tuple[np.ndarray, np.ndarray]:
    """Rows with chances in proportion to their importance, and the inverses of those chances."""
    n = len(importance)
    wanted, rate = sketch.fraction * n, 1e300
    if wanted < n and (total := float(importance.sum())) > 0:
        rate = wanted / total
        for _ in range(8):  # A row is drawn at most once, so an outlier's excess is shared out.
            expected, uncapped = expected_draws(importance, min(rate, 1e37))
            if expected > 0.85 * wanted or uncapped == 0:
                break
            rate *= 1 + (wanted - expected) / uncapped
    return draw(n, np.array([rate]), None, importance, sketch.seed)


def weighted_gram(
    design: Design, weights: np.ndarray | None, single: bool, threads: int | None
) -> np.ndarray:
    """The upper triangle of Σ weight · x xᵀ, where x starts with a 1."""
    shape = Shape(design.n_rows, design.n_columns, design.n_dense, 0, design.entries_per_row, 1)

    def read_shard(rows: tuple[int, int]) -> np.ndarray:
        total = np.zeros((shape.size, shape.size))
        gram(design, *rows, single, weights, total)
        return total

    shards = shard_rows(shape.rows, shape.rows * shape.gram_time(single), shape.size**2)
    return map_reduce(read_shard, shards, threads)
