"""Loss plus penalty."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._kernels.diagonal import exclusive_runs
from .._kernels.predict import Output
from .batch import Batch
from .evaluation import Data, Evaluation, Request
from .penalty import Penalty

PLAIN = Request()


class NonFiniteError(ArithmeticError):
    """The data gives NaN or infinity. The layer that knows X's names reports the cell."""


@dataclass(slots=True)
class Point:
    theta: np.ndarray
    step: np.ndarray | None  # The one that led here.
    value: float
    gradient: np.ndarray  # Of the smooth part, and zero for pinned coefficients.
    movement: float  # Infinite if it was not measured.
    sums: Evaluation
    request: Request
    length: float = 1.0  # The part of the proposed step that was taken.


@dataclass(slots=True)
class Memory:
    """What one fit leaves for the next on the same columns. Only the solvers look inside."""

    hessian: Any = None
    factors: Any = None
    typical: Any = None
    optimism: float | None = None
    extents: np.ndarray | None = None
    working_set: Any = None
    reach: tuple[np.ndarray, float] | None = None  # Weights of a norm, and the longest row by it.


class Objective:
    def __init__(
        self, data: Data, penalty: Penalty, single: bool = False, memory: Memory | None = None
    ) -> None:
        self.memory = memory
        self.data, self.penalty, self.shape = data, penalty, data.shape
        self.single = single and data.is_single  # Solvers turn these off when digits run short.
        self.single_sketches = data.is_moderate and data.shape.dense == data.shape.columns
        self.n_passes = 0
        self.is_working_set = self.ignores_spikes = False

    @cached_property
    def exclusive_runs(self) -> np.ndarray:
        """The (start, stop) of each run of features that never share a row."""
        if self.shape.dense == self.shape.columns:
            return np.empty((0, 2), np.intp)
        return exclusive_runs(self.data.reduce(_neighbours, combine=np.maximum))

    @cached_property
    def extents(self) -> np.ndarray:
        """The largest magnitude of each feature."""
        memory = self.memory or Memory()
        if memory.extents is None:
            memory.extents = self.data.reduce(_extents, combine=np.maximum)
        return memory.extents

    @cached_property
    def entropy(self) -> float:
        """The loss of giving each class its frequency."""
        totals = self.data.class_weights[self.data.class_weights > 0]
        return float((totals * (np.log(totals.sum()) - np.log(totals))).sum())

    @property
    def noise(self) -> float:
        """The relative rounding error of a value."""
        return 1e-6 if self.single else 1e-14

    def evaluate(
        self, theta: np.ndarray, request: Request = PLAIN, step: np.ndarray | None = None
    ) -> Point:
        sums = self._read(theta, step, request)
        if self.single and self.shape.width > 1 and not self.penalty.is_smooth:
            # A slope along the shift that softmax ignores is rounding, and nothing would stop it.
            sums.gradient -= sums.gradient.mean(axis=1, keepdims=True)
        value = sums.loss + self.penalty.penalise(theta, sums.gradient)
        movement = sums.movement if request.movement and step is not None else math.inf
        return Point(theta, step, value, sums.gradient, movement, sums, request)

    def evaluate_start(
        self, start: np.ndarray | None, request: Callable[[np.ndarray], Request]
    ) -> Point:
        """The better of `start` and the null model, so that a poor start costs only a pass."""
        if start is not None:
            with np.errstate(all="ignore"):
                point = self.evaluate(start, request(start))
                if _is_finite(point) and point.value <= self.null_value():
                    return point
        theta = self.null_model()
        return self.evaluate_finite(theta, request(theta))

    def evaluate_finite(self, theta: np.ndarray, request: Request = PLAIN) -> Point:
        """The first evaluation of a fit, which is also the check for NaN in X."""
        while True:
            with np.errstate(all="ignore"):
                point = self.evaluate(theta, request)
                if _is_finite(point):
                    return point
            if not self.single:
                raise NonFiniteError
            self.single = self.single_sketches = False
            request = request._replace(
                sketch=request.sketch and request.sketch._replace(single=False)
            )

    def hessian_product(self, theta: np.ndarray, vector: np.ndarray) -> np.ndarray:
        product = self._read(theta, vector, Request(product=True)).gradient
        self.penalty.penalise(vector, product)
        return product

    def _read(self, theta: np.ndarray, step: np.ndarray | None, request: Request) -> Evaluation:
        self.n_passes += 1
        return self.data.reduce(Batch.evaluate, theta, step, request, self.single)

    def movement_bound(self, point: Point, step: np.ndarray) -> float:
        """The most that a step can move any score. It takes one read for a whole series of fits."""
        if self.memory is None or point.sums.diagonal is None:
            return math.inf
        if self.memory.reach is None:
            weights = np.maximum(point.sums.diagonal.sum(axis=1, keepdims=True), 1e-290)
            self.memory.reach = weights, self.data.reduce(_longest_row, 1 / weights, combine=max)
            self.n_passes += 1
        weights, longest = self.memory.reach
        lengths = (weights * step * step).sum(axis=0)
        return min(len(lengths), 2) * math.sqrt(longest * lengths.max())

    def null_model(self) -> np.ndarray:
        """Intercepts that give each class its frequency, as near as the constraints allow."""
        theta, totals = np.zeros(self.penalty.shape), self.data.class_weights
        if self.data.has_offset:
            pass  # An offset may already hold the frequencies.
        elif self.shape.width == 1:
            theta[0] = math.log(totals[1]) - math.log(totals[0])
        else:
            theta[0] = np.log(np.where(totals > 0, totals, totals[totals > 0].min()))
            if self.penalty.pinned is not None:
                theta[0] -= theta[0, self.penalty.pinned[0].argmax()]
        return self.penalty.project(theta)

    def null_value(self) -> float:
        theta = self.null_model()
        if self.data.has_offset or theta[1:].any():
            return self.evaluate(theta).value
        scores = np.append(0, theta[0]) if self.shape.width == 1 else theta[0]
        return float((self.data.class_weights * (np.logaddexp.reduce(scores) - scores)).sum())


def _neighbours(batch: Batch) -> np.ndarray:
    return batch.design.neighbours(batch.threads)


def _longest_row(batch: Batch, weights: np.ndarray) -> float:
    return float(batch.design.apply(weights, Output.SQUARED_SCORES, threads=batch.threads)[0].max())


def _extents(batch: Batch) -> np.ndarray:
    return batch.design.extents()


def _is_finite(point: Point) -> bool:
    diagonal = 0 if point.sums.diagonal is None else point.sums.diagonal.sum()
    return math.isfinite(point.value + point.gradient.sum() + diagonal)
