"""Preconditioners for smooth problems, whose products are large enough to be left to Python."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._core.diagonal import Diagonal
from .._core.penalty import Penalty
from .._core.preconditioner import Preconditioner
from .._kernels.linalg import cholesky, cholesky_solve, multiply, multiply_transposed
from .._kernels.pool import map_reduce, shard_rows
from .._objective.evaluation import Evaluation
from .._objective.row_space import RowSpace
from .factors import TINY, CommonFactors

NO_RUNS = np.empty((0, 2), np.intp)

# A levelled diagonal.
LEVEL_RANK_DIVISOR = 4  # The level is the nth largest curvature, where n is the rows over this.
SHARE_PER_UNFITTED = 3  # The diagonal is scaled by this times the unfitted share of the loss,
LEAST_SHARE = 0.1  # but by no less than this, and no more than 1.

# Common factors.
MOST_EXPLAINED = 3  # They may explain so many times a feature's variance at the present curvature.
LEVELLED_PER_ROW = 2  # Of more features than so many for each row, only that many stand out,
LEVEL_HEIGHT = 2  # and the level is this multiple of the last of those.

# Blocks.
LEAST_CLASS_SHARE = 1e-12  # Of the curvature. A class with none would get an infinite step.
THREADED_ENTRIES = 100_000  # Blocks with fewer in all are factorised on one thread.
TRUSTED_SCORE_CHANGE = 1.3  # A class's first step is shortened to move its scores by this,
MOST_SHORTENING = 30  # but by no more than this factor.
SHARING_CLASSES = 6  # A task solves for a multiple of so many with a shared block.
SOLVE_RATE = 4  # Entries of a factor that a solve covers in a nominal nanosecond.

# The row space.
NEGLIGIBLE = 0.1  # A row's curvature, beside that of L2.
MOST_STIFFNESS = 1e10  # Woodbury's identity loses as many digits as curvature outweighs L2 by.


def levelled(sums: Evaluation, rows: int, unfitted: float) -> tuple[np.ndarray, np.ndarray]:
    """(first, second) for more sparse columns than rows, where many directions have only L2.

    The exact diagonal would hide those, the more so the better the rows are fitted. `unfitted`
    is the share of the null model's loss that is left.
    """
    share = min(max(SHARE_PER_UNFITTED * unfitted, LEAST_SHARE), 1)
    of_intercepts = sums.diagonal[0]
    height = _nth_largest(np.einsum("jk->j", sums.diagonal), rows // LEVEL_RANK_DIVISOR)
    level = height * of_intercepts / (of_intercepts.sum() or 1)
    second = sums.diagonal + level
    second[0] = sums.diagonal[0]
    second *= share
    sums.first *= share
    return sums.first, second


class Factored(Preconditioner):
    """The data's factors, at each class's curvature, on a diagonal of what they leave."""

    def __init__(
        self, penalty: Penalty, sums: Evaluation, factors: CommonFactors, rows: int
    ) -> None:
        super().__init__(penalty)
        totals = np.maximum(sums.diagonal[0], TINY)
        has_intercept = penalty.is_movable()[0]
        at_mean = np.where(has_intercept, sums.first / totals * sums.first, 0)
        variances = sums.diagonal - at_mean
        # The factors weigh all rows alike, and an outlier that is well fitted no longer counts.
        now = np.maximum(variances.sum(axis=1) / totals.sum(), 0)
        most = MOST_EXPLAINED * now
        shrinking = np.divide(
            most, factors.explained, out=np.ones(len(now)), where=most < factors.explained
        )
        left = variances * factors.unexplained[:, None]
        if penalty.is_ridge and len(left) > LEVELLED_PER_ROW * rows:
            # The optimum is a combination of the rows, and steps stay so under a level diagonal.
            left = np.maximum(left, LEVEL_HEIGHT * _nth_largest(left, LEVELLED_PER_ROW * rows))
        second = left + at_mean
        second[0] = sums.diagonal[0]
        self.diagonal = Diagonal(penalty, sums.first, second, NO_RUNS)
        self.means, self.inverses = self.diagonal.centring()
        self.lines = factors.lines * np.sqrt(shrinking)
        self.cores = np.array(
            [multiply_transposed(self.lines * own, self.lines) for own in self.inverses.T]
        )
        for core, total in zip(self.cores, totals, strict=True):
            core += np.eye(len(core)) / total
            cholesky(core)

    def apply(self, gradient: np.ndarray) -> np.ndarray:
        """By Woodbury's identity."""
        if len(self.lines):
            alone = (gradient - self.means * gradient[0]) * self.inverses
            weights = multiply_transposed(np.ascontiguousarray(alone.T), self.lines)
            cholesky_solve(self.cores, weights)
            gradient -= multiply(weights, self.lines).T
        return self.diagonal.solved(gradient)


class Blocks(Preconditioner):
    """Ignores the coupling between classes. A single block is shared, at each class's scale."""

    def __init__(
        self,
        penalty: Penalty,
        sums: Evaluation,
        gradient: np.ndarray,
        threads: int | None,
        dropping: bool,
    ) -> None:
        super().__init__(penalty)
        self.factors = sums.hessian  # Factorised in place.
        self.scales = 1.0
        self.movable = penalty.is_movable()
        self.threads = threads
        curvatures = self.factors[:, 0, 0].copy()
        pinned = ~self.movable
        if len(self.factors) == 1:
            shares = np.maximum(sums.diagonal[0] / (sums.diagonal[0].sum() or 1), LEAST_CLASS_SHARE)
            self.factors /= len(shares)
            curvatures = curvatures * shares
            self.scales = 1 / (len(shares) * shares[:, None])
            pinned = np.all(pinned, axis=1, keepdims=True)

        def factorise(k: int) -> float:
            block, held = self.factors[k], np.flatnonzero(pinned[:, k])
            block[held] = block[:, held] = 0
            block.flat[:: len(block) + 1] += penalty.l2[:, k] + pinned[:, k]
            return cholesky(block, dropping)

        threads = threads if self.factors.size > THREADED_ENTRIES else 1
        self.smallest_pivot = map_reduce(factorise, range(len(self.factors)), threads, min)

        # A badly fitted class has slope and no curvature. Its long step would make the line
        # search cut short those of all the others.
        gains = np.maximum((self.solved(gradient) * gradient).sum(axis=0), 0)
        score_changes = np.sqrt(gains) / np.sqrt(np.maximum(curvatures, TINY))
        shortening = (score_changes / TRUSTED_SCORE_CHANGE).clip(1, MOST_SHORTENING)
        self.scales = self.scales / shortening[:, None]

    def apply(self, gradient: np.ndarray) -> np.ndarray:
        by_class = np.multiply(gradient.T, self.scales, order="C")

        def solve(classes: tuple[int, int]) -> int:
            part = slice(*classes)
            cholesky_solve(self.factors[part if len(self.factors) > 1 else 0], by_class[part])
            return 0

        # A shared factor is read once for all of a task's classes, so it gets few tasks.
        align = 1 if len(self.factors) > 1 else SHARING_CLASSES
        time = by_class.size * by_class.shape[1] / SOLVE_RATE
        shards = shard_rows(len(by_class), time, align=align)
        map_reduce(solve, shards, self.threads)
        return np.multiply(by_class.T, self.movable, order="C")


class ThroughRows(Preconditioner):
    """The whole Hessian of wide data, D + Aᵀ L Lᵀ A, where L Lᵀ is that of the scores.

    By Woodbury's identity, it needs only the factor of I + Lᵀ A D⁻¹ Aᵀ L.
    """

    def __init__(
        self, penalty: Penalty, sums: Evaluation, theta: np.ndarray, rows: RowSpace
    ) -> None:
        super().__init__(penalty)
        self.rows = rows
        self.movable = penalty.is_movable()
        floor = np.maximum(penalty.l2[:, 0], sums.diagonal.max(axis=1) / MOST_STIFFNESS)
        is_free = self.movable.any(axis=1) & (floor > TINY)
        inverses = np.divide(1, floor, out=np.zeros(len(floor)), where=is_free)
        products, inverses = rows.inner_products(inverses)
        self.inverses = np.where(self.movable, inverses[:, None], 0)
        roots = np.where(self.movable.any(axis=0)[:, None], rows.curvature_roots(theta), 0)
        # Rows that are fitted well add next to nothing to D.
        sizes = np.einsum("ika,ika,i->ia", roots, roots, products.diagonal())
        self.owners, ranks = np.nonzero(sizes > NEGLIGIBLE)
        self.lines = np.ascontiguousarray(roots[self.owners, :, ranks])
        self.core = multiply(self.lines, np.ascontiguousarray(self.lines.T))
        self.core *= products.take(self.owners, 0).take(self.owners, 1)
        self.core.flat[:: len(self.core) + 1] += 1
        cholesky(self.core)

    def apply(self, gradient: np.ndarray) -> np.ndarray:
        scores = self.rows.scores(gradient * self.inverses)
        weights = np.einsum("ak,ak->a", scores[self.owners], self.lines)
        cholesky_solve(self.core, weights)
        for k, line in enumerate(self.lines.T):
            scores[:, k] = np.bincount(self.owners, weights * line, len(scores))
        return (gradient - self.rows.combination(scores)) * self.inverses


def _nth_largest(values: np.ndarray, n: int) -> Any:
    return np.partition(values, -n, axis=0)[-n]
