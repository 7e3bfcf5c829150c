"""One read of logit rows, with as much of the Hessian as was asked for."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .._data.design import Design
from .._kernels.gram import gram
from .._kernels.pool import map_reduce, shard_rows
from .._kernels.sampling import draw, expected_draws
from .costs import Shape
from .evaluation import Evaluation, Request, Sketch, Structure

if TYPE_CHECKING:
    from .batch import Batch

EVERY_ROW = 1e300  # A rate at which each row that has any importance is drawn.
LARGEST_RATE = 1e37  # In float32.
ENOUGH_DRAWS = 0.85  # Of those that were wanted.
RATE_CORRECTIONS = 8


def evaluate_logits(
    batch: Batch, theta: np.ndarray, step: np.ndarray | None, request: Request, use_float32: bool
) -> Evaluation:
    sketch = request.sketch
    if sketch is None or sketch.structure == Structure.DIAGONAL:
        return _read(batch, theta, step, request, use_float32)
    if sketch.structure == Structure.WHOLE and sketch.fraction >= 1:
        if use_float32 or not (sketch.use_float32 and request.gradient):
            return _read(batch, theta, step, request, sketch.use_float32, with_hessian=True)
        # The gradient needs more precision than the Hessian does.
        result = _read(batch, theta, step, request, use_float32)
        result.hessian = batch.hessian(theta, sketch.use_float32)
        return result

    n, size, threads = batch.shape.rows, batch.shape.n_features, batch.threads
    blocks = batch.n_scores if sketch.structure == Structure.BLOCKS else 1
    norm = np.eye(1, size)[0] if sketch.norm is None else sketch.norm
    norms, importance = np.empty(n), np.zeros((blocks, n), np.float32)
    result = _read(batch, theta, step, request, use_float32, survey=(norm, norms, importance))
    if sketch.structure == Structure.WHOLE:
        sample = batch.take(*_draw_important(importance[0], sketch, threads))
        result.hessian = sample.hessian(theta, sketch.use_float32)
        return result

    hessian = result.hessian = np.empty((blocks, size, size))

    def fill(k: int) -> int:
        rows, factors = _draw_important(importance[k], sketch, threads)
        weights = importance[k, rows] / norms[rows] * factors
        design = batch.design if len(rows) == n else batch.design.take(rows, threads)
        hessian[k] = weighted_gram(design, weights, sketch.use_float32, threads)
        return 0

    map_reduce(fill, range(blocks), threads)
    return result


def _read(
    batch: Batch,
    theta: np.ndarray,
    step: np.ndarray | None,
    request: Request,
    use_float32: bool,
    *,
    with_hessian: bool = False,
    survey: tuple[np.ndarray, ...] | None = None,
) -> Evaluation:
    shape, total = batch.shape, np.zeros(theta.shape)
    first = np.empty(theta.shape) if request.wants_first else None
    diagonal = np.empty(theta.shape) if request.wants_diagonal else None
    pairs = np.empty((shape.pairs, shape.n_features, shape.n_features)) if with_hessian else None
    scalars = batch.read(
        batch.threads,
        use_float32,
        theta,
        step=step,
        limit=request.limit,
        gradient=total if request.gradient and step is None else None,
        product=total,
        first=first,
        diagonal=diagonal,
        hessian=pairs,
        survey=survey,
    )
    return Evaluation(*scalars, total, first, diagonal, pairs)


def _draw_important(
    importance: np.ndarray, sketch: Sketch, threads: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Rows with chances in proportion to their importance, and the inverses of those chances."""
    n = len(importance)
    wanted, rate = sketch.fraction * n, EVERY_ROW
    if wanted < n and (total := float(importance.sum())) > 0:
        rate = wanted / total
        # A row is drawn at most once, so an outlier's excess is shared out.
        for _ in range(RATE_CORRECTIONS):
            expected, uncapped = expected_draws(importance, min(rate, LARGEST_RATE), threads)
            if expected > ENOUGH_DRAWS * wanted or uncapped == 0:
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
