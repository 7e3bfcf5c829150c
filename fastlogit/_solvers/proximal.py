"""Quasi-Newton steps under L1 and bounds."""

from __future__ import annotations

from collections import deque

import numpy as np

from .._kernels.linalg import add_outer, inner, multiply_transposed
from .._kernels.orthant import Orthant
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
        penalty, hessian = self.objective.penalty, self.curvature.preconditioner
        if isinstance(hessian, Diagonal):
            orthant = Orthant(penalty, point.theta, point.gradient, hessian.centred.inverses)
            return orthant.direction(self.pairs, hessian.holding(orthant.held, 1e-4).solve)
        assert isinstance(hessian, Whole)
        if not rebuilt and point.step is not None:
            _update_bfgs(hessian.matrix, *self.pairs[-1])
        return minimise_model(penalty, hessian.matrix, point.gradient, point.theta, 100 * goal)


def _update_bfgs(matrix: np.ndarray, step: np.ndarray, change: np.ndarray) -> None:
    predicted = multiply_transposed(step[None], matrix)
    expected, observed = inner(predicted, step), inner(change, step)
    if observed > 1e-3 * expected > 0:
        add_outer(matrix, 1 / observed, change)
        add_outer(matrix, -1 / expected, predicted)
