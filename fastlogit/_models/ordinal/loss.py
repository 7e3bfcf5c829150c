"""The loss of proportional odds: P(y ≤ k) = σ(τₖ - z), where z has an intercept and so τ₀ is zero.

Beside the kernel's part, each row of an inner level adds b(δ) = -log(1 - exp(-δ)), where δ is the
width between that level's thresholds.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._kernels.pool import map_reduce, shard_rows
from ..._objective.batch import Batch
from ..._objective.evaluation import EXACT_HESSIAN, Evaluation, Request
from .kernel import FAR, LevelPass
from .thresholds import ChainHessian, chain_diagonal, following

UPPER, LOWER, WIDTH = range(3)  # A row's pairs.


class Boundaries:
    """Which threshold stands at each of the K + 1 boundaries of K levels.

    A level with no weight, as a fold or a group may have, gets no width. The thresholds that this
    saves are the last ones, and are idle.
    """

    def __init__(self, class_weights: np.ndarray) -> None:
        self.present = np.flatnonzero(class_weights)
        self.totals = class_weights[self.present]
        self.inner = self.present[1:-1]  # The level below each threshold that is a coefficient.
        self.n_idle = len(class_weights) - 2 - len(self.inner)
        # Among the lower end, τ₀, those thresholds and the upper end.
        self.places = np.append(0, np.cumsum(class_weights > 0))

    def spread(self, thresholds: np.ndarray, end: float) -> np.ndarray:
        """The value at each boundary, from the family's coefficients."""
        return np.concatenate([[-end, 0], thresholds[: len(self.inner)], [end]])[self.places]

    def narrowest(self) -> np.ndarray:
        """For each inner level, the δ under which b goes on as a parabola, so steps meet no wall.

        At the optimum, weight · |b′| is a sum of residuals, so δ is over twice this.
        """
        return np.log1p(self.totals[1:-1] / self.totals.sum()) / 2

    def gather(self, by_level: np.ndarray) -> np.ndarray:
        """Sums for each threshold, from those for each level and its two sides."""
        return self.padded(by_level[self.inner, UPPER] + by_level[self.present[2:], LOWER])

    def padded(self, values: np.ndarray) -> np.ndarray:
        """With zeros for the idle thresholds."""
        return np.concatenate([values, np.zeros((self.n_idle, *values.shape[1:]))])


@dataclass
class LevelSums:
    """What the kernel adds to."""

    design: Evaluation  # For the intercept and the columns.
    by_level: np.ndarray  # (2, levels, sides): slopes by the score, and then curvatures.
    dense_crossed: np.ndarray  # (levels, sides, columns): Σ curvature · x, beside a Hessian.
    sparse_crossed: np.ndarray

    def __iadd__(self, other: LevelSums) -> LevelSums:
        self.design += other.design
        self.by_level += other.by_level
        self.dense_crossed += other.dense_crossed
        self.sparse_crossed += other.sparse_crossed
        return self


class Widths(NamedTuple):
    """The part of the sums that comes from b, with an entry for each inner level."""

    loss: float
    pulls: np.ndarray  # Slopes by the width, or with a step their changes.
    links: np.ndarray  # Curvatures.
    divergence: float = 0.0
    movement: float = 0.0


def evaluate(
    batch: Batch, theta: np.ndarray, step: np.ndarray | None, request: Request
) -> Evaluation:
    found, chain = _evaluate(batch, theta, step, request)
    if chain is not None:
        found.hessian = chain.whole()[None]
    return found


def chain_hessian(batch: Batch, theta: np.ndarray) -> ChainHessian:
    chain = _evaluate(batch, theta, None, EXACT_HESSIAN)[1]
    assert chain is not None
    return chain


def _evaluate(
    batch: Batch, theta: np.ndarray, step: np.ndarray | None, request: Request
) -> tuple[Evaluation, ChainHessian | None]:
    boundaries, size = Boundaries(batch.class_weights), 1 + batch.shape.columns
    thresholds = boundaries.spread(theta[size:, 0], FAR)
    moves = None if step is None else boundaries.spread(step[size:, 0], 0)
    sums = _read(batch, theta, thresholds, step, moves, request)
    widths = _widths(batch, boundaries, thresholds, moves, request.limit)

    found, links = sums.design, boundaries.padded(widths.links)
    found.loss += widths.loss
    found.divergence += widths.divergence
    found.movement = max(found.movement, widths.movement)
    slopes, own = map(boundaries.gather, sums.by_level)
    pulls = boundaries.padded(widths.pulls)
    found.gradient = _longer(found.gradient, pulls - following(pulls) - slopes)
    if found.first is not None:
        found.first = _longer(found.first, -own)
    if found.diagonal is not None:
        found.diagonal = _longer(found.diagonal, chain_diagonal(own, links))
    if found.hessian is None:
        return found, None
    crossed = np.concatenate([sums.dense_crossed, sums.sparse_crossed], axis=2)
    return found, ChainHessian(found.hessian, -boundaries.gather(crossed), own, links)


def _longer(of_design: np.ndarray, of_thresholds: np.ndarray) -> np.ndarray:
    return np.append(of_design, of_thresholds)[:, None]


def _read(
    batch: Batch,
    theta: np.ndarray,
    thresholds: np.ndarray,
    step: np.ndarray | None,
    moves: np.ndarray | None,
    request: Request,
) -> LevelSums:
    shape, n_levels, has_gram = batch.shape, len(batch.class_weights), request.wants_hessian
    size, ruled_out = 1 + shape.columns, batch.family.ruled_out  # type: ignore[attr-defined]

    def read_shard(rows: tuple[int, int]) -> LevelSums:
        design = Evaluation(0.0, 0.0, 0.0, np.zeros((size, 1)))
        design.first = np.zeros((size, 1)) if request.wants_first else None
        design.diagonal = np.zeros((size, 1)) if request.wants_diagonal else None
        design.hessian = np.zeros((size, size)) if has_gram else None
        sums = LevelSums(
            design,
            by_level=np.zeros((2, n_levels, 2)),
            dense_crossed=np.zeros((n_levels, 2, has_gram * (1 + shape.dense))),
            sparse_crossed=np.zeros((n_levels, 2, has_gram * (shape.columns - shape.dense))),
        )
        LevelPass(batch, thresholds, ruled_out).read(
            *rows,
            theta[:size],
            sums,
            step=None if step is None else step[:size],
            moves=moves,
            limit=request.limit,
        )
        return sums

    time, numbers = shape.pass_time(False), 4 * n_levels + size
    if has_gram:
        time += shape.rows * shape.gram_time(False)
        numbers += size * (size + 2 * n_levels)
    return map_reduce(read_shard, shard_rows(shape.rows, time / 2, numbers), batch.threads)


def _widths(
    batch: Batch,
    boundaries: Boundaries,
    thresholds: np.ndarray,
    moves: np.ndarray | None,
    limit: float,
) -> Widths:
    weights = batch.family.width_weights(batch)[boundaries.inner]  # type: ignore[attr-defined]
    widths, narrowest = np.diff(thresholds)[boundaries.inner], boundaries.narrowest()
    short = np.minimum(widths - narrowest, 0)
    with np.errstate(over="ignore"):
        mean = 1 / np.expm1(np.maximum(widths, narrowest))  # -b′
    links = weights * mean * (1 + mean)
    loss = float(np.sum(weights * np.log1p(mean) - short * (weights * mean - short * links / 2)))
    if moves is None:
        return Widths(loss, links * short - weights * mean, links)

    # b is the loss of a geometric count that came out as zero, and whose mean is m = -b′. The dual
    # move takes m to m (1 - s). Where |s| ≤ ½, the curvature 1 / (m (1 + m)) of b's conjugate at
    # most quadruples on the way, so the divergence is at most 2 · link · change².
    shares = np.diff(moves)[boundaries.inner] * (1 + mean)
    changes = shares.clip(-limit, limit) / (1 + mean)
    is_parabola = (short[weights > 0] < 0).any()
    return Widths(
        loss,
        links * changes,
        links,
        divergence=math.inf if is_parabola else float(2 * np.sum(links * changes**2)),
        movement=float(abs(shares[links > 0]).max(initial=0)),
    )
