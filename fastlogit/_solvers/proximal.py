"""Quasi-Newton steps under L1 and bounds."""

from __future__ import annotations

from collections import deque

import numpy as np

from .._kernels.linalg import add_outer, inner, inner_each
from .._kernels.proximal import minimise_model
from .._objective.objective import Point
from .curvature import Curvature
from .directions import Preconditioned
from .preconditioners import Diagonal, Whole


class ProximalQuasiNewton(Preconditioned):
    def __init__(self, curvature: Curvature) -> None:
        super().__init__(curvature)
        self.gradient: np.ndarray | None = None
        self.pairs: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=8)

    def distrust(self) -> None:
        super().distrust()
        self.pairs.clear()

    def direction(self, point: Point, rebuilt: bool, goal: float) -> tuple[np.ndarray, float]:
        if self.gradient is not None and point.step is not None:
            self.pairs.append((point.step, point.gradient - self.gradient))
        self.gradient = point.gradient
        if not isinstance(hessian := self.curvature.preconditioner, Whole):
            return self._within_orthant(point)
        if not rebuilt and point.step is not None:
            _update_bfgs(hessian.matrix, *self.pairs[-1])
        penalty = self.objective.penalty
        return minimise_model(penalty, hessian.matrix, point.gradient, point.theta, 100 * goal)

    def _within_orthant(self, point: Point) -> tuple[np.ndarray, float]:
        """L-BFGS on the coefficients that can move. None passes through zero or a bound."""
        penalty, theta = self.objective.penalty, point.theta
        slope = penalty.least_slope(theta, point.gradient)
        l1, lower, upper = penalty.l1[:, None], penalty.lower[:, None], penalty.upper[:, None]
        side = np.where(theta == 0, -slope, theta)
        low = np.where((l1 > 0) & (side >= 0), np.maximum(lower, 0), lower) - theta
        high = np.where((l1 > 0) & (side <= 0), np.minimum(upper, 0), upper) - theta
        diagonal = self.curvature.preconditioner
        assert isinstance(diagonal, Diagonal)
        alone = -slope * diagonal.centred.inverses
        free = ((low < alone) & (alone < high)).astype(float)
        cornered = np.clip(alone, low, high) * (1 - free)
        held = free == 0 if penalty.pinned is None else (free == 0) | penalty.pinned
        solve = diagonal.holding(held, 1e-4).solve

        q, loop, scale = slope * free, [], None
        for s, y in reversed(self.pairs):
            s, y = s * free, y * free
            if (sy := inner(s, y)) > 0:
                scale = scale or sy / inner(y, solve(y))
                loop.append((s, y, sy, inner(s, q) / sy))
                q -= loop[-1][3] * y
        r = solve(q) * (scale or 1)
        for s, y, sy, alpha in reversed(loop):
            r += (alpha - inner(y, r) / sy) * s
        step = np.clip(cornered - r, low, high)
        if not inner(slope, step) < 0:
            self.pairs.clear()
            step = np.clip(alone, low, high)
        penalty.centre_classes(step)
        return step, -min(inner(slope, step), inner(slope, np.clip(alone, low, high)) / 4) / 2


def _update_bfgs(matrix: np.ndarray, step: np.ndarray, change: np.ndarray) -> None:
    predicted = inner_each(matrix, step)
    expected, observed = inner(predicted, step), inner(change, step)
    if observed > 1e-3 * expected > 0:
        add_outer(matrix, 1 / observed, change)
        add_outer(matrix, -1 / expected, predicted)
