"""Proportional odds: P(y ≤ k) = σ(τₖ - z), where z has an intercept and so τ₀ is zero.

The loss's own coefficients are the other thresholds. Beside the rows' part, each inner level adds
its weight times b(δ) = -log(1 - exp(-δ)), where δ is the width between its thresholds.
"""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from .._data.design import Design, Sparse
from .._kernels.ordinal import read_ordinal
from .._kernels.pool import map_reduce, shard_rows
from .._kernels.special import sigmoid
from .batch import Batch
from .evaluation import Data, Evaluation
from .family import Family, Hessian, as_units

FAR = 1e300  # The thresholds beyond the ends.
SAMPLED = 10  # The fewest rows that a sample needs of each level.


class Ordinal(Family):
    has_intercept = True

    def __init__(self, data: Data) -> None:
        self.totals = totals = data.class_weights
        super().__init__(data, len(totals) - 2, float(totals @ np.log(totals.sum() / totals)))
        # At the optimum, weight · |b′| is a sum of residuals, so δ is over twice this.
        self.narrowest = np.log1p(totals[1:-1] / totals.sum()) / 2

    def null(self) -> np.ndarray:
        below, above = self.totals.cumsum()[:-1], self.totals[::-1].cumsum()[-2::-1]
        theta, inner = super().null(), self.totals[1:-1]
        widths = np.log1p(inner / below[:-1]) + np.log1p(inner / above[1:])
        theta[0], theta[self.data.shape.n_features :, 0] = (
            math.log(above[0] / below[0]),
            widths.cumsum(),
        )
        return theta

    def sample(self, rows: int) -> Ordinal | None:
        part, count = self.data.sample(rows), len(self.totals)
        if np.bincount(part.labels, part.weights > 0, count).min() < SAMPLED:
            return None
        return Ordinal(part.changed(class_weights=np.bincount(part.labels, part.weights, count)))

    def split(self, theta: np.ndarray, end: float = FAR) -> tuple[np.ndarray, np.ndarray]:
        """(the design's coefficients, all the thresholds between their two ends)"""
        head, tail = np.split(theta, [self.data.shape.n_features])
        return head, np.concatenate([[-end, 0], tail[:, 0], [end]])

    def sums(self, theta: np.ndarray, step: Any, limit: float, wants: str | None) -> Evaluation:
        (head, thresholds), moves = (
            self.split(theta),
            (None, None) if step is None else self.split(step, 0),
        )
        parts = self.data.reduce(_read, head, thresholds, *moves, limit, wants, combine=_add)
        (loss, divergence), movement, gradient, by_level, first, diagonal, gram, *crossed = parts
        slopes, own = by_level[:, 1:-1, 0] + by_level[:, 2:, 1]

        # Under its narrowest, b goes on as a parabola. Steps then meet no wall.
        widths, weights = np.diff(thresholds[1:-1]), self.totals[1:-1]
        short = np.minimum(widths - self.narrowest, 0)
        excess = 1 / np.expm1(widths - short)  # -b′
        links = weights * excess * (1 + excess)
        loss += np.sum(weights * np.log1p(excess) - short * (weights * excess - short * links / 2))
        pulls = links * short - weights * excess
        if moves[1] is not None:
            # The dual of b is a geometric mean m, with curvature 1 / (m (1 + m)). It keeps a half.
            shares = np.diff(moves[1][1:-1]) * (1 + excess)
            changes = shares.clip(-limit, limit) / (1 + excess)
            pulls, movement = links * changes, max(movement, abs(shares[links > 0]).max(initial=0))
            divergence += math.inf if short.any() else 2 * np.sum(pulls * changes)
        slopes = pulls - np.append(pulls[1:], 0)[: len(pulls)] - slopes
        found = Evaluation(
            float(loss), float(divergence), float(movement), np.vstack([gradient, slopes[:, None]])
        )
        if wants == "diagonal":
            found.first = np.vstack([first, -own[:, None]])
            found.diagonal = np.append(
                diagonal, own + links + np.append(links[1:], 0)[: len(links)]
            )[:, None]
            found.hessian = Hessian(diagonal[:1], -own[:, None], own, links)
        elif wants:
            both = np.concatenate(crossed, axis=2)
            found.hessian = Hessian(gram, -both[1:-1, 0] - both[2:, 1], own, links)
        return found

    def margins(self, theta: np.ndarray, has_offset: bool) -> tuple[Any, ...]:
        return _margins, *self.split(theta, np.nan), has_offset

    def scores(self, theta: np.ndarray) -> tuple[Any, ...]:
        return _scores, *self.split(theta)


def _add(first: list[Any], second: list[Any]) -> list[Any]:
    return [
        max(a, b) if place == 1 else a if a is None else operator.iadd(a, b)
        for place, (a, b) in enumerate(zip(first, second, strict=True))
    ]


def _read(
    batch: Batch,
    theta: Any,
    thresholds: Any,
    step: Any,
    moves: Any,
    limit: float,
    wants: str | None,
) -> list[Any]:
    shape, count, has_gram = batch.shape, len(thresholds) - 1, wants == "hessian"

    def read_shard(rows: tuple[int, int]) -> list[Any]:
        gradient, by_level = np.zeros(theta.shape), np.zeros((2, count, 2))
        first, diagonal = np.zeros((2, *theta.shape)) if wants == "diagonal" else (None, None)
        gram = np.zeros((shape.n_features,) * 2) if has_gram else None
        widths = (1 + shape.dense, shape.columns - shape.dense) if has_gram else ()
        crossed = [np.zeros((count, 2, width)) for width in widths]
        *totals, movement = read_ordinal(
            batch, *rows, theta, thresholds, step, moves, limit, gradient, by_level, first,
            diagonal, gram, crossed,
        )  # fmt: skip
        return [np.array(totals), movement, gradient, by_level, first, diagonal, gram, *crossed]

    time = 2 * shape.pass_time(False) + has_gram * 2 * shape.rows * shape.gram_time(False)
    size = 4 * count + shape.n_features * (shape.n_features + 2 * count if has_gram else 1)
    return map_reduce(read_shard, shard_rows(shape.rows, time / 4, size), batch.threads, _add)


def _distances(batch: Batch, theta: np.ndarray, thresholds: np.ndarray, has_offset: bool) -> Any:
    """Up to each row's upper threshold, and down to its lower one."""
    scores = batch.design.apply(
        theta, offset=batch.offset if has_offset else None, threads=batch.threads
    )[0][:, 0]
    return np.array([thresholds[batch.labels + 1] - scores, scores - thresholds[batch.labels]])


def _margins(batch: Batch, *arguments: Any) -> np.ndarray:
    distances = _distances(batch, *arguments)
    return distances[~np.isnan(distances) & (True if batch.weights is None else batch.weights > 0)]


def _scores(batch: Batch, theta: np.ndarray, thresholds: np.ndarray) -> Batch:
    from scipy import sparse

    above, below = sigmoid(-_distances(batch, theta, thresholds, True))
    n, count, design = batch.shape.rows, len(thresholds), batch.design
    with np.errstate(over="ignore"):
        excess = 1 / np.expm1(np.diff(thresholds))[batch.labels]
    entries = np.column_stack([below + excess, -above - excess]).ravel()
    places = (batch.labels[:, None] + [0, 1]).ravel()
    parts = [sparse.csr_array((entries, places, 2 * np.arange(n + 1)), (n, count))[:, 2:-1]]
    if design.sparse is not None:
        parts.insert(0, sparse.diags_array(above - below) @ design.sparse.to_csr())
    rest = sparse.hstack(parts, "csr")
    panel = design.dense_columns() * (above - below)[:, None]
    return as_units(batch, Design(n, (panel,), Sparse.of(rest) if rest.shape[1] else None))
