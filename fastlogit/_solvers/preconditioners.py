"""Approximations M of the penalised Hessian. Each can solve M x = g.

A sketch may miss the rows behind some direction. With `dropping` it then takes no step that way,
and not a huge one.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._kernels.diagonal import CentredDiagonal
from .._kernels.linalg import cholesky, cholesky_solve, multiply, multiply_transposed
from .._kernels.threads import map_reduce
from .._objective.evaluation import Evaluation
from .._objective.objective import Point
from .._objective.penalty import Penalty
from .factors import Factors


class Preconditioner:
    diagonal: np.ndarray  # The loss's part of M's diagonal, shaped as the coefficients.
    smallest_pivot = 1.0  # Relative; zero if a direction has no curvature.

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def flat_part(self, theta: np.ndarray) -> np.ndarray | None:
        """The part of `theta` that lies in directions with no curvature, if there are any."""
        if self.smallest_pivot > 1e-9:
            return None
        weighted = self.diagonal * theta
        weighted -= weighted.mean(axis=1, keepdims=True) * (theta.shape[1] > 1)
        flat = self.solve(weighted)  # One step of inverse iteration.
        size = (self.diagonal * flat * flat).sum()
        flat *= (weighted * flat).sum() / size if size > 0 else 0
        is_saturated = (self.diagonal == 0).any(axis=1, keepdims=True)
        return np.where(is_saturated, theta, 0 if theta[is_saturated[:, 0]].any() else flat)


class Diagonal(Preconditioner):
    def __init__(self, sums: Evaluation, penalty: Penalty, runs: np.ndarray) -> None:
        self.diagonal = sums.diagonal
        self.holding = partial(CentredDiagonal, penalty, sums.first, sums.diagonal, runs)
        self.centred = self.holding(penalty.pinned, 1e-13)

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        return self.centred.solve(gradient)


class Levelled(Diagonal):
    """For more sparse columns than rows, where many directions have only L2's curvature.

    The exact diagonal would hide those, the more so the better the rows are fitted. `unfitted`
    is the share of the null model's loss that is left.
    """

    def __init__(
        self, sums: Evaluation, penalty: Penalty, runs: np.ndarray, rows: int, unfitted: float
    ) -> None:
        share, second = min(max(3 * unfitted, 0.1), 1), sums.diagonal.copy()
        second[1:] += (
            _nth_largest(second.sum(axis=1), rows // 4) * second[0] / (second[0].sum() or 1)
        )
        super().__init__(
            replace(sums, first=share * sums.first, diagonal=share * second), penalty, runs
        )
        self.diagonal = sums.diagonal


class Factored(Diagonal):
    """The data's factors, at each class's curvature, on a diagonal of what they leave."""

    def __init__(self, sums: Evaluation, penalty: Penalty, factors: Factors, rows: int) -> None:
        totals = np.maximum(sums.diagonal[0], 1e-290)
        at_mean = sums.first / totals * sums.first * penalty.movable()[0]
        variances = sums.diagonal - at_mean
        # The factors weigh all rows alike, and an outlier that is well fitted no longer counts.
        now = np.maximum(variances.sum(axis=1) / totals.sum(), 0)
        shrinking = np.divide(
            3 * now, factors.explained, np.ones(len(now)), where=3 * now < factors.explained
        )
        left = variances * factors.unexplained[:, None]
        if penalty.is_ridge and len(left) > 2 * rows:
            # The optimum is a combination of the rows, and steps stay so under a level diagonal.
            left = np.maximum(left, 2 * _nth_largest(left, 2 * rows))
        second = left + at_mean
        second[0] = sums.diagonal[0]
        super().__init__(replace(sums, diagonal=second), penalty, np.empty((0, 2), np.intp))
        self.diagonal = np.maximum(sums.diagonal, np.outer(shrinking * factors.explained, totals))
        self.lines = factors.lines * np.sqrt(shrinking)
        self.cores = np.array(
            [multiply_transposed(self.lines * own, self.lines) for own in self.centred.inverses.T]
        )
        for core, total in zip(self.cores, totals, strict=True):
            core += np.eye(len(core)) / total
            cholesky(core)

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        """By Woodbury's identity."""
        if len(self.lines):
            alone = (gradient - self.centred.means * gradient[0]) * self.centred.inverses
            weights = multiply_transposed(np.ascontiguousarray(alone.T), self.lines)
            cholesky_solve(self.cores, weights)
            gradient = gradient - multiply(weights, self.lines).T
        return super().solve(gradient)


class Blocks(Preconditioner):
    """Ignores the coupling between classes. A single block is shared, at each class's scale."""

    def __init__(
        self, sums: Evaluation, penalty: Penalty, point: Point, threads: int | None, dropping: bool
    ) -> None:
        self.penalty, self.factors, self.scales = penalty, sums.hessian, 1.0
        self.diagonal = self.factors.diagonal(axis1=1, axis2=2).T.copy()
        pinned = np.zeros(penalty.shape, bool) if penalty.pinned is None else penalty.pinned
        if len(self.factors) == 1:
            shares = np.maximum(sums.diagonal[0] / (sums.diagonal[0].sum() or 1), 1e-12)
            self.factors /= len(shares)
            self.diagonal = self.diagonal * shares
            self.scales = 1 / (len(shares) * shares[:, None])
            pinned = ~penalty.movable()[:, None]

        def factorise(k: int) -> float:
            block, held = self.factors[k], np.flatnonzero(pinned[:, k])
            block[held] = block[:, held] = 0
            block.flat[:: len(block) + 1] += penalty.l2 + pinned[:, k]
            return cholesky(block, dropping)

        threads = threads if self.factors.size > 100_000 else 1
        self.smallest_pivot = map_reduce(factorise, range(len(self.factors)), threads, min)

        # A badly fitted class has slope and no curvature. Its long step would make the line
        # search cut short those of all the others.
        gains = np.maximum((self.solve(point.gradient) * point.gradient).sum(axis=0), 0)
        score_changes = np.sqrt(gains) / np.sqrt(np.maximum(self.diagonal[0], 1e-290))
        damping = (score_changes / 1.3).clip(1, 30)
        self.scales = self.scales / damping[:, None]
        self.diagonal = self.diagonal * damping + penalty.l2[:, None] * (damping - 1)

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        by_class = np.multiply(gradient.T, self.scales, order="C")
        cholesky_solve(self.factors, by_class)
        solved = np.ascontiguousarray(by_class.T)
        self.penalty.centre_classes(solved)
        return solved


class Whole(Preconditioner):
    def __init__(
        self,
        sums: Evaluation,
        penalty: Penalty,
        point: Point,
        factorised: bool,
        dropping: bool = False,
    ) -> None:
        width = penalty.shape[1]
        own_pairs = [k * width - k * (k - 1) // 2 for k in range(width)]
        self.penalty = penalty
        self.diagonal = sums.hessian.diagonal(axis1=1, axis2=2)[own_pairs].T
        self.matrix = penalty.assemble(sums.hessian, point.gradient, point.value)
        if factorised:
            self.factor = self.matrix if penalty.is_smooth else self.matrix.copy()
            self.smallest_pivot = cholesky(self.factor, dropping)

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        solved = gradient.copy()
        cholesky_solve(self.factor, solved)
        self.penalty.centre_classes(solved)
        return solved


def _nth_largest(values: np.ndarray, n: int) -> Any:
    return np.partition(values, -n, axis=0)[-n]
