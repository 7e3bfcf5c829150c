"""Firth's objective on rows that may be anywhere. `leverage.pyx` has its mathematics."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from .._core.penalty import Penalty
from .._kernels import MaybeNone
from .._kernels.pool import map_reduce, shard_rows
from .._objective.batch import Batch
from .._objective.conditioning import Basis
from .._objective.evaluation import EXACT_HESSIAN, Evaluation, Request
from .._objective.objective import Objective
from .._solvers.plans import is_small
from .evaluator import FirthEvaluator
from .leverage import add_row_derivatives

GREATEST_CURVATURE = 0.25  # Of a row, where its probability is ½.


class FirthObjective(Objective):
    """Of a basis's features. With `held`, the last one's coefficient stays at that value.

    The penalty is measured from its least possible value, where every probability is ½. That keeps
    values positive and free of X's units, as relative tolerances need.
    """

    def __init__(self, basis: Basis, held: float | None = None) -> None:
        is_unused = np.ones((basis.n_features, 1), bool)
        is_unused[basis.features] = False
        penalty = Penalty(np.zeros(is_unused.shape), None, is_unused)
        self.fixed = np.zeros(is_unused.shape)  # The solver sees a pinned coefficient as zero.
        if held is not None:
            self.fixed[basis.features[-1]] = held
            penalty = penalty.pin(basis.features[-1])
        super().__init__(basis.data, penalty)
        self.basis = basis
        self.held = held
        self.is_compiled = False
        self.compiled = FirthEvaluator(basis.n_features, is_unused)
        self.firth = self.compiled.penalty
        self.firth.ceiling = basis.log_determinant
        self.firth.ceiling += len(basis.features) * math.log(GREATEST_CURVATURE)
        self.largest_bend = math.inf  # At the last point.
        # A search takes hundreds of evaluations, which on few rows would be mostly Python.
        self.is_attached = isinstance(self.data, Batch) and is_small(self.shape)
        if isinstance(self.data, Batch) and self.is_attached:
            self.compiled.attach(self.data)

    def plan(self, request: Request | None) -> None:
        """Every evaluation is `answer`'s."""

    def value(self, theta: np.ndarray) -> float:
        sums = self.evaluate(theta + self.fixed, EXACT_HESSIAN)
        return sums.loss + self.firth.value(sums.hessian)

    def answer(
        self,
        theta: np.ndarray,
        step: np.ndarray | None,
        limit: float,
        wants_diagonal: bool,
        wants_hessian: bool,
    ) -> Evaluation:
        """One read gives the information, and a second the leverages under it."""
        theta = theta + self.fixed
        if self.is_attached:
            return self._answer_compiled(theta, wants_hessian)
        with np.errstate(all="ignore"):
            sums = self.data.reduce(Batch.evaluate, theta, None, EXACT_HESSIAN, False)
        sums.loss += self.firth.value(sums.hessian)
        self.largest_bend = math.inf
        if not math.isfinite(sums.loss):
            return sums
        self.n_passes += 1
        own = self.data.reduce(_read_leverages, theta, self.firth.inverse_root(), wants_hessian)
        sums.gradient += own.gradient
        if wants_hessian:
            sums.hessian += own.curvature
        self.largest_bend = own.largest_bend
        return sums

    def _answer_compiled(self, theta: np.ndarray, wants_hessian: bool) -> Evaluation:
        gradient = np.empty(theta.shape)
        hessian = np.empty((1, len(theta), len(theta))) if wants_hessian else None
        value = self.compiled.write_sums(theta, gradient, hessian)
        self.n_passes += 1
        self.largest_bend = self.compiled.largest_bend
        return Evaluation(value, divergence=0, movement=0, gradient=gradient, hessian=hessian)


@dataclass(slots=True)
class _PenaltySums:
    gradient: np.ndarray
    curvature: MaybeNone
    largest_bend: float

    def __iadd__(self, other: _PenaltySums) -> _PenaltySums:
        self.gradient += other.gradient
        if self.curvature is not None:
            self.curvature += other.curvature
        self.largest_bend = max(self.largest_bend, other.largest_bend)
        return self


def _read_leverages(
    batch: Batch,
    theta: np.ndarray,
    root: np.ndarray,
    wants_curvature: bool,
    variances: np.ndarray | None = None,
) -> _PenaltySums:
    def read_shard(rows: tuple[int, int]) -> _PenaltySums:
        gradient = np.zeros(theta.shape)
        curvature = np.zeros(root.shape) if wants_curvature else None
        largest = add_row_derivatives(batch, *rows, theta, root, gradient, curvature, variances)
        return _PenaltySums(gradient, curvature, largest)

    time = batch.shape.but(n_scores=len(root)).pass_time(False)
    return map_reduce(read_shard, shard_rows(batch.shape.rows, time, root.size), batch.threads)


def score_variances(batch: Batch, theta: np.ndarray, root: np.ndarray) -> np.ndarray:
    """Zero for a row with no weight."""
    variances = np.zeros(batch.shape.rows)
    _read_leverages(batch, theta, root, wants_curvature=False, variances=variances)
    return variances
